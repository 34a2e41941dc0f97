"""Reads who plays: `policies`, `eval.policies`, `self_play` and `init`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool

from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.groups import agent_patterns
from shapewright.checker.reading import (
    pinned_defaults,
    read_mapping,
    read_options,
    read_variant,
    unknown_key,
    wrong_value,
)
from shapewright.checker.sections import NO_ENV, EnvSection, InitSection, SelfPlaySection
from shapewright.component import Options
from shapewright.component.target import Call, Target
from shapewright.config.merging import MISSING, children
from shapewright.diagnostics import Code, listing, offer
from shapewright.diagnostics.wording import nearest
from shapewright.plan import FixedPlan, InitPlan, Plan, SelfPlayPlan
from shapewright.shapes import Axis

CANNOT_SEAT = Code(
    "S305",
    "the players do not fit the env's seats",
    "A key of `policies` is a group, or the name of one agent that `env.groups` gives to a group. "
    "`self_play` needs two sides that learn. An agent is on at most one of `env.sides`. Where a "
    "group has agents of several sides, no network or mixer may read the whole group, since that "
    "would read the opponent.",
)

POLICIES, EVAL_POLICIES, SELF_PLAY, INIT = "policies", "eval.policies", "self_play", "init"


class Random(Options):
    """Draws uniformly among the legal actions."""


class Scripted(Target):
    """Calls `target(observation, action_mask)` for one agent. A class is built for each episode."""


class FromRun(Options):
    """Acts as another run's policy did, with that run's transforms and normalisers."""

    defaults_key: ClassVar[str] = "policies.frozen"

    run: Annotated[str, Field(min_length=1)]
    """A run's folder, or one of its checkpoints. A relative path is found as `dataset.path` is."""
    group: str | None = None
    """The group that learnt there. By default it has the same name."""
    sample: Literal["auto"] | StrictBool = "auto"
    """Whether its actions are sampled or greedy. `auto` takes the way that its run recorded."""
    allow_other_wrappers: bool = False
    """Says that it may play inside other `env.wrappers` than it was trained in."""


POLICY_TYPES: dict[str, type[Options]] = {"random": Random, "scripted": Scripted, "frozen": FromRun}


class PolicyAssignment:
    """Who plays for each group and agent, in training and in evaluation."""

    def __init__(
        self, findings: Findings, env: EnvSection | None, roster: dict[str, Axis], *, offline: bool
    ) -> None:
        self._findings, self._env, self._roster, self._offline = findings, env, roster, offline
        self._counted = [name for name, _ in children(findings.config.value("agents"))]
        pinned_defaults(findings, FromRun, POLICIES)  # recorded, for one that `eval` adds later
        self.policies = tuple(self._read(POLICIES))
        self._free = self._free_seats(self.policies, POLICIES)
        self.learners = {group: axis for group, axis in roster.items() if self._free[group]}
        """The groups that have a learner."""
        for each in self.policies:
            if offline and each.agent and each.group in self.learners:
                message = f"a dataset's rows do not say which of them `{each.agent}` has played"
                findings.add(CANNOT_SEAT(message, each.key, help=f"move it to `{EVAL_POLICIES}`"))
        if roster and not self.learners:
            self._report_that_nobody_learns()
        self.self_play = self._self_play()
        self.init = self._init()

        self.in_evaluation = tuple(self._read(EVAL_POLICIES))
        sides = self.self_play.groups if self.self_play else ()
        if not self._is_set(EVAL_POLICIES):  # against itself, a policy's score tells nothing
            self.in_evaluation = tuple(
                FixedPlan(type="random", key=SELF_PLAY, group=g) for g in sides
            )
        free = self._free_seats([*self.policies, *self.in_evaluation], EVAL_POLICIES)
        self.rotates = bool(sides) and not any(free[group] for group in sides)
        self.replaced = tuple(
            g for g in self.learners if not free[g] and not (self.rotates and g in sides)
        )

    def _is_set(self, key: str) -> bool:
        return self._findings.config.value(key) not in (MISSING, None)

    def _read(self, section: str) -> Iterator[FixedPlan]:
        config = self._findings.config
        for name, entry in (read_mapping(self._findings, section) or {}).items():
            key = f"{section}.{name}"
            if isinstance(entry, str):
                fix = f"write `{{type: {entry if entry in POLICY_TYPES else 'TYPE, ...'}}}`"
                wrong_value(self._findings, key, "should be a mapping", fix)
                continue
            chosen = None if entry is None else read_variant(self._findings, POLICY_TYPES, key)
            if chosen is None or (group := self._group_of(section, name)) is None:
                continue
            own: dict[str, object] = {}
            if isinstance(chosen, Scripted):
                call = Call(target=chosen.target, args=chosen.args or {}, key=f"{key}.target")
                own = {"script": call}
            elif isinstance(chosen, FromRun):
                own = chosen.model_dump(exclude={"group"})
                own |= {"run": str(config.shown(f"{key}.run")), "run_group": chosen.group or group}
            agent = None if name == group else name
            yield FixedPlan(type=entry["type"], key=key, group=group, agent=agent, **own)

    def _group_of(self, section: str, name: str) -> str | None:
        """Returns the group that has this name, or an agent of this name, unless it is empty."""
        if name in self._counted or self._env is None or not self._findings.is_valid("agents"):
            return name if name in self._roster else None
        globs, is_numbered = agent_patterns(self._env, self._roster), name[-1:].isdecimal()
        idle = {g: own for g, own in (self._env.groups or {}).items() if g not in self._roster}
        globs |= {group: (own,) if isinstance(own, str) else own for group, own in idle.items()}
        for group, own in globs.items():
            matches = [glob for glob in own or [f"{group}_*"] if fnmatchcase(name, glob)]
            is_typo = name not in matches and not is_numbered and nearest(name, self._counted)
            if matches and not is_typo:
                return group if group in self._roster else None
        message = f"`{name}` is no group, and no group has an agent of that name"
        fix = offer(name, self._counted) + ("; `env.groups` names the agents" * is_numbered)
        self._findings.reject(CANNOT_SEAT(message, f"{section}.{name}", help=fix))
        return None

    def _free_seats(self, policies: Sequence[FixedPlan], section: str) -> Mapping[str, int]:
        """Returns how many agents of each group are left to a learner."""
        named = Counter(group for group, agent in {(p.group, p.agent) for p in policies} if agent)
        for group, count in named.items():
            if count > (axis := self._roster[group]).size:
                message = f"{count} agents of `{group}` are named, but it has {axis.size}"
                last = [each.key for each in policies if each.group == group and each.agent][-1]
                if last.startswith(section):
                    self._findings.add(CANNOT_SEAT(message, last, f"agents.{group}"))
        whole = {each.group for each in policies if each.agent is None}
        return {g: 0 if g in whole else max(0, a.size - named[g]) for g, a in self._roster.items()}

    def _report_that_nobody_learns(self) -> None:
        message = "every agent has a fixed policy, so nobody learns"
        if self._offline:
            self._findings.add(CANNOT_SEAT(message, POLICIES, "dataset.path"))
        else:
            note = "the run still plays and logs their returns, as a baseline"
            self._findings.add(UNUSED(message, POLICIES, notes=[note]))

    def _self_play(self) -> SelfPlayPlan | None:
        findings = self._findings
        section = self._is_set(SELF_PLAY) and read_options(findings, SelfPlaySection, SELF_PLAY)
        if not section or not self._roster:
            return None
        for place, name in enumerate(section.groups or ()):
            if name not in self._counted:
                message, fix = f"`agents` has no group `{name}`", offer(name, self._counted)
                findings.reject(CANNOT_SEAT(message, f"{SELF_PLAY}.groups.{place}", help=fix))
        groups = [group for group in self._roster if group in (section.groups or self._roster)]
        if not findings.is_valid(f"{SELF_PLAY}.groups"):
            return None
        if self._offline or (self._env and self._env.library == NO_ENV):
            message = "a run that learns from a dataset plays no opponent"
            findings.add(CANNOT_SEAT(message, SELF_PLAY, "dataset.path", help="remove `self_play`"))
        elif sum(self._roster[group].size for group in groups) < 2:
            message = f"self-play needs two sides, and there is only one agent in {listing(groups)}"
            findings.add(CANNOT_SEAT(message, SELF_PLAY, help="remove `self_play`"))
        elif sum(self._free[group] for group in groups) >= 2:
            playing = tuple(group for group in groups if self._free[group])
            return SelfPlayPlan(**section.model_dump() | {"groups": playing})
        elif findings.config.layer(SELF_PLAY) >= findings.config.layer(POLICIES):  # or a preset's
            message = "`self_play` has no effect, since `policies` leave a learner no second side"
            findings.add(UNUSED(message, SELF_PLAY, help="remove it"))
        return None

    def _init(self) -> InitPlan | None:
        if isinstance(self._findings.config.value(INIT), str):
            wrong_value(self._findings, INIT, "should be a mapping", "write `init: {run: PATH}`")
        section = self._is_set(INIT) and read_options(self._findings, InitSection, INIT)
        if not section:
            return None
        given = section.groups or {}
        for name in given:
            if name not in self._counted:
                unknown_key(self._findings, f"{INIT}.groups", name, self._counted)
        groups = {g: theirs for g in self.learners if (theirs := given.get(g, g)) is not None}
        return InitPlan(run=str(self._findings.config.shown(f"{INIT}.run")), groups=groups)


def check_opponents(findings: Findings, plan: Plan) -> None:
    """Checks the rules that need the whole Plan."""
    if plan.evaluation.policies and not plan.env:
        findings.add(UNUSED("this run has no env to evaluate in", EVAL_POLICIES, help="remove it"))
    if (self_play := plan.self_play) is None:
        return
    keys = f"{SELF_PLAY}.every", "collector.total_frames"
    is_a_presets = findings.config.layer(keys[0]) < findings.config.layer(keys[1])
    if self_play.every >= plan.total_frames and self_play.latest < 1 and not is_a_presets:
        message = f"in {plan.total_frames:,} frames, the only snapshot is the untrained policy"
        findings.add(UNUSED(message, *keys, help="lower `self_play.every`"))
