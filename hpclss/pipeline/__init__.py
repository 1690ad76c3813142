"""From a parameter file to problems, and from their results to the output folder."""
