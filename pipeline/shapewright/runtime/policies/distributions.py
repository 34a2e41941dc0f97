"""Distributions for every kind of action. Each has one log-probability per agent and step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Distribution, Independent, Normal

from shapewright.runtime.tensors import torch_dtype
from shapewright.shapes import Spec
from shapewright.shapes.spec import Bound


class ActionHead(nn.Module, ABC):
    """Turns a network's outputs into a distribution, and a draw into the declared action."""

    _anchor: Tensor
    """It follows the head to its device."""

    def __init__(self, action: Spec) -> None:
        super().__init__()
        self.spec = action
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)

    @abstractmethod
    def elements(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        """The distribution of each element of a draw."""

    def encode(self, draw: Tensor) -> Tensor:
        """A draw's values in the declared encoding, still flat."""
        return draw

    def draw_of(self, action: Tensor) -> Tensor:
        """The draw that gives an action."""
        leading = action.shape[: action.ndim - len(self.spec.features)]
        return self.decode(action.reshape(*leading, -1))

    def decode(self, flat: Tensor) -> Tensor:
        return flat.float()

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        return Independent(self.elements(outputs, mask), 1, validate_args=False)

    def likeliest(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.elements(outputs, mask).mode.nan_to_num()  # torch gives NaN for a fair coin

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        """A draw with no preference among the legal actions, for the given batch sizes."""
        return self.distribution(
            torch.zeros(*shape, self.spec.width, device=self._anchor.device), mask
        ).sample()

    def action(self, draw: Tensor) -> Tensor:
        flat = self.encode(draw).to(torch_dtype(self.spec.dtype))
        return flat.reshape((*draw.shape[:-1], *self.spec.feature_shape))


class Choices(ActionHead):
    """The head for one or several choices among classes, as indices or as one-hots."""

    offsets: Tensor
    places: Tensor
    exists: Tensor

    def __init__(self, action: Spec) -> None:
        super().__init__(action)
        sizes = torch.tensor(action.choices)
        offsets = sizes.cumsum(0) - sizes
        classes = torch.arange(int(sizes.max()))
        exists = classes < sizes[:, None]
        # Choices of unlike sizes are padded to one `[choice, class]` table.
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("exists", exists, persistent=False)
        self.register_buffer("places", (offsets[:, None] + classes) * exists, persistent=False)

    def elements(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if mask is None and len(self.offsets) == 1:
            return Categorical(logits=outputs[..., None, :], validate_args=False)
        legal = self.exists
        if mask is not None:
            legal = legal & mask.reshape(outputs.shape).bool()[..., self.places]
        logits = outputs[..., self.places].masked_fill(~legal, torch.finfo(outputs.dtype).min)
        return Categorical(logits=logits, validate_args=False)

    def encode(self, draw: Tensor) -> Tensor:
        if self.spec.is_index:
            return draw + self.spec.start
        zeros = draw.new_zeros((*draw.shape[:-1], self.spec.width))
        return zeros.scatter(-1, draw + self.offsets, 1)

    def decode(self, flat: Tensor) -> Tensor:
        if self.spec.is_index:
            return flat.long() - self.spec.start
        return (flat[..., self.places].long() * self.exists).argmax(-1)


class Bits(ActionHead):
    """The head for independent bits."""

    def elements(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        return Bernoulli(logits=outputs, validate_args=False)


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
        is_bounded = low.isfinite() & high.isfinite()
        centre = torch.where(is_bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        radius = torch.where(is_bounded, (high - low) / 2, 1)
        for name, values in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            self.register_buffer(name, values, persistent=False)

    def elements(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        loc, log_scale = outputs.chunk(2, -1)
        return Normal(loc, (log_scale - 0.5).clamp(-5, 1).exp(), validate_args=False)

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        return torch.rand(*shape, self.spec.width, device=self._anchor.device) * 2 - 1

    def encode(self, draw: Tensor) -> Tensor:
        return (self.centre + self.radius * draw).clamp(self.low, self.high)

    def decode(self, flat: Tensor) -> Tensor:
        return ((flat - self.centre) / self.radius).nan_to_num().float()


def action_head(action: Spec) -> ActionHead:
    if action.choices:
        return Choices(action)
    return Bits(action) if action.kind == "binary" else ClippedGaussian(action)
