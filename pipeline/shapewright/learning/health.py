"""Watches a run for signs that it is not learning, and warns once of each."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from math import inf, sqrt
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.backend.collectives import rank
from shapewright.backend.tensors import Values
from shapewright.diagnostics import Diagnostic, run_codes
from shapewright.learning.learners import Learners
from shapewright.shapes.keys import NEXT, STATE, group_of, is_observation

_FEWEST_FRAMES, _PATIENT_FRAMES = 1000, 20_000
_SMALLEST_REWARD, _LARGEST_REWARD = 1e-3, 100
_COLLAPSED_SHARE, _COLLAPSED_ITERATIONS = 0.02, 3
_LARGEST_MOVE, _SMALLEST_WEIGHTS, _WATCHED_ITERATIONS = 3, 0.03, 5
_NORMALISERS = ("normalize_values", "normalize_rewards")


class HealthMonitor:
    """Looks at one process's batches, metrics and weights. It changes nothing that is learnt."""

    def __init__(self, learners: Learners) -> None:
        self._learners, plan = learners, learners.plan
        total = plan.total_frames // plan.distributed.processes
        self._patience = max(_FEWEST_FRAMES, min(total, max(_PATIENT_FRAMES, total // 4)))
        """The frames after which something that has never happened is reported."""
        self._frames = 0
        self._has_learnt_before = bool(plan.init or learners.progress.frames)
        self._groups = {group: _GroupMonitor(learners, group) for group in learners}
        owners = {*learners, STATE} if learners and not plan.dataset else ()
        keys = [
            k for k in plan.specs("env") if is_observation(k) and (group_of(k) or STATE) in owners
        ]
        self._observations = {key: _ChangeDetector(key) for key in keys}

    def observe_step(self, values: Values) -> None:
        """Takes the env's untransformed values before a step."""
        for detector in self._observations.values():
            detector.observe(values)

    def observe_batch(self, batch: TensorDictBase) -> None:
        """Takes a collected batch, before any intrinsic reward is added to it."""
        self._frames += batch.numel()
        self._warn(self._constant_observations())
        for group in self._groups.values():
            self._warn(group.rewards(batch, self._frames, self._patience))

    def observe_update(self, metrics: Mapping[str, float], batch: TensorDictBase | None) -> None:
        """Takes an iteration's metrics, and the batch that it has stored, which is None offline."""
        # Values that were learnt earlier may come from rewards that have not been seen yet.
        knows_rewards = not self._has_learnt_before or self._frames >= self._patience
        for group in self._groups.values():
            if batch is not None:
                warnings = list(group.values(batch, metrics))
                self._warn([*(warnings if knows_rewards else ()), *group.entropy(metrics)])
            self._warn(group.weights())

    def state_dict(self) -> dict[str, Any]:
        totals = {name: asdict(group.totals) for name, group in self._groups.items()}
        return {"frames": self._frames, "unchanged": list(self._observations), "groups": totals}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._frames, self._has_learnt_before = state["frames"], bool(self._learners.plan.init)
        self._observations = {key: _ChangeDetector(key) for key in state["unchanged"]}
        for name, totals in state["groups"].items():
            self._groups[name].totals = _Totals(**totals)

    def _warn(self, warnings: Iterable[Diagnostic]) -> None:
        for warning in warnings:
            if not (rank() or warning.code in self._learners.plan.ignored_warnings):
                self._learners.trace.warn(warning)

    def _constant_observations(self) -> Iterator[Diagnostic]:
        for key, detector in list(self._observations.items()):
            if detector.has_changed:
                del self._observations[key]
            elif self._frames >= self._patience and detector.has_compared:
                del self._observations[key]
                message = f"`{key}` has been constant in all of {self._frames:,} frames"
                fix = "check that the env updates this observation in `reset` and `step`"
                yield run_codes.CONSTANT_OBSERVATION(message, f"specs.{key}", help=fix)


class _ChangeDetector:
    """Compares an observation in all envs with its previous value in the first env."""

    def __init__(self, key: str) -> None:
        self._key, self._group = key, group_of(key)
        self._previous: tuple[Any, Any] | None = None
        # On a GPU these become tensors, which are read only once in an iteration.
        self.has_changed: Any = False
        self.has_compared: Any = False

    def observe(self, values: Values) -> None:
        if self._key not in values:
            return
        obs = values[self._key]
        alive = values[f"{self._group}.mask"] if self._group else ~values["done"]
        obs = obs.reshape(*alive.shape, -1)
        if self._previous:
            previous_obs, was_alive = self._previous
            comparable = alive & was_alive
            self.has_changed = ((obs != previous_obs).any(-1) & comparable).any() | self.has_changed
            self.has_compared = comparable.any() | self.has_compared
        self._previous = obs[:1], alive[:1]


@dataclass
class _Totals:
    """What a group's monitor has seen so far, and a checkpoint keeps."""

    nonzero_rewards: float = 0
    squared_rewards: float = 0
    largest_reward: float = 0
    """The largest reward with any intrinsic reward and entropy bonus."""
    has_played: bool = False
    first_entropy: float = 0
    first_return: float | None = None
    best_return: float = -inf


class _GroupMonitor:
    """The tests of one learning group. Each method yields the warnings that now apply."""

    def __init__(self, learners: Learners, group: str) -> None:
        self._learners, self._group = learners, group
        self._options = learners.plan.learning[group].recipe
        self._is_normalised = any(self._options.get(name) for name in _NORMALISERS)
        self.totals, self._low_entropies = _Totals(), 0
        self._recent_returns = deque[float](maxlen=_COLLAPSED_ITERATIONS)
        self._weights, self._moves = self._flat_weights(), 0

    def rewards(self, batch: TensorDictBase, frames: int, patience: int) -> Iterator[Diagnostic]:
        group, totals, sizes = self._group, self.totals, self._rewards_of(batch).abs().double()
        sums = [sizes.sign().sum(), sizes.square().sum(), batch[group, "mask"].any().to(sizes)]
        nonzero, squares, has_played = torch.stack(sums).tolist()
        totals.nonzero_rewards += nonzero
        totals.squared_rewards += squares
        totals.has_played |= bool(has_played)
        if not totals.nonzero_rewards:
            if frames >= patience and totals.has_played:
                message = f"every reward of `{group}` has been zero, in {frames:,} frames"
                fix = "check that the env pays these agents, or shape its reward"
                yield run_codes.ZERO_REWARDS(message, f"agents.{group}", help=fix)
            return
        scale = sqrt(totals.squared_rewards / totals.nonzero_rewards)
        is_large = scale > _LARGEST_REWARD and frames >= _FEWEST_FRAMES
        if not self._is_normalised and (
            is_large or (scale < _SMALLEST_REWARD and frames >= patience)
        ):
            message = (
                f"the rewards of `{group}` are badly scaled: their typical size is {scale:.3g}"
            )
            options = [
                f"set `algorithm.{name}=true`, or "
                for name in _NORMALISERS
                if name in self._options
            ]
            fix = f"{''.join(options)}multiply them by {1 / scale:.1g} in the env or in a transform"
            yield run_codes.REWARD_SCALE(message, f"agents.{group}", help=fix)

    def values(self, batch: TensorDictBase, metrics: Mapping[str, float]) -> Iterator[Diagnostic]:
        group, gamma = self._group, self._options.get("gamma", 1)
        value = metrics.get(f"{group}/q_mean")
        if value is None and (targets := batch.get((group, "value_target"), None)) is not None:
            value = float((targets[..., 0] * batch[group, "mask"]).mean())
        bonus = metrics.get(f"{group}/temperature", 0) * metrics.get(f"{group}/entropy", 0)
        # A standardised reward is seldom above 10.
        reward = 10 if self._is_normalised else float(self._rewards_of(batch).abs().max())
        largest = self.totals.largest_reward = max(self.totals.largest_reward, reward + abs(bonus))
        bound = max(largest, 0.1) / (1 - gamma) if gamma < 1 else inf
        if value is not None and abs(value) > 2 * bound + 1:
            message = (
                f"the values of `{group}` diverge: their mean is {value:.3g}, and the rewards "
                f"allow at most {bound:.3g}"
            )
            others = ", `algorithm.tau`" if "tau" in self._options else ""
            fix = f"lower the learning rate `algorithm.lr`{others} or `algorithm.gamma`"
            yield run_codes.VALUES_DIVERGE(message, "algorithm.lr", f"agents.{group}", help=fix)

    def entropy(self, metrics: Mapping[str, float]) -> Iterator[Diagnostic]:
        group, plan = self._group, self._learners.plan
        is_early = self._learners.progress.frames <= plan.total_frames / 2
        if not (is_early and self._learners.contexts[group].action.choices) or plan.self_play:
            return  # against itself, a policy's return does not show what it has learnt
        totals, entropy = self.totals, metrics.get(f"{group}/entropy")
        if (value := metrics.get(f"{group}/return")) is not None:
            totals.best_return = max(totals.best_return, value)
            if totals.first_return is None:
                totals.first_return = value
            else:
                self._recent_returns.append(value)
        if entropy is None:
            return
        totals.first_entropy = totals.first_entropy or entropy
        is_low = entropy < _COLLAPSED_SHARE * totals.first_entropy
        self._low_entropies = self._low_entropies + 1 if is_low else 0
        if min(self._low_entropies, len(self._recent_returns)) < _COLLAPSED_ITERATIONS:
            return
        first, recent = totals.first_return or 0, fmean(self._recent_returns)
        if recent - first <= max(0.2 * abs(first), 0.5 * (totals.best_return - first)):
            message = (
                f"the policy of `{group}` has collapsed: its entropy fell from "
                f"{totals.first_entropy:.3g} to {entropy:.2g}, while its return went from "
                f"{first:.3g} to {recent:.3g}"
            )
            option = "entropy_coeff" if "entropy_coeff" in self._options else "entropy_share"
            fix = f"raise `algorithm.{option}`, or lower the learning rate `algorithm.lr`"
            yield run_codes.COLLAPSED(message, f"algorithm.{option}", f"agents.{group}", help=fix)

    def weights(self) -> Iterator[Diagnostic]:
        if self._moves >= _WATCHED_ITERATIONS:
            return
        before, self._weights = self._weights, self._flat_weights()
        if before.shape != self._weights.shape:  # a lazy layer has been built
            return
        size, move = torch.stack([before, self._weights - before]).square().mean(1).sqrt().tolist()
        self._moves += move > 0
        if move > _LARGEST_MOVE * max(size, _SMALLEST_WEIGHTS):
            message = (
                f"the updates of `{self._group}` are too large: one iteration moved its weights by "
                f"{move:.2g} on average, and their size was {size:.2g}"
            )
            fix = "lower the learning rate `algorithm.lr`, which is usually 1e-4 to 3e-3"
            yield run_codes.LARGE_UPDATES(
                message, "algorithm.lr", f"agents.{self._group}", help=fix
            )
        if self._moves >= _WATCHED_ITERATIONS:
            self._weights = torch.zeros(0)

    def _rewards_of(self, batch: TensorDictBase) -> Tensor:
        """Returns the group's rewards as the learner gets them, after the sample transforms."""
        key, after = (self._group, "reward"), batch[NEXT]
        if self._learners.plan.sample_transforms:
            after = self._learners.preprocess(after.select(key, (self._group, "mask")))
        rewards: Tensor = after[key]
        return rewards

    def _flat_weights(self) -> Tensor:
        parts = self._learners[self._group].all_parts().values()
        parameters = nn.ModuleList(
            part for part in parts if isinstance(part, nn.Module)
        ).parameters()
        trained = [
            p for p in parameters if p.requires_grad and not (p.is_meta or nn.parameter.is_lazy(p))
        ]
        return torch.cat([p.detach().flatten().float() for p in trained] or [torch.zeros(1)])
