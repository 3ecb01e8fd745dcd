"""Names that a package imports only when they are first used, so that xpnet starts quickly."""

import importlib
from collections.abc import Mapping
from typing import Any

from xpnet._base.porting import missing_from


def on_first_use(package: dict[str, Any], modules: Mapping[str, str]) -> None:
    """Give a package, by its globals, the names that each of these relative modules has."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name not in homes:
            missing_from(package)(name)
        module = importlib.import_module(homes[name], package["__name__"])
        return package.setdefault(name, getattr(module, name))

    package.update(__getattr__=__getattr__, __dir__=lambda: sorted({*package, *homes}))
