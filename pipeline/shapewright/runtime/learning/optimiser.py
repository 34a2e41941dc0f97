"""The gradient step, written once for every algorithm."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, nn

from shapewright.component.base import Schedule
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_FINITE
from shapewright.runtime.distributed.collectives import average_gradients
from shapewright.runtime.learning.context import LearnerContext
from shapewright.runtime.policies.networks import DIVERGED

_COPY = re.compile(r"\bcopies\.(\d+)\.")
"""In a parameter's name: which of a `GroupNetwork`'s copies it belongs to."""


class Optimiser:
    """Takes gradient steps with a torch optimiser, which `make` builds from the parameters.

    Each of `networks`, and each agent's own copy in one, has its gradient clipped on its own. The
    learning rate follows `schedule`. A run's processes average their gradients before that.
    """

    def __init__(
        self,
        context: LearnerContext,
        make: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
        networks: Sequence[nn.Module],
        *,
        max_grad_norm: float,
        schedule: Schedule = "constant",
    ) -> None:
        self._group, self._progress = context.group, context.progress
        self._max_grad_norm, self._schedule = max_grad_norm, schedule
        self._parameters = [own for network in networks for own in _by_agent(network)]
        self._optimiser = make([each for network in networks for each in network.parameters()])
        self._rates = [group["lr"] for group in self._optimiser.param_groups]

    def step(self, tensors: Mapping[str, Tensor]) -> None:
        """Descends on the sum of the `loss_*` tensors.

        Raises a Fault, and changes no weight, if a loss or a gradient is not finite.
        """
        if not (losses := only_losses(tensors)):
            raise ValueError(f"no name starts with `loss_`, among {list(tensors)}")
        total = torch.stack(list(losses.values())).sum()
        for parameter in chain.from_iterable(self._parameters):
            parameter.grad = None
        total.backward()
        average_gradients(chain.from_iterable(self._parameters))
        if not math.isfinite((norm := self._clip_gradients()) + total.item()):
            numbers = {name: loss.item() for name, loss in losses.items()} | {"gradient_norm": norm}
            named = {f"{self._group}/{name}": number for name, number in numbers.items()}
            refuse_non_finite(named, self._progress.frames)
        if self._schedule != "constant":
            for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                group["lr"] = self._progress.scheduled(rate, self._schedule)
        self._optimiser.step()

    def metrics(self) -> dict[str, float]:
        """Returns this iteration's learning rate, unless it is constant."""
        rate = self._progress.scheduled(self._rates[0], self._schedule)
        return {} if self._schedule == "constant" else {"lr": rate}

    def _clip_gradients(self) -> float:
        """Does `clip_grad_norm_` to each part, in a few calls. Returns the sum of their norms."""
        parts = [[p.grad for p in own if p.grad is not None] for own in self._parameters]
        each = iter(torch.stack(torch._foreach_norm(list(chain(*parts)))).tolist())
        norms = [math.hypot(*islice(each, len(gradients))) for gradients in parts]
        for gradients, norm in zip(parts, norms, strict=True):
            if gradients and (share := self._max_grad_norm / (norm + 1e-6)) < 1:
                torch._foreach_mul_(gradients, torch.tensor(share))
        return sum(norms)

    def state_dict(self) -> dict[str, Any]:
        return self._optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state)


def _by_agent(network: nn.Module) -> list[list[nn.Parameter]]:
    """Returns each agent's own parameters. What all share goes with the first agent's."""
    parts: dict[str, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        copy = _COPY.search(name)
        parts.setdefault(copy[1] if copy else "0", []).append(parameter)
    return list(parts.values())


def only_losses(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors that are minimised. The others are statistics."""
    return {name: tensor for name, tensor in tensors.items() if name.startswith("loss_")}


def refuse_non_finite(metrics: Mapping[str, float], frames: int) -> None:
    """Raises a Fault that names the first metric that is NaN or infinite."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            message = f"`{name}` is {value} after {frames:,} frames"
            raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))
