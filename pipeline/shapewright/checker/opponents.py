"""Assigns policies to agents, from `policies`, `eval.policies`, `self_play` and `init`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool

from shapewright.checker.findings import UNUSED, Findings
from shapewright.checker.groups import agent_patterns, as_tuples
from shapewright.checker.reading import pinned_defaults, read_options, read_variant
from shapewright.checker.sections import NO_ENV, EnvSection, InitSection, SelfPlaySection
from shapewright.component import Call, Options, Target
from shapewright.config.merging import children
from shapewright.diagnostics import Code, listing, suggest
from shapewright.diagnostics.wording import nearest
from shapewright.plan import FixedPlan, InitPlan, Plan, SelfPlayPlan
from shapewright.shapes import Axis

BAD_ASSIGNMENT = Code(
    "S305",
    "the policies or sides do not fit the env's agents",
    "A key of `policies` is a group, or an agent that `env.groups` assigns to a group. `self_play` "
    "needs two sides that learn. An agent is on at most one of `env.sides`. If a group spans "
    "several sides, no network or mixer may read the whole group, as it would see the opponent.",
)

POLICIES, EVAL_POLICIES, SELF_PLAY, INIT = "policies", "eval.policies", "self_play", "init"
_Path = Annotated[str, Field(min_length=1)]


class Random(Options):
    """Samples uniformly from the legal actions."""


class Scripted(Target):
    """Acts with your `target(observation, action_mask)`. A class is built anew for each episode."""


class FromRun(Options):
    """Acts with another run's trained policy, using that run's transforms and normalisers."""

    defaults_key: ClassVar[str] = "policies.frozen"

    run: _Path | Annotated[tuple[_Path, ...], Field(min_length=1, max_length=256)]
    """A run's folder or a checkpoint. A relative path is resolved like `dataset.path`. With a list
    or a sweep's folder, one of those runs is sampled for each episode."""
    group: str | None = None
    """The group in that run whose policy is used. By default the group of the same name."""
    sample: Literal["auto"] | StrictBool = "auto"
    """`true` samples actions, `false` acts greedily, `auto` does what scored better in that run."""
    allow_other_wrappers: bool = False
    """Allows `env.wrappers` to differ from those that the policy was trained with."""


POLICY_TYPES: dict[str, type[Options]] = {"random": Random, "scripted": Scripted, "frozen": FromRun}


class PolicyAssignment:
    """Which agents learn and which have fixed policies, in training and in evaluation."""

    def __init__(
        self, findings: Findings, env: EnvSection | None, groups: dict[str, Axis], *, offline: bool
    ) -> None:
        self._findings, self._env, self._groups, self._offline = findings, env, groups, offline
        self._group_names = [name for name, _ in children(findings.config.value("agents"))]
        pinned_defaults(findings, FromRun, POLICIES)  # `eval` may add a frozen policy later
        self.policies = tuple(self._read(POLICIES))
        self._learning = self._learning_agents(self.policies, POLICIES)
        self.learners = {group: axis for group, axis in groups.items() if self._learning[group]}
        """The agent axis of each group that has a learner."""
        for fixed in self.policies:
            if offline and fixed.agent and fixed.group in self.learners:
                message = f"a dataset's rows do not say which of them `{fixed.agent}` has played"
                fix = f"move it to `{EVAL_POLICIES}`"
                findings.add(BAD_ASSIGNMENT(message, fixed.key, help=fix))
        if groups and not self.learners:
            self._report_that_nobody_learns()
        self.self_play = self._self_play()
        self.init = self._init()

        self.in_evaluation = tuple(self._read(EVAL_POLICIES))
        sides = self.self_play.groups if self.self_play else ()
        if not findings.is_set(EVAL_POLICIES):  # a policy's score against itself is uninformative
            random_opponents = (FixedPlan(type="random", key=SELF_PLAY, group=g) for g in sides)
            self.in_evaluation = tuple(random_opponents)
        free = self._learning_agents([*self.policies, *self.in_evaluation], EVAL_POLICIES)
        self.rotates = bool(sides) and not any(free[group] for group in sides)
        rotating = sides if self.rotates else ()
        self.replaced = tuple(g for g in self.learners if not free[g] and g not in rotating)

    def _read(self, section: str) -> Iterator[FixedPlan]:
        for name, entry in (self._findings.read_mapping(section) or {}).items():
            key = f"{section}.{name}"
            if isinstance(entry, str):
                fix = f"write `{{type: {entry if entry in POLICY_TYPES else 'TYPE, ...'}}}`"
                self._findings.wrong_value(key, "should be a mapping", fix)
                continue
            options = None if entry is None else read_variant(self._findings, POLICY_TYPES, key)
            if options is None or (group := self._group_of(section, name)) is None:
                continue
            fields: dict[str, object] = {}
            if isinstance(options, Scripted):
                call = Call(target=options.target, args=options.args or {}, key=f"{key}.target")
                fields = {"script": call}
            elif isinstance(options, FromRun):
                fields = options.model_dump(exclude={"group"})
                run = self._findings.config.printable_value(f"{key}.run")
                pool = tuple(map(str, run)) if isinstance(run, list) else ()
                fields |= {"run": pool[0] if pool else str(run), "pool": pool}
                fields["run_group"] = options.group or group
            agent = None if name == group else name
            yield FixedPlan(type=entry["type"], key=key, group=group, agent=agent, **fields)

    def _group_of(self, section: str, name: str) -> str | None:
        """Returns the group of `name`, a group's or an agent's name. None if unknown or empty."""
        if name in self._group_names or self._env is None or not self._findings.is_valid("agents"):
            return name if name in self._groups else None
        globs, is_numbered = agent_patterns(self._env, self._groups), name[-1:].isdecimal()
        globs |= as_tuples(self._env.groups or {})  # adds the groups of 0 agents
        for group, patterns in globs.items():
            matches = [glob for glob in patterns or [f"{group}_*"] if fnmatchcase(name, glob)]
            is_typo = name not in matches and not is_numbered and nearest(name, self._group_names)
            if matches and not is_typo:
                return group if group in self._groups else None
        message = f"`{name}` is no group, and no group has an agent of that name"
        fix = suggest(name, self._group_names)
        if is_numbered:
            fix += "; `env.groups` names the agents"
        self._findings.reject(BAD_ASSIGNMENT(message, f"{section}.{name}", help=fix))
        return None

    def _learning_agents(self, policies: Sequence[FixedPlan], section: str) -> Mapping[str, int]:
        named = Counter(group for group, agent in {(p.group, p.agent) for p in policies} if agent)
        for group, count in named.items():
            if count > (axis := self._groups[group]).size:
                message = f"{count} agents of `{group}` are named, but it has {axis.size}"
                last = [p.key for p in policies if p.group == group and p.agent][-1]
                if last.startswith(section):
                    self._findings.add(BAD_ASSIGNMENT(message, last, f"agents.{group}"))
        whole = {policy.group for policy in policies if policy.agent is None}
        return {g: 0 if g in whole else max(0, a.size - named[g]) for g, a in self._groups.items()}

    def _report_that_nobody_learns(self) -> None:
        message = "every agent has a fixed policy, so nobody learns"
        if self._offline:
            self._findings.add(BAD_ASSIGNMENT(message, POLICIES, "dataset.path"))
        else:
            note = "the run still plays and logs their returns, as a baseline"
            self._findings.add(UNUSED(message, POLICIES, notes=[note]))

    def _self_play(self) -> SelfPlayPlan | None:
        findings = self._findings
        section = findings.is_set(SELF_PLAY) and read_options(findings, SelfPlaySection, SELF_PLAY)
        if not section or not self._groups:
            return None
        for index, name in enumerate(section.groups or ()):
            if name not in self._group_names:
                message, fix = f"`agents` has no group `{name}`", suggest(name, self._group_names)
                findings.reject(BAD_ASSIGNMENT(message, f"{SELF_PLAY}.groups.{index}", help=fix))
        groups = [group for group in self._groups if group in (section.groups or self._groups)]
        if not findings.is_valid(f"{SELF_PLAY}.groups"):
            return None
        fix = "remove `self_play`"
        if self._offline or (self._env and self._env.library == NO_ENV):
            message = "a run that learns from a dataset plays no opponent"
            findings.add(BAD_ASSIGNMENT(message, SELF_PLAY, "dataset.path", help=fix))
        elif sum(self._groups[group].size for group in groups) < 2:
            message = f"self-play needs two sides, and there is only one agent in {listing(groups)}"
            findings.add(BAD_ASSIGNMENT(message, SELF_PLAY, help=fix))
        elif sum(self._learning[group] for group in groups) >= 2:
            playing = tuple(group for group in groups if self._learning[group])
            return SelfPlayPlan(**section.model_dump() | {"groups": playing})
        elif findings.config.layer(SELF_PLAY) >= findings.config.layer(POLICIES):
            # No warning if `policies` override a preset's `self_play`.
            message = "`self_play` has no effect, since `policies` leave a learner no second side"
            findings.add(UNUSED(message, SELF_PLAY, help="remove it"))
        return None

    def _init(self) -> InitPlan | None:
        if isinstance(self._findings.config.value(INIT), str):
            self._findings.wrong_value(INIT, "should be a mapping", "write `init: {run: PATH}`")
        section = self._findings.is_set(INIT) and read_options(self._findings, InitSection, INIT)
        if not section:
            return None
        renames = section.groups or {}
        for name in renames:
            if name not in self._group_names:
                self._findings.unknown_key(f"{INIT}.groups", name, self._group_names)
        groups = {g: source for g in self.learners if (source := renames.get(g, g)) is not None}
        run = str(self._findings.config.printable_value(f"{INIT}.run"))
        return InitPlan(run=run, groups=groups)


def check_opponents(findings: Findings, plan: Plan) -> None:
    """Warns of evaluation opponents and self-play snapshots that the run would never use."""
    if plan.evaluation.policies and not plan.env:
        findings.add(UNUSED("this run has no env to evaluate in", EVAL_POLICIES, help="remove it"))
    if (self_play := plan.self_play) is None:
        return
    keys = f"{SELF_PLAY}.every", "collector.total_frames"
    is_from_preset = findings.config.layer(keys[0]) < findings.config.layer(keys[1])
    if self_play.every >= plan.total_frames and self_play.latest < 1 and not is_from_preset:
        message = f"in {plan.total_frames:,} frames, the only snapshot is the untrained policy"
        findings.add(UNUSED(message, *keys, help="lower `self_play.every`"))
