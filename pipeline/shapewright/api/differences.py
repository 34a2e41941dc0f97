"""Whether a run may go on under a Plan."""

import re
from collections.abc import Iterator
from typing import Any

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.plan import Plan
from shapewright.shapes.declaring import as_yaml

_MAY_CHANGE = re.compile(
    r"(device|iterations|evaluation|checkpoint|buffer_bytes|env\.(workers|timeout|source\.folders)"
    r"|dataset\.source\.(path|files|readers|unpack_limit))(\.|$)"
)
_NO_NEWS = re.compile(
    r"(logger|eval|checkpoint|device|collector\.(total_frames|workers|timeout)"
    r"|dataset\.(path|updates))(\.|$)"
)
_MOST_SHOWN = 12


def refuse_differences(old: Plan, new: Plan) -> None:
    """The Plans decide. What is shown is the config's changes, and then the shapes' or the rest."""
    rest = [
        {key: value for key, value in _flat(dump) if not _MAY_CHANGE.match(key)}
        for dump in (each.model_dump(exclude={"config", "stages"}) for each in (old, new))
    ]
    changes = _changes(_shapes(old), _shapes(new)) or _changes(*rest)
    if not changes and new.total_frames < old.total_frames:
        changes = [f"frames in all: {old.total_frames:,} -> {new.total_frames:,}"]
    if changes:
        settings = [{k: v for k, v in _flat(p.config) if not _NO_NEWS.match(k)} for p in (old, new)]
        lines = [*_changes(*settings)[: _MOST_SHOWN // 2], *changes]
        more = [f"and {len(lines) - _MOST_SHOWN} more"] if lines[_MOST_SHOWN:] else []
        raise Fault(
            PLAN_DIFFERS(
                "the run was made with another Plan",
                notes=[*lines[:_MOST_SHOWN], *more],
                help="start a new run for that; a resumed one can only be made longer",
            )
        )


def refuse_other_networks(old: Plan, new: Plan) -> None:
    """A trained policy may play in another env, but its weights mean nothing to other layers."""
    before, after = (
        dict(
            _flat(
                {
                    g: {n: net.recipe for n, net in own.networks.items()}
                    for g, own in p.learning.items()
                }
            )
        )
        for p in (old, new)
    )
    if changes := _changes(before, after):
        message = "the run was trained with other networks"
        raise Fault(
            PLAN_DIFFERS(message, notes=changes[:_MOST_SHOWN], help="leave that override out")
        )


def other_dataset(how: str) -> Fault:
    fix = "name the data that the run began with in `dataset.path`, or start a new run"
    return Fault(PLAN_DIFFERS(f"the dataset has changed: {how}", "dataset.path", help=fix))


def _shapes(plan: Plan) -> dict[str, str]:
    return {
        f"`{key}` at `{stage.name}`": f"{spec} {spec.dtype}"
        + (f" {as_yaml(spec)}" if stage.name == "env" and spec.kind != "binary" else "")
        for stage in plan.stages
        if stage.name != "dataset"  # the same data may come in another form
        for key, spec in stage.keys.items()
    }


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}" if key else name)
    else:
        yield key, list(value) if isinstance(value, tuple) else value


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [
        f"{key}: {old.get(key, 'not set')} -> {new.get(key, 'not set')}"
        for key in old | new
        if str(old.get(key)) != str(new.get(key))
    ]
