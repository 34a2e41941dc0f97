"""The public interface as data: what each package exports, and how those names are called."""

import dataclasses
import inspect
from importlib import import_module


def exported(package):
    """Each name of a package's `__all__` and each public member of its classes, with parameters."""
    module, found = import_module(package), {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = _parameters(value)
        for member in _members(value) if inspect.isclass(value) else ():
            found[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return found


def _members(cls):
    own = [each for each in cls.__mro__ if each.__module__.startswith("shapewright")]
    names = {name for each in own for name in (*vars(each), *inspect.get_annotations(each))}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _parameters(value):
    """As `name`, or `name=` if it has a default. `*` precedes those that are keywords only."""
    is_ours = getattr(value, "__module__", "").startswith("shapewright")
    is_called = inspect.isroutine(value) or inspect.isclass(value)
    if not (is_ours and is_called) or getattr(value, "__isabstractmethod__", False):
        return []
    if inspect.isclass(value) and not dataclasses.is_dataclass(value):
        value = value.__new__ if issubclass(value, tuple) else value.__init__
    found = []
    for each in inspect.signature(value).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        is_needed = each.default is each.empty and not str(each).startswith("*")
        found.append(each.name + "=" * (not is_needed))
    return found
