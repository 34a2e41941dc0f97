"""A policy's step and a learner's update are functions of tensors, so each traces into one graph.

A graph is traced early in a run. It is then replayed on copies of a later iteration's weights,
optimiser state, schedule and data, where anything that the trace has frozen would show.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

import pinned
import shapewright
from shapewright import registry
from shapewright.acting.actor import Actor
from shapewright.acting.rollout import Rollout
from shapewright.backend.tensors import dotted, leaves
from shapewright.component import Algorithm
from shapewright.envs.placement import local_vector_env
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink

pytestmark = pytest.mark.trains

SCHEDULED = "algorithm.lr_schedule=linear"
TRANSFORMS = "transforms=[{type:normalize},{type:stack_frames,n:2},{type:step_limit,steps:3}]"
RUNS = {
    "ippo": f"{pinned.RUNS['ippo']} {SCHEDULED} algorithm.entropy_schedule=cosine {TRANSFORMS}",
    "mappo": f"{pinned.RUNS['mappo']} algorithm={{normalize_values:true,value_clip:0.2}}",
    "happo": f"{pinned.RUNS['mappo']} algorithm.sequential=true",
    "iql": f"{pinned.RUNS['iql']} {SCHEDULED} algorithm={{warmup_frames:0,exploring:1}}",
    "vdn": f"{pinned.RUNS['vdn']} algorithm.normalize_rewards=true",
    "iddpg": f"{pinned.RUNS['iddpg']} algorithm.warmup_frames=0",
    **{
        name: pinned.RUNS[name]
        for name in (
            *("ippo, recurrent", "qmix", "qmix, recurrent", "maddpg"),
            *("isac", "masac", "masac, discrete"),
            *("bc", "bc, continuous", "crr", "crr, continuous", "cql", "cql, continuous"),
        )
    },
}


def varying_state(learners):
    """Returns the weights, the optimisers' states and the clock of the schedules."""
    tensors = [learners.progress.clock]
    for learner in learners.values():
        for part in learner.all_parts().values():
            if isinstance(part, torch.nn.Module):
                tensors += [*part.parameters(), *part.buffers()]
            else:
                tensors += tree_leaves(part.state_dict()["state"])
    return tensors


def traced(function, state, inputs):
    """Returns the graph of `function(inputs)`, which also takes the `state` that it reads."""
    graph = make_fx(lambda state, inputs: function(inputs))(state, inputs)
    assert not any("_local_scalar_dense" in str(node.target) for node in graph.graph.nodes)
    return graph


def assert_replays(graph, function, state, inputs):
    copies = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), (state, inputs))
    torch.manual_seed(1)
    with torch.no_grad():
        replayed = graph(*copies)
    torch.manual_seed(1)
    eager = function(inputs)
    torch.testing.assert_close((replayed, copies[0]), (eager, state), rtol=1e-6, atol=1e-7)


def plan_named(name):
    pinned.copy_stored()
    report = shapewright.check(RUNS[name].split())
    assert report.ok, shapewright.Fault(*report.diagnostics)
    return report.plan


def test_every_built_in_algorithm_is_traced_here():
    types = {plan_named(name).config["algorithm"]["type"] for name in RUNS}
    assert types == set(registry.components(Algorithm))


@pytest.mark.parametrize("name", RUNS)
def test_the_whole_update_is_one_graph(name):
    with Trainer(plan_named(name), Sink()) as run:
        next(iterations := run.train())
        ((group, learner),) = run.learners.items()

        def minibatch():
            sampler = run.source.samplers[group]
            return next(
                sampler.epoch() if name.split(",")[0].endswith("ppo") else sampler.samples(1)
            )

        def update(tensors):
            data = template.named_apply(lambda key, _: tensors[dotted(key)], nested_keys=True)
            with learner.only_agent(1) if name == "happo" else nullcontext():
                return learner.gradient_step(data, learner.loss_weights(data).with_denominators())

        template = minibatch()
        graph = traced(update, varying_state(run.learners), leaves(template))
        list(iterations)
        state = varying_state(run.learners)
        before = [tensor.clone() for tensor in state]
        assert_replays(graph, update, state, leaves(minibatch()))
        assert not all(map(torch.equal, state, before))


@pytest.mark.parametrize("name", RUNS)
def test_the_transforms_the_networks_and_the_sampling_of_a_step_are_one_graph(name):
    with Trainer(plan_named(name), Sink()) as run:
        next(iterations := run.train())
        plan = run.learners.plan
        actor = Actor(run.learners.policy, plan.groups, is_training=True)
        rollout = Rollout(local_vector_env(plan, run.trace), actor, plan, run.trace, 0)
        steps = rollout.play_episodes(9)

        def next_inputs():
            """Takes an env step. Returns the actor's state before it, and the env's result."""
            state = list(actor.transforms.state)
            step = next(steps).step
            result = {k[5:]: v for k, v in rollout.last_env_step().items() if k.startswith("next.")}
            return tree_map_only(np.ndarray, torch.from_numpy, (state, step, result))

        @torch.no_grad()
        def policy_step(inputs):
            state, step, result = inputs
            actor.transforms.state, actor.inputs = list(state), step
            actor.to_env(step)
            actor.observe(result)
            return actor.policy_step(), [s for s in actor.transforms.state if s is not None]

        def state():
            statistics = [
                b for transform in actor.transforms.transforms for b in transform.buffers()
            ]
            return varying_state(run.learners) + statistics

        next(steps)
        graph = traced(policy_step, state(), next_inputs())
        list(iterations)
        assert_replays(graph, policy_step, state(), next_inputs())
