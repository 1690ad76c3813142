"""The one-loop model: loops, bias bases, resummations and geometry."""
