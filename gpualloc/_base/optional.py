"""Importing what gpualloc does not depend on."""

import importlib
from typing import Any


def optional(module: str, user: str, requirement: str) -> Any:
    """The module, or an error that says what needs it and how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        message = f"{user} needs {module}. Run: pip install {requirement}"
        raise ModuleNotFoundError(message, name=module) from None
