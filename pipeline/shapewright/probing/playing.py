"""Plays an unbatched env with random actions, without a Plan."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from shapewright.envs.simulator import Simulator, TimeStep
from shapewright.envs.values import Array, flat_mask
from shapewright.shapes import Spec, is_float


def done_agents(step: TimeStep) -> set[str]:
    flags = (step.terminated, step.truncated)
    return {agent for by_agent in flags for agent, flag in by_agent.items() if np.any(flag)}


def episode(simulator: Simulator, seed: int | None, steps: int) -> Iterator[TimeStep]:
    """Yields copies of the reset and of up to `steps` steps of random play.

    The actions depend only on the action masks, so identical episodes get identical actions.
    """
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
