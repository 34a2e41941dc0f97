"""Presents a vector env to TorchRL as one batched env."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, TransformedEnv

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.plan import Plan
from shapewright.runtime.envs.on_device import DeviceVectorEnv
from shapewright.runtime.envs.placement import local_vector_env
from shapewright.runtime.envs.specs import composite
from shapewright.runtime.envs.transforms import transformed
from shapewright.runtime.rollout.episodes import EpisodeStatistics
from shapewright.runtime.tensors import Tree, envs_to_reset, nest
from shapewright.runtime.trace import Trace
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried, under
from shapewright.simulation.vector_env import Arrays, VectorEnv


class BatchedEnv(EnvBase):
    """A vector env as a TorchRL env. `specs` are those of the Plan's `env` stage."""

    def __init__(self, stepper: VectorEnv, specs: Specs) -> None:
        (envs,) = specs[following("done")].batch
        device = stepper.device if isinstance(stepper, DeviceVectorEnv) else None
        super().__init__(batch_size=torch.Size([envs.size]), device=device)
        self.vector_env = self.stepper = stepper  # the second is the first release's name
        self._actions = {group: specs[f"{group}.action"] for group in agent_axes(specs)}
        self._seeds: list[int] | None = None
        self._latest: Arrays = {}
        self._tensors: dict[str, Tensor] = {}
        self._specs = specs
        self._episodes: EpisodeStatistics | None = None

        seen = {key: spec for key, spec in specs.items() if is_carried(key)}
        after = {k.removeprefix(f"{NEXT}."): spec for k, spec in specs.items() if under(k, NEXT)}
        flags = {key: spec for key, spec in after.items() if key.rpartition(".")[2] in FLAGS}
        self.observation_spec = composite(seen)
        self.full_action_spec = composite({f"{g}.action": s for g, s in self._actions.items()})
        self.full_reward_spec = composite({k: s for k, s in after.items() if k not in flags})
        self.full_done_spec = composite(flags)
        self._reset_tree, self._step_tree = Tree(seen | flags), Tree(seen | after)

    def count_episodes(self) -> EpisodeStatistics:
        """Returns statistics that every later step is added to. A reset ends an episode."""
        self._episodes = EpisodeStatistics(self._specs, self.device)
        return self._episodes

    def last_step(self) -> Arrays:
        """Returns the last step as it was before any transform, with `next` twins."""
        before, actions, after = self._last
        found = {key: array for key, array in before.items() if is_carried(key)}
        found |= {f"{group}.action": array for group, array in actions.items()}
        return found | {following(key): array for key, array in after.items()}

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.vector_env.close()
        super().close(raise_if_closed=False)

    @classmethod
    def _complete_done(cls, done_spec: Any, data: TensorDictBase) -> TensorDictBase:
        """A vector env gives every flag, so TorchRL need not look for missing ones at each step."""
        return data

    def _set_seed(self, seed: int | None) -> None:
        # Unlike `seed + env`, this gives runs with neighbouring seeds no env in common.
        self._seeds = np.random.SeedSequence(seed).generate_state(self.batch_size[0]).tolist()

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = torch.zeros(self.batch_size, dtype=torch.bool, device=self.device)
        chosen[envs_to_reset(tensordict)] = True
        seeds, self._seeds = self._seeds, None
        if self._episodes:
            self._episodes.finish(chosen)
        return self._nested(
            self.vector_env.reset(chosen.numpy(force=True), seeds), self._reset_tree
        )

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions: dict[str, Any] = {g: tensordict.get((g, "action")) for g in self._actions}
        if self.device is None:
            actions = {group: tensor.numpy(force=True) for group, tensor in actions.items()}
        for group, spec in self._actions.items():
            if actions[group].shape != spec.shape:
                found = f"`{group}.action` {list(actions[group].shape)}"
                raise Fault(TRACE_DIFFERS(f"the env is sent {found}, not {spec}", "transforms"))
        self._last = self._latest, actions, self.vector_env.step(actions)
        before, result = self._tensors, self._nested(self._last[-1], self._step_tree)
        if self._episodes:
            self._episodes.add_step(before, self._tensors)
        return result

    def _nested(self, arrays: Arrays, tree: Tree) -> TensorDictBase:
        self._latest = arrays
        self._tensors = {key: torch.as_tensor(array) for key, array in arrays.items()}
        data = nest(self._tensors, tree)
        return data if self.device is None else data.to(self.device)


def count_episodes(env: TransformedEnv) -> EpisodeStatistics:
    """Returns the statistics of the episodes under an env's transforms."""
    assert isinstance(env.base_env, BatchedEnv)
    return env.base_env.count_episodes()


def batched_env(
    plan: Plan, trace: Trace, seed: int | None, vector_env: VectorEnv | None = None
) -> TransformedEnv:
    """The envs, seeded, under the Plan's transforms."""
    vector_env = vector_env or local_vector_env(plan, trace)
    with ExitStack() as cleanup:
        cleanup.callback(vector_env.close)
        env = BatchedEnv(vector_env, plan.specs("env"))
        if seed is not None:
            env.set_seed(seed)
        result = transformed(env, plan, trace)
        cleanup.pop_all()
    return result
