"""Assigns a live env's agents to groups, and compares the agents and their spaces with the Plan."""

import glob
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, count, product

from shapewright.diagnostics import Diagnostic, Size, listing
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.encoding import can_encode
from shapewright.envs.env_setup import Names
from shapewright.envs.simulator import Simulator
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import RESERVED, group_of, under
from shapewright.shapes.padding import can_be_padded, padded_size


class AgentIndex:
    """Assigns each agent of an env to the one group whose pattern matches the agent's name."""

    def __init__(self, simulator: Simulator, patterns: Names, specs: Specs) -> None:
        self._specs = specs
        self.spaces = {agent: simulator.spaces(agent) for agent in simulator.agents}
        self._matches: dict[str, list[str]] = {agent: [] for agent in self.spaces}
        for (agent, groups), (group, globs) in product(self._matches.items(), patterns.items()):
            if any(fnmatchcase(str(agent), pattern) for pattern in globs):
                groups.append(group)
        self.members = {g: [a for a in self.spaces if self._matches[a] == [g]] for g in patterns}
        self.slots = {a: (g, i) for g in patterns for i, a in enumerate(self.members[g])}
        """Each agent's group, and its position along that group's agent axis."""

    def misplaced(self) -> Iterator[Diagnostic]:
        """Yields errors for agents whose spaces differ within a group, or else for wrong counts."""
        errors = [
            self._spaces_differ(group, members[0], others[0])
            for group, members in self.members.items()
            if (others := [a for a in members if self.spaces[a] != self.spaces[members[0]]])
        ]
        yield from errors if errors and len(self.slots) == len(self.spaces) else self.miscounted()

    def miscounted(self) -> Iterator[Diagnostic]:
        """Yields errors for an agent that is not in exactly one group, or for wrong group sizes."""
        agents = list(self.spaces)
        names = listing(agents) if len(agents) <= 8 else f"{listing(agents[:8], 'and')}, and more"
        notes = [f"the env's agents are {names}"]
        if stray := [agent for agent, groups in self._matches.items() if len(groups) != 1]:
            groups = listing(self._matches[stray[0]]) if self._matches[stray[0]] else "no group"
            message = f"the env's agent `{stray[0]}` belongs to {groups}"
            fix = "each agent must match one pattern in `env.groups`, of a group that has agents"
            yield ENV_DIFFERS(message, "env.groups", notes=notes, help=fix)
            return
        for group, axis in agent_axes(self._specs).items():
            if (size := len(self.members[group])) != axis.size:
                message = f"`{group}` is declared with {axis}, but the env has {size}"
                key = f"agents.{group}"
                fix = "fix the count or `env.groups`, or pass the count on in `env.args`"
                yield ENV_DIFFERS(message, key, sizes=[Size(str(axis), key)], notes=notes, help=fix)

    def misdeclared(self) -> Iterator[Diagnostic]:
        """Yields an error for each space of the env that has no matching spec in the config."""
        for group, members in self.members.items():
            if not members:
                continue
            for name, live in self.spaces[members[0]].items():
                key = f"{group}.{name}"
                declared = self._specs.get(key)
                if declared is None:
                    others = [k for k in self._specs if under(k, key) or under(key, k)]
                    message = f"`{members[0]}` has `{name}`, which is not declared"
                    notes = [f"the config has {listing(others)}"] if others else []
                    fix = f"declare it: `{as_yaml(live)}`"
                    yield ENV_DIFFERS(message, f"specs.{key}", notes=notes, help=fix)
                elif not fits_space(key, declared, live):
                    message = f"`{key}` is declared as {as_yaml(declared)}, "
                    message += f"but the space of `{members[0]}` is {as_yaml(live)}"
                    fix = "declare what the env has; `shapewright probe` prints it"
                    sizes = declared.over().sizes
                    yield ENV_DIFFERS(message, f"specs.{key}", sizes=sizes, help=fix)

    def _spaces_differ(self, group: str, first: str, other: str) -> Diagnostic:
        spaces = {agent: self.spaces[agent] for agent in self.members[group]}
        names = {**spaces[first], **spaces[other]}
        name = next(name for name in names if spaces[first].get(name) != spaces[other].get(name))
        notes = [
            f"`{agent}` has {as_yaml(spaces[agent][name]) if name in spaces[agent] else 'none'}"
            for agent in (first, other)
        ]
        split = natural_groups(spaces).items()
        counts = _flow_yaml({part: len(agents) for part, agents in split})
        globs = _flow_yaml({part: pattern_for(agents, list(self.spaces)) for part, agents in split})
        fix = f"split it, with specs for each part: `agents: {counts}` and `env.groups: {globs}`"
        if paddings := [
            f"`{key}`, with `agent_sizes: {sizes}`"
            for key in spaces[first]
            if key != "action_mask"
            and (sizes := _agent_sizes([specs.get(key) for specs in spaces.values()]))
        ]:
            fix += f"; or pad {', and '.join(paddings)}"
        message = f"`{first}` and `{other}` are both in `{group}`, but differ in their `{name}`"
        return ENV_DIFFERS(message, f"env.groups.{group}", f"agents.{group}", notes=notes, help=fix)


def natural_groups(spaces: Mapping[str, Specs]) -> dict[str, list[str]]:
    """Groups the agents that have equal spaces and, apart from a trailing number, equal names."""
    groups: dict[str, list[str]] = {}
    for agent in spaces:
        for members in groups.values():
            if _stem(members[0]) == _stem(agent) and spaces[members[0]] == spaces[agent]:
                members.append(agent)
                break
        else:
            base = _group_name(agent)
            names = chain([base], (f"{base}_{number}" for number in count(2)))
            groups[next(name for name in names if name not in groups)] = [agent]
    return groups


def pattern_for(members: Sequence[str], agents: Sequence[str]) -> str | list[str]:
    """Returns one glob that matches exactly `members` among `agents`, or else one glob for each."""
    pattern = glob.escape(re.sub(r"\d+$", "", str(members[0]))) + "*"
    if [agent for agent in agents if fnmatchcase(str(agent), pattern)] == list(members):
        return pattern
    return [glob.escape(str(agent)) for agent in members]


def fits_space(key: str, declared: Spec, live: Spec) -> bool:
    """Returns whether the spec declared for `key` is compatible with the env's space, `live`."""
    if key == f"{group_of(key)}.action":
        return can_encode(declared, live)
    # Spaces often misstate an observation's dtype, so only real values are checked for it.
    if live.feature_shape != declared.feature_shape:
        return False
    if not live.is_index or declared.kind == "binary":
        return True
    if not declared.is_index or declared.start > live.start:
        return False
    sizes = zip(declared.choices, live.choices, strict=True)
    return all(declared.start + size >= live.start + live_size for size, live_size in sizes)


def _agent_sizes(spaces: Sequence[Spec | None]) -> list[int]:
    """Returns each agent's size before padding, or [] if padding is impossible or not needed."""
    paddable = [space for space in spaces if space and can_be_padded(space)]
    forms = {(space.kind, space.feature_shape[:-1]) for space in paddable}
    sizes = [padded_size(space) for space in paddable]
    differ = len({(padded_size(space), space.low, space.high) for space in paddable}) > 1
    return sizes if len(sizes) == len(spaces) and len(forms) == 1 and differ else []


def _stem(agent: str) -> str:
    return re.sub(r"[_\- ]?\d+$", "", str(agent))


def _group_name(agent: str) -> str:
    name = re.sub(r"\W+", "_", _stem(agent)).lstrip("_0123456789") or "agent"
    if _stem(agent) != str(agent) and len(name) > 2 and not name.endswith("s"):
        name = re.sub(r"(?<![aeiou])y$", "ie", name) + "s"
    return f"{name}_group" if name in RESERVED else name


def _flow_yaml(values: Mapping[str, object]) -> str:
    return f"{{{', '.join(f'{name}: {json.dumps(value)}' for name, value in values.items())}}}"
