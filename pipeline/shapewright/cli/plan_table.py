"""Prints a Plan as tables: its shapes at each stage, its networks and its memory."""

from collections.abc import Iterator
from dataclasses import replace

from rich.text import Text

from shapewright.cli.output import aligned
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted, in_bytes
from shapewright.plan import FixedPlan, Plan
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import with_next
from shapewright.shapes.keys import is_observation, under

_LEGEND = (
    "A shape is [batch axes | feature axes]. Batch axes count values: which env, step and agent.\n"
    "Feature axes are the parts of one value. Transforms and networks work on those alone."
)


def plan_table(plan: Plan) -> Iterator[Text]:
    yield Text(_LEGEND, "dim")
    if (processes := plan.distributed.processes) > 1:
        yield Text(f"Shapes and bytes are those of each of {processes} processes.")
    before: Specs = {}
    for stage in filter(lambda stage: stage.keys or stage.name == "dataset", plan.stages):
        yield Text.assemble("\n", (stage.name, "bold"), f": {stage.about}")
        if stage.name == "buffer":
            yield from aligned([_row(k, s, in_bytes(s.bytes)) for k, s in stage.keys.items()], "  ")
            yield Text(f"  {in_bytes(plan.buffer_bytes)} in all, and an observation per episode")
            before = with_next(stage.keys) if plan.dataset else plan.specs("collector")
            continue
        if "transforms." in stage.name:
            yield from _changes(before, stage.keys)
        elif stage.name == "env" and plan.dataset:
            rows = [_row(k, s, _conversion(before, k, s)) for k, s in stage.keys.items()]
            yield from aligned(rows, "  ")
        else:
            yield from aligned([_row(key, spec) for key, spec in stage.keys.items()], "  ")
        before = stage.keys
    yield Text.assemble("\n", ("networks", "bold"), ": for one agent")
    yield from _networks(plan)
    yield from _opponents(plan)
    if data := plan.dataset:
        about = "" if data.is_counted else "about "
        updates = counted(plan.iterations * data.updates, "update")
        yield Text(f"\n{updates} on {about}{counted(data.steps, 'step')}")
        return
    frames = f"{counted(plan.iterations, 'iteration')} of {plan.frames_per_batch:,} frames"
    yield Text(f"\n{frames}: {plan.total_frames:,} frames")


def shape_of(spec: Spec) -> Text:
    """Formats a shape as in `[env=16, agent=1 | entity=22, feature=11]`."""
    batch, features = (printable(", ".join(map(str, axes))) for axes in (spec.batch, spec.features))
    bar = " | " if batch and features else ""
    return Text.assemble("[", (batch, "cyan"), bar, (features, "green"), "]")


def _row(key: str, spec: Spec, remark: str = "") -> list[str | Text]:
    return [key, shape_of(spec), spec.dtype, _kind(spec), remark]


def _changes(before: Specs, after: Specs) -> Iterator[Text]:
    """Yields a table row per key in `after`, noting how a transform changed it from `before`."""
    # Transforms change only observations. Any other new key comes from the learner.
    remarks = {key: _change(before.get(key), after[key]) for key in filter(is_observation, after)}
    rows = [_row(key, spec, remarks.get(key, "")) for key, spec in after.items()]
    removed = [key for key in before if is_observation(key) and key not in after]
    rows += [[key, "", "", "", "removed"] for key in removed]
    for row, line in zip(rows, aligned(rows, "  "), strict=True):
        line.stylize("" if row[-1] else "dim")
        yield line


def _kind(spec: Spec) -> str:
    if not spec.classes:
        return spec.kind
    if len(set(spec.classes)) > 1:
        return f"{spec.kind} of {' + '.join(map(str, spec.classes))}"
    repeats = f"{len(spec.classes)} x " if len(spec.classes) > 1 else ""
    return f"{spec.kind} of {repeats}{spec.classes[0]}"


def _conversion(stored: Specs, key: str, declared: Spec) -> str:
    """Returns how a dataset's tensor differs from the env's spec, such as "was float64", or ""."""
    old = next((spec for name, spec in stored.items() if under(key, name)), None)
    return _change(replace(old, low=declared.low, high=declared.high), declared) if old else ""


def _change(old: Spec | None, new: Spec) -> str:
    if old is None:
        return "new"
    aspects = [(str(old.over()), str(new.over())), (old.dtype, new.dtype), (_kind(old), _kind(new))]
    if was := [first for first, second in aspects if first != second]:
        return printable(f"was {' '.join(was)}")
    return "" if old.over() == new.over() else "new range of values"


def _networks(plan: Plan) -> Iterator[Text]:
    for group, learning in plan.learning.items():
        for name, network in learning.networks.items():
            widths = counted(network.input_width, "input"), counted(network.outputs, "output")
            extras = [f"{width} as `{extra}`" for extra, width in network.extra_outputs.items()]
            yield Text(printable(f"  {group} {name}: {', '.join([*widths, *extras])}"))
            for key, spec in network.inputs.items():
                encoder = network.encoders[key]
                yield Text.assemble(f"    {printable(key)} ", shape_of(spec), f": {encoder}")


def _opponents(plan: Plan) -> Iterator[Text]:
    rows = [[_agents(fixed), _player(fixed)] for fixed in plan.policies]
    if play := plan.self_play:
        pool = counted(play.pool, "snapshot")
        every = f"one of the last {pool}, taken every {play.every:,} frames"
        rows.append([", ".join(play.groups), f"{every}, in {1 - play.latest:.0%} of the episodes"])
    turns = ", on all sides but the learner's" if plan.evaluation.rotates else ""
    rows += [[_agents(e), f"{_player(e)} in evaluation{turns}"] for e in plan.evaluation.policies]
    if rows:
        yield Text.assemble("\n", ("fixed players", "bold"), ": to a learner, they are absent")
        yield from aligned(rows, "  ")
    if plan.init:
        yield Text(printable(f"\nthe first weights are those of {plan.init.run}"))


def _agents(fixed: FixedPlan) -> str:
    return f"{fixed.agent} of {fixed.group}" if fixed.agent else fixed.group


def _player(fixed: FixedPlan) -> str:
    runs = f"one of {counted(len(fixed.pool), 'run')}" if fixed.pool else fixed.run
    frozen = f"`{fixed.run_group}` of {runs}" if fixed.run else "random play"
    return fixed.script.target if fixed.script else frozen
