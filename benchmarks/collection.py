"""Frames a second of collection: beside stock TorchRL with the same policy, and a bare loop.

All step 16 envs. None fetches the global state, which this policy does not read.
The ceiling is two bare loops at once, over the env as the adapter streamlines it.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from _pairs import interleaved, middle, report, seconds_of

import shapewright
from shapewright.plan import Plan
from shapewright.runs.importing import runtime_imported
from shapewright.tracking import Sink

with runtime_imported():
    import pettingzoo
    from torchrl.collectors import Collector
    from torchrl.envs import DoubleToFloat, ParallelEnv, PettingZooWrapper, SerialEnv

    from shapewright.learning.trainer import Trainer
    from shapewright_plugins.envs.pettingzoo.parallel import ParallelSimulator
    from shapewright_plugins.envs.pettingzoo.simulators import simulator

_SETTINGS = ("env=kaz agents.archers=1", "env=kaz agents.knights=2", "env=simple_spread")
_FRAMES, _TURNS = 512, 4


def _plan(setting: str, workers: int) -> Plan:
    sizes = f"collector={{num_envs:16,frames_per_batch:{_FRAMES},workers:{workers}}}"
    plan = shapewright.check(setting.split(), sizes, "~specs.state", "env.compiled=false").plan
    assert plan is not None
    return plan


def _plain(plan: Plan) -> Any:
    """The env as PettingZoo makes it."""
    assert plan.env is not None
    return pettingzoo.make("parallel", str(plan.env.source.id), **plan.env.source.args)


def _streamlined(plan: Plan) -> Any:
    assert plan.env is not None
    made = simulator(plan.env.source)
    assert isinstance(made, ParallelSimulator)
    return made.env


def _bare(plan: Plan, make: Callable[[Plan], Any], seeds: range) -> Iterator[None]:
    envs, chance = [make(plan) for _ in seeds], np.random.default_rng(0)
    choices = envs[0].action_space(envs[0].possible_agents[0]).n
    shape = (plan.frames_per_batch // plan.envs, len(envs), len(envs[0].possible_agents))
    for seed, env in zip(seeds, envs, strict=True):
        env.reset(seed=seed)
    while True:
        for step in chance.integers(choices, size=shape).tolist():
            for env, actions in zip(envs, step, strict=True):
                env.step(dict(zip(env.agents, actions, strict=False)))
                if not env.agents:
                    env.reset()
        yield


def _ceiling(plan: Plan, cleanup: ExitStack) -> Iterator[None]:
    forking = multiprocessing.get_context("fork")
    gate = forking.Barrier(3)

    def half(first: int) -> None:
        batches = _bare(plan, _streamlined, range(first, plan.envs, 2))
        while True:
            gate.wait()
            next(batches)
            gate.wait()

    for first in range(2):
        (process := forking.Process(target=half, args=(first,), daemon=True)).start()
        cleanup.callback(process.kill)
    while True:
        gate.wait()
        gate.wait()
        yield


def _wrapped(plan: Plan) -> Any:
    env = _plain(plan)
    groups = {g: [a for a in env.possible_agents if a.startswith(g[:-1])] for g in plan.learning}
    return PettingZooWrapper(env, group_map=groups, use_mask=True, done_on_any=False)


def _stock(plan: Plan) -> dict[str, Any]:
    one = partial(_wrapped, plan)
    halves = partial(SerialEnv, plan.envs // 2, one)
    return {
        "SerialEnv": SerialEnv(plan.envs, one),
        "ParallelEnv": ParallelEnv(plan.envs, one, mp_start_method="fork"),
        "ParallelEnv of 2 SerialEnvs": ParallelEnv(2, halves, mp_start_method="fork"),
    }


def _batches(trainer: Trainer) -> Iterator[object]:
    while True:
        trainer.source.collect(lambda: None)
        yield None


def _act(trainer: Trainer, step: Any) -> Any:
    """Writes the trainer's actions into a TensorDict, as TorchRL expects of a policy."""
    for group, policy in trainer.learners.policy.policies.items():
        outputs = dict(policy.act(step, explore=True))
        del outputs["checksum"]
        step[group].update(outputs)
    return step


def _compare(setting: str, cleanup: ExitStack) -> bool:
    plan = _plan(setting, 0)
    alone = cleanup.enter_context(Trainer(plan, Sink()))
    measures = {
        "no workers": seconds_of(_batches(alone)),
        "bare": seconds_of(_bare(plan, _plain, range(plan.envs))),
        "bare, streamlined": seconds_of(_bare(plan, _streamlined, range(plan.envs))),
        "ceiling": seconds_of(_ceiling(plan, cleanup)),
    }
    stock = _stock(plan)
    for name, env in stock.items():
        collector = Collector(
            env.append_transform(DoubleToFloat()),
            partial(_act, alone),
            trust_policy=True,
            frames_per_batch=plan.frames_per_batch,
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        )
        cleanup.callback(collector.shutdown)
        measures[name] = seconds_of(collector)
    workers = cleanup.enter_context(Trainer(_plan(setting, 2), Sink()))
    times = interleaved({"2 workers": seconds_of(_batches(workers)), **measures}, _TURNS)
    rounds = [{name: _TURNS * _FRAMES / spent for name, spent in each.items()} for each in times]

    print(setting, *(f"  {name}: {middle(rounds, name):,.0f}" for name in rounds[0]), sep="\n")
    best = max(stock, key=partial(middle, rounds))
    return all(
        [
            report("2 workers / the best stock", rounds, "2 workers", best, 4),
            report("2 workers / the ceiling", rounds, "2 workers", "ceiling", 0.7),
            report("2 workers / bare", rounds, "2 workers", "bare", 1.1),
            report("no workers / bare", rounds, "no workers", "bare", 0.75),
        ]
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = []
    for each in sys.argv[1:] or _SETTINGS:
        with ExitStack() as stack:
            results.append(_compare(each, stack))
    sys.exit(not all(results))
