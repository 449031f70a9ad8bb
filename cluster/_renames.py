"""Keeps released Python names working after code has been moved or renamed.

A package lists its old names in `_released.py`, and calls `keep_working` from its `__init__`. The old names
are added to a module as it is imported, so the project's own files never mention them.

`modules` maps a released module to today's. `names` maps today's module to entries of three kinds:

    "Tenant": "PodInfo"                a name in the module
    "PodInfo.ask": "request"           an attribute of a class, and its constructor's argument of that name
    "Ledger.reserve(tenant)": "pod"    an argument of a function, a method or a constructor

The first two may point into another module, as `package.module:name`. That is imported on first use.
"""

import functools
import inspect
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

Renames = Mapping[str, str]  # released name: today's


def keep_working(modules: Renames, names: Mapping[str, Renames]) -> None:
    """Make the released names in these two tables resolve to today's code."""
    sys.meta_path.insert(0, _Finder(modules, names))


@dataclass(frozen=True, eq=False)
class _Finder(MetaPathFinder):
    modules: Renames
    names: Mapping[str, Renames]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in self.modules:
            return ModuleSpec(name, _MovedModule(self.modules[name]))
        if name in self.names and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _ModuleWithOldNames(name, spec.origin, self.names[name])
            return spec
        return None


@dataclass(frozen=True)
class _MovedModule(Loader):
    today: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.today)  # what the import then returns


class _ModuleWithOldNames(SourceFileLoader):
    def __init__(self, name: str, path: str, renames: Renames) -> None:
        super().__init__(name, path)
        self._renames = renames

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module, self._renames)


def _add_old_names(module: ModuleType, renames: Renames) -> None:
    arguments: dict[str, dict[str, str]] = defaultdict(dict)  # by the callable's path in the module
    for key, today in renames.items():
        path, _, argument = key.removesuffix(")").partition("(")
        owner, _, attribute = path.rpartition(".")
        if argument:
            arguments[path][argument] = today
        elif owner:
            cls = getattr(module, owner)
            setattr(cls, attribute, _old_attribute(cls, today))
            if today in inspect.signature(cls).parameters:
                arguments[owner][attribute] = today

    for path in [path for path in arguments if path not in renames or "." in path]:
        owner, _, attribute = path.rpartition(".")
        _accept_old_arguments(getattr(module, owner) if owner else module, attribute, arguments[path])

    @functools.cache
    def old_name(name: str) -> object:
        if (today := renames.get(name)) is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        found = pkgutil.resolve_name(today) if ":" in today else getattr(module, today)
        return _with_old_arguments(found, arguments[name]) if name in arguments else found

    old_names = [name for name in renames if name.isidentifier()]
    vars(module).update(__getattr__=old_name, __dir__=lambda: [*vars(module), *old_names])


def _old_attribute(cls: type, today: str) -> object:
    """Return a descriptor that stands for a class's attribute `today`."""
    if ":" in today:
        return _Elsewhere(today)
    if inspect.isroutine(getattr(cls, today, None)):
        return inspect.getattr_static(cls, today)
    return property(lambda self: getattr(self, today), lambda self, value: setattr(self, today, value))


@dataclass(frozen=True)
class _Elsewhere:
    """A method or property that is defined outside its class."""

    place: str

    def __get__(self, instance: object, owner: type) -> object:
        return pkgutil.resolve_name(self.place).__get__(instance, owner)


def _accept_old_arguments(owner: object, name: str, renames: Renames) -> None:
    found = inspect.getattr_static(owner, name)
    if isinstance(found, type):
        for method in ("__new__", "_replace") if issubclass(found, tuple) else ("__init__",):
            _accept_old_arguments(found, method, renames)
    elif isinstance(found, classmethod | staticmethod):
        setattr(owner, name, type(found)(_with_old_arguments(found.__func__, renames)))
    else:
        setattr(owner, name, _with_old_arguments(found, renames))


def _with_old_arguments(function: Callable[..., Any], renames: Renames) -> Callable[..., Any]:
    """Return a function that takes both names of each argument, and shows the released ones."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords:
            return function(*args)
        for old in renames:
            if old in keywords:
                keywords[renames[old]] = keywords.pop(old)
        return function(*args, **keywords)

    signature, released = inspect.signature(function), {today: old for old, today in renames.items()}
    shown = [each.replace(name=released.get(name, name)) for name, each in signature.parameters.items()]
    vars(call)["__signature__"] = signature.replace(parameters=shown)
    return call
