"""Registers sb3_pes with rl_zoo3 at the moment rl_zoo3 is imported.

The zoo fixes the choices of `--algo` before it imports anything that a user can name, so a .pth file runs
this module in every interpreter. It lies outside the package and imports nothing heavy until it is needed.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _ZooFinder:
    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "rl_zoo3" or self._searching:
            return None
        from importlib.util import find_spec

        self._searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            try:
                from sb3_pes.zoo import register

                register()
            except Exception as error:  # the zoo's own algorithms must work whatever is wrong here
                print(f"sb3_pes could not register with rl_zoo3: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_and_register
        return spec


sys.meta_path.insert(0, _ZooFinder())
