"""Plays a few random episodes to find an env's habits, and the `env` options that handle them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np

from shapewright.building import build
from shapewright.component import EnvAdapter, EnvSource
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.rng import PerEnvRng
from shapewright.envs.simulator import Simulator, TimeStep
from shapewright.envs.values import Array, fingerprint, flat_mask
from shapewright.registry import components
from shapewright.shapes import Spec, is_float

_EPISODES, _STEPS = 3, 300
_BYTES = 256 * 2**20
"""The most bytes of observations that the recorded episodes of one env may take."""
_REMARKS = {
    "__all__": "`__all__` ends an episode for every agent.",
    "action_masks": "The action mask comes from the method `action_masks`.",
    "reused_array": "`observe` fills one array for all agents, so each value is copied.",
    "paid_in_last": "Rewards are those that `last()` gives.",
    "paid_late": "Agents get rewards after they have died. These count for their last step.",
}
Play = list[list[TimeStep]]
"""Recorded episodes: for each, its reset and then its steps."""


class Audit:
    """Plays a non-batched env at random when constructed, and holds the habits that it found."""

    def __init__(self, library: str, source: EnvSource) -> None:
        self._adapter, self._source = components(EnvAdapter)[library](), source
        self.steps: list[TimeStep] = []
        self.options: dict[str, tuple[Any, str]] = {}
        """The `env` options that the habits call for, as `{name: (value, reason)}`."""
        self.remarks: list[str] = []
        """A sentence for each habit that is handled without any option."""
        self.warnings: list[Diagnostic] = []
        if self._adapter.is_plain:
            with suppress(Exception):  # checking the Plan reports the error later
                self._run()

    def _run(self) -> None:
        with self._env() as simulator:
            simulator.warn = self.warnings.append
            self.warnings += [problem.as_warning() for problem in simulator.review()]
            first = _played(simulator)
            noticed = set(simulator.noticed)
        self.steps = [step for steps in first for step in steps]
        if any(map(_rewards_dead_agents, first)):
            noticed.add("paid_late")
        self.remarks = [text for name, text in _REMARKS.items() if name in noticed]
        if not simulator.lists_only_living and any(map(_respawns, first)):
            reason = "an agent that is done stays in `agents`; false if it is dead"
            self._suggest("respawn", True, reason)
        if limit := simulator.likely_time_limit:
            self._suggest("time_limit", limit, "a termination at this step is a truncation")
        if "observe_waiting" in noticed:
            self._suggest("observe_waiting", False, "only the agent on turn can be observed")
        if "autoreset" in noticed or self._resets_itself(first):
            self._suggest("autoreset", True, "its last step returns the next episode's observation")
        if self._is_repeatable(first):
            self._check_hidden_state()
            if self._source.turn_based and self._cannot_observe_waiting(first):
                self._suggest("observe_waiting", False, "a waiting agent has no view of its own")

    def _is_repeatable(self, first: Play) -> bool:
        with self._env() as simulator:
            second = _played(simulator)
        if _differ(first[:1], second[:1]):
            message = "the env ignores its seed: the same seed and actions gave another episode"
            fix = "sample from a generator that `reset(seed=...)` seeds, or runs cannot be repeated"
            self.warnings.append(ENV_HABIT(message, "seed", help=fix).as_warning())
            return False
        with self._env() as simulator:
            if _differ(first, second) or simulator.needs_every_seed():
                self._suggest("reseed", True, "a reset with no seed picks a random seed")
        return True

    def _check_hidden_state(self) -> None:
        """Warns if a seed's first observation depends on the episodes before it."""
        if self._first_observation(after_play=True) != self._first_observation(after_play=False):
            message = (
                "the env keeps state between episodes: after some play, the same seed shows "
                "other observations. Evaluation, `resume` and `load` start without that state"
            )
            fix = "if it is running statistics, use the transform `{type: normalize}` instead"
            self.warnings.append(ENV_HABIT(message, "env.ignore", help=fix).as_warning())

    def _first_observation(self, *, after_play: bool) -> object:
        with self._env() as simulator:
            if after_play:
                _played(simulator)
            with PerEnvRng(0, start_with=1):
                return fingerprint(simulator.reset(0).obs)

    def _cannot_observe_waiting(self, first: Play) -> bool:
        """Returns whether observing a waiting agent alters the game or shows the mover's view."""
        with self._env(observe_waiting=False) as simulator:
            if _differ(first[:1], _played(simulator)[:1], _acting_view):
                return True
        views = [
            fingerprint(obs["observation"]) == fingerprint(step.obs[mover]["observation"])
            for step in first[0]
            for mover in step.acting or ()
            for agent, obs in step.obs.items()
            if mover in step.playing and agent in step.playing and agent != mover
        ]
        return len(views) > 1 and all(views)

    def _resets_itself(self, play: Play) -> bool:
        """Returns whether the env auto-resets: stepping past its time limit plays a new episode."""
        steps, starts = play[0], [fingerprint(recorded[0].obs) for recorded in play]
        last = steps[-1]
        if starts[0] == starts[1] == starts[2] != fingerprint(last.obs):
            return False
        if self._source.turn_based or len(steps) < 3 or not np.any([*last.truncated.values()]):
            return False
        rng = np.random.default_rng(0)
        with suppress(Exception), self._env() as simulator:
            *_, step = episode(simulator, 0, _STEPS)
            for count in range(1, len(steps)):
                step = random_step(simulator, step, step.playing, rng)
                if np.any([*step.truncated.values()]):
                    return count == len(steps) - 1
        return False

    def _suggest(self, name: str, value: int, reason: str) -> None:
        if name in self._adapter.habits:
            self.options.setdefault(name, (value, reason))

    @contextmanager
    def _env(self, **habits: Any) -> Iterator[Simulator]:
        """Yields a new env with these `env` options, under identically seeded global RNGs."""
        changed = self._source.habits.model_copy(update=habits)
        source = self._source.model_copy(update={"habits": changed})
        recipe = self._adapter.recipe()
        with PerEnvRng(0, start_with=0), closing(build(recipe, source=source)) as simulator:
            yield simulator


def _played(simulator: Simulator) -> Play:
    size = sum(spec.bytes for a in simulator.agents for spec in simulator.spaces(a).values())
    steps = min(_STEPS, max(1, _BYTES // (_EPISODES * size)))
    return [list(episode(simulator, None if n else 0, steps)) for n in range(_EPISODES)]


def _differ(first: Play, second: Play, view: Callable[[TimeStep], Any] = tuple) -> bool:
    def fingerprints(play: Play) -> list[object]:
        return [fingerprint(view(step)) for steps in play for step in steps]

    return fingerprints(first) != fingerprints(second)


def _acting_view(step: TimeStep) -> Any:
    return [step.obs[agent] for agent in step.acting or () if agent in step.playing], step.rewards


def _rewards_dead_agents(steps: list[TimeStep]) -> bool:
    return any(
        np.any(reward)
        and (agent not in before.playing or agent in done_agents(before) & done_agents(step))
        for before, step in pairwise(steps)
        for agent, reward in step.rewards.items()
    )


def _respawns(steps: list[TimeStep]) -> bool:
    return any(
        agent in step.obs and agent in step.terminated and agent not in done_agents(step)
        for before, step in pairwise(steps)
        for agent in done_agents(before).intersection(before.playing)
    )


def done_agents(step: TimeStep) -> set[str]:
    flags = (step.terminated, step.truncated)
    return {agent for by_agent in flags for agent, flag in by_agent.items() if np.any(flag)}


def episode(simulator: Simulator, seed: int | None, steps: int) -> Iterator[TimeStep]:
    """Plays one random episode. Yields a TimeStep for the reset, then up to `steps` more."""
    # The actions depend only on the action masks, so identical episodes get identical actions.
    rng, step = np.random.default_rng(0), simulator.reset(seed)
    for _ in range(steps):
        yield _copied(step)
        dead = set() if simulator.lists_only_living else done_agents(step)
        if dead.issuperset(step.playing):
            return
        step = random_step(simulator, step, step.acting or set(step.playing) & set(step.obs), rng)
    yield _copied(step)


def random_step(
    simulator: Simulator, last: TimeStep, acting: Collection[str], rng: np.random.Generator
) -> TimeStep:
    actions = {
        agent: _sample_action(simulator.spaces(agent)["action"], last.obs.get(agent, {}), rng)
        for agent in simulator.agents
        if agent in acting
    }
    return simulator.step(actions)


def _copied(step: TimeStep) -> TimeStep:
    by_agent = ("obs", "rewards", "terminated", "truncated")
    copies: dict[str, Any] = {name: deepcopy(dict(getattr(step, name))) for name in by_agent}
    return step._replace(playing=list(step.playing), **copies)


def _sample_action(spec: Spec, obs: Mapping[str, Any], rng: np.random.Generator) -> Array:
    """Samples a legal action, with the shape and dtype of the env's action space."""
    shape = spec.feature_shape
    if spec.is_index:
        mask = np.ravel(flat_mask(obs.get("action_mask", ())))
        scores = rng.random(spec.width) + (mask != 0 if len(mask) == spec.width else 0)
        parts = np.split(scores, np.cumsum(spec.choices)[:-1])
        value = np.array([part.argmax() for part in parts]).reshape(shape) + spec.start
    elif spec.kind == "binary":
        value = rng.integers(2, size=shape)
    else:
        low = np.asarray(-np.inf if spec.low is None else spec.low)
        high = np.asarray(np.inf if spec.high is None else spec.high)
        value = np.clip(rng.normal(size=shape), low, high)
        value = value if is_float(spec.dtype) else value.round()
    return np.asarray(value, spec.dtype)
