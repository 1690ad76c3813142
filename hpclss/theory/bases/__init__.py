"""Bias bases. To add one, write a module with a `BASIS` and list it here."""

from hpclss.theory.bases import eastcoast, westcoast

BASES = {"westcoast": westcoast.BASIS, "eastcoast": eastcoast.BASIS}
