"""Builds the TorchRL transform that a config names."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any

from torchrl.envs import Compose, Transform

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import import_target
from shapewright.shapes.keys import nested


def build_transform(target: str, args: dict[str, Any], key: str) -> Transform:
    """Builds the TorchRL transform `target(**args)`. Errors point at the config's `key`."""
    cls = import_target(target, ".target")
    if not (isinstance(cls, type) and issubclass(cls, Transform)):
        raise Fault(CANNOT_BUILD(f"`{target}` is not a TorchRL transform", ".target"))
    with _blaming(f"{key}.args", target):
        transform = cls(
            **{name: _keys(value) if "key" in name else value for name, value in args.items()}
        )
    return _WithErrors(transform, key) if cls.__module__.startswith("torchrl.") else transform


@contextmanager
def _blaming(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"{type(error).__name__}: {shorten(str(error), 200)}"
        fix = "its default keys are at the root: give it a group's, as in `in_keys: [GROUP.reward]`"
        raise Fault(
            CANNOT_BUILD(
                f"`{name}` fails: {reason}", key, help=fix if "key" in reason.lower() else None
            )
        ) from error


def _guarded(method: str) -> Any:
    def call(self: "_WithErrors", *arguments: Any) -> Any:
        with _blaming(self.key, type(self[0]).__name__):
            return getattr(Compose, method)(self, *arguments)

    return call


class _WithErrors(Compose):
    def __init__(self, transform: Transform, key: str = "transforms") -> None:
        super().__init__([transform])
        self.key = key

    forward = _guarded("forward")
    transform_input_spec = _guarded("transform_input_spec")
    transform_output_spec = _guarded("transform_output_spec")
    _inv_call = _guarded("_inv_call")
    _reset = _guarded("_reset")
    _step = _guarded("_step")


def _keys(value: Any) -> Any:
    """Converts dotted keys to the tuples that TorchRL needs, and that YAML cannot write."""
    if isinstance(value, list):
        return [tuple(key) if isinstance(key, list) else _keys(key) for key in value]
    return nested(value) if isinstance(value, str) and "." in value else value
