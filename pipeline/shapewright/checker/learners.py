"""Checks each group's algorithm and model against its action, each other, and the buffer."""

from collections.abc import Callable, Iterator

from shapewright.checker.choices import Choice, read_choices, read_critic, read_learner
from shapewright.checker.counts import TOO_SMALL, UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.reading import WRONG_VALUE
from shapewright.checker.sections import BufferSection, LearnerSection
from shapewright.component import Algorithm, Group, Learning, Model, Network, OffPolicy
from shapewright.component.algorithm import UNFIT
from shapewright.config.merging import children
from shapewright.diagnostics import Diagnostic, listing
from shapewright.registry import components
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import STATE


class AlgorithmChoices:
    """The algorithm and the models of each group in `roster`, which are those that learn."""

    def __init__(self, findings: Findings, roster: dict[str, Axis], *, offline: bool) -> None:
        self._findings = findings
        self._roster = roster
        self._offline = offline
        read = read_choices(
            findings, Algorithm, "algorithm", roster, [*LearnerSection.model_fields]
        )
        self._algorithms = {group: each for group, each in read.items() if self._has_data(each)}
        self._learners = {group: read_learner(findings, each) for group, each in read.items()}
        self._models = read_choices(findings, Model, "model", roster, ["critic"])
        self._critics = {group: read_critic(findings, each) for group, each in self._models.items()}

    @property
    def on_policy(self) -> bool:
        return any(choice.component.on_policy for choice in self._algorithms.values())

    @property
    def needs_outcomes(self) -> bool:
        """A learner of the user's may read anything."""
        chosen = self._algorithms.values()
        return any(each.component.needs_outcomes for each in chosen) or any(self._learners.values())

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

    def check_compatibility(
        self, declared: Specs, buffer: BufferSection, frames: int, *, turn_based: bool
    ) -> bool:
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
        learning, fixed = {}, tuple(name for name in agent_axes(specs) if name not in self._roster)
        for name, agents in self._roster.items():
            if name in self._algorithms and name in self._models:
                model, critic = self._models[name], self._critics[name]
                own = critic.component if critic else None
                group = Group(
                    name, agents, specs, buffer.agent_rows, model.component, updates, own, fixed
                )
                with self._findings.catching(model.sections[-1]):
                    learning[name] = self._learning(group)
        self._warn_of_idle_critics(learning)
        return learning

    def _warn_of_idle_critics(self, learning: dict[str, Learning]) -> None:
        """A critic for all groups is no mistake while one of them has a use for it."""
        critics = {name: critic for name in learning if (critic := self._critics[name])}
        used = {
            section
            for name, critic in critics.items()
            for section in critic.sections
            if any(network.role == "critic" for network in learning[name].networks.values())
        }
        for name, critic in critics.items():
            if critic.sections[-1] not in used:
                message = f"{self._algorithms[name].component.title} has no critic"
                self._findings.add(UNUSED(message, critic.sections[-1], help="remove it"))

    def _learning(self, group: Group) -> Learning:
        algorithm, model = self._algorithms[group.name], self._models[group.name]
        critic = self._critics[group.name] or Choice(group.critic_model, model.sections)
        for diagnostic in algorithm.component.review(group):
            self._findings.add(algorithm.anchored(diagnostic))
        learning, networks = algorithm.component.learning(group), {}
        for name, network in learning.networks.items():
            planner = critic if network.role == "critic" else model
            networks[name] = network.model_copy(update={"section": self._naming(planner)})
            for diagnostic in _against_network(planner.component, network, group):
                self._findings.add(planner.anchored(diagnostic))
        changes = {"networks": networks}
        if (learner := self._learners[group.name]) is None:
            return Learning(**dict(learning) | changes)
        taken = {"setup", *learning.recipe, *type(algorithm.component).model_fields}
        for name in taken.intersection(learner.args):
            section = learner.key.removesuffix(".learner")
            message = f"`{name}` is one of {algorithm.component.title}'s own settings"
            fix = f"set `{section}.{name}`, or give your argument another name"
            self._findings.add(WRONG_VALUE(message, f"{section}.args.{name}", help=fix))
        return Learning(**dict(learning) | changes | {"learner": learner, "statistics": None})

    def _naming(self, model: Choice[Model]) -> str:
        """Returns the last of a model's sections that says which it is."""
        value = self._findings.config.value
        named = [s for s in model.sections if dict(children(value(s))).keys() & {"type", "target"}]
        return named[-1] if named else "model"

    def _warn_of_overruled_options(self, choice: Choice[Algorithm]) -> None:
        """A default, or a preset's option that a later choice rules out, is no mistake."""

        def layer(option: str) -> int:
            history = self._findings.config.history
            return max(
                (each.layer for key in choice.at(option) for each in history(key)), default=-1
            )

        for option, other in choice.component.overruled.items():
            if layer(option) >= max(0, layer(other)):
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
        replayed = {
            "sampler": buffer.sampler in ("prioritized", "episode"),
            "n_step": buffer.n_step > 1,
        }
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
    if buffer.sampler not in (None, "slice", "episode"):
        message = f"{name} learns from sequences, which the {buffer.sampler} sampler does not draw"
        yield UNFIT(message, "buffer.sampler", *model.at(), help="use `sampler: slice`")
    if buffer.n_step > 1:
        message = f"{name} has no state for the steps beyond a slice, which `n_step` would reach"
        yield UNFIT(message, "buffer.n_step", *model.at(), help="use `n_step: 1`")


def _against_network(model: Model, network: Network, group: Group) -> Iterator[Diagnostic]:
    yield from model.review(network.inputs)
    if network.scope == "team" and group.agent_rows:
        message = f"{model.name} sees the whole team, so it cannot learn from rows of one agent"
        keys = [".type", *[".scope"] * hasattr(model, "scope"), "buffer.layout"]
        yield UNFIT(message, *keys, help="use `buffer.layout: [env, time]`")


def _known_as(fits: Callable[[type[Algorithm]], bool]) -> str:
    fitting = [each for each in components(Algorithm).values() if fits(each)]
    return listing([name for each in fitting for name in each.presets or [each.name]], "or")
