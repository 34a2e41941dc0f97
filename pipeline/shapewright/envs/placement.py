"""Chooses how a Plan's envs are stepped: in this process, in workers, as a twin, or on the GPU."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from shapewright import machine
from shapewright.backend import randomness
from shapewright.backend.collectives import world_size
from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.on_device import DeviceVectorEnv
from shapewright.envs.padding import PaddedSimulator
from shapewright.envs.reset_mask import ignored_reset_mask
from shapewright.envs.twins import trusted_twin
from shapewright.envs.vector_env import STARTUP_SECONDS, LocalVectorEnv, VectorEnv
from shapewright.envs.worker import WorkerConfig
from shapewright.envs.workers import WorkerVectorEnv
from shapewright.plan import EnvPlan, Plan
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following, under
from shapewright.tracking import Sink
from shapewright.watchdog import Deadline

_SHORT_RUN = 1000
"""With fewer steps per env, workers rarely repay the second that they take to start."""
_reset_errors: WeakKeyDictionary[Trace, Diagnostic | None] = WeakKeyDictionary()
"""Each run's result of testing an array env's reset, so that evaluations need not repeat it."""


class LiveGroup(NamedTuple):
    """The names and the spaces of a group's agents, as a live env reports them."""

    agents: Sequence[str]
    spaces: Specs
    """The spaces of one agent, by key within the group."""


def live_groups(plan: Plan) -> dict[str, LiveGroup]:
    """Builds an env to read its groups. Without a simulator, agents are `GROUP_0`, `GROUP_1`..."""
    specs = plan.specs("env")
    if plan.env is None or plan.env.gives_arrays:
        return {
            group: LiveGroup(
                [f"{group}_{agent}" for agent in range(axis.size)],
                {
                    k.removeprefix(f"{group}."): s.over()
                    for k, s in specs.items()
                    if under(k, group)
                },
            )
            for group, axis in agent_axes(specs).items()
        }
    with randomness.isolated(), closing(env_maker(plan)()) as simulator:
        index = AgentIndex(simulator, plan.env.patterns, specs)
    if problems := [*index.misplaced()] or [*index.misdeclared()]:
        raise Fault(*problems)
    members = index.members.items()
    return {g: LiveGroup([*map(str, names)], index.spaces[names[0]]) for g, names in members}


def action_specs(plan: Plan) -> dict[str, Spec]:
    """Returns each group's action, without batch axes. Padded agents get the env's own bounds."""
    step = plan.specs("env")
    actions = {group: step[f"{group}.action"].over() for group in agent_axes(step)}
    is_padded = any(spec.agent_sizes and spec.kind == "continuous" for spec in actions.values())
    if is_padded and plan.env and plan.env.source.action_bounds == "auto":
        with (
            randomness.isolated(),
            Deadline(max(plan.env.timeout, STARTUP_SECONDS)),
            closing(env_maker(plan)()) as simulator,
        ):
            for group, action in simulator.per_agent_actions.items():
                _require_agents_apart(plan, group)
                actions[group] = action
    return actions


def _require_agents_apart(plan: Plan, group: str) -> None:
    """Raises a Fault if a setting would apply one agent's action bounds to the whole group."""
    if f"{group}.agent_index" in plan.specs("sample"):
        key, fix = "buffer.layout", "remove `agent` from `buffer.layout`"
    elif plan.dataset and plan.dataset.source.actions == "normalised":
        key, fix = "dataset.actions", "store the actions in the env's units"
    else:
        return
    message = f"the agents of `{group}` have different action bounds, which `{key}` cannot follow"
    fix += ", split the group, or set `env.action_bounds: declared` to share the declared bounds"
    raise Fault(CANNOT_BUILD(message, key, f"specs.{group}.action", help=fix))


def local_vector_env(plan: Plan, trace: Trace, seed: int | None = None) -> VectorEnv:
    """Returns the library's own envs, in this process."""
    if not (env := _env_of(plan)).gives_arrays:
        return simulated_vector_env(plan, trace, seed=seed)
    tests_reset = plan.envs > 1 and "reset_mask" not in env.source.habits.ignore
    if tests_reset and trace not in _reset_errors:
        _reset_errors[trace] = ignored_reset_mask(
            lambda envs: env_maker(plan.for_envs(envs))(), plan.specs("env"), env.timeout
        )
    mismatch, error = partial(trace.record, "env"), _reset_errors.get(trace)
    return ArrayVectorEnv(env_maker(plan), _step_specs(plan), mismatch, env.timeout, error)


def simulated_vector_env(plan: Plan, trace: Trace, seed: int | None = None) -> LocalVectorEnv:
    env, specs = _env_of(plan), _step_specs(plan)
    habits = env.source.habits
    if not env.is_plain:  # a throwaway copy, to find out how it uses seeds, costs too much
        habits = habits.model_copy(update={"reseed": bool(habits.reseed)})
    return LocalVectorEnv(
        env_maker(plan),
        specs,
        env.patterns,
        partial(trace.record, "env"),
        seed=seed,
        habits=habits,
        timeout=env.timeout,
        warn=trace.warn,
        has_peers=world_size() > 1,
    )


def training_vector_env(plan: Plan, trace: Trace, seed: int, device: torch.device) -> VectorEnv:
    """Returns the fastest vector env that the Plan allows."""
    env, specs, mismatch = _env_of(plan), _step_specs(plan), partial(trace.record, "env")
    if env.follows_device and device.type != "cpu":
        make = env_maker(plan, device=str(device))
        return DeviceVectorEnv(make, specs, env.patterns, mismatch, device)
    if twin := trusted_twin(plan, trace, lambda few: simulated_vector_env(few, Trace(few, Sink()))):
        return twin
    if count := _workers(plan, env):
        envs, habits = range(plan.envs), env.source.habits
        config = WorkerConfig(
            env_maker(plan), specs, env.patterns, seed, envs, habits, plan.folders
        )
        try:
            return WorkerVectorEnv(config, count, env.timeout, mismatch, trace.warn)
        except Fault:  # a worker cannot build an env that is defined in a notebook
            if env.workers != "auto":
                raise
    return local_vector_env(plan, trace, seed=seed if env.is_plain else None)


def _workers(plan: Plan, env: EnvPlan) -> int:
    if not env.is_plain or os.name != "posix":
        return 0
    if env.workers != "auto":
        return min(env.workers, plan.envs)
    count = min(machine.cores(), plan.envs)
    steps = plan.total_frames // (plan.envs * plan.distributed.processes)
    return count if count > 1 and steps >= _SHORT_RUN else 0


def _step_specs(plan: Plan) -> Specs:
    return {**plan.specs("env"), **{following(key): spec for key, spec in plan.infos.items()}}


def _env_of(plan: Plan) -> EnvPlan:
    if plan.env is None:
        raise Fault(CANNOT_BUILD("this needs an env, but `env.library` is `none`", "env.library"))
    return plan.env


def env_maker(plan: Plan, *, device: str | None = None, **live: Any) -> Callable[[], Any]:
    """Returns a picklable function that builds the Plan's simulator, with any padding."""
    env = _env_of(plan)
    source = env.source.model_copy(update={"device": device} if device else {})
    make = partial(build, env.simulator, source=source, **live)
    specs = dict(plan.specs("env"))
    if not any(spec.agent_sizes for spec in specs.values()):
        return make
    own_bounds = source.action_bounds == "auto"
    return partial(PaddedSimulator, make, env.patterns, specs, own_bounds=own_bounds)
