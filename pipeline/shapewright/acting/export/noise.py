"""Rewrites a policy's sampling in terms of uniform and normal noise, which every runtime has."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_UNIFORM, _NORMAL = torch.ops.aten.rand.default, torch.ops.aten.randn.default
_FACTORIES: dict[Any, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    torch.rand: (torch.empty, _UNIFORM),
    torch.randn: (torch.empty, _NORMAL),
    torch.rand_like: (torch.empty_like, _UNIFORM),
    torch.randn_like: (torch.empty_like, _NORMAL),
}
"""For each torch sampler: a function to get its output's shape, and the op that makes its noise."""
_EPSILON = 2.0**-24


class Noise(TorchFunctionMode):
    """Within this context, torch's distributions sample from `rand` and `randn` alone.

    The noise is kept in `tensors`. Given another context's tensors as `replay`, it uses those in
    place of new noise, so that two forms of a policy can be compared action by action.
    """

    def __init__(self, replay: Sequence[Tensor] | None = None) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []
        self._replay = replay

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (_UNIFORM, _NORMAL):
            return self._noise(func, args[0], **kwargs or {})
        if func in _FACTORIES and "generator" not in (kwargs or {}):
            empty, generate = _FACTORIES[func]
            like = empty(*args, **kwargs or {})
            return self._noise(generate, like.shape, device=like.device).to(like.dtype)
        if func is torch.normal and len(args) == 2 and isinstance(args[0], Tensor):
            return args[0] + args[1] * self._noise(_NORMAL, args[0].shape, device=args[0].device)
        if func is Tensor.normal_ and len(args) == 1 and not kwargs:
            return args[0].copy_(self._noise(_NORMAL, args[0].shape, device=args[0].device))
        if func is Tensor.exponential_ and len(args) == 1 and not kwargs:
            return args[0].copy_(self._exponential(args[0]))
        if func is torch.bernoulli and len(args) == 1:
            return (self._uniform(args[0]) < args[0]).to(args[0].dtype)
        if func is torch.multinomial and args[1:2] == (1,):  # the Gumbel-max trick
            return (args[0] / self._exponential(args[0])).argmax(-1, keepdim=True)
        return func(*args, **kwargs or {})

    def _exponential(self, like: Tensor) -> Tensor:
        return -self._uniform(like).log()

    def _uniform(self, like: Tensor) -> Tensor:
        return self._noise(_UNIFORM, like.shape, device=like.device).clamp(_EPSILON, 1 - _EPSILON)

    def _noise(
        self, generate: Callable[..., Tensor], shape: Sequence[int], **options: Any
    ) -> Tensor:
        if self._replay is None:
            noise = generate(list(shape), **options)
        else:  # a smaller batch gets the noise of the first rows
            noise = self._replay[len(self.tensors)][tuple(map(slice, shape))]
        self.tensors.append(noise)
        return noise
