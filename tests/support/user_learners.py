"""Learners as users write them."""

from dataclasses import dataclass

import torch

from shapewright_plugins import algorithms
from shapewright_plugins.algorithms import PpoLearner, masked_mean


def _with_decay(base):
    @dataclass(kw_only=True)
    class Decaying(base):
        decay: float = 0.0

        def losses(self, minibatch, weights):
            parts = [part for part in self.parts().values() if hasattr(part, "parameters")]
            size = sum(w.square().sum() for part in parts for w in part.parameters())
            return super().losses(minibatch, weights) | {"loss_decay": self.decay * size}

    return Decaying


for _name in set(algorithms.__all__) - {"masked_mean"}:
    globals()[f"Decaying{_name}"] = _with_decay(getattr(algorithms, _name))


class Careless(PpoLearner):
    def __init__(self, *arguments, fault, **settings):
        super().__init__(*arguments, **settings)
        self.fault = fault

    def losses(self, minibatch, weights):
        values = self.critic.outputs(minibatch)
        extra = {
            "unreduced": lambda: values,
            "broadcast": lambda: masked_mean(values, weights.alive),
            "number": lambda: 0.5,
            "constant": lambda: values.detach().mean(),
        }
        own = (
            {"loss_own": extra[self.fault]()}
            if self.fault in extra
            else {self.fault: values.mean()}
        )
        return super().losses(minibatch, weights) | own


@dataclass(kw_only=True)
class Shadowing(PpoLearner):
    gamma: float = 0.5


class WithTorchsOptimiser(PpoLearner):
    def parts(self):
        return {**super().parts(), "own": torch.optim.SGD(self.actor.parameters(), lr=0.1)}


class WithUnlistedOptimiser(PpoLearner):
    def learn(self, sampler):
        torch.optim.SGD(self.actor.parameters(), lr=0.1).step()
        return super().learn(sampler)


class WithInnerOptimiser(PpoLearner):
    """It descends on a tensor that is no weight, as a search for the best action does."""

    def learn(self, sampler):
        action = torch.ones(1, requires_grad=True)
        action.sum().backward()
        torch.optim.SGD([action], lr=0.25).step()
        return super().learn(sampler) | {"found": action.item()}
