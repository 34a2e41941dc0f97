"""A policy that also learns to predict its next observation, as an auxiliary task."""

from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import LossWeights
from shapewright_plugins.algorithms import PpoLearner, masked_mean


class Predictor(nn.Module):
    """An MLP with two heads: the policy's, and a prediction of the next observation."""

    def __init__(self, inputs: dict[str, tuple[int, ...]], outputs: int, width: int = 64) -> None:
        super().__init__()
        (size,) = inputs["observation"]
        self.trunk = nn.Sequential(
            nn.Linear(size, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        )
        self.policy, self.predict = nn.Linear(width, outputs), nn.Linear(width, size)

    def forward(self, observation: Tensor) -> dict[str, Tensor]:
        features = self.trunk(observation)
        return {"outputs": self.policy(features), "prediction": self.predict(features)}


@dataclass(kw_only=True)
class PredictivePpo(PpoLearner):
    """PPO with one more loss, whose gradient also shapes the policy's trunk."""

    weight: float

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        prediction = self.actor.outputs(minibatch, "prediction")  # [batch, agent, 18]
        next_obs = minibatch["next", self.context.group, "observation"]
        error = masked_mean((prediction - next_obs).square().mean(-1), weights.acting)
        return super().losses(minibatch, weights) | {"loss_prediction": self.weight * error}
