"""Checks that `agents`, `env.groups` and `specs` name the same groups."""

import re
from collections.abc import Mapping
from contextlib import suppress

from shapewright.checker.dims import Dims, UnknownSizeError
from shapewright.checker.findings import Findings
from shapewright.checker.sections import NO_ENV, EnvSection
from shapewright.component import EnvAdapter
from shapewright.diagnostics import Code, listing, suggest
from shapewright.diagnostics.wording import nearest
from shapewright.registry import components
from shapewright.shapes import AGENT, Axis
from shapewright.shapes.arithmetic import FormulaError, evaluate
from shapewright.shapes.keys import RESERVED, STATE

UNKNOWN_GROUP = Code(
    "S113",
    "`agents`, `specs` and `env.groups` name different groups",
    "Every group needs a count in `agents` and an entry in `specs`. With several groups, each "
    "also needs a pattern in `env.groups`. To drop a group, set its count to 0.",
)
NO_AGENTS = Code(
    "S114",
    "the env cannot have this many agents",
    "At least one group must have an agent. A single-agent env has one group of one agent, "
    "and no global state. A Gymnasium env counts as single-agent unless it has `env.groups`, "
    "a `target`, or an id that names its module, as in `module:Name-v0`.",
)

_NAME = re.compile(r"[^\W\d_][\w-]*")
_MOST_AGENTS = 100_000


def read_groups(findings: Findings, env: EnvSection | None, dims: Dims) -> dict[str, Axis]:
    """Returns the agent axis of every group that has at least one agent."""
    counts, specs = findings.read_mapping("agents"), findings.read_mapping("specs")
    if counts is None or specs is None:
        return {}
    declared = [name for name in specs if name != STATE]
    uncounted = [name for name in declared if name not in counts]
    groups: dict[str, Axis] = {}
    for name, count in counts.items():
        key = f"agents.{name}"
        if name in RESERVED or not _NAME.fullmatch(name):
            fix = f"use letters, digits and `_`, and none of {listing(RESERVED)}"
            findings.reject(UNKNOWN_GROUP(f"a group cannot be called `{name}`", key, help=fix))
        elif name not in declared:
            meant = nearest(name, declared)
            uncounted = [other for other in uncounted if other != meant]
            fix = suggest(name, declared) if meant else f"declare `specs.{name}`"
            findings.reject(UNKNOWN_GROUP(f"`specs` has no group `{name}`", key, help=fix))
        elif size := _read_count(findings, dims, count, key):
            groups[name] = Axis(AGENT, size, key)
    for name in uncounted:
        close = nearest(name, [*counts, STATE])
        fix = f"did you mean `{close}`?" if close else f"add `agents: {{{name}: 1}}`"
        findings.reject(UNKNOWN_GROUP(f"`agents` has no group `{name}`", f"specs.{name}", help=fix))
    if not groups and not uncounted and findings.is_valid("agents"):
        keys = [f"agents.{name}" for name in counts] or ["agents"]
        fix = "give a group a count of 1 or more"
        findings.reject(NO_AGENTS("there are no agents", *keys, help=fix))
    adapter = components(EnvAdapter).get(env.library) if env else None
    if env and adapter and adapter.gives_arrays:
        if env.groups:
            findings.wrong_value("env.groups", f"{env.library} envs name their groups themselves")
    elif env and env.library != NO_ENV and findings.is_valid("env.groups"):
        _check_patterns(findings, agent_patterns(env, groups), env, [*counts, *declared])
    return groups


def agent_patterns(env: EnvSection, groups: dict[str, Axis]) -> dict[str, tuple[str, ...]]:
    """Returns each group's globs over agent names. A lone group matches all agents by default."""
    default = "*" if len(groups) == 1 else ()
    return as_tuples({name: (env.groups or {}).get(name, default) for name in groups})


def as_tuples(patterns: Mapping[str, str | tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {name: (globs,) if isinstance(globs, str) else globs for name, globs in patterns.items()}


def check_single_agent(findings: Findings, library: str, groups: dict[str, Axis]) -> None:
    if (total := sum(axis.size for axis in groups.values())) > 1:
        keys = [f"agents.{name}" for name in groups]
        message = f"this {library} env has one agent, not {total}"
        findings.add(NO_AGENTS(message, *keys, "env.library"))
    if isinstance(findings.config.value(f"specs.{STATE}"), dict):
        message = f"this {library} env has no global state"
        fix = f"remove `specs.{STATE}`"
        findings.add(NO_AGENTS(message, f"specs.{STATE}", "env.library", help=fix))


def _check_patterns(
    findings: Findings, globs: dict[str, tuple[str, ...]], env: EnvSection, known: list[str]
) -> None:
    for name in env.groups or {}:
        if name not in known:
            message, fix = f"`agents` has no group `{name}`", suggest(name, dict.fromkeys(known))
            findings.reject(UNKNOWN_GROUP(message, f"env.groups.{name}", help=fix))
            findings.mark_unknown(f"env.groups.{nearest(name, known)}")
    unmatched = [name for name in globs if not globs[name]]
    unmatched = [name for name in unmatched if not findings.is_unknown(f"env.groups.{name}")]
    if unmatched:
        example = ", ".join(f'{name}: "{name.removesuffix("s")}_*"' for name in unmatched)
        section, name = ("env.groups", unmatched[0]) if env.groups else ("env", "groups")
        findings.missing_key(section, name, f"say which agents each group has: `{{{example}}}`")
    owners: dict[str, str] = {}
    for name in globs:
        for glob in globs[name]:
            if (owner := owners.setdefault(glob, name)) != name:
                message = f"`{owner}` and `{name}` both take the agents `{glob}`"
                findings.add(UNKNOWN_GROUP(message, f"env.groups.{name}", f"env.groups.{owner}"))


def _read_count(findings: Findings, dims: Dims, count: object, key: str) -> int:
    """Evaluates a group's count, which may use `dims`. Reports a wrong one, and returns 0."""

    def look_up(name: str) -> int:
        if not dims.has(name):
            raise FormulaError(name)
        return dims.size(name, key)

    try:
        with suppress(FormulaError):
            if 0 <= (size := evaluate(str(count).removesuffix(".0"), look_up)) <= _MOST_AGENTS:
                return size
        findings.wrong_value(key, f"should be a whole number from 0 to {_MOST_AGENTS:,}")
    except UnknownSizeError:
        findings.mark_unknown(key)
    return 0
