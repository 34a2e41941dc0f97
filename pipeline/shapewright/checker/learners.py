"""Checks each group's algorithm and model against its action, each other, and the buffer."""

from collections.abc import Callable, Iterator

from shapewright.checker.choices import Choice, read_choices, read_critic, read_learner
from shapewright.checker.findings import TOO_SMALL, UNUSED, WRONG_VALUE, Findings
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
    """The algorithm, the model and the critic of each group that learns."""

    def __init__(self, findings: Findings, groups: dict[str, Axis], *, offline: bool) -> None:
        self._findings = findings
        self._groups = groups
        self._offline = offline
        learner_keys = LearnerSection.model_fields
        choices = read_choices(findings, Algorithm, "algorithm", groups, *learner_keys)
        self._algorithms = {g: choice for g, choice in choices.items() if self._fits_data(choice)}
        self._learners = {g: read_learner(findings, choice) for g, choice in choices.items()}
        self._models = read_choices(findings, Model, "model", groups, "critic")
        self._critics = {g: read_critic(findings, model) for g, model in self._models.items()}

        algorithms = {group: choice.component for group, choice in self._algorithms.items()}
        self.on_policy = any(algorithm.on_policy for algorithm in algorithms.values())
        self.is_recurrent = any(model.component.state_width for model in self._models.values())
        self.replays_states = self.is_recurrent and not self.on_policy
        self.needs_slices = self.is_recurrent or any(a.slice_option for a in algorithms.values())
        self.gammas = {g: algo.discount for g, algo in algorithms.items() if not algo.on_policy}
        self.teams = tuple(g for g, algorithm in algorithms.items() if algorithm.pools_rewards)
        uses_outcomes = any(algorithm.needs_outcomes for algorithm in algorithms.values())
        self.needs_outcomes = uses_outcomes or any(self._learners.values())
        """Whether any learner reads rewards and next observations. True for a custom learner."""

    def check_compatibility(self, step: Specs, buffer: BufferSection, frames: int) -> bool:
        """Checks each algorithm against its action, model, buffer and run length. True if OK."""
        problems: list[Diagnostic] = []
        for group, algorithm in self._algorithms.items():
            if action := step.get(f"{group}.action"):
                turn_based = f"{group}.acting" in step
                problems += _against_action(algorithm, group, action.over(), turn_based)
            if model := self._models.get(group):
                problems += _against_model(algorithm, model, buffer)
            if option := algorithm.component.slice_option:
                problems += _needing_slices(f"`{option}`", algorithm.at(option), buffer)
            problems += self._against_buffer(algorithm, buffer)
            self._warn_of_overruled_options(algorithm)
            options = algorithm.component
            if isinstance(options, OffPolicy) and (warmup := options.warmup_frames) >= frames:
                message = f"a warm-up of {warmup:,} frames leaves nothing of a run of {frames:,}"
                keys = [*algorithm.at("warmup_frames"), "collector.total_frames"]
                problems.append(TOO_SMALL(message, *keys, help="shorten the warm-up"))
        if buffer.burn_in and self._models and not self.replays_states:
            reason = "an on-policy batch's states are new" if self.is_recurrent else "there is none"
            message = f"a burn-in warms up an old recurrent state, but {reason}"
            self._findings.add(UNUSED(message, "buffer.burn_in", help="remove it"))
        for problem in problems:
            self._findings.add(problem)
        return not problems

    def plan(self, specs: Specs, buffer: BufferSection, updates: int) -> dict[str, Learning]:
        learning, fixed = {}, tuple(name for name in agent_axes(specs) if name not in self._groups)
        for name, agents in self._groups.items():
            if name in self._algorithms and name in self._models:
                model, critic_choice = self._models[name], self._critics[name]
                critic = critic_choice.component if critic_choice else None
                group = Group(
                    name, agents, specs, buffer.agent_rows, model.component, updates, critic, fixed
                )
                with self._findings.catching(model.sections[-1]):
                    learning[name] = self._learning(group)
        self._warn_of_idle_critics(learning)
        return learning

    def _warn_of_idle_critics(self, learning: dict[str, Learning]) -> None:
        """Warns of a `critic` section if none of its groups' algorithms has a critic."""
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
            if network.role == "mixer":
                section = self._deciding_key(algorithm, "mixer") or algorithm.at("mixer")[-1]
                networks[name] = network.replace(section=section)
                continue
            planner = critic if network.role == "critic" else model
            networks[name] = network.replace(section=self._defining_section(planner))
            for diagnostic in _against_network(planner.component, network, group):
                self._findings.add(planner.anchored(diagnostic))
        if (learner := self._learners[group.name]) is None:
            return learning.replace(networks=networks)
        taken = {"setup", *learning.recipe, *type(algorithm.component).model_fields}
        for name in taken.intersection(learner.args):
            section = learner.key.removesuffix(".learner")
            message = f"`{name}` is one of {algorithm.component.title}'s own settings"
            fix = f"set `{section}.{name}`, or give your argument another name"
            self._findings.add(WRONG_VALUE(message, f"{section}.args.{name}", help=fix))
        return learning.replace(networks=networks, learner=learner, statistics=None)

    def _defining_section(self, model: Choice[Model]) -> str:
        value = self._findings.config.value
        named = [s for s in model.sections if dict(children(value(s))).keys() & {"type", "target"}]
        return named[-1] if named else "model"

    def _warn_of_overruled_options(self, choice: Choice[Algorithm]) -> None:
        """Warns of an option that a second option disables, unless the second was set later."""
        layer = self._findings.config.layer
        for option, other in choice.component.overruled.items():
            if self._is_used_by_a_group(option, self._deciding_key(choice, option)):
                continue
            if max(map(layer, choice.at(option))) >= max(0, *map(layer, choice.at(other))):
                value = getattr(choice.component, other)
                message = f"`{option}` has no effect with `{other}: {value}`"
                self._findings.add(UNUSED(message, *choice.at(option), help="remove it"))

    def _is_used_by_a_group(self, option: str, key: str | None) -> bool:
        """Returns whether the value at the config key `key` affects any group's algorithm.

        For example, `algorithm.share_trunk` has no effect on a group with a centralised critic,
        but still applies to the other groups.
        """
        return any(
            option in type(choice.component).model_fields
            and option not in choice.component.overruled
            and self._deciding_key(choice, option) == key
            for choice in self._algorithms.values()
        )

    def _deciding_key(self, choice: Choice[Algorithm], option: str) -> str | None:
        """Returns the config key that gives a group's algorithm its value for `option`.

        A group's own key overrides the one that all groups share. Returns None if neither is set.
        """
        return next(filter(self._findings.is_set, reversed(choice.at(option))), None)

    def _fits_data(self, choice: Choice[Algorithm]) -> bool:
        """Checks that the algorithm is an offline one exactly if the run has a dataset."""
        title = choice.component.title
        if choice.component.offline == self._offline:
            return True
        if self._offline:
            message = f"{title} cannot learn from a dataset"
            fix = f"use {_algorithms_that(lambda other: other.offline)}"
            self._findings.add(UNFIT(message, *choice.at(), "dataset.path", help=fix))
        else:
            message = f"{title} learns from a dataset, and there is none"
            self._findings.add(UNFIT(message, *choice.at(), help="set `dataset.path`"))
        return False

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
            types = [key for other in self._algorithms.values() for key in other.at()]
            yield UNFIT(message, *dict.fromkeys(types), help="make all groups on-policy, or none")
        has_slices = self.needs_slices or buffer.sampler == "slice" or buffer.slice_len
        sees_waiting = self._findings.config.value("env.observe_waiting") is not False
        if has_slices and not (algorithm.on_policy or sees_waiting):
            message = f"from slices, {name} bootstraps from what an agent sees while it waits"
            fix = "sample single rows, without a recurrent model, or use ippo or mappo"
            yield UNFIT(message, "env.observe_waiting", *choice.at(), help=fix)
        is_replay_sampler = buffer.sampler in ("prioritized", "episode")
        for option, is_set in (("sampler", is_replay_sampler), ("n_step", buffer.n_step > 1)):
            if is_set and algorithm.on_policy:
                value = getattr(buffer, option)
                message = f"{name} is on-policy, so it cannot use `{option}: {value}`"
                fix = f"remove it, or use {_algorithms_that(lambda a: issubclass(a, OffPolicy))}"
                yield UNFIT(message, f"buffer.{option}", *choice.at(), help=fix)


def _against_action(
    choice: Choice[Algorithm], group: str, action: Spec, turn_based: bool
) -> Iterator[Diagnostic]:
    algorithm = choice.component
    takes_kind = action.kind in algorithm.action_kinds
    reason = algorithm.refuses(action, turn_based=turn_based) if takes_kind else None
    if takes_kind and not reason:
        return

    def fits(other: type[Algorithm]) -> bool:
        refusal = other.model_construct().refuses(action, turn_based=turn_based)
        is_alternative = other is not type(algorithm) and other.offline == algorithm.offline
        return is_alternative and action.kind in other.action_kinds and not refusal

    message = f"{algorithm.title} cannot learn the {action.kind} action of `{group}`"
    keys, fix = [*choice.at(), f"specs.{group}.action.kind"], f"use {_algorithms_that(fits)}"
    yield UNFIT(f"{message}: {reason}" if reason else message, *keys, help=fix)


def _against_model(
    choice: Choice[Algorithm], model: Choice[Model], buffer: BufferSection
) -> Iterator[Diagnostic]:
    if not model.component.state_width:
        return
    name = model.component.name
    if not choice.component.can_be_recurrent:
        message = f"{choice.component.title} cannot train a recurrent model such as {name}"
        fix = f"use {_algorithms_that(lambda other: other.can_be_recurrent)}"
        yield UNFIT(message, *model.at(), *choice.at(), help=fix)
    yield from _needing_slices(name, model.at(), buffer)


def _needing_slices(name: str, keys: list[str], buffer: BufferSection) -> Iterator[Diagnostic]:
    """Yields the errors of a buffer that gives no slices of single steps, which `name` needs."""
    if buffer.sampler not in (None, "slice", "episode"):
        message = f"{name} learns from sequences, but the {buffer.sampler} sampler gives rows"
        yield UNFIT(message, "buffer.sampler", *keys, help="use `sampler: slice`")
    if buffer.n_step > 1:
        message = f"{name} goes through a slice step by step, which `n_step` would skip beyond"
        yield UNFIT(message, "buffer.n_step", *keys, help="use `n_step: 1`")


def _against_network(model: Model, network: Network, group: Group) -> Iterator[Diagnostic]:
    yield from model.review(network.inputs)
    if network.scope == "team" and group.agent_rows:
        message = f"{model.name} sees the whole team, so it cannot learn from rows of one agent"
        keys = [".type", ".scope"] if hasattr(model, "scope") else [".type"]
        yield UNFIT(message, *keys, "buffer.layout", help="use `buffer.layout: [env, time]`")


def _algorithms_that(fits: Callable[[type[Algorithm]], bool]) -> str:
    """Returns the names of the algorithms that satisfy `fits`, as in "`ippo` or `mappo`"."""
    algorithms = [algo for algo in components(Algorithm).values() if fits(algo)]
    return listing([name for algo in algorithms for name in algo.presets or [algo.name]], "or")
