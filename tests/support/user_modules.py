"""Modules as users write them: sound ones, and ones with a fault on the line that is marked."""

from math import prod

import torch
from torch import nn
from torch.nn import functional

WIDTH = 8


class Flat(nn.Module):
    """Takes any inputs, in either scope. A subclass puts `mix` between its two layers."""

    def __init__(self, inputs, outputs, width=WIDTH):
        super().__init__()
        self.inputs = inputs
        self.first = nn.Linear(sum(map(prod, inputs.values())), width)
        self.last = nn.Linear(width, outputs)
        self.make()

    def make(self):
        pass

    def mix(self, x, alive):
        return x

    def forward(self, *inputs, alive=None):
        lead = 1 if alive is None else 2
        assert [x.shape[lead:] for x in inputs] == list(self.inputs.values())
        assert all(x.dtype == torch.float32 for x in inputs)
        x = self.first(torch.cat([x.flatten(lead) for x in inputs], -1)).tanh()
        return self.last(self.mix(x, alive))


# Sound, for one agent.


class Normed(Flat):
    def make(self):
        self.norm = nn.LayerNorm(WIDTH)

    def mix(self, x, alive):
        return self.norm(x)


class ZeroGated(Flat):
    def make(self):
        self.gate, self.block = nn.Parameter(torch.zeros(())), nn.Linear(WIDTH, WIDTH)
        nn.init.zeros_(self.last.weight)

    def mix(self, x, alive):
        return x + self.gate * self.block(x)


class StableSoftmax(Flat):
    def mix(self, x, alive):
        weights = (x - x.max()).exp()
        return weights / weights.sum(-1, keepdim=True)


class Experts(Flat):
    def make(self):
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def mix(self, x, alive):
        result = torch.zeros_like(x)
        for expert, rows in zip(self.experts, (x[:, 0] > 0, x[:, 0] <= 0), strict=True):
            result[rows] = expert(x[rows])
        return result


class Spectral(Flat):
    def make(self):
        self.layer = nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH))

    def mix(self, x, alive):
        return self.layer(x)


class FrozenFeatures(Flat):
    def make(self):
        self.first.requires_grad_(False)
        self.norm = nn.BatchNorm1d(WIDTH).eval()

    def mix(self, x, alive):
        return self.norm(x)


def lazy(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


class Convolutional(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU())
        self.last = nn.Linear(4, outputs)

    def forward(self, x):
        return self.last(self.layers(x[:, None]).mean((2, 3)))


class Convolutional1d(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = nn.Conv1d(inputs["observation"][1], outputs, 2)

    def forward(self, x):
        return functional.adaptive_max_pool1d(self.layer(x.transpose(1, 2)), 1).squeeze(-1)


class OverRows(nn.Module):
    """Reads an observation of `[row, feature]` row by row. A subclass pools the rows."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.last = (
            nn.Linear(inputs["observation"][1], WIDTH),
            nn.Linear(WIDTH, outputs),
        )
        self.make()

    def make(self):
        pass

    def pool(self, rows):
        return rows.relu().sum(1)

    def forward(self, x):
        return self.last(self.pool(self.first(x)))


class Transformer(OverRows):
    def make(self):
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def pool(self, rows):
        return self.encoder(rows).mean(1)


class SequenceFirst(OverRows):
    def make(self):
        self.attention = nn.MultiheadAttention(WIDTH, 2)

    def pool(self, rows):
        rows = rows.transpose(0, 1)
        return self.attention(rows, rows, rows)[0].mean(0)


class Scanning(OverRows):
    def make(self):
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def pool(self, rows):
        return self.lstm(rows)[0][:, -1]


class InPlace(Flat):
    def forward(self, *inputs, alive=None):
        return super().forward(*(x.mul_(0.5) for x in inputs), alive=alive)


# Sound, for a team.


class DeepSet(Flat):
    def mix(self, x, alive):
        return x + (x * alive[..., None]).sum(1, keepdim=True) / alive.sum(1)[:, None, None]


class MaxPool(Flat):
    def mix(self, x, alive):
        return x + x.masked_fill(~alive[..., None], -torch.inf).amax(1, keepdim=True)


class Attending(Flat):
    def make(self):
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def mix(self, x, alive):
        return x + self.attention(x, x, x, key_padding_mask=~alive)[0]


class TeamTransformer(Flat):
    def make(self):
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, dropout=0, batch_first=True)

    def mix(self, x, alive):
        return self.layer(x, src_key_padding_mask=~alive)


class Messages(Flat):
    def make(self):
        self.message = nn.Linear(2 * WIDTH, WIDTH)

    def mix(self, x, alive):
        pairs = torch.cat(torch.broadcast_tensors(x[:, :, None], x[:, None]), -1)
        return x + torch.einsum("bijw,bj->biw", self.message(pairs).relu(), alive.float())


# Faulty.


class ExtraAxis(Flat):
    def forward(self, *inputs, alive=None):
        return super().forward(*inputs, alive=alive).unsqueeze(1)  # fault


class OneTooMany(Flat):
    def forward(self, *inputs, alive=None):
        return functional.pad(super().forward(*inputs, alive=alive), (0, 1))  # fault


class Transposed(Flat):
    def forward(self, *inputs, alive=None):
        return super().forward(*inputs, alive=alive).transpose(0, 1)  # fault


class Pooled(Flat):
    def forward(self, *inputs, alive):
        return super().forward(*inputs, alive=alive).mean(1)  # fault


class SqueezedValue(Flat):
    def forward(self, *inputs, alive=None):
        return super().forward(*inputs, alive=alive).squeeze(-1)  # fault


class Unflattened(OverRows):
    def forward(self, x):
        return self.last(x)  # fault


class FixedBatch(Flat):
    def mix(self, x, alive):
        return x.view(256, -1)  # fault


class Squeezing(OverRows):
    def pool(self, rows):
        return rows.mean(1, keepdim=True).squeeze()  # fault


class SqueezingAgents(Flat):
    def mix(self, x, alive):
        gates = [each[:, :1].squeeze() for each in x]  # fault
        return x * torch.stack(gates).transpose(0, 1).T[..., None]


class AcrossTheBatch(Flat):
    def make(self):
        self.attention = nn.MultiheadAttention(WIDTH, 2)

    def mix(self, x, alive):
        return x + self.attention(x, x, x)[0]  # fault


class TransformerAcross(OverRows):
    def make(self):
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 16)

    def pool(self, rows):
        rows = self.layer(rows)  # fault
        return rows.mean(1)


class SoftmaxOverRows(Flat):
    def mix(self, x, alive):
        weights = x.softmax(0)  # fault
        return x * weights


class Centred(Flat):
    def mix(self, x, alive):
        return x - x.mean(0).detach()  # fault


class ScanningTheBatch(OverRows):
    def make(self):
        self.gru = nn.GRU(WIDTH, WIDTH)

    def pool(self, rows):
        return self.gru(rows)[0][:, -1]  # fault


class WronglyViewed(Flat):
    def mix(self, x, alive):
        return x.transpose(0, 1).reshape(x.shape)


class NumberedRows(Flat):
    def mix(self, x, alive):
        return x + torch.arange(len(x)).sin()[:, None]


class CountingAllRows(Flat):
    def mix(self, x, alive):
        return x + (x * alive[..., None]).sum(1, keepdim=True) / alive.sum()  # fault


class Remembering(Flat):
    state = 0

    def mix(self, x, alive):
        self.state = 0.5 * self.state + x.abs().mean().item()
        return x + self.state


class Unmasked(Attending):
    def mix(self, x, alive):
        return x + self.attention(x, x, x)[0]  # fault


class MaskedAfterwards(Flat):
    def mix(self, x, alive):
        weights = (x @ x.mT).softmax(-1) * alive[:, None]  # fault
        return weights @ x


class MeanOfAll(DeepSet):
    def mix(self, x, alive):
        x = super().mix(x, alive)
        return x + x.mean(1, keepdim=True)  # fault


class NobodyToRead(Flat):
    def mix(self, x, alive):
        others = alive[:, None] & ~torch.eye(x.shape[1], dtype=torch.bool)
        return (x @ x.mT).masked_fill(~others, -torch.inf).softmax(-1) @ x  # fault


class PlainList(Flat):
    def make(self):
        self.layers = [nn.Linear(WIDTH, WIDTH)]

    def mix(self, x, alive):
        return self.layers[0](x)  # fault


class Detached(Flat):
    def forward(self, *inputs, alive=None):
        return super().forward(*inputs, alive=alive).detach()


class InvertedMask(Attending):
    def mix(self, x, alive):
        return x + self.attention(x, x, x, key_padding_mask=alive)[0]  # fault


class RulingOut(Unmasked):
    def forward(self, *inputs, alive):
        outputs = super().forward(*inputs, alive=alive)
        return outputs.masked_fill(torch.arange(outputs.shape[-1]) > 0, -1e9)


class Infinite(Flat):
    def forward(self, *inputs):
        return super().forward(*inputs) - torch.inf  # fault


class DeadNeighbours(Flat):
    def mix(self, x, alive):
        is_near = (x[:, :, None] - x[:, None]).abs().sum(-1) < 0.1
        return x + is_near.float() @ x


class TinyGate(AcrossTheBatch):
    def make(self):
        super().make()
        self.gate = nn.Parameter(torch.full((WIDTH,), 1e-6))

    def mix(self, x, alive):
        return x + self.gate * self.attention(x, x, x)[0]  # fault


class LooseWeight(Flat):
    def make(self):
        self.weight = torch.randn(WIDTH, WIDTH, requires_grad=True)

    def mix(self, x, alive):
        return x @ self.weight  # fault


class LooseProjection(LooseWeight):
    def make(self):
        self.weight = torch.randn(WIDTH, WIDTH)


class WarnedAndSqueezing(Flat):
    def forward(self, *inputs):
        return super().forward(*(x.log1p() for x in inputs)).squeeze(-1)  # fault


# Worth a warning.


class AlwaysDropping(Flat):
    def mix(self, x, alive):
        return functional.dropout(x, 0.5)


class CentredInTraining(Flat):
    def mix(self, x, alive):
        return x - x.mean(0) if self.training else x


class Logarithmic(Flat):
    def forward(self, *inputs):
        return super().forward(*(x.log1p() for x in inputs))


class Idle(Flat):
    def make(self):
        self.spare = nn.Linear(1, 1)


class Dropping(Flat):
    def mix(self, x, alive):
        return functional.dropout(x, 0.5, self.training)


class BatchNormed(Flat):
    def make(self):
        self.norm = nn.BatchNorm1d(WIDTH)

    def mix(self, x, alive):
        return self.norm(x)


class CountingModes(BatchNormed):
    """Counts its passes in training mode, in a buffer that it assigns anew each time."""

    def make(self):
        super().make()
        self.register_buffer("trained", torch.zeros(()))

    def mix(self, x, alive):
        self.trained = self.trained + self.training
        return functional.dropout(self.norm(x), 0.5, self.training)
