"""Bias bases. To add one, write a module with a `BASIS` and list it here."""

from hpclss.theory.bases import westcoast

BASES = {"westcoast": westcoast.BASIS}
