"""Builds the report's diagrams of predicted and observed shapes at each stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shapewright.reporting.files import Predicted, Stage
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.runs import Run
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison

TraceRows = Sequence[tuple[Run, Comparison]]


class Block(NamedTuple):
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
    """A stage's tensors on the page. `leading` are shown first: observations and mismatches."""

    name: str
    about: str
    leading: list[Tensor]
    others: list[Tensor]

    def count(self, verdict: str | None = None) -> int:
        return len({t.key for t in (*self.leading, *self.others) if verdict in (None, t.verdict)})


@dataclass(frozen=True)
class Flow:
    """The page's diagram of shapes at each stage, shared by all runs with the same prediction."""

    configs: list[Config]
    stages: list[StageView]

    def count(self, verdict: str | None = None) -> int:
        return sum(stage.count(verdict) for stage in self.stages)


def flows_of(configs: Sequence[Config]) -> list[Flow]:
    """Returns a shape diagram for each distinct set of predicted shapes, mismatched ones first."""
    planned = [(c, run, run.plan.stages) for c in configs for run in c.runs if run.plan]
    flows = []
    for members in group_by(planned, lambda member: repr(member[2])).values():
        rows = [(run, row) for _, run, _ in members for row in run.trace]
        stages = [_stage_view(stage, rows) for stage in members[0][2]]
        flows.append(Flow(list({c.number: c for c, _, _ in members}.values()), stages))
    return sorted(flows, key=lambda flow: not flow.count("differs"))


def _stage_view(stage: Stage, rows: TraceRows) -> StageView:
    current = [key for key in stage.keys if group_of(key) and not under(key, NEXT)]
    candidates = [key for key in current if is_observation(key)] or current
    first = {keys[0] for keys in group_by(candidates, group_of).values()}
    by_key = group_by(rows, lambda pair: (pair[1].stage, pair[1].key))
    view = StageView(stage.name, stage.about, [], [])
    for key, spec in stage.keys.items():
        for tensor in _tensors(key, spec, by_key.get((stage.name, key), [])):
            is_leading = key in first or tensor.verdict == "differs"
            (view.leading if is_leading else view.others).append(tensor)
    return view


def _tensors(key: str, spec: Predicted, rows: TraceRows) -> Iterator[Tensor]:
    """Yields a key's predicted and observed shape: once, or once for each distinct mismatch."""
    predicted = [Block(axis.name, axis.size, "batch") for axis in spec.batch]
    predicted += [Block(axis.name, axis.size, "feature") for axis in spec.features]
    if not rows:
        yield Tensor(key, predicted, spec.dtype)
    shown = [(run, row) for run, row in rows if not row.ok] or rows
    for pairs in group_by(shown, lambda pair: (pair[1].observed, pair[1].observed_dtype)).values():
        row, runs = pairs[0][1], [run.name for run, _ in pairs]
        # The Plan's sizes are the whole run's, and the trace's are one process's.
        expected = predicted
        if len(row.predicted) == len(predicted):
            expected = [b._replace(size=n) for b, n in zip(predicted, row.predicted, strict=True)]
        observed = None if row.observed is None else _observed(row.observed, expected)
        verdict: Literal["ok", "differs"] = "ok" if row.ok else "differs"
        yield Tensor(key, expected, spec.dtype, verdict, observed, row.observed_dtype, runs)


def _observed(shape: Sequence[int], predicted: Sequence[Block]) -> list[Block]:
    """Returns the axes of an observed shape, with those that defy the prediction marked `wrong`."""
    if len(shape) != len(predicted):
        return [Block("?", size, "wrong") for size in shape]
    return [
        block if size == block.size else Block(block.name, size, "wrong")
        for size, block in zip(shape, predicted, strict=True)
    ]
