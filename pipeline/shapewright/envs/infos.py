"""Reads the values that `env.metrics` names from an env's `infos`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NOT_FINITE
from shapewright.envs.agent_index import AgentSlot
from shapewright.envs.values import MAPPINGS, Array, WrongValueError, single_numbers
from shapewright.shapes import Specs
from shapewright.shapes.keys import NEXT, is_info


class InfoWriter:
    """Writes one step's `GROUP.info.NAME` arrays, which are NaN where an info lacks the name."""

    def __init__(self, specs: Specs, slots: Mapping[str, AgentSlot]) -> None:
        self._specs = info_specs(specs)
        self._entries = [
            (agent, place, key, key.split(".", 2)[2])
            for agent, (group, place) in slots.items()
            for key in self._specs
            if key.startswith(f"{group}.")
        ]
        self._arrays = self._blank()

    def write(self, where: int | slice, infos: Mapping[str, Any]) -> None:
        lead = (where.stop - where.start,) if isinstance(where, slice) else ()
        for agent, place, key, name in self._entries:
            value = _entry(infos.get(agent), name)
            if value is not None or (value := _entry(infos, name)) is not None:
                what = f"`{name}` in the info of `{agent}`"
                self._arrays[key][where, place] = as_numbers(value, lead, what, name)

    def finish(self) -> dict[str, Array]:
        arrays, self._arrays = self._arrays, self._blank()
        return arrays

    def _blank(self) -> dict[str, Array]:
        return {key: np.full(spec.shape, np.nan) for key, spec in self._specs.items()}


def info_specs(specs: Specs) -> Specs:
    """Returns the specs of the `GROUP.info.NAME` keys."""
    return {key.removeprefix(f"{NEXT}."): spec for key, spec in specs.items() if is_info(key)}


def as_numbers(value: Any, shape: tuple[int, ...], what: str, name: str) -> Array:
    """Returns a metric's values as floats, or raises a Fault. `what` describes their source."""
    try:
        array = single_numbers(value, shape)
    except WrongValueError as error:
        message = f"{what} is {error}, not {list(shape) if shape else 'one number'}"
        fix = "a wrapper in `env.wrappers` can put one number into the info"
        raise Fault(ENV_DIFFERS(message, f"env.metrics.{name}", help=fix)) from None
    if np.isinf(array).any():
        raise Fault(NOT_FINITE(f"{what} is infinite", f"env.metrics.{name}"))
    return array.astype(float)


def _entry(info: Any, name: str) -> Any:
    """Returns a value of an info. If the env has reset itself, `final_info` holds the values."""
    if not isinstance(info, MAPPINGS):
        return None
    return (final if isinstance(final := info.get("final_info"), MAPPINGS) else info).get(name)
