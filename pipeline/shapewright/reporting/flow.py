"""The shapes of each stage: what the Plan predicted, beside what the runs observed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shapewright.reporting.files import Predicted, Stage
from shapewright.reporting.grouping import Config, grouped
from shapewright.reporting.runs import Run
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison

Seen = Sequence[tuple[Run, Comparison]]


class Block(NamedTuple):
    """An axis, as it is drawn."""

    name: str
    size: int
    role: Literal["batch", "feature", "wrong"]


@dataclass(frozen=True)
class Tensor:
    """One key of a stage: its predicted shape, and the observed one."""

    key: str
    predicted: list[Block]
    dtype: str
    verdict: Literal["ok", "differs", "unseen"] = "unseen"
    observed: list[Block] | None = None
    observed_dtype: str | None = None
    runs: Sequence[str] = ()


@dataclass(frozen=True)
class StageView:
    """A stage. Each group's first observation leads, and so does whatever differs."""

    name: str
    about: str
    leading: list[Tensor]
    others: list[Tensor]

    def count(self, verdict: str | None = None) -> int:
        return len({t.key for t in (*self.leading, *self.others) if verdict in (None, t.verdict)})


@dataclass(frozen=True)
class Flow:
    """The stages of all the runs for which the same shapes were predicted."""

    configs: list[Config]
    stations: list[StageView]

    def count(self, verdict: str | None = None) -> int:
        return sum(station.count(verdict) for station in self.stations)


def flows_of(configs: Sequence[Config]) -> list[Flow]:
    """Those with a mismatch come first."""
    planned = [(c, run, run.plan.stages) for c in configs for run in c.runs if run.plan]
    flows = []
    for alike in grouped(planned, lambda each: repr(each[2])).values():
        rows = [(run, row) for _, run, _ in alike for row in run.trace]
        seen = grouped(rows, lambda each: (each[1].stage, each[1].key))
        stations = [
            _station(stage, [seen.get((stage.name, key), []) for key in stage.keys])
            for stage in alike[0][2]
        ]
        flows.append(Flow(list({c.number: c for c, _, _ in alike}.values()), stations))
    return sorted(flows, key=lambda flow: not flow.count("differs"))


def _station(stage: Stage, seen: Sequence[Seen]) -> StageView:
    present = [key for key in stage.keys if group_of(key) and not under(key, NEXT)]
    candidates = [key for key in present if is_observation(key)] or present
    first = {keys[0] for keys in grouped(candidates, group_of).values()}
    tensors = [
        tensor
        for (key, spec), rows in zip(stage.keys.items(), seen, strict=True)
        for tensor in _tensors(key, spec, rows)
    ]
    parts = grouped(tensors, lambda each: each.key in first or each.verdict == "differs")
    return StageView(stage.name, stage.about, parts.get(True, []), parts.get(False, []))


def _tensors(key: str, spec: Predicted, seen: Seen) -> Iterator[Tensor]:
    """One for each way in which it differed. A run that agrees hides none that does not."""
    predicted = [Block(axis.name, axis.size, "batch") for axis in spec.batch]
    predicted += [Block(axis.name, axis.size, "feature") for axis in spec.features]
    if not seen:
        yield Tensor(key, predicted, spec.dtype)
    telling = [(run, row) for run, row in seen if not row.ok] or seen
    for same in grouped(telling, lambda each: (each[1].observed, each[1].observed_dtype)).values():
        row, runs = same[0][1], [run.name for run, _ in same]
        # The Plan's sizes are the whole run's, and the trace's are one process's.
        due = [b._replace(size=size) for b, size in zip(predicted, row.predicted, strict=False)]
        due = due if len(row.predicted) == len(predicted) else predicted
        observed = None if row.observed is None else _observed(row.observed, due)
        verdict: Literal["ok", "differs"] = "ok" if row.ok else "differs"
        yield Tensor(key, due, spec.dtype, verdict, observed, row.observed_dtype, runs)


def _observed(shape: Sequence[int], predicted: Sequence[Block]) -> list[Block]:
    """At another rank nothing says which axis is which, so none is named."""
    if len(shape) != len(predicted):
        return [Block("?", size, "wrong") for size in shape]
    return [
        block if size == block.size else Block(block.name, size, "wrong")
        for size, block in zip(shape, predicted, strict=True)
    ]
