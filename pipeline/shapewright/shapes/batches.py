"""How the keys of one step become the keys of a batch, of a buffer and of a sample."""

from dataclasses import dataclass, replace

from shapewright.shapes.axis import AGENT, ENV, Axis
from shapewright.shapes.keys import (
    FLAGS,
    INDEX,
    NEXT,
    STEPS,
    VALID,
    WEIGHT,
    following,
    group_of,
    is_carried,
    is_observation,
    nested,
    under,
)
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


def for_envs(specs: Specs, count: int) -> dict[str, Spec]:
    """The specs with another size of the `env` axis."""
    return {
        key: spec.over(
            *(replace(axis, size=count) if axis.name == ENV else axis for axis in spec.batch)
        )
        for key, spec in specs.items()
    }


def divided(specs: Specs, name: str, parts: int) -> dict[str, Spec]:
    """The specs with one of so many equal parts of a batch axis."""
    return {
        key: spec.over(
            *(replace(a, size=a.size // parts) if a.name == name else a for a in spec.batch)
        )
        for key, spec in specs.items()
    }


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


def rewarded(specs: Specs) -> list[str]:
    """The prefix of each reward: `archers.`, or nothing for one at the root."""
    rewards = [key for key in specs if under(key, NEXT) and nested(key)[-1] == "reward"]
    unseen = [key for each in rewards if (key := each.removeprefix(f"{NEXT}.")) not in specs]
    return [key.removesuffix("reward") for key in unseen if not is_observation(key)]


@dataclass(frozen=True)
class Sampling:
    """What a sample is made of."""

    rows: tuple[Axis, ...]
    """`[batch]`, or `[batch, time]` for slices."""
    agent_rows: bool = False
    weighted: bool = False
    discounted: bool = False
    """Whether rewards are summed over a window, and so come with the window's length."""

    def over_rows(self, specs: Specs) -> dict[str, Spec]:
        kept = () if self.agent_rows else (AGENT,)
        return {
            key: spec.over(*self.rows, *(axis for axis in spec.batch if axis.name in kept))
            for key, spec in specs.items()
        }

    def of(self, specs: Specs) -> dict[str, Spec]:
        """The keys of a sample: those that were written, and those that sampling adds."""
        added: dict[str, Spec] = {}
        for group, axis in agent_axes(specs).items() if self.agent_rows else ():
            added[f"{group}.agent_index"] = Spec("categorical", "int64", classes=(axis.size,))
        for owner in rewarded(specs) if self.discounted else ():
            added[owner + STEPS] = replace(specs[following(f"{owner}reward")], dtype="int64")
        if len(self.rows) > 1:
            added[VALID] = Spec("binary", "bool")
        if self.weighted:
            added |= {INDEX: Spec("continuous", "int64"), WEIGHT: Spec("continuous", "float32")}
        return self.over_rows({**specs, **added})
