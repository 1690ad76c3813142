"""Bias bases. To add one, write a module with a `BASIS` and name it here."""

from importlib import import_module

from hpclss.theory.basis import Basis

_MODULES = ("westcoast", "eastcoast")
BASES: dict[str, Basis] = {name: import_module(f"{__name__}.{name}").BASIS for name in _MODULES}
