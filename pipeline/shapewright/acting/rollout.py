"""The one loop in which policies act: in training, evaluation, matches and recording."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from shapewright.acting.actor import Actor
from shapewright.acting.batch import BatchWriter
from shapewright.acting.episodes import EpisodeStatistics
from shapewright.acting.opponents.players import Assignment, FixedPlayers
from shapewright.acting.opponents.sides import one_side
from shapewright.backend.collectives import rank
from shapewright.backend.devices import deferring_checks, downloaded
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.tensors import Values, quick_view
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.envs.values import Array
from shapewright.envs.vector_env import VectorEnv
from shapewright.plan import INFO_STAGE, Plan
from shapewright.shapes.keys import NEXT, following, info_key, is_carried


def do_nothing() -> None:
    """The default for `before_step`, a callback that runs before each env step."""


class EpisodeStep(NamedTuple):
    """One step of all envs, as `Rollout.play_episodes` yields it."""

    step: Values
    """The transformed observations and recurrent state before the step, and all groups' actions."""
    after: Values
    """The rewards, done flags and next observations, after the transforms."""
    running: Array
    """`[env]`: True while the env is in its first episode. Steps after that should be ignored."""


class Rollout:
    """Steps a batch of envs with an actor and any fixed players, and counts the episodes.

    `assignment` says which agents fixed policies play in each episode. The actor plays the rest.
    """

    def __init__(
        self,
        env: VectorEnv,
        actor: Actor,
        plan: Plan,
        trace: Trace,
        seed: int,
        assignment: Assignment | None = None,
    ) -> None:
        self.env, self.actor, self.plan, self.trace = env, actor, plan, trace
        self.assignment = assignment or Assignment(None, plan.learning, one_side(plan))
        specs = plan.specs("env")
        self._players = FixedPlayers(self.assignment, specs)
        metrics, sides = plan.env.info_metrics if plan.env else (), self.assignment.sides
        self.episodes = EpisodeStatistics(specs, env.device, metrics, sides, self._players.is_fixed)
        actor.hide, actor.transforms.step_env = self._players.hide, self._step_env
        self._action_specs = {group: specs[f"{group}.action"] for group in plan.groups}
        self._action_shapes = {group: spec.shape for group, spec in self._action_specs.items()}
        self._info_keys = list(plan.infos)
        # Unlike `seed + env`, this gives runs with neighbouring seeds no env in common.
        seeds = np.random.SeedSequence(seed).generate_state(plan.envs * (rank() + 1))
        self._seeds: list[int] | None = seeds[-plan.envs :].tolist()
        self.shaping: dict[str, float] = {}
        """The weight with which each of these `info` values is added to the rewards."""
        self.env_values: Values = {}
        """What the envs returned last, before any transform."""
        self._last_env_step: tuple[Values, Values, Values] = {}, {}, {}

    @torch.no_grad()
    @deferring_checks()
    @set_exploration_type(ExplorationType.RANDOM)
    def collect(
        self, batch: BatchWriter, stopwatch: Stopwatch, before_step: Callable[[], None]
    ) -> None:
        """Fills an `[env, time]` batch. Episodes continue from one batch to the next."""
        for t in range(batch.steps):
            before_step()
            stopwatch.switch("policy")
            step = self._act()  # observations and actions; for PPO also `raw_action`, `log_prob`
            stopwatch.switch("env")
            batch.write(t, step)
            after = self._advance(step)
            batch.write(t, after, f"{NEXT}.")  # before the reset, so final observations are kept
            self.reset(_done(after))

    @torch.no_grad()
    def play_episodes(
        self, max_steps: int, before_step: Callable[[], None] = do_nothing
    ) -> Iterator[EpisodeStep]:
        """Resets all envs, and yields one item per step until each has finished an episode.

        Stopping at the first episodes to finish would favour short episodes.
        """
        self.reset(running := np.ones(self.plan.envs, bool))
        for _ in range(max_steps):
            before_step()
            with deferring_checks():
                step = self._act()
                after = self._advance(step)
            yield EpisodeStep(step, after, running)
            running = running & ~_done(after)
            if not running.any():
                return
            self.reset(_done(after))

    def reset(self, reset_mask: Array) -> None:
        """Ends the episodes of the envs in `reset_mask`, and starts new ones with new opponents."""
        if not np.count_nonzero(reset_mask):
            return
        self.episodes.finish(np.flatnonzero(reset_mask))
        with torch.no_grad():
            self.env_values, self._seeds = self.env.reset(reset_mask, self._seeds), None
            self._players.reset(reset_mask, self.env_values)
            self.actor.reset(self.env_values, reset_mask)

    def last_env_step(self) -> Values:
        """Returns the last untransformed observations and actions, with results at `next.*`."""
        before, actions, after = self._last_env_step
        step = {key: value for key, value in before.items() if is_carried(key)}
        step |= {f"{group}.action": action for group, action in actions.items()}
        return step | {following(key): value for key, value in after.items()}

    def _act(self) -> Values:
        return self._players.with_actions(self.actor.act(), self.env.device)

    def _advance(self, step: Values) -> Values:
        return self.actor.observe(self._step_env(self.actor.to_env(step)))

    def _step_env(self, step: Values) -> Values:
        """Sends the actions in `step` to the envs. Returns their untransformed result."""
        # The fixed players' actions are filled in again, because no transform may change them.
        step = self._players.with_actions(step, self.env.device)
        actions = {group: quick_view(step[f"{group}.action"]) for group in self._action_specs}
        for group, spec in self._action_specs.items():
            if actions[group].shape != self._action_shapes[group]:
                sent = f"`{group}.action` {list(actions[group].shape)}"
                raise Fault(TRACE_DIFFERS(f"the env is sent {sent}, not {spec}", "transforms"))
        before, after = self.env_values, self.env.step(actions)
        self.env_values, self._last_env_step = after, (before, actions, after)
        self.episodes.add_step(before, after)
        shaped = self._shaped_rewards(after) if self.shaping else {}
        for key in self._info_keys:
            if not np.isnan(info := after.pop(key)).all():
                self.trace.observe(INFO_STAGE, {key: torch.from_numpy(info)}, [key])
        self._players.step(after)
        return after | shaped

    def _shaped_rewards(self, after: Values) -> Values:
        shaped = {f"{group}.reward": after[f"{group}.reward"] for group in self._action_specs}
        for group, (name, weight) in product(self._action_specs, self.shaping.items()):
            info, key = after[info_key(group, name)][..., None], f"{group}.reward"
            bonus = np.where(np.isnan(info), 0, weight * info).astype(np.float32)
            device = self.env.device
            shaped[key] = shaped[key] + (torch.as_tensor(bonus, device=device) if device else bonus)
        return shaped


def _done(after: Values) -> Array:
    done = after["done"][:, 0]
    return downloaded({"done": done})["done"].numpy() if isinstance(done, Tensor) else done
