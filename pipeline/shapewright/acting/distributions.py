"""Action distributions, and the heads that convert raw actions to the config's action spec."""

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
"""The logit of an illegal action. With minus infinity, the entropy would be NaN."""


class MultiCategorical(Distribution):
    """Several independent categorical distributions, from `[..., choice, class]` logits.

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
        """Samples with the Gumbel-max trick."""
        noise = self._log_probs.new_empty((*sample_shape, *self._log_probs.shape)).exponential_()
        return (self._log_probs.exp() / noise).argmax(len(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_probs.gather(0, value.unsqueeze(0)).sum((0, -1))

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum((0, -1))


class Gaussian(Normal):
    """A `Normal` that samples by way of `rsample`, because `torch.normal` waits for the GPU."""

    sample = Distribution.sample


class _Bernoulli(Bernoulli):
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples without raising on NaN, which the actor reports with a clearer message."""
        return torch.bernoulli(
            self.probs.detach().nan_to_num().expand(*sample_shape, *self.probs.shape)
        )


class MaskedIndependent(Distribution):
    """A joint distribution over `base`'s last axis, fixed at 0 where `mask` is False (padding)."""

    def __init__(self, base: Distribution, mask: Tensor) -> None:
        super().__init__(base.batch_shape[:-1], base.batch_shape[-1:], validate_args=False)
        self._base: Any = base
        self._mask = mask

    @property
    def mode(self) -> Tensor:
        return self._masked(self._base.mode)

    @property
    def deterministic_sample(self) -> Tensor:
        return self._masked(self._base.deterministic_sample)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._masked(self._base.rsample(torch.Size(sample_shape)))

    def rsample_and_log_prob(self) -> tuple[Tensor, Tensor]:
        raw_action, log_prob = map(self._masked, self._base.rsample_and_log_prob())
        return raw_action, log_prob.sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._masked(self._base.log_prob(self._masked(value))).sum(-1)

    def entropy(self) -> Tensor:
        return self._masked(self._base.entropy()).sum(-1)

    def _masked(self, values: Tensor) -> Tensor:
        return without_padding(values, self._mask)


def without_padding(raw_actions: Tensor, mask: Tensor | None) -> Tensor:
    """Returns continuous raw actions with 0 where the action mask is False, which is padding."""
    return raw_actions if mask is None else torch.where(mask, raw_actions, 0)


class ActionHead(nn.Module, ABC):
    """Turns network outputs into an action distribution, and raw actions into the spec's format."""

    _anchor: Tensor
    """An empty buffer, which tells on which device the head is."""

    def __init__(self, action: Spec) -> None:
        super().__init__()
        self.spec, self._dtype = action, torch_dtype(action.dtype)
        self._shape = action.feature_shape
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)

    @abstractmethod
    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        """Returns the distribution over raw actions. `mask` is True for the legal ones."""

    def encode(self, raw_action: Tensor) -> Tensor:
        """Converts a raw action to the spec's encoding (such as one-hot), with one feature axis."""
        return raw_action

    def to_raw(self, action: Tensor) -> Tensor:
        """Converts an action in the form of its spec to a raw action: the inverse of `action`."""
        leading = action.shape[: action.ndim - len(self.spec.features)]
        return self.decode(action.reshape(*leading, -1))

    def decode(self, flat: Tensor) -> Tensor:
        return flat.float()

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        """Returns uniformly random legal raw actions, with the given batch shape."""
        logits = torch.zeros(*shape, self.spec.width, device=self._anchor.device)
        return self.distribution(logits, mask).sample()

    def action(self, raw_action: Tensor) -> Tensor:
        """Converts a raw action to the encoding, bounds, dtype and shape of the action spec."""
        return (
            self.encode(raw_action).type(self._dtype).reshape(raw_action.shape[:-1] + self._shape)
        )


class Choices(ActionHead):
    """The action head for one or several discrete choices, given as indices or as one-hots."""

    offsets: Tensor
    places: Tensor
    exists: Tensor

    def __init__(self, action: Spec) -> None:
        super().__init__(action)
        sizes, self._is_single = torch.tensor(action.choices), len(action.choices) == 1
        offsets = sizes.cumsum(0) - sizes
        classes = torch.arange(int(sizes.max()))
        exists = classes < sizes[:, None]
        # Choices of different sizes are padded to one `[choice, class]` table.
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

    def encode(self, raw_action: Tensor) -> Tensor:
        if self.spec.is_index:
            return raw_action + self.spec.start if self.spec.start else raw_action
        zeros = raw_action.new_zeros((*raw_action.shape[:-1], self.spec.width))
        return zeros.scatter(-1, raw_action + self.offsets, 1)

    def decode(self, flat: Tensor) -> Tensor:
        if self.spec.is_index:
            return flat.long() - self.spec.start
        return (flat[..., self.places].long() * self.exists).argmax(-1)


class Bits(ActionHead):
    """The action head for multi-binary actions, with one Bernoulli distribution per bit."""

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        return Independent(_Bernoulli(logits=outputs, validate_args=False), 1, validate_args=False)


class ClippedGaussian(ActionHead):
    """The action head for continuous actions: a Gaussian, whose samples are clipped for the env."""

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
        if isinstance(action, PerAgentAction):  # the bounds are `[agent, element]`
            low, high = torch.tensor([action.agent_lows, action.agent_highs], dtype=torch.float64)
        is_bounded = low.isfinite() & high.isfinite()
        centre = torch.where(is_bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        radius = torch.where(is_bounded, (high - low) / 2, 1)
        for name, values in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            self.register_buffer(name, values, persistent=False)

    def distribution(self, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        loc, log_scale = outputs.chunk(2, -1)
        base = Gaussian(loc, (log_scale - 0.5).clamp(-5, 1).exp(), validate_args=False)
        if mask is None:
            return Independent(base, 1, validate_args=False)
        return MaskedIndependent(base, mask)

    def random(self, shape: Sequence[int], mask: Tensor | None = None) -> Tensor:
        raw_actions = torch.rand(*shape, self.spec.width, device=self._anchor.device) * 2 - 1
        return without_padding(raw_actions, mask)

    def encode(self, raw_action: Tensor) -> Tensor:
        return (self.centre + self.radius * raw_action).clamp(self.low, self.high)

    def decode(self, flat: Tensor) -> Tensor:
        return ((flat - self.centre) / self.radius).nan_to_num().float()


def action_head(action: Spec) -> ActionHead:
    """Builds the `ActionHead` for one agent's action spec: discrete, binary or continuous."""
    if action.choices:
        return Choices(action)
    return Bits(action) if action.kind == "binary" else ClippedGaussian(action)
