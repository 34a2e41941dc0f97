"""Critic-regularised regression (Wang et al. 2020), for which TorchRL has no loss."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.objectives import LossModule

from shapewright.shapes.keys import NEXT, STEPS
from shapewright_plugins.algorithms.bc_impl import BcLearner
from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.replayed_impl import ReplayLearner, Weights

_GREATEST_WEIGHT = 20


class _Networks(LossModule):
    critic: TensorDictModule
    critic_params: TensorDictParams
    target_critic_params: TensorDictParams

    def __init__(self, actor: nn.Module, critic: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.actor = actor
        self.convert_to_functional(critic, "critic", create_target_params=True)


@dataclass(kw_only=True)
class CrrLearner(ReplayLearner, BcLearner):
    """The options are documented in `Crr`."""

    weighting: str
    temperature: float
    samples: int

    def build(self) -> Any:
        self.critic = self.setup.network("critic", writes="value", shared=self.share_parameters)
        return _Networks(BcLearner.build(self), self.critic)

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        own, after = sample.get(self.setup.group), sample.get((NEXT, self.setup.group))
        with torch.no_grad(), self.loss.target_critic_params.to_module(self.critic):
            later = self._expected(sample.get(NEXT), self.policy(sample.get(NEXT)))
        discount = self.gamma ** own.get(STEPS) * ~after.get("terminated")
        target = after.get("reward")[..., 0] + discount[..., 0] * later

        taken = own.get("draw")[..., None] if self.setup.action.choices else None
        values = self.critic.outputs(sample)
        value = (values if taken is None else values.gather(-1, taken))[..., 0]
        policy = self.policy(sample)
        with torch.no_grad():
            advantage = value - self._expected(sample, policy)
            kept = (advantage / self.temperature).exp().clamp(max=_GREATEST_WEIGHT)
            kept = (advantage > 0).float() if self.weighting == "binary" else kept
        return {
            "loss_value": mean((value - target).square(), weights.alive),
            "loss_actor": mean(kept * self.surprise(sample, policy), weights.acting),
            "weight": mean(kept, weights.acting.sign()),
            "td_error": (value - target).detach().abs(),
        }

    def _expected(self, seen: TensorDictBase, policy: Any) -> Tensor:
        """The policy's own value: exact over classes, and from a few draws over numbers."""
        if self.setup.action.choices:
            chances: Tensor = policy.base_dist.probs[..., 0, :]
            return (chances * self.critic.outputs(seen)).sum(-1)
        draws = policy.sample((self.samples,)).clamp(-1, 1)
        tried = seen.select(*self.critic.in_keys, strict=False).expand(self.samples, *seen.shape)
        return self.critic.outputs(tried.set(self.setup.key("draw"), draws)).mean(0)[..., 0]
