"""Works out which agents play together on one side."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from shapewright.diagnostics import Fault, listing, suggest
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.values import Array
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes

AgentNames = Callable[[str], Sequence[str]]
"""A function from a group to its agents' names. It may build an env, so calls can be slow."""
NO_SIDE = -1
_NUMBER = re.compile(r"[_-]?\d+$")


@dataclass
class Sides:
    """Says which side each agent is on. A side's index is its position in `names`."""

    names: Sequence[str]
    side_of: Mapping[str, Array]
    """For each group, the index of each agent's side, or `NO_SIDE`."""
    are_declared: bool
    """True if `env.sides`, self-play, a match or scoring by wins makes these sides rivals."""
    are_rivals: bool = False
    """Whether the sides compete: the config implies so, or their returns have differed once."""

    def __post_init__(self) -> None:
        self.are_rivals |= self.are_declared

    def __len__(self) -> int:
        return len(self.names)

    @property
    def groups(self) -> list[str]:
        return [group for group, sides in self.side_of.items() if (sides != NO_SIDE).any()]

    def agents_on(self, sides: Array) -> dict[str, Array]:
        """Returns by group an `[episode, agent]` mask of the agents on side `sides[episode]`."""
        return {group: self.side_of[group] == sides[:, None] for group in self.groups}

    def agents_not_on(self, sides: Array) -> dict[str, Array]:
        """Returns by group an `[episode, agent]` mask of agents on a side other than `sides`."""
        on_side = self.agents_on(sides).items()
        return {group: ~agents & (self.side_of[group] != NO_SIDE) for group, agents in on_side}

    def among(self, agents: Mapping[str, Array]) -> "Sides":
        """Keeps only the agents whose `[agent]` flag is True, and drops sides that become empty."""
        side_of = {g: np.where(agents.get(g, False), s, NO_SIDE) for g, s in self.side_of.items()}
        kept = np.setdiff1d(np.concatenate(list(side_of.values())), [NO_SIDE])
        side_of = {g: np.where(s == NO_SIDE, s, kept.searchsorted(s)) for g, s in side_of.items()}
        return replace(self, names=[self.names[side] for side in kept], side_of=side_of)

    def splits(self, group: str) -> bool:
        """Whether to score each side in a group: if sides are known rivals, or it has 3+ agents."""
        return self.are_declared or len(self.side_of[group]) > 2

    def teams(self, group: str) -> list[Array]:
        """Returns a group's agent indices: one array per side if scored by side, else one array."""
        sides = self.side_of[group]
        if not self.splits(group):
            return [np.arange(len(sides))]
        order = np.argsort(sides, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(sides[order])) + 1)


def sides_of(plan: Plan, names: AgentNames, rivals: Collection[str] = ()) -> Sides:
    """Returns the sides in `env.sides`, or else infers them from groups or agents' names.

    `rivals` are groups that compete. Without rivals or fixed policies, it infers a single side.
    """
    sizes = {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}
    setting = plan.env.sides if plan.env else None
    if isinstance(setting, dict) and not (rivals and len(setting) == 1):
        return _declared(plan, setting, {group: names(group) for group in sizes})
    if not (rivals or plan.fixed_policies):
        return one_side(plan)
    playing, are_declared = list(rivals or sizes), bool(rivals) or plan.evaluation.is_scored_by_wins
    labels = {group: [group] * sizes[group] for group in playing}
    if len(playing) == 1:
        agents = names(group := playing[0])
        prefixes = [_NUMBER.sub("", agent) for agent in agents]
        if setting == "auto" and 1 < len(set(prefixes)) < len(agents):
            labels[group] = prefixes
        elif are_declared or len(agents) == 2:
            labels[group] = list(agents)
    return _numbered({g: labels.get(g, [None] * n) for g, n in sizes.items()}, are_declared)


def one_side(plan: Plan) -> Sides:
    """Returns the sides of an env in which all agents play together."""
    axes = agent_axes(plan.specs("env"))
    return _numbered({group: ["all"] * axis.size for group, axis in axes.items()}, False)


def _declared(
    plan: Plan, patterns: Mapping[str, Sequence[str]], agents: Mapping[str, Sequence[str]]
) -> Sides:
    """Builds sides from `env.sides`, which lists each side's groups, agent names or globs."""
    labels: dict[str, list[str | None]] = {g: [None] * len(a) for g, a in agents.items()}
    slots = [(g, index, name) for g, names in agents.items() for index, name in enumerate(names)]
    for side, pattern in ((side, glob) for side, globs in patterns.items() for glob in globs):
        key = f"env.sides.{side}"
        matches = [s for s in slots if pattern in (s[0], s[2]) or fnmatchcase(s[2], pattern)]
        if not matches:
            known = [name for *_, name in slots]
            message, note = f"the env has no agent `{pattern}`", f"it has {listing(known[:8])}"
            raise Fault(ENV_DIFFERS(message, key, notes=[note], help=suggest(pattern, known)))
        for group, index, name in matches:
            if (other := labels[group][index]) not in (None, side):
                raise Fault(ENV_DIFFERS(f"`{name}` is on both `{other}` and `{side}`", key))
            labels[group][index] = side
    fixed = {(policy.group, policy.agent) for policy in plan.policies}
    for group, index, name in slots:
        if labels[group][index] is None and fixed.isdisjoint({(group, None), (group, name)}):
            fix = "add it to a side; only an agent that `policies` lists may be neutral"
            raise Fault(ENV_DIFFERS(f"`{name}` is on no side", "env.sides", help=fix))
    return _numbered(labels, True)


def _numbered(labels: Mapping[str, Sequence[str | None]], are_declared: bool) -> Sides:
    names = dict.fromkeys(label for row in labels.values() for label in row if label is not None)
    index: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    side_of = {g: np.array([index.get(x, NO_SIDE) for x in row]) for g, row in labels.items()}
    return Sides(list(names), side_of, are_declared)
