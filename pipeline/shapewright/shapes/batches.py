"""How the keys of one step become the keys of a batch, of a buffer and of a sample."""

from shapewright.shapes.axis import AGENT, Axis
from shapewright.shapes.keys import FLAGS, following, group_of, is_carried
from shapewright.shapes.spec import Spec, Specs


def one_step(
    declared: Specs, envs: Axis, roster: dict[str, Axis], *, turn_based: bool = False
) -> dict[str, Spec]:
    """What an env takes and gives in one step, from what one agent sees and does."""
    specs: dict[str, Spec] = {}
    for group, agents in roster.items():
        own = {key: spec for key, spec in declared.items() if group_of(key) == group}
        own[f"{group}.mask"] = Spec("binary", "bool")
        if turn_based:
            own[f"{group}.acting"] = Spec("binary", "bool")
        own[following(f"{group}.reward")] = Spec.number()
        own |= {following(f"{group}.{flag}"): Spec.flag() for flag in FLAGS}
        specs |= {key: spec.over(envs, agents) for key, spec in own.items()}
    specs |= {key: spec.over(envs) for key, spec in declared.items() if group_of(key) is None}
    return specs | {following(flag): Spec.flag(envs) for flag in FLAGS}


def along(specs: Specs, time: Axis) -> dict[str, Spec]:
    """Steps stacked along `time`, which comes right after `env`."""
    return {key: spec.over(spec.batch[0], time, *spec.batch[1:]) for key, spec in specs.items()}


def with_next(specs: Specs) -> dict[str, Spec]:
    """Adds what the agents see after the step."""
    return {**specs, **{following(key): spec for key, spec in specs.items() if is_carried(key)}}


def agent_axes(specs: Specs) -> dict[str, Axis]:
    """Each group's agent axis."""
    return {
        group: axis
        for key, spec in specs.items()
        for axis in spec.batch
        if axis.name == AGENT and (group := group_of(key))
    }


def sampled(specs: Specs, rows: Axis, *, agent_rows: bool) -> dict[str, Spec]:
    """The keys of a sample. A row of one agent also says which agent that is."""
    if not agent_rows:
        return {
            key: spec.over(rows, *(axis for axis in spec.batch if axis.name == AGENT))
            for key, spec in specs.items()
        }
    indices = {
        f"{group}.agent_index": Spec("categorical", "int64", classes=(axis.size,))
        for group, axis in agent_axes(specs).items()
    }
    return {key: spec.over(rows) for key, spec in {**specs, **indices}.items()}
