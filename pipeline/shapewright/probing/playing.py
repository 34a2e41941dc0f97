"""Plays a plain env at random, apart from any Plan, and keeps what it returns."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from shapewright.envs.simulator import Simulator, TimeStep
from shapewright.envs.values import Array, flat_mask
from shapewright.shapes import Spec, is_float


def done_agents(step: TimeStep) -> set[str]:
    flags = (step.terminated, step.truncated)
    return {agent for each in flags for agent, flag in each.items() if np.any(flag)}


def episode(simulator: Simulator, seed: int | None, steps: int) -> Iterator[TimeStep]:
    """Yields copies of a reset and of up to `steps` steps. All who are listed, and on turn, act.

    The actions follow from what is legal alone, so equal episodes get equal ones.
    """
    rng, step = np.random.default_rng(0), simulator.reset(seed)
    for _ in range(steps):
        yield _copied(step)
        dead = set() if simulator.lists_only_living else done_agents(step)
        if dead.issuperset(step.playing):
            return
        step = random_step(simulator, step, step.acting or set(step.playing) & set(step.seen), rng)
    yield _copied(step)


def random_step(
    simulator: Simulator, last: TimeStep, movers: Collection[str], rng: np.random.Generator
) -> TimeStep:
    actions = {
        agent: _random(simulator.spaces(agent)["action"], last.seen.get(agent, {}), rng)
        for agent in simulator.agents
        if agent in movers
    }
    return simulator.step(actions)


def _copied(step: TimeStep) -> TimeStep:
    by_agent = ("seen", "rewards", "terminated", "truncated")
    copies: dict[str, Any] = {name: deepcopy(dict(getattr(step, name))) for name in by_agent}
    return step._replace(playing=list(step.playing), **copies)


def _random(action: Spec, seen: Mapping[str, Any], rng: np.random.Generator) -> Array:
    """Returns a legal action, in the form that the env's space has."""
    shape = action.feature_shape
    if action.is_index:
        mask = np.ravel(flat_mask(seen.get("action_mask", ())))
        chances = rng.random(action.width) + (mask != 0 if len(mask) == action.width else 0)
        parts = np.split(chances, np.cumsum(action.choices)[:-1])
        drawn = np.array([part.argmax() for part in parts]).reshape(shape) + action.start
    elif action.kind == "binary":
        drawn = rng.integers(2, size=shape)
    else:
        low = np.asarray(-np.inf if action.low is None else action.low)
        high = np.asarray(np.inf if action.high is None else action.high)
        drawn = np.clip(rng.normal(size=shape), low, high)
        drawn = drawn if is_float(action.dtype) else drawn.round()
    return np.asarray(drawn, action.dtype)
