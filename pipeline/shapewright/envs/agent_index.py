"""Compares a live env's agents and spaces with the Plan, and says how its agents would group."""

import glob
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from shapewright.diagnostics import Diagnostic, Size, listing
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.encoding import can_encode
from shapewright.envs.simulator import Simulator
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import RESERVED, group_of, under
from shapewright.shapes.padding import can_be_padded, padded_size

_NUMBER = re.compile(r"[_\- ]?\d+$")


class AgentSlot(NamedTuple):
    """Where an agent is in the tensors."""

    group: str
    place: int


class AgentIndex:
    """The place of each of an env's agents in the tensors.

    Gives each agent to the one group whose pattern it matches.
    """

    def __init__(
        self, simulator: Simulator, patterns: Mapping[str, Sequence[str]], specs: Specs
    ) -> None:
        self._specs = specs
        self.spaces = {agent: simulator.spaces(agent) for agent in simulator.agents}
        self._owners = {
            agent: [
                g for g, globs in patterns.items() if any(fnmatchcase(str(agent), p) for p in globs)
            ]
            for agent in self.spaces
        }
        self.members = {g: [a for a, own in self._owners.items() if own == [g]] for g in patterns}
        self.slots = {
            a: AgentSlot(g, i) for g, own in self.members.items() for i, a in enumerate(own)
        }

    def misplaced(self) -> Iterator[Diagnostic]:
        """Agents in no group or in several, unlike agents in one, and groups of another size."""
        unlike = [
            self._unlike(group, members[0], others[0])
            for group, members in self.members.items()
            if (others := [a for a in members if self.spaces[a] != self.spaces[members[0]]])
        ]
        yield from unlike if unlike and len(self.slots) == len(self.spaces) else self.miscounted()

    def miscounted(self) -> Iterator[Diagnostic]:
        """Agents in no group or in several, and groups of another size."""
        notes = [f"the env's agents are {_some(list(self.spaces))}"]
        if lost := [agent for agent, owners in self._owners.items() if len(owners) != 1]:
            owners = listing(self._owners[lost[0]]) if self._owners[lost[0]] else "no group"
            message = f"the env's agent `{lost[0]}` belongs to {owners}"
            fix = "each agent must match one pattern in `env.groups`, of a group that has agents"
            yield ENV_DIFFERS(message, "env.groups", notes=notes, help=fix)
            return
        for group, axis in agent_axes(self._specs).items():
            if (count := len(self.members[group])) != axis.size:
                yield ENV_DIFFERS(
                    f"`{group}` is declared with {axis}, but the env has {count}",
                    f"agents.{group}",
                    sizes=[Size(str(axis), f"agents.{group}")],
                    notes=notes,
                    help="mend the count or `env.groups`, or pass the count on in `env.args`",
                )

    def misdeclared(self) -> Iterator[Diagnostic]:
        """An observation's dtype is left to its values, since spaces so often misstate it."""
        for group, members in self.members.items():
            for name, live in self.spaces[members[0]].items() if members else ():
                key = f"{group}.{name}"
                declared = self._specs.get(key)
                if declared is None:
                    others = [k for k in self._specs if under(k, key) or under(key, k)]
                    message = f"`{members[0]}` has `{name}`, which is not declared"
                    notes = [f"the config has {listing(others)}"] if others else []
                    fix = f"declare it: `{as_yaml(live)}`"
                    yield ENV_DIFFERS(message, f"specs.{key}", notes=notes, help=fix)
                elif not fits_space(key, declared, live):
                    yield ENV_DIFFERS(
                        f"`{key}` is declared as {as_yaml(declared)}, "
                        f"but the space of `{members[0]}` is {as_yaml(live)}",
                        f"specs.{key}",
                        sizes=declared.over().sizes,
                        help="declare what the env has; `shapewright probe` prints it",
                    )

    def _unlike(self, group: str, first: str, other: str) -> Diagnostic:
        ours, theirs = self.spaces[first], self.spaces[other]
        name = next(name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name))
        split = natural_groups({agent: self.spaces[agent] for agent in self.members[group]})
        globs = {name: pattern_for(own, list(self.spaces)) for name, own in split.items()}
        counts = {name: len(own) for name, own in split.items()}
        paddings = [
            f"`{key}`, with `agent_sizes: {sizes}`"
            for key in ours
            if key != "action_mask"
            and (sizes := _padding_for([self.spaces[a].get(key) for a in self.members[group]]))
        ]
        return ENV_DIFFERS(
            f"`{first}` and `{other}` are both in `{group}`, but differ in their `{name}`",
            f"env.groups.{group}",
            f"agents.{group}",
            notes=[
                f"`{agent}` has {as_yaml(own[name]) if name in own else 'none'}"
                for agent, own in ((first, ours), (other, theirs))
            ],
            help=f"split it, with specs for each part: `agents: {_flow(counts)}` "
            f"and `env.groups: {_flow(globs)}`"
            + (f"; or pad {', and '.join(paddings)}" if paddings else ""),
        )


def natural_groups(spaces: Mapping[str, Specs]) -> dict[str, list[str]]:
    """Agents go together if their spaces are equal, and their names but for a final number."""
    kinds: list[list[str]] = []
    for agent in spaces:
        for kind in kinds:
            if _stem(kind[0]) == _stem(agent) and spaces[kind[0]] == spaces[agent]:
                kind.append(agent)
                break
        else:
            kinds.append([agent])
    groups: dict[str, list[str]] = {}
    for kind in kinds:
        name = _group_name(kind[0])
        free = (
            each
            for n in range(1, len(kinds) + 2)
            if (each := name + f"_{n}" * (n > 1)) not in groups
        )
        groups[next(free)] = kind
    return groups


def pattern_for(members: Sequence[str], agents: Sequence[str]) -> str | list[str]:
    """One glob that takes just these agents, or else their names."""
    pattern = glob.escape(re.sub(r"\d+$", "", str(members[0]))) + "*"
    if [agent for agent in agents if fnmatchcase(str(agent), pattern)] == list(members):
        return pattern
    return [glob.escape(str(agent)) for agent in members]


def fits_space(key: str, declared: Spec, live: Spec) -> bool:
    """Whether a declared action can be sent to a space, or an observation describes one."""
    if key == f"{group_of(key)}.action":
        return can_encode(declared, live)
    if live.feature_shape != declared.feature_shape:
        return False
    if live.is_index and declared.kind != "binary":
        return declared.is_index and _covers(declared, live)
    return True


def _padding_for(spaces: Sequence[Spec | None]) -> list[int]:
    """Returns the agents' sizes, if padding would make their spaces alike."""
    paddable = [space for space in spaces if space and can_be_padded(space)]
    forms = {(space.kind, space.feature_shape[:-1]) for space in paddable}
    sizes = [padded_size(space) for space in paddable]
    is_unlike = len({(padded_size(space), space.low, space.high) for space in paddable}) > 1
    return sizes if len(sizes) == len(spaces) and len(forms) == 1 and is_unlike else []


def _covers(declared: Spec, live: Spec) -> bool:
    """Whether each index may take every value of the space, and perhaps more."""
    sizes = zip(declared.choices, live.choices, strict=True)
    reaches = all(declared.start + ours >= live.start + theirs for ours, theirs in sizes)
    return declared.start <= live.start and reaches


def _stem(agent: str) -> str:
    return _NUMBER.sub("", str(agent))


def _group_name(agent: str) -> str:
    """`archer_0` is one of the `archers`."""
    name = re.sub(r"\W+", "_", _stem(agent)).lstrip("_0123456789") or "agent"
    if _stem(agent) != str(agent) and len(name) > 2 and not name.endswith("s"):
        name = re.sub(r"(?<![aeiou])y$", "ie", name) + "s"
    return f"{name}_group" if name in RESERVED else name


def _flow(values: Mapping[str, object]) -> str:
    return f"{{{', '.join(f'{name}: {json.dumps(value)}' for name, value in values.items())}}}"


def _some(agents: Sequence[str]) -> str:
    return listing(agents) if len(agents) <= 8 else f"{listing(agents[:8], 'and')}, and more"
