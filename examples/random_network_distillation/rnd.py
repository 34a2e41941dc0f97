"""Random network distillation (Burda et al. 2019): a bonus for observations that are new."""

from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import LossWeights
from shapewright_plugins.algorithms import PpoLearner, masked_mean


@dataclass(kw_only=True)
class RndPpo(PpoLearner):
    """PPO that is also paid for the error with which it predicts a fixed random network."""

    scale: float

    def build(self) -> None:
        size = self.context.specs["observation"].width
        self.target, self.predictor = (
            nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, 32)) for _ in range(2)
        )
        self.target.requires_grad_(False)

    def novelty(self, steps: TensorDictBase) -> Tensor:
        """Returns the `[..., agent]` prediction error for each agent's next observation."""
        next_obs = steps["next", self.context.group, "observation"]
        error: Tensor = (self.predictor(next_obs) - self.target(next_obs)).square().mean(-1)
        return error

    def intrinsic_reward(self, batch: TensorDictBase) -> Tensor:
        return self.scale * self.novelty(batch)

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        loss = masked_mean(self.novelty(minibatch), weights.acting)
        return super().losses(minibatch, weights) | {"loss_distillation": loss}
