"""Distributions for every kind of action. Each has one log-probability per agent and step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution, Independent, Normal

from shapewright.backend.tensors import torch_dtype
from shapewright.shapes import Spec
from shapewright.shapes.bounds import PerAgentAction
from shapewright.shapes.spec import Bound

_ILLEGAL = -1e30
"""Not infinite, since an entropy multiplies each log-probability by its probability."""


class MultiCategorical(Distribution):
    """Independent choices, from `[..., choice, class]` logits.

    It is `Independent(Categorical(...), 1)` in fewer operations. It keeps the classes as its first
    axis, since torch is ten times slower to reduce a short last one.
    """

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits.shape[:-2], logits.shape[-2:-1], validate_args=False)
        self._log_probs = logits.movedim(-1, 0).log_softmax(0)

    @property
    def probs(self) -> Tensor:
        return self._log_probs.exp().movedim(0, -1)

    @property
    def mode(self) -> Tensor:
        return self._log_probs.argmax(0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """The class whose exponential clock rings first wins."""
        clocks = self._log_probs.new_empty((*sample_shape, *self._log_probs.shape)).exponential_()
        return (self._log_probs.exp() / clocks).argmax(len(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_probs.gather(0, value.unsqueeze(0)).sum((0, -1))

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum((0, -1))


class Gaussian(Normal):
    """A `Normal` that draws as `rsample` does, since `torch.normal` makes the host wait."""

    sample = Distribution.sample


class MaskedIndependent(Distribution):
    """Independent numbers, of which only those in `mask` exist. The others are always 0."""

    def __init__(self, each: Distribution, mask: Tensor) -> None:
        super().__init__(each.batch_shape[:-1], each.batch_shape[-1:], validate_args=False)
        self._each: Any = each
        self._mask = mask

    @property
    def mode(self) -> Tensor:
        return self._kept(self._each.mode)

    @property
    def deterministic_sample(self) -> Tensor:
        return self._kept(self._each.deterministic_sample)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._kept(self._each.rsample(torch.Size(sample_shape)))

    def rsample_and_log_prob(self) -> tuple[Tensor, Tensor]:
        draw, log_prob = map(self._kept, self._each.rsample_and_log_prob())
        return draw, log_prob.sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._kept(self._each.log_prob(self._kept(value))).sum(-1)

    def entropy(self) -> Tensor:
        return self._kept(self._each.entropy()).sum(-1)

    def _kept(self, values: Tensor) -> Tensor:
        return without_padding(values, self._mask)


def without_padding(draws: Tensor, mask: Tensor | None) -> Tensor:
    """Returns continuous draws with 0 wherever an `action_mask` marks padding."""
    return draws if mask is None else torch.where(mask, draws, 0)


class ActionHead(nn.Module, ABC):
    """Turns a network's outputs into a distribution, and a draw into the declared action."""

    _anchor: Tensor
    """It follows the head to its device."""

    def __init__(self, action: Spec) -> None:
        super().__init__()
        self.spec, self._dtype, self._shape = (
            action,
            torch_dtype(action.dtype),
            action.feature_shape,
        )
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)

    @abstractmethod
    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        """The distribution of a draw, over the legal actions."""

    def encode(self, draw: Tensor) -> Tensor:
        """A draw's values in the declared encoding, still flat."""
        return draw

    def draw_of(self, action: Tensor) -> Tensor:
        """The draw that gives an action."""
        leading = action.shape[: action.ndim - len(self.spec.features)]
        return self.decode(action.reshape(*leading, -1))

    def decode(self, flat: Tensor) -> Tensor:
        return flat.float()

    def likeliest(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.distribution(outputs, mask).mode.nan_to_num()  # torch gives NaN for a fair coin

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        """A draw with no preference among the legal actions, for the given batch sizes."""
        return self.distribution(
            torch.zeros(*shape, self.spec.width, device=self._anchor.device), mask
        ).sample()

    def action(self, draw: Tensor) -> Tensor:
        return self.encode(draw).type(self._dtype).reshape(draw.shape[:-1] + self._shape)


class Choices(ActionHead):
    """The head for one or several choices among classes, as indices or as one-hots."""

    offsets: Tensor
    places: Tensor
    exists: Tensor

    def __init__(self, action: Spec) -> None:
        super().__init__(action)
        sizes, self._is_single = torch.tensor(action.choices), len(action.choices) == 1
        offsets = sizes.cumsum(0) - sizes
        classes = torch.arange(int(sizes.max()))
        exists = classes < sizes[:, None]
        # Choices of unlike sizes are padded to one `[choice, class]` table.
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("places", (offsets[:, None] + classes) * exists, persistent=False)

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        if mask is None and self._is_single:
            return MultiCategorical(outputs.unsqueeze(-2))
        legal = self.exists
        if mask is not None:
            legal = legal & mask.reshape(outputs.shape).bool()[..., self.places]
        return MultiCategorical(outputs[..., self.places].masked_fill(~legal, _ILLEGAL))

    def encode(self, draw: Tensor) -> Tensor:
        if self.spec.is_index:
            return draw + self.spec.start if self.spec.start else draw
        zeros = draw.new_zeros((*draw.shape[:-1], self.spec.width))
        return zeros.scatter(-1, draw + self.offsets, 1)

    def decode(self, flat: Tensor) -> Tensor:
        if self.spec.is_index:
            return flat.long() - self.spec.start
        return (flat[..., self.places].long() * self.exists).argmax(-1)


class Bits(ActionHead):
    """The head for independent bits."""

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        return Independent(Bernoulli(logits=outputs, validate_args=False), 1, validate_args=False)


class ClippedGaussian(ActionHead):
    """The head for continuous actions.

    Drawn in units where -1 and 1 are the bounds, and clipped only on its way to the env.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, action: Spec) -> None:
        super().__init__(action)

        def spread(bound: Bound, unset: float) -> Tensor:
            values = torch.tensor(unset if bound is None else bound, dtype=torch.float64)
            return values.expand(action.feature_shape).flatten()

        low, high = spread(action.low, -inf), spread(action.high, inf)
        if isinstance(action, PerAgentAction):  # `[agent, element]`, as a draw's last two axes
            low, high = torch.tensor([action.agent_lows, action.agent_highs], dtype=torch.float64)
        is_bounded = low.isfinite() & high.isfinite()
        centre = torch.where(is_bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        radius = torch.where(is_bounded, (high - low) / 2, 1)
        for name, values in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            self.register_buffer(name, values, persistent=False)

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        loc, log_scale = outputs.chunk(2, -1)
        each = Gaussian(loc, (log_scale - 0.5).clamp(-5, 1).exp(), validate_args=False)
        return (
            Independent(each, 1, validate_args=False)
            if mask is None
            else MaskedIndependent(each, mask)
        )

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        draws = torch.rand(*shape, self.spec.width, device=self._anchor.device) * 2 - 1
        return without_padding(draws, mask)

    def encode(self, draw: Tensor) -> Tensor:
        return (self.centre + self.radius * draw).clamp(self.low, self.high)

    def decode(self, flat: Tensor) -> Tensor:
        return ((flat - self.centre) / self.radius).nan_to_num().float()


def action_head(action: Spec) -> ActionHead:
    if action.choices:
        return Choices(action)
    return Bits(action) if action.kind == "binary" else ClippedGaussian(action)
