"""The checks of inputs against each other, which run before any costly work."""
