"""Packages that only some features need."""

import importlib


def require(feature: str, extra: str, *modules: str) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ImportError(
                f'{feature} needs {module}. Install it with: pip install "jaxlm[{extra}]"'
            ) from error
