"""Derives the specs of a batch, a buffer and a sample from the specs of one step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from shapewright.shapes import keys
from shapewright.shapes.keys import FLAGS, NEXT, following, group_of, is_carried, is_observation
from shapewright.shapes.spec import AGENT, ENV, Axis, Spec, Specs


def one_step(
    declared: Specs, envs: Axis, groups: dict[str, Axis], *, turn_based: bool = False
) -> dict[str, Spec]:
    """Returns the specs of one step of all envs: `declared`, alive masks, rewards, done flags."""
    specs: dict[str, Spec] = {}
    for group, agents in groups.items():
        per_agent = {key: spec for key, spec in declared.items() if group_of(key) == group}
        per_agent[f"{group}.mask"] = Spec("binary", "bool")
        if turn_based:
            per_agent[f"{group}.acting"] = Spec("binary", "bool")
        per_agent[following(f"{group}.reward")] = Spec.number()
        per_agent |= {following(f"{group}.{flag}"): Spec.flag() for flag in FLAGS}
        specs |= {key: spec.over(envs, agents) for key, spec in per_agent.items()}
    specs |= {key: spec.over(envs) for key, spec in declared.items() if group_of(key) is None}
    return specs | {following(flag): Spec.flag(envs) for flag in FLAGS}


def along(specs: Specs, time: Axis) -> dict[str, Spec]:
    """Returns the specs of stacked steps, with the axis `time` right after `env`."""
    return {key: spec.over(spec.batch[0], time, *spec.batch[1:]) for key, spec in specs.items()}


def for_envs(specs: Specs, count: int) -> dict[str, Spec]:
    """Returns the specs with an `env` axis of size `count`."""
    return _resized(specs, ENV, lambda _: count)


def divided(specs: Specs, name: str, parts: int) -> dict[str, Spec]:
    """Returns the specs with the size of the batch axis `name` divided by `parts`."""
    return _resized(specs, name, lambda size: size // parts)


def _resized(specs: Specs, name: str, new_size: Callable[[int], int]) -> dict[str, Spec]:
    def resize(axis: Axis) -> Axis:
        return replace(axis, size=new_size(axis.size)) if axis.name == name else axis

    return {key: spec.over(*map(resize, spec.batch)) for key, spec in specs.items()}


def with_next(specs: Specs) -> dict[str, Spec]:
    """Returns the specs plus `next.KEY` for each observation, mask and recurrent state."""
    return {**specs, **{following(key): spec for key, spec in specs.items() if is_carried(key)}}


def agent_axes(specs: Specs) -> dict[str, Axis]:
    return {
        group: axis
        for key, spec in specs.items()
        for axis in spec.batch
        if axis.name == AGENT and (group := group_of(key))
    }


def rewarded(specs: Specs) -> list[str]:
    """Returns the prefix of each reward key, such as `archers.`, or "" for a reward at the root."""
    rewards = [key for key in specs if keys.under(key, NEXT) and keys.nested(key)[-1] == "reward"]
    # A key that also exists before the step is an observed leaf that happens to be called `reward`.
    bare = [key for reward in rewards if (key := reward.removeprefix(f"{NEXT}.")) not in specs]
    return [key.removesuffix("reward") for key in bare if not is_observation(key)]


@dataclass(frozen=True)
class Sampling:
    """The axes of a sample from the buffer, and the options that add keys to it."""

    rows: tuple[Axis, ...]
    """The sample's leading axes: `[batch]`, or `[batch, time]` if sequences are sampled."""
    agent_rows: bool = False
    weighted: bool = False
    discounted: bool = False
    """Whether rewards are n-step sums. The sample then also holds the number of steps."""

    def over_rows(self, specs: Specs) -> dict[str, Spec]:
        kept = () if self.agent_rows else (AGENT,)
        return {
            key: spec.over(*self.rows, *(axis for axis in spec.batch if axis.name in kept))
            for key, spec in specs.items()
        }

    def of(self, specs: Specs) -> dict[str, Spec]:
        """Returns a minibatch's specs: the buffer's `specs`, plus the keys that sampling adds."""
        added: dict[str, Spec] = {}
        if self.agent_rows:
            for group, axis in agent_axes(specs).items():
                added[f"{group}.agent_index"] = Spec("categorical", "int64", classes=(axis.size,))
        if self.discounted:
            for prefix in rewarded(specs):
                reward = specs[following(f"{prefix}reward")]
                added[prefix + keys.STEPS] = replace(reward, dtype="int64")
        if len(self.rows) > 1:
            added[keys.VALID] = Spec("binary", "bool")
        if self.weighted:
            added[keys.INDEX] = Spec("continuous", "int64")
            added[keys.WEIGHT] = Spec("continuous", "float32")
        return self.over_rows({**specs, **added})
