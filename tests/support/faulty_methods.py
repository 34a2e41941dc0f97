"""Twenty faulty modules, mixers and learners, which a model wrote from the docs alone."""

import torch
from torch import nn
from torch.nn import functional

from method_parts import Aux, Gru, Hyper, Net, PredictPpo, flat  # noqa: F401 - CASES names it
from shapewright_plugins.algorithms import (
    MixedQLearner,
    PpoLearner,
    QLearner,
    SacLearner,
    masked_mean,
)


class GruOverBatch(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.rnn = nn.GRU(16, 16, batch_first=True)

    def forward(self, *inputs, memory):
        x = self.embed(flat(inputs))
        h, _ = self.rnn(x + memory)  # fault
        return {"outputs": self.head(h), "memory": h}


class CentredMemory(Gru):
    def forward(self, *inputs, memory):
        h = self.cell(self.embed(flat(inputs)), memory)
        kept = h - h.mean(0)  # fault
        return {"outputs": self.head(h), "memory": kept}


class DeadSpeak(Gru):
    def forward(self, *inputs, memory, alive):
        x = self.embed(flat(inputs, 2)) * alive[..., None]
        heard = memory.mean(1, keepdim=True)  # fault
        h = self.step(x + heard, memory)
        return {"outputs": self.head(h), "memory": h}


class AgentMajor(Gru):
    def forward(self, *inputs, memory, alive):
        x = self.embed(flat(inputs, 2)).flatten(0, 1)
        old = memory.transpose(0, 1).reshape(-1, 16)  # fault
        h = self.cell(x, old).view_as(memory)
        return {"outputs": self.head(h), "memory": h}


class MaskedQueries(Gru):
    def forward(self, *inputs, memory, alive):
        h = self.step(self.embed(flat(inputs, 2)), memory)
        scores = h @ h.transpose(1, 2)
        scores = scores.masked_fill(~alive[:, :, None], -1e9)  # fault
        kept = h + scores.softmax(-1) @ h
        return {"outputs": self.head(h), "memory": kept.tanh()}


class OldMemory(Gru):
    def forward(self, *inputs, memory):
        h = self.cell(self.embed(flat(inputs)), memory)
        return {"outputs": self.head(h), "memory": memory}  # fault


class LostCell(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.cell = nn.LSTMCell(16, 16)

    def forward(self, *inputs, memory):
        h, c = memory.chunk(2, -1)
        h, c = self.cell(self.embed(flat(inputs)), (h, c.detach()))  # fault
        return {"outputs": self.head(h), "memory": torch.cat([h, c], -1)}


class MisnamedExtra(Aux):
    def forward(self, *inputs):
        h = self.embed(flat(inputs)).tanh()
        return {"outputs": self.head(h), "pred": self.predict(h)}  # fault


class PooledExtra(Aux):
    def forward(self, *inputs, alive):
        h = self.embed(flat(inputs, 2)).tanh()
        guess = self.predict((h * alive[..., None]).sum(1))  # fault
        return {"outputs": self.head(h), "prediction": guess}


class DeadInExtra(Aux):
    def forward(self, *inputs, alive):
        h = self.embed(flat(inputs, 2)).tanh()
        pooled = h.amax(1, keepdim=True)  # fault
        return {"outputs": self.head(h), "prediction": self.predict(h + pooled)}


class SoftmaxRows(Hyper):
    def forward(self, chosen, *inputs, values, actions, alive):
        w = self.w(flat(inputs)).softmax(0)  # fault
        return (w * chosen).sum(-1) + self.b(flat(inputs))[:, 0]


class GeluMixer(Hyper):
    def forward(self, chosen, *inputs, values, actions, alive):
        state = flat(inputs)
        hidden = functional.gelu(self.w(state).abs() * chosen)  # fault
        return hidden.sum(-1) + self.b(state)[:, 0]


class ValueGate(Hyper):
    def forward(self, chosen, *inputs, values, actions, alive):
        state = flat(inputs)
        scores = self.w(state) + chosen  # fault
        w = scores.masked_fill(~alive, -torch.inf).softmax(-1)
        return (w * chosen).sum(-1) + self.b(state)[:, 0]


class BroadcastBias(Hyper):
    def forward(self, chosen, *inputs, values, actions, alive):
        state = flat(inputs)
        total = (self.w(state).abs() * chosen).sum(-1) + self.b(state)  # fault
        return total.mean(-1)


class UnprefixedLoss(MixedQLearner):
    def losses(self, minibatch, weights):
        error = (
            self.q.outputs(minibatch, "prediction")
            - minibatch["next", self.context.group, "observation"]
        )
        loss = masked_mean(error.square().mean(-1), weights.acting)
        return super().losses(minibatch, weights) | {"aux_loss": loss}  # fault


class WrongDetach(SacLearner):
    def build(self):
        self.target = nn.Linear(18, 8).requires_grad_(False)
        self.predictor = nn.Linear(18, 8)

    def losses(self, minibatch, weights):
        obs = minibatch["next", self.context.group, "observation"]
        error = (self.predictor(obs).detach() - self.target(obs)).square().mean(-1)  # fault
        return super().losses(minibatch, weights) | {"loss_rnd": masked_mean(error, weights.acting)}


class UntrainedPredictor(QLearner):
    def build(self):
        self.target = nn.Linear(18, 8).requires_grad_(False)
        self.predictor = nn.Linear(18, 8)  # fault

    def intrinsic_reward(self, batch):
        obs = batch["next", self.context.group, "observation"]
        return (self.predictor(obs) - self.target(obs)).square().mean(-1)


class TeamBonus(PpoLearner):
    def intrinsic_reward(self, batch):
        obs = batch["next", self.context.group, "observation"]
        bonus = obs.square().mean(-2)  # fault
        return 0.1 * bonus


class PaddedLoss(QLearner):
    def losses(self, minibatch, weights):
        q = self.q.outputs(minibatch)
        penalty = q.square().mean()  # fault
        return super().losses(minibatch, weights) | {"loss_size": 0.1 * penalty}


class DroppedBase(PpoLearner):
    def losses(self, minibatch, weights):
        super().losses(minibatch, weights)
        size = self.actor.outputs(minibatch).square().mean(-1)
        return {"loss_size": masked_mean(size, weights.acting)}  # fault


def net(name, *more):
    return ["model.type=module", f"model.target=faulty_methods.{name}", *more]


def mixer(name, algorithm="qmix"):
    return [f"algorithm={algorithm}", f"algorithm.mixer={{target:faulty_methods.{name}}}"]


def learner(name, algorithm="ippo"):
    return [f"algorithm={algorithm}", f"algorithm.learner=faulty_methods.{name}"]


MEMORY, TEAM, EXTRA = "model.memory=16", "model.scope=team", "model.extra_outputs={prediction:18}"
CASES = {
    "GruOverBatch": net("GruOverBatch", MEMORY),
    "CentredMemory": net("CentredMemory", MEMORY),
    "DeadSpeak": net("DeadSpeak", MEMORY, TEAM, "algorithm=mappo"),
    "AgentMajor": net("AgentMajor", MEMORY, TEAM, "algorithm=qmix"),
    "MaskedQueries": net("MaskedQueries", MEMORY, TEAM, "algorithm=mappo"),
    "OldMemory": net("OldMemory", MEMORY, "algorithm=iql"),
    "LostCell": net("LostCell", "model.memory=32"),
    "MisnamedExtra": net("MisnamedExtra", EXTRA, *learner("PredictPpo")),
    "PooledExtra": net("PooledExtra", EXTRA, TEAM, *learner("PredictPpo", "mappo")),
    "DeadInExtra": net("DeadInExtra", EXTRA, TEAM, *learner("PredictPpo", "mappo")),
    "SoftmaxRows": mixer("SoftmaxRows"),
    "GeluMixer": mixer("GeluMixer"),
    "ValueGate": mixer("ValueGate"),
    "BroadcastBias": mixer("BroadcastBias"),
    "UnprefixedLoss": net("Aux", EXTRA, *learner("UnprefixedLoss", "vdn")),
    "WrongDetach": learner("WrongDetach", "isac"),
    "UntrainedPredictor": learner("UntrainedPredictor", "iql"),
    "TeamBonus": learner("TeamBonus"),
    "PaddedLoss": [*learner("PaddedLoss", "iql"), "model=gru"],
    "DroppedBase": learner("DroppedBase"),
}
