"""Twenty sound modules, mixers and learners, which a model wrote from the docs alone."""

import copy

import torch
from torch import nn
from torch.nn import functional

from method_parts import Aux, Gru, Hyper, Net, PredictPpo, flat, size  # noqa: F401 - CASES names it
from shapewright_plugins.algorithms import (
    MixedQLearner,
    PpoLearner,
    QLearner,
    SacLearner,
    masked_mean,
)


class StackedLstm(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.rnn = nn.LSTM(16, 16, num_layers=2)

    def forward(self, *inputs, memory):
        h, c = memory.unflatten(-1, (2, 2, 16)).permute(1, 2, 0, 3).contiguous()
        y, state = self.rnn(self.embed(flat(inputs))[None], (h, c))
        return {
            "outputs": self.head(y[0]),
            "memory": torch.stack(state).permute(2, 0, 1, 3).flatten(1),
        }


class FrameStack(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.past = nn.Linear(54, 16)

    def forward(self, obs, *rest, memory):
        h = (self.embed(flat([obs, *rest])) + self.past(memory)).tanh()
        return {"outputs": self.head(h), "memory": torch.cat([memory[:, 18:], obs], -1)}


class ClockedAverage(Net):
    def forward(self, *inputs, memory):
        count = memory[:, 16:].abs() + 1
        mean = memory[:, :16] + (self.embed(flat(inputs)).tanh() - memory[:, :16]) / count
        return {"outputs": self.head(mean), "memory": torch.cat([mean, count], -1)}


class LearntStart(Gru):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.start = nn.Parameter(torch.zeros(16))

    def forward(self, *inputs, memory):
        fresh = (memory == 0).all(-1, keepdim=True)
        h = self.cell(self.embed(flat(inputs)), torch.where(fresh, self.start, memory))
        return {"outputs": self.head(h), "memory": h}


class FastWeights(Net):
    def forward(self, *inputs, memory):
        x = self.embed(flat(inputs)).tanh()
        key, value, query = x[:, :4], x[:, 4:8], x[:, 8:12]
        matrix = 0.9 * memory.unflatten(-1, (4, 4)) + key[:, :, None] * value[:, None]
        read = torch.einsum("bk,bkv->bv", query, matrix)
        return {"outputs": self.head(x + read.repeat(1, 4)), "memory": matrix.flatten(1)}


class RezeroTalk(Gru):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.attend = nn.MultiheadAttention(16, 2)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, *inputs, memory, alive):
        m = memory.transpose(0, 1)
        heard = self.attend(m, m, m, key_padding_mask=~alive)[0].transpose(0, 1)
        h = self.step(self.embed(flat(inputs, 2)) + self.gain * heard, memory)
        return {"outputs": self.head(h), "memory": h}


class Blackboard(Net):
    def forward(self, *inputs, memory, alive):
        x = self.embed(flat(inputs, 2)).tanh()
        board = (0.5 * memory + x).masked_fill(~alive[..., None], -torch.inf).amax(1, keepdim=True)
        return {"outputs": self.head(x + board), "memory": board.expand_as(memory)}


class PackedLiving(Gru):
    def forward(self, *inputs, memory, alive):
        h = torch.zeros_like(memory)
        h[alive] = self.cell(self.embed(flat(inputs, 2)[alive]), memory[alive])
        return {"outputs": self.head(h + h.sum(1, keepdim=True)), "memory": h}


class DetachedProbe(Aux):
    def forward(self, *inputs, memory):
        h = (self.embed(flat(inputs)) + 0.5 * memory).tanh()
        return {"outputs": self.head(h), "memory": h, "prediction": self.predict(h.detach())}


class TiedDecoder(Net):
    def forward(self, *inputs, alive):
        h = self.embed(flat(inputs, 2)).tanh()
        mean = (h * alive[..., None]).sum(1, keepdim=True) / alive.sum(1)[:, None, None]
        return {"outputs": self.head(h), "prediction": (h + mean) @ self.embed.weight[:, :18]}


class SortedMixer(Hyper):
    def forward(self, chosen, *inputs, values, actions, alive):
        state = flat(inputs)
        return (functional.softplus(self.w(state)) * chosen.sort(-1).values).sum(-1) + self.b(
            state
        )[:, 0]


class MinMixer(nn.Module):
    def __init__(self, inputs, agents):
        super().__init__()

    def forward(self, chosen, *inputs, values, actions, alive):
        return chosen.masked_fill(~alive, torch.inf).amin(-1)


class DuelMixer(Hyper):
    def __init__(self, inputs, agents, actions):
        super().__init__(inputs, agents)
        self.n = actions
        self.joint = nn.Linear(agents * actions, agents)

    def forward(self, chosen, *inputs, values, actions, alive):
        state, best = flat(inputs), values.amax(-1)
        w = (
            self.w(state) + self.joint(functional.one_hot(actions, self.n).flatten(1).float())
        ).sigmoid()
        return (best + w * (chosen - best)).sum(-1) + self.b(state)[:, 0]


class PositiveMlp(nn.Module):
    def __init__(self, inputs, agents):
        super().__init__()
        self.log_w = nn.Parameter(torch.randn(agents, 8) - 1)
        self.bias = nn.Sequential(nn.LayerNorm(size(inputs)), nn.Linear(size(inputs), 8))

    def forward(self, chosen, *inputs, **unused):
        return functional.elu(chosen @ self.log_w.exp() + self.bias(flat(inputs))).mean(-1)


class FreeMixer(Hyper):
    is_monotonic = False

    def forward(self, chosen, *inputs, values, actions, alive):
        return (self.w(flat(inputs)) * chosen).sum(-1) + self.b(flat(inputs))[:, 0]


class Ensemble(QLearner):
    def build(self):
        self.models = [nn.Linear(18 + 5, 18) for _ in range(3)]

    def guesses(self, batch):
        team = batch[self.context.group]
        x = torch.cat([team["observation"], functional.one_hot(team["action"], 5)], -1)
        return torch.stack([model(x) for model in self.models])

    def intrinsic_reward(self, batch):
        return self.guesses(batch).var(0).mean(-1)

    def losses(self, minibatch, weights):
        error = (
            self.guesses(minibatch) - minibatch["next", self.context.group, "observation"]
        ).square()
        return super().losses(minibatch, weights) | {
            "loss_model": masked_mean(error.mean((0, -1)), weights.alive)
        }


class HashCounts(SacLearner):
    def build(self):
        self.table = nn.Module()
        self.table.register_buffer("planes", torch.randn(18, 6))
        self.table.register_buffer("counts", torch.zeros(64))

    def intrinsic_reward(self, batch):
        after = batch["next", self.context.group]
        code = ((after["observation"] @ self.table.planes > 0) * 2 ** torch.arange(6)).sum(-1)
        self.table.counts += torch.bincount(code[after["mask"]], minlength=64)
        return (1 + self.table.counts[code]).rsqrt()


class SlowTeacher(PpoLearner):
    def build(self):
        self.student = nn.Sequential(nn.Linear(18, 16), nn.Dropout(0.1), nn.Linear(16, 8))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False).eval()

    def losses(self, minibatch, weights):
        with torch.no_grad():
            for slow, fast in zip(
                self.teacher.parameters(), self.student.parameters(), strict=False
            ):
                slow.lerp_(fast, 0.01)
        now = self.student(minibatch[self.context.group, "observation"])
        later = self.teacher(minibatch["next", self.context.group, "observation"])
        loss = masked_mean(1 - functional.cosine_similarity(now, later, dim=-1), weights.alive)
        return super().losses(minibatch, weights) | {"loss_byol": loss}


class Contrastive(MixedQLearner):
    def build(self):
        self.nce = {"encode": nn.Linear(18, 8), "log_scale": nn.Parameter(torch.zeros(()))}

    def losses(self, minibatch, weights):
        keep = weights.alive > 0
        now = self.nce["encode"](minibatch[self.context.group, "observation"][keep])
        later = self.nce["encode"](minibatch["next", self.context.group, "observation"][keep])
        loss = functional.cross_entropy(
            now @ later.T * self.nce["log_scale"].exp(), torch.arange(len(now))
        )
        return super().losses(minibatch, weights) | {"loss_nce": loss}


class RareHinge(PpoLearner):
    def build(self):
        self.bound = nn.Parameter(torch.tensor(10.0))

    def losses(self, minibatch, weights):
        excess = (self.actor.outputs(minibatch).abs() - self.bound).relu().mean(-1)
        loss = masked_mean(excess, weights.acting)
        return super().losses(minibatch, weights) | {
            "loss_hinge": loss,
            "bound": self.bound.detach(),
        }


def net(name, *more):
    return ["model.type=module", f"model.target=sound_methods.{name}", *more]


def mixer(name, algorithm="qmix"):
    return [f"algorithm={algorithm}", f"algorithm.mixer={{target:sound_methods.{name}}}"]


def learner(name, algorithm="ippo"):
    return [f"algorithm={algorithm}", f"algorithm.learner=sound_methods.{name}"]


MEMORY, TEAM, EXTRA = "model.memory=16", "model.scope=team", "model.extra_outputs={prediction:18}"
CASES = {
    "StackedLstm": net("StackedLstm", "model.memory=64", "algorithm=isac"),
    "FrameStack": net("FrameStack", "model.memory=54", "algorithm=iql"),
    "ClockedAverage": net("ClockedAverage", "model.memory=17"),
    "LearntStart": net("LearntStart", MEMORY),
    "FastWeights": net("FastWeights", MEMORY, "algorithm=pqn"),
    "RezeroTalk": net("RezeroTalk", MEMORY, TEAM, "algorithm=mappo"),
    "Blackboard": net("Blackboard", MEMORY, TEAM, "algorithm=qmix"),
    "PackedLiving": net("PackedLiving", MEMORY, TEAM, "algorithm=mappo"),
    "DetachedProbe": net("DetachedProbe", MEMORY, EXTRA, *learner("PredictPpo")),
    "TiedDecoder": net("TiedDecoder", EXTRA, TEAM, *learner("PredictPpo", "mappo")),
    "SortedMixer": mixer("SortedMixer"),
    "MinMixer": mixer("MinMixer", "vdn"),
    "DuelMixer": mixer("DuelMixer", "qplex"),
    "PositiveMlp": mixer("PositiveMlp", "pqn"),
    "FreeMixer": mixer("FreeMixer"),
    "Ensemble": learner("Ensemble", "iql"),
    "HashCounts": learner("HashCounts", "masac"),
    "SlowTeacher": learner("SlowTeacher", "mappo"),
    "Contrastive": [*learner("Contrastive", "qmix"), "model=gru"],
    "RareHinge": learner("RareHinge"),
}
