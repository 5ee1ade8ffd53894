"""Finds which of the private names that we rely on the installed Neutron lacks.

``agent/compat/contract.py`` and ``server/compat/contract.py`` list the names.
"""

import functools
import importlib
import importlib.metadata
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_AND_MORE = "..."


def missing_methods(wanted: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Takes, by ``module`` or ``module:Class``, the name and parameters of each callable.

    The parameters are all but ``self``, or only the first ones if they end in ``...``.
    """
    return [
        f"{path}.{name}({parameters})"
        for path, methods in wanted.items()
        for name, parameters in methods.items()
        if not _takes(_find(_load(path), name), parameters.split())
    ]


def missing_attributes(root: Any, label: str, paths: Iterable[str]) -> list[str]:
    """Returns the dotted ``paths`` that an object lacks.

    ``label`` names the object in the result.
    """
    return [f"{label}.{path}" for path in paths if _find(root, path) is None]


def complaint(missing: Sequence[str]) -> str:
    version = importlib.metadata.version("neutron")
    return f"fastsg does not support Neutron {version}, which lacks {', '.join(missing)}."


def _takes(method: Any, wanted: list[str]) -> bool:
    if not callable(method):
        return False
    found = [name for name in inspect.signature(method).parameters if name != "self"]
    if wanted[-1:] == [_AND_MORE]:
        return found[: len(wanted) - 1] == wanted[:-1]
    return found == wanted


def _load(path: str) -> Any:
    module_name, _, owner = path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ImportError:
        return None
    return _find(module, owner) if owner else module


def _find(root: Any, path: str) -> Any:
    return functools.reduce(lambda found, name: getattr(found, name, None), path.split("."), root)
