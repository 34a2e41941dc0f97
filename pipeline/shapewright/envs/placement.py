"""Chooses how a Plan's envs are stepped: in this process, in workers, as a twin, or on the GPU."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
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
from shapewright.envs.env_setup import STARTUP_SECONDS, EnvSetup
from shapewright.envs.making import require_versions
from shapewright.envs.on_device import DeviceVectorEnv
from shapewright.envs.padding import PaddedSimulator
from shapewright.envs.reset_mask import ignored_reset_mask
from shapewright.envs.twins import trusted_twin
from shapewright.envs.vector_env import LocalVectorEnv, VectorEnv
from shapewright.envs.workers import WorkerVectorEnv
from shapewright.plan import EnvPlan, Plan
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following, under
from shapewright.tracking import Sink
from shapewright.watchdog import Deadline

_SHORT_RUN = 1000
"""`workers: auto` starts no workers for a run with fewer steps per env, as they start slowly."""
_reset_errors: WeakKeyDictionary[Trace, Diagnostic | None] = WeakKeyDictionary()
"""Caches `ignored_reset_mask` for each run's Trace, so that evaluations do not repeat the test."""


class LiveGroup(NamedTuple):
    """The names and the spaces of a group's agents, as a live env reports them."""

    agents: Sequence[str]
    spaces: Specs
    """The observation and action specs of one agent, by keys such as `observation` and `action`."""


def live_groups(plan: Plan) -> dict[str, LiveGroup]:
    """Returns each group's agent names and spaces, from a throwaway env or else from the Plan."""
    specs = plan.specs("env")
    if plan.env is None or plan.env.gives_arrays:
        groups = {}
        for group, axis in agent_axes(specs).items():
            spaces = {k.partition(".")[2]: s.over() for k, s in specs.items() if under(k, group)}
            groups[group] = LiveGroup([f"{group}_{agent}" for agent in range(axis.size)], spaces)
        return groups
    with randomness.isolated(), closing(env_maker(plan)()) as simulator:
        index = AgentIndex(simulator, plan.env.patterns, specs)
    if problems := [*index.misplaced()] or [*index.misdeclared()]:
        raise Fault(*problems)
    members = index.members.items()
    return {g: LiveGroup([*map(str, names)], index.spaces[names[0]]) for g, names in members}


def action_specs(plan: Plan) -> dict[str, Spec]:
    """Returns one agent's action spec by group. A padded group's may hold bounds for each agent."""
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
    """For agents with different action bounds, raises a Fault if a setting needs equal bounds."""
    if f"{group}.agent_index" in plan.specs("sample"):
        key, fix = "buffer.layout", "remove `agent` from `buffer.layout`"
    elif plan.dataset and plan.dataset.source.actions == "normalised":
        key, fix = "dataset.actions", "store the actions in the env's units"
    else:
        return
    message = f"the agents of `{group}` have different action bounds, which `{key}` cannot follow"
    fix += ", split the group, or set `env.action_bounds: declared` to share the declared bounds"
    raise Fault(CANNOT_BUILD(message, key, f"specs.{group}.action", help=fix))


def env_setup(plan: Plan, trace: Trace, seed: int | None = None) -> EnvSetup:
    """Returns the settings of the Plan's envs, which report their problems to `trace`."""
    env = _env_of(plan)
    habits = env.source.habits
    if not env.is_plain:  # a throwaway copy, to find out how it uses seeds, costs too much
        habits = habits.model_copy(update={"reseed": bool(habits.reseed)})
    return EnvSetup(
        make=env_maker(plan),
        specs={**plan.specs("env"), **{following(key): spec for key, spec in plan.infos.items()}},
        patterns=env.patterns,
        mismatch=partial(trace.record, "env"),
        warn=trace.warn,
        habits=habits,
        timeout=env.timeout,
        seed=seed,
        has_peers=world_size() > 1,
    )


def local_vector_env(plan: Plan, trace: Trace, seed: int | None = None) -> VectorEnv:
    """Returns a vector env that steps the Plan's envs in this process, and never uses a twin."""
    env, setup = _env_of(plan), env_setup(plan, trace, seed)
    if not env.gives_arrays:
        return LocalVectorEnv(setup)
    if plan.envs > 1 and "reset_mask" not in setup.habits.ignore and trace not in _reset_errors:
        trial = replace(setup, specs=plan.specs("env"))
        _reset_errors[trace] = ignored_reset_mask(lambda n: env_maker(plan.for_envs(n))(), trial)
    return ArrayVectorEnv(setup, _reset_errors.get(trace))


def training_vector_env(plan: Plan, trace: Trace, seed: int, device: torch.device) -> VectorEnv:
    """Returns the first vector env that the Plan allows: on the GPU, a twin, workers, or local."""
    env, setup = _env_of(plan), env_setup(plan, trace, seed)
    if env.follows_device and device.type != "cpu":
        make = env_maker(plan, device=str(device))
        return DeviceVectorEnv(replace(setup, make=make, seed=None), device)
    if twin := trusted_twin(plan, trace, lambda small: env_setup(small, Trace(small, Sink()))):
        return twin
    if count := _workers(plan, env):
        try:
            return WorkerVectorEnv(setup, count, plan.folders)
        except Fault:  # a worker cannot build an env that is defined in a notebook
            if env.workers != "auto":
                raise
    return local_vector_env(plan, trace, seed=seed if env.is_plain else None)


def _workers(plan: Plan, env: EnvPlan) -> int:
    if not env.is_plain or env.workers == 0 or (machine.IS_WINDOWS and env.workers == "auto"):
        return 0
    if env.workers != "auto":
        machine.refuse_on_windows("env workers", "collector.workers", "set it to 0")
        return min(env.workers, plan.envs)
    count = min(machine.cores(), plan.envs)
    steps = plan.total_frames // (plan.envs * plan.distributed.processes)
    return count if count > 1 and steps >= _SHORT_RUN else 0


def _env_of(plan: Plan) -> EnvPlan:
    if plan.env is None:
        raise Fault(CANNOT_BUILD("this needs an env, but `env.library` is `none`", "env.library"))
    return plan.env


def env_maker(plan: Plan, *, device: str | None = None, **live: Any) -> Callable[[], Any]:
    """Returns a picklable function that builds one simulator. `live` are extra arguments for it."""
    env = _env_of(plan)
    require_versions(env.requires)
    source = env.source.model_copy(update={"device": device} if device else {})
    make = partial(build, env.simulator, source=source, **live)
    specs = dict(plan.specs("env"))
    if not any(spec.agent_sizes for spec in specs.values()):
        return make
    own_bounds = source.action_bounds == "auto"
    return partial(PaddedSimulator, make, env.patterns, specs, own_bounds=own_bounds)
