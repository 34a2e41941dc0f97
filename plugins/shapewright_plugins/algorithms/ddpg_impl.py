"""IDDPG and MADDPG on TorchRL's loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor
from torchrl.objectives import DDPGLoss

from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.replayed_impl import Critic, ReplayLearner, Weights

_SATURATION = 1e-3


@dataclass(kw_only=True)
class DdpgLearner(ReplayLearner):
    """The options are documented in `Ddpg`."""

    noise: float

    def build(self) -> Any:
        setup = self.setup
        self.actor = setup.network("actor", writes="unbounded", shared=self.share_parameters)
        squash = TensorDictModule(torch.nn.Tanh(), self.actor.out_keys, [setup.key("draw")])
        critic: Any = Critic(setup, shared=self.share_parameters)
        actor: Any = TensorDictSequential(self.actor, squash)
        loss = DDPGLoss(actor, critic, delay_actor=True, reduction="none")
        return self.wired(loss, state_action_value="value", priority="td_error")

    def draw(self, seen: TensorDictBase, *, explore: bool) -> tuple[Tensor, Mapping[str, Tensor]]:
        draw = self.actor.step(seen)[0].tanh()
        return (draw + self.noise * torch.randn_like(draw) if explore else draw), {}

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        squares, _ = self.loss.loss_value(sample)
        climbs, _ = self.loss.loss_actor(sample)
        # An actor that an untrained critic has driven to a bound would get no gradient back.
        climbs = climbs + _SATURATION * self.actor.outputs(sample).square().mean(-1)
        return {
            "loss_value": mean(squares, weights.alive),
            "loss_actor": mean(climbs, weights.acting),
            "td_error": squares.detach().sqrt(),
        }
