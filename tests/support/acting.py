"""Short ways to let a policy act outside a training run."""

from contextlib import contextmanager

import numpy as np
import torch

from shapewright.acting.evaluation import new_rollout
from shapewright.acting.torchrl_adapter import ParentEnv
from shapewright.backend.trace import Trace
from shapewright.shapes.keys import following, nested
from shapewright.tracking import Sink


def trace_for(plan):
    return Trace(plan, Sink())


@contextmanager
def rollout_of(policy, seed=0, assignment=None, *, sample=True):
    trace = trace_for(policy.plan)
    with new_rollout(policy, policy.exploring(sample), assignment, trace, seed) as rollout:
        yield rollout


def as_tensors(step, after):
    """One step by dotted key, with its `next` keys."""
    values = step | {following(key): value for key, value in after.items()}
    return {key: torch.as_tensor(value) for key, value in values.items()}


def played(policy, max_steps, **options):
    """The `[time, env, ...]` tensors of one episode in each env."""
    with rollout_of(policy, **options) as rollout:
        steps = [as_tensors(step, after) for step, after, _ in rollout.play_episodes(max_steps)]
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]}


def act(policy, data, *, explore=False):
    """Writes every group's outputs into a TensorDict, as a policy for TorchRL would."""
    observations = policy.preprocess(data.copy())
    for group, own in policy.policies.items():
        for name, tensor in own.act(observations, explore=explore).items():
            if name != "checksum":
                data.set(nested(f"{group}.{name}"), tensor)
    return data


class TorchRlEnv(ParentEnv):
    """A vector env as a TorchRL env, seeded as a rollout would seed it."""

    def __init__(self, vector_env, plan):
        def step(values):
            return vector_env.step({g: values[f"{g}.action"].numpy() for g in plan.groups})

        super().__init__(plan.specs("env"), None, step)
        self.vector_env = vector_env
        self.seeds = np.random.SeedSequence(plan.seed).generate_state(plan.envs).tolist()

    def _reset(self, tensordict=None, **kwargs):
        mask = None if tensordict is None else tensordict.get("_reset", None)
        mask = np.ones(self.batch_size[0], bool) if mask is None else mask[:, 0].numpy()
        seeds, self.seeds = self.seeds, None
        return self.nest(self.vector_env.reset(mask, seeds))
