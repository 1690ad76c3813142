"""The two ways a run ends early on purpose."""


class InputError(ValueError):
    """A setting or a file is wrong. The message names the key or file, and the cause. Exit status 2."""


class StopRequested(Exception):
    """A signal or the wall-time limit ended the run, with finished work saved. Exit status 75."""
