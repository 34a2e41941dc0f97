"""Learners and networks as users write them, most of which a naive trace would get wrong."""

import itertools
import random
import time
from collections import UserDict, deque
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import torch
from tensordict import TensorDict
from torch import nn

from shapewright.runtime import Optimiser, in_python, masked_mean
from shapewright_plugins.algorithms import PpoLearner

SETTINGS = {"weight": 1.0}
SCALE = 1.0


@dataclass(kw_only=True)
class Penalised(PpoLearner):
    """Adds a loss, whose coefficient a subclass chooses. `advance` is called once an iteration."""

    def __post_init__(self, context):
        super().__post_init__(context)
        self.iterations = 0
        self.start()

    def start(self):
        pass

    def advance(self):
        pass

    def coefficient(self, outputs):
        return 0.5

    def learn(self, sampler):
        self.iterations += 1
        self.advance()
        return super().learn(sampler)

    def losses(self, minibatch, weights):
        outputs = self.actor.outputs(minibatch)
        loss = masked_mean((outputs - 1).square().mean(-1), weights.acting)
        return super().losses(minibatch, weights) | {"loss_more": self.coefficient(outputs) * loss}


class ReadsClock(Penalised):
    def coefficient(self, outputs):
        return self.context.progress.scheduled(0.5, "linear")


class WithPredictor(Penalised):
    def start(self):
        self.predictor = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.3), nn.Linear(4, 1))

    def coefficient(self, outputs):
        return self.predictor(outputs).square().mean()


class SamplesFromData(Penalised):
    def coefficient(self, outputs):
        return torch.bernoulli(outputs.detach().sigmoid()).mean() + torch.rand(())


class CountsInPython(Penalised):
    def start(self):
        self.calls = itertools.count()

    def coefficient(self, outputs):
        in_python(self.fill, count := torch.zeros(()))
        return count / 100

    def fill(self, count):
        count.fill_(next(self.calls) + float(count))


class SwitchesOnce(Penalised):
    phase = "early"

    def advance(self):
        if self.iterations == 3:
            self.phase = "late"

    def coefficient(self, outputs):
        return 0.5 if self.phase == "early" else outputs.abs().mean()


class FreezesALayer(Penalised):
    def advance(self):
        if self.iterations == 3:
            next(self.actor.parameters()).requires_grad_(False)


class AddsAHook(Penalised):
    def start(self):
        self.probe = nn.Identity()

    def advance(self):
        if self.iterations == 3:
            self.probe.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)

    def coefficient(self, outputs):
        return self.probe(outputs).abs().mean()


class ChangesItsLearningRate(Penalised):
    def advance(self):
        self.optimiser.param_groups[0]["lr"] *= 0.7


class ClearsACachedProperty(Penalised):
    @cached_property
    def scale(self):
        return float(np.sqrt(self.iterations))

    def advance(self):
        vars(self).pop("scale", None)

    def coefficient(self, outputs):
        return self.scale


class ReadsGradients(Penalised):
    def start(self):
        self.norm = torch.zeros(())

    def gradient_step(self, minibatch, weights):
        results = super().gradient_step(minibatch, weights)
        self.norm.copy_(sum(w.grad.norm() for w in self.actor.parameters() if w.grad is not None))
        return results

    def coefficient(self, outputs):
        return self.norm.clone()


class TurnsDropoutOff(Penalised):
    def start(self):
        self.dropout = nn.Dropout()

    def advance(self):
        self.dropout.train(self.iterations < 3)

    def coefficient(self, outputs):
        return self.dropout(outputs).abs().mean()


class OverridesUpdate(Penalised):
    def update(self, minibatch):
        minibatch[self.context.group, "advantage"].mul_(1 / self.iterations)
        return super().update(minibatch)


class AnnealsAPrior(Penalised):
    def start(self):
        self.prior = torch.distributions.Normal(torch.zeros(()), 1.0, validate_args=False)

    def advance(self):
        self.prior.scale = self.prior.scale * 0.8

    def coefficient(self, outputs):
        return self.prior.log_prob(outputs).mean().abs()


class ReadsATensorDict(Penalised):
    def start(self):
        self.table = TensorDict()

    def advance(self):
        self.table["weight"] = torch.tensor(1 / self.iterations)

    def coefficient(self, outputs):
        return self.table["weight"]


class AssignsData(Penalised):
    def start(self):
        self.mean = torch.zeros(())

    def coefficient(self, outputs):
        self.mean.data = 0.9 * self.mean + 0.1 * outputs.detach().abs().mean()
        return self.mean


class HasAnUnusedHead(Penalised):
    def start(self):
        self.unused = nn.Linear(2, 2)


class TakesEigenvalues(Penalised):
    def coefficient(self, outputs):
        rows = outputs.detach().flatten(0, -2)
        return torch.linalg.eigvalsh(rows.T @ rows)[-1].tanh()  # which waits for a GPU


class ReadsFrames(Penalised):
    def coefficient(self, outputs):
        return self.context.progress.frames / 100


class AnnealsABuiltInSetting(Penalised):
    def advance(self):
        self.critic_coeff *= 0.8


class ReadsAGlobal(Penalised):
    def advance(self):
        global SCALE
        SCALE = 1 / self.iterations

    def coefficient(self, outputs):
        return SCALE


class ReadsADict(Penalised):
    def advance(self):
        SETTINGS["weight"] = 1 / self.iterations

    def coefficient(self, outputs):
        return SETTINGS["weight"]


class ReadsThroughAGetter(Penalised):
    def start(self):
        self.options = SimpleNamespace(weight=1.0)

    def advance(self):
        self.options.weight /= 2

    def get_options(self):
        return self.options

    def coefficient(self, outputs):
        return self.get_options().weight


class ReadsAnArray(Penalised):
    def start(self):
        self.weights = np.ones(2)

    def advance(self):
        self.weights[1] /= 2

    def coefficient(self, outputs):
        return float(self.weights[1])


class ReadsANewAttribute(Penalised):
    def advance(self):
        if self.iterations > 1:
            self.bonus = self.iterations / 10

    def coefficient(self, outputs):
        return getattr(self, "bonus", 0.0)


class ReplacesATensor(Penalised):
    def advance(self):
        self.scale = torch.tensor(1 / self.iterations)

    def coefficient(self, outputs):
        return self.scale


class CountsItsCalls(Penalised):
    calls = 0

    def coefficient(self, outputs):
        self.calls += 1
        return 2.0 if self.calls % 11 == 0 else 0.5


class CountsInAClosure(Penalised):
    def start(self):
        calls = 0

        def count():
            nonlocal calls
            calls += 1
            return calls

        self.count = count

    def coefficient(self, outputs):
        return 2.0 if self.count() % 11 == 0 else 0.5


class KeepsAHistory(Penalised):
    def start(self):
        self.recent = deque(maxlen=1)

    def coefficient(self, outputs):
        last = self.recent[0] if self.recent else 0.5
        self.recent.append(outputs.detach().abs().mean())
        return last


class Iterates(Penalised):
    def start(self):
        self.schedule = itertools.cycle([0.5] * 10 + [2.0])

    def coefficient(self, outputs):
        return next(self.schedule)


class DrawsInPython(Penalised):
    def coefficient(self, outputs):
        return 2.0 if random.random() < 0.1 else 0.5


class DrawsInNumpy(Penalised):
    def start(self):
        self.rng = np.random.default_rng(0)

    def coefficient(self, outputs):
        return 2.0 if self.rng.random() < 0.1 else 0.5


class ReadsAnItem(Penalised):
    def coefficient(self, outputs):
        return outputs.abs().mean().item()


class Branches(Penalised):
    def coefficient(self, outputs):
        return 2.0 if outputs.mean() > 0.1 else 0.5


class GoesThroughNumpy(Penalised):
    def coefficient(self, outputs):
        return float(np.abs(outputs.detach().numpy()).mean())


class IndexesWithAMask(Penalised):
    def coefficient(self, outputs):
        return outputs[outputs > 0].sum()


class ReadsTheTime(Penalised):
    def coefficient(self, outputs):
        return 0.5 if time.time() > 0 else 2.0


class StepsAnotherOptimiser(Penalised):
    def start(self):
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.other = torch.optim.SGD([self.scale], lr=0.01)

    def advance(self):
        self.other.step()
        self.other.zero_grad()

    def coefficient(self, outputs):
        return self.scale


class HasASecondOptimiser(Penalised):
    def start(self):
        self.head = nn.Linear(3, 1)
        self.second = Optimiser(self.context, torch.optim.RMSprop, [self.head], max_grad_norm=1)

    def coefficient(self, outputs):
        self.second.step({"loss_head": (self.head(outputs.detach()) - 1).square().mean()})
        return self.head(outputs).detach().mean()


class Regularised(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        width = sum(int(np.prod(shape)) for shape in inputs.values())
        self.layers = nn.Sequential(
            nn.Linear(width, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.Linear(8, outputs)
        )

    def forward(self, *inputs):
        return self.layers(torch.cat([x.flatten(1) for x in inputs], 1))


class ReadsByComputedName(Penalised):
    def advance(self):
        self.weight_0 = self.iterations / 10

    def coefficient(self, outputs):
        return sum(getattr(self, f"weight_{index}") for index in range(1))


@dataclass
class Weights:
    size: float = 0.0


class ReadsAllFields(Penalised):
    def start(self):
        self.weights = Weights()

    def advance(self):
        self.weights.size += 0.1

    def coefficient(self, outputs):
        return sum(asdict(self.weights).values())


class ReadsVars(ReadsAllFields):
    def coefficient(self, outputs):
        return sum(vars(self.weights).values())


class ReadsAnInstanceDict(ReadsAllFields):
    def coefficient(self, outputs):
        return sum(self.weights.__dict__.values())


class ReadsInNativeCode(ReadsAllFields):
    """No guard sees this read, so only a comparison with eager can notice it."""

    read = attrgetter("weights.size")

    def coefficient(self, outputs):
        return self.read(self)


class ReadsAUserDict(Penalised):
    def start(self):
        self.table = UserDict()

    def advance(self):
        self.table["weight"] = self.iterations / 10

    def coefficient(self, outputs):
        return self.table["weight"]


class ImportsASetting(Penalised):
    def advance(self):
        import changing_settings

        changing_settings.WEIGHT = self.iterations / 10

    def coefficient(self, outputs):
        from changing_settings import WEIGHT

        return WEIGHT


class ReplacesAMethod(Penalised):
    def advance(self):
        if self.iterations == 3:
            self.coefficient = lambda outputs: 2.0


class TransposesATensor(Penalised):
    def start(self):
        self.matrix = torch.arange(9.0).view(3, 3) / 9

    def advance(self):
        if self.iterations == 3:
            self.matrix.data = self.matrix.T

    def coefficient(self, outputs):
        return (outputs @ self.matrix).abs().mean()


class WritesToTheMinibatch(Penalised):
    def start(self):
        self.size = torch.zeros(())

    def losses(self, minibatch, weights):
        minibatch[self.context.group, "size"] = self.actor.outputs(minibatch).abs().sum(-1)
        return super().losses(minibatch, weights)

    def coefficient(self, outputs):
        return self.size

    def update(self, minibatch):
        results = super().update(minibatch)
        self.size.copy_(minibatch[self.context.group, "size"].detach().mean())
        return results


class ListsTensors(Penalised):
    def coefficient(self, outputs):
        return torch.tensor([self.context.progress.scheduled(0.5, "linear"), 1.0]).sum()


class ListsTensorsTheOldWay(Penalised):
    def coefficient(self, outputs):
        return torch.FloatTensor([self.context.progress.scheduled(0.5, "linear"), 1.0]).sum()


class CapturesATensor(Penalised):
    def start(self):
        self.sizes = []

    def coefficient(self, outputs):
        size = outputs.detach().abs().mean()
        in_python(lambda: self.sizes.append(float(size)))
        return 0.5


class ReadsTheDate(Penalised):
    def coefficient(self, outputs):
        return 0.5 if datetime.now().year > 2000 else 2.0
