"""Checks each group's algorithm and model against its action, each other, and the buffer."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from shapewright.checker.counts import TOO_SMALL, UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_chosen, read_mapping, unknown_key
from shapewright.checker.sections import BufferSection
from shapewright.component import Algorithm, Component, Group, Learning, Model, Network, OffPolicy
from shapewright.component.algorithm import UNFIT
from shapewright.config.merging import children
from shapewright.diagnostics import Diagnostic, listing
from shapewright.registry import components
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.keys import STATE

C = TypeVar("C", bound=Component)
_EVERYONE = ""


class Choice(NamedTuple, Generic[C]):
    """A group's algorithm or model, with the sections that set it."""

    component: C
    sections: tuple[str, ...]
    """Where it is set: for all groups, and then perhaps for this one."""

    def at(self, option: str = "type") -> list[str]:
        return [f"{section}.{option}" for section in self.sections]


class AlgorithmChoices:
    """Each group's algorithm and model.

    `algorithm.groups.NAME` and `model.groups.NAME` are laid over the settings for all groups.
    """

    def __init__(self, findings: Findings, roster: dict[str, Axis], *, offline: bool) -> None:
        self._findings = findings
        self._roster = roster
        self._offline = offline
        read = self._read(Algorithm, "algorithm")
        self._algorithms = {group: each for group, each in read.items() if self._has_data(each)}
        self._models = self._read(Model, "model")

    @property
    def on_policy(self) -> bool:
        return any(choice.component.on_policy for choice in self._algorithms.values())

    @property
    def is_recurrent(self) -> bool:
        return any(choice.component.state_width for choice in self._models.values())

    @property
    def gammas(self) -> dict[str, float]:
        chosen = {group: choice.component for group, choice in self._algorithms.items()}
        return {group: each.discount for group, each in chosen.items() if not each.on_policy}

    @property
    def teams(self) -> tuple[str, ...]:
        return tuple(g for g, each in self._algorithms.items() if each.component.pools_rewards)

    def fit(self, declared: Specs, buffer: BufferSection, frames: int, *, turn_based: bool) -> bool:
        """Reports what does not go together. None of it depends on the transforms."""
        problems: list[Diagnostic] = []
        for group, algorithm in self._algorithms.items():
            if action := declared.get(f"{group}.action"):
                problems += _against_action(algorithm, group, action, turn_based)
            if model := self._models.get(group):
                problems += _against_model(algorithm, model, buffer)
            problems += self._against_buffer(algorithm, buffer)
            self._warn_of_overruled_options(algorithm)
            warmup = (
                algorithm.component.warmup_frames
                if isinstance(algorithm.component, OffPolicy)
                else 0
            )
            if warmup >= frames:
                message = f"a warm-up of {warmup:,} frames leaves nothing of a run of {frames:,}"
                keys = [*algorithm.at("warmup_frames"), "collector.total_frames"]
                problems.append(TOO_SMALL(message, *keys, help="shorten the warm-up"))
        for problem in problems:
            self._findings.add(problem)
        return not problems

    def plan(self, specs: Specs, buffer: BufferSection, updates: int) -> dict[str, Learning]:
        learning = {}
        for name, agents in self._roster.items():
            if name in self._algorithms and name in self._models:
                model, sections = self._models[name]
                with self._findings.catching(sections[-1]):
                    group = Group(name, agents, specs, buffer.agent_rows, model, updates)
                    learning[name] = self._algorithms[name].component.learning(group)
                    for network in learning[name].networks.values():
                        for diagnostic in _against_network(model, network, buffer):
                            self._findings.add(diagnostic.within(sections[-1]))
        return learning

    def _warn_of_overruled_options(self, choice: Choice[Algorithm]) -> None:
        """A preset's option that a later choice rules out is no mistake."""

        def layer(option: str) -> int:
            history = self._findings.config.history
            return max(
                (each.layer for key in choice.at(option) for each in history(key)), default=0
            )

        for option, other in choice.component.overruled.items():
            if layer(option) >= layer(other):
                message = (
                    f"`{option}` has no effect with `{other}: {getattr(choice.component, other)}`"
                )
                self._findings.add(UNUSED(message, *choice.at(option), help="remove it"))

    def _has_data(self, choice: Choice[Algorithm]) -> bool:
        algorithm = choice.component
        if algorithm.offline != self._offline:
            others = _known_as(lambda each: each.offline == self._offline)
            message, fix = (
                ("cannot learn from a dataset", f"use {others}")
                if self._offline
                else ("learns from a dataset, and there is none", "set `dataset.path`")
            )
            keys = [*choice.at(), *["dataset.path"] * self._offline]
            self._findings.add(UNFIT(f"{algorithm.title} {message}", *keys, help=fix))
        return algorithm.offline == self._offline

    def _read(self, family: type[C], section: str) -> dict[str, Choice[C]]:
        findings, choices = self._findings, components(family)
        common = read_chosen(findings, choices, section, besides=["groups"])
        if common is None:
            return {}
        # With no sound group, what does not depend on one can still be checked.
        found = {group: Choice(common, (section,)) for group in self._roster or [_EVERYONE]}
        counted = [name for name, _ in children(findings.config.value("agents"))]
        for group in read_mapping(findings, f"{section}.groups") or ():
            key = f"{section}.groups.{group}"
            if group not in counted:
                unknown_key(findings, f"{section}.groups", group, counted)
            elif not (own := read_chosen(findings, choices, key, over=common)):
                found.pop(group, None)
            elif group in found:
                found[group] = Choice(own, (section, key))
        return found

    def _against_buffer(
        self, choice: Choice[Algorithm], buffer: BufferSection
    ) -> Iterator[Diagnostic]:
        algorithm, name = choice.component, choice.component.title
        has_state = isinstance(self._findings.config.value(f"specs.{STATE}"), dict)
        if buffer.agent_rows and (reason := algorithm.needs_team_rows(has_state=has_state)):
            message = f"{name} cannot learn from rows of one agent: {reason}"
            fix = "use `buffer.layout: [env, time]`"
            yield UNFIT(message, "buffer.layout", *choice.at(), help=fix)
        if algorithm.on_policy != self.on_policy:
            message = f"{name} learns from replay, but another group's algorithm is on-policy"
            types = [key for each in self._algorithms.values() for key in each.at()]
            yield UNFIT(message, *dict.fromkeys(types), help="give all groups one sort")
        has_slices = self.is_recurrent or buffer.sampler == "slice" or buffer.slice_len
        sees_waiting = self._findings.config.value("env.observe_waiting") is not False
        if has_slices and not (algorithm.on_policy or sees_waiting):
            message = f"from slices, {name} bootstraps from what an agent sees while it waits"
            fix = "sample single rows, without a recurrent model, or use ippo or mappo"
            yield UNFIT(message, "env.observe_waiting", *choice.at(), help=fix)
        replayed = {"sampler": buffer.sampler == "prioritized", "n_step": buffer.n_step > 1}
        for option in (
            option for option, is_set in replayed.items() if is_set and algorithm.on_policy
        ):
            message = f"{name} is on-policy, so it cannot use `{option}: {getattr(buffer, option)}`"
            fix = f"remove it, or use {_known_as(lambda each: issubclass(each, OffPolicy))}"
            yield UNFIT(message, f"buffer.{option}", *choice.at(), help=fix)


def _against_action(
    choice: Choice[Algorithm], group: str, action: Spec, turn_based: bool
) -> Iterator[Diagnostic]:
    algorithm = choice.component
    is_of_kind = action.kind in algorithm.action_kinds
    reason = algorithm.refuses(action, turn_based=turn_based) if is_of_kind else None
    if reason or not is_of_kind:
        message = f"{algorithm.title} cannot learn the {action.kind} action of `{group}`"

        def fits(each: type[Algorithm]) -> bool:
            refusal = each.model_construct().refuses(action, turn_based=turn_based)
            is_rival = each is not type(algorithm) and each.offline == algorithm.offline
            return is_rival and action.kind in each.action_kinds and not refusal

        keys = [*choice.at(), f"specs.{group}.action.kind"]
        yield UNFIT(
            f"{message}: {reason}" if reason else message, *keys, help=f"use {_known_as(fits)}"
        )


def _against_model(
    choice: Choice[Algorithm], model: Choice[Model], buffer: BufferSection
) -> Iterator[Diagnostic]:
    if not model.component.state_width:
        return
    name = model.component.name
    if not choice.component.can_be_recurrent:
        message = f"{choice.component.title} cannot train a recurrent model such as {name}"
        fix = f"use {_known_as(lambda each: each.can_be_recurrent)}"
        yield UNFIT(message, *model.at(), *choice.at(), help=fix)
    if buffer.sampler not in (None, "slice"):
        message = f"{name} learns from sequences, which the {buffer.sampler} sampler does not draw"
        yield UNFIT(message, "buffer.sampler", *model.at(), help="use `sampler: slice`")
    if buffer.n_step > 1:
        message = f"{name} has no state for the steps beyond a slice, which `n_step` would reach"
        yield UNFIT(message, "buffer.n_step", *model.at(), help="use `n_step: 1`")


def _against_network(model: Model, network: Network, buffer: BufferSection) -> Iterator[Diagnostic]:
    model = model.critic_model if network.role == "critic" else model
    yield from model.review(network.inputs)
    if network.scope == "team" and buffer.agent_rows:
        message = f"{model.name} sees the whole team, so it cannot learn from rows of one agent"
        yield UNFIT(message, ".type", "buffer.layout", help="use `buffer.layout: [env, time]`")


def _known_as(fits: Callable[[type[Algorithm]], bool]) -> str:
    fitting = [each for each in components(Algorithm).values() if fits(each)]
    return listing([name for each in fitting for name in each.presets or [each.name]], "or")
