"""Presents a vector env to TorchRL as one batched env."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase, TransformedEnv

from shapewright.acting.episodes import EpisodeStatistics
from shapewright.acting.opponents.lineup import Lineup, Seating
from shapewright.acting.opponents.sides import Sides, one_side
from shapewright.acting.transforms import transformed
from shapewright.backend.collectives import rank
from shapewright.backend.tensors import Nesting, Values, envs_to_reset, quick_view
from shapewright.backend.torchrl_specs import composite
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.envs.on_device import DeviceVectorEnv
from shapewright.envs.placement import local_vector_env
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, VectorEnv
from shapewright.plan import INFO_STAGE, InfoMetric, Plan
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried, under


class BatchedEnv(EnvBase):
    """A vector env as a TorchRL env. `specs` are those of the Plan's `env` stage.

    The keys in `infos` go to the episodes' statistics, and into no TensorDict. `on_info` is shown
    each one that holds a number. The players of a `lineup` act in place of whoever steps it.
    """

    def __init__(
        self,
        stepper: VectorEnv,
        specs: Specs,
        infos: Collection[str] = (),
        on_info: Callable[[str, Array], None] = lambda key, values: None,
        lineup: Lineup | None = None,
    ) -> None:
        (envs,) = specs[following("done")].batch
        device = stepper.device if isinstance(stepper, DeviceVectorEnv) else None
        super().__init__(batch_size=torch.Size([envs.size]), device=device)
        self.vector_env = stepper
        self._actions = {group: specs[f"{group}.action"] for group in agent_axes(specs)}
        self._seeds: list[int] | None = None
        self._recent: deque[tuple[Values, Values]] = deque([({}, {})], maxlen=2)
        """The actions that were sent and the values that came back, of the last two calls."""
        self._specs, self._infos, self._on_info = specs, infos, on_info
        self._lineup = lineup
        self._episodes: EpisodeStatistics | None = None

        seen = {key: spec for key, spec in specs.items() if is_carried(key)}
        after = {k.removeprefix(f"{NEXT}."): spec for k, spec in specs.items() if under(k, NEXT)}
        flags = {key: spec for key, spec in after.items() if key.rpartition(".")[2] in FLAGS}
        self.observation_spec = composite(seen)
        self.full_action_spec = composite({f"{g}.action": s for g, s in self._actions.items()})
        self.full_reward_spec = composite({k: s for k, s in after.items() if k not in flags})
        self.full_done_spec = composite(flags)
        self.nested = Nesting(specs, device)

    def count_episodes(self, metrics: Sequence[InfoMetric], sides: Sides) -> EpisodeStatistics:
        """Returns statistics that every later step is added to. A reset ends an episode."""
        is_fixed = self._lineup.is_fixed if self._lineup else None
        self._episodes = EpisodeStatistics(self._specs, self.device, metrics, sides, is_fixed)
        return self._episodes

    def last_step(self) -> Arrays:
        """Returns the last step as it was before any transform, with `next` twins."""
        (_, before), (actions, after) = self._recent
        found = {key: array for key, array in before.items() if is_carried(key)}
        found |= {f"{group}.action": array for group, array in actions.items()}
        return found | {following(key): array for key, array in after.items()}

    def reset_values(self, chosen: Array) -> Values:
        """Resets the envs whose flag is set. Returns what `reset` does, by dotted key."""
        seeds, self._seeds = self._seeds, None
        if self._episodes:
            self._episodes.finish(np.flatnonzero(chosen))
        first = self._received({}, self.vector_env.reset(chosen, seeds))
        if self._lineup:
            self._lineup.reset(chosen, first)
        return first

    def fixed_actions(self, step: Values) -> Values:
        """Returns the actions of the groups that have fixed players, with those filled in."""
        actions = self._lineup.actions(step) if self._lineup else {}
        if self.device is None:
            return actions
        return {k: quick_view(torch.as_tensor(a, device=self.device)) for k, a in actions.items()}

    def step_values(self, step: Values) -> Values:
        """Sends a step's actions. Returns what `step` puts under `next`, by dotted key."""
        if self._lineup:  # again, since no transform of actions may change theirs
            step = step | self.fixed_actions(step)
        actions = {group: step[f"{group}.action"] for group in self._actions}
        for group, spec in self._actions.items():
            if actions[group].shape != spec.shape:
                found = f"`{group}.action` {list(actions[group].shape)}"
                raise Fault(TRACE_DIFFERS(f"the env is sent {found}, not {spec}", "transforms"))
        _, before = self._recent[-1]
        after = self._received(actions, self.vector_env.step(actions))
        if self._episodes:
            self._episodes.add_step(before, after)
        for key in self._infos:
            if key in after and not np.isnan(values := after.pop(key)).all():
                self._on_info(key, values)
        if self._lineup:
            self._lineup.step(after)
        return after

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.vector_env.close()
        super().close(raise_if_closed=False)

    @classmethod
    def _complete_done(cls, done_spec: Any, data: TensorDictBase) -> TensorDictBase:
        """A vector env gives every flag, so TorchRL need not look for missing ones at each step."""
        return data

    def _set_seed(self, seed: int | None) -> None:
        # Unlike `seed + env`, this gives runs with neighbouring seeds no env in common.
        envs = self.batch_size[0]
        self._seeds = (
            np.random.SeedSequence(seed).generate_state(envs * (rank() + 1))[-envs:].tolist()
        )

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = torch.zeros(self.batch_size, dtype=torch.bool, device=self.device)
        chosen[envs_to_reset(tensordict)] = True
        return self.nested(self.reset_values(chosen.numpy(force=True)))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = {f"{g}.action": quick_view(tensordict.get((g, "action"))) for g in self._actions}
        return self.nested(self.step_values(actions))

    def _received(self, actions: Values, values: Values) -> Values:
        self._recent.append((actions, values))
        return values


def count_episodes(env: TransformedEnv, plan: Plan, seating: Seating | None) -> EpisodeStatistics:
    """Returns the statistics of the episodes under an env's transforms."""
    assert isinstance(env.base_env, BatchedEnv)
    sides = seating.sides if seating else one_side(plan)
    return env.base_env.count_episodes(plan.env.info_metrics if plan.env else (), sides)


def batched_env(
    plan: Plan,
    trace: Trace,
    seed: int | None,
    vector_env: VectorEnv | None = None,
    seating: Seating | None = None,
) -> TransformedEnv:
    """The envs, seeded, under the Plan's transforms, and with the fixed players of a `seating`."""

    def observe(key: str, values: Array) -> None:
        trace.observe(INFO_STAGE, {key: torch.from_numpy(values)}, [key])

    vector_env = vector_env or local_vector_env(plan, trace)
    lineup = Lineup(seating, plan.specs("env")) if seating and seating.draw else None
    with ExitStack() as cleanup:
        cleanup.callback(vector_env.close)
        env = BatchedEnv(vector_env, plan.specs("env"), plan.infos, observe, lineup)
        if seed is not None:
            env.set_seed(seed)
        result = transformed(env, plan, trace, lineup)
        cleanup.pop_all()
    return result
