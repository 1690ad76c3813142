"""Have Numba make machine code once for each kernel that Python calls, and none for the functions inside it.

Numba optimises and emits every function that it compiles, down to each form of `np.empty`. It then links that function
into its caller and does both again, at every level.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.codegen import JITCodeLibrary


class _LazyLibrary(JITCodeLibrary):
    """One function's code, which can be linked at once, but is optimised and emitted only if its address is wanted."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self._is_optimised = False
        self._is_emitted = False

    def _optimize_final_module(self) -> None:
        """Leave that to `optimise`."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def optimise(self) -> None:
        """Optimise the function by itself, which also drops the reference counts that would slow a caller's loop."""
        if not self._is_optimised:
            self._is_optimised = True
            super()._optimize_final_module()

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if not self._is_emitted and any(function.name == name for function in self.get_defined_functions()):
            self._is_emitted = True
            self.optimise()
            super()._finalize_final_module()
        return super().get_pointer_to_function(name)


@contextmanager
def lazy_machine_code(codegen: Any) -> Iterator[None]:
    """Make the libraries that `codegen` creates meanwhile lazy. The caller must hold Numba's compiler lock."""
    set_env = codegen.set_env

    def set_env_if_emitted(name: str, environment: Any) -> None:
        if codegen._engine.is_symbol_defined(name):
            set_env(name, environment)

    codegen.create_library = lambda name: _LazyLibrary(codegen, name)
    codegen.set_env = set_env_if_emitted
    try:
        yield
    finally:
        del codegen.create_library, codegen.set_env
