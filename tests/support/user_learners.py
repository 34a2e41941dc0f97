"""Learners as users write them."""

from dataclasses import dataclass
from types import SimpleNamespace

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


_GLOBAL = torch.nn.Parameter(torch.zeros(1))


def _zero():
    return torch.nn.ParameterList([torch.zeros(1)])


@dataclass(kw_only=True)
class WithExtraWeight(PpoLearner):
    """Has one more weight, which starts at 0 and which a loss pulls towards 1."""

    held: str = "module"

    def __post_init__(self, context):
        super().__post_init__(context)
        module = _zero()
        self.weight_of = lambda: module[0]
        if self.held == "module":
            self.extra = module
        elif self.held == "parameter":
            self.extra = module[0]
        elif self.held == "tensor":
            self.extra = torch.zeros(1, requires_grad=True)
            self.weight_of = lambda: self.extra
        elif self.held == "nested":
            self.extra = {"heads": [SimpleNamespace(head=module)]}
        elif self.held == "actor":
            self.actor.extra = module
        elif self.held == "own optimiser":
            self.extra, self.sgd = module, torch.optim.SGD(module.parameters(), lr=0.125)
        elif self.held == "global":
            self.weight_of = lambda: _GLOBAL
        elif self.held == "closure":
            tensor = torch.zeros(1, requires_grad=True)
            self.weight_of = lambda: tensor
        elif self.held == "input":
            self.weight_of = lambda: torch.zeros(1, device=context.device, requires_grad=True)

    def losses(self, minibatch, weights):
        losses = super().losses(minibatch, weights)
        if self.held == "late":
            if self.context.progress.frames == self.context.progress.frames_per_batch:
                return losses
            self.extra = self.weight_of()
        return losses | {"loss_extra": (1 - self.weight_of()).sum()}

    def update(self, minibatch):
        metrics = super().update(minibatch)
        if self.held == "own optimiser":
            self.sgd.step()
            self.sgd.zero_grad()
        return metrics


@dataclass(kw_only=True)
class WithHead(algorithms.QLearner):
    dropout: float = 0.0

    def build(self):
        self.extra = torch.nn.Sequential(torch.nn.Linear(1, 64), torch.nn.Dropout(self.dropout))

    def losses(self, minibatch, weights):
        error = self.extra(minibatch["team", "observation"][..., :1]).square().mean(-1)
        loss = masked_mean(error, weights.alive)
        return super().losses(minibatch, weights) | {"loss_extra": loss}
