"""From a problem to its result: the fit's loop, the samplers and the checks on them."""
