"""The gradient step, written once for every algorithm."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shapewright.backend.collectives import average_gradients, world_size
from shapewright.backend.devices import unless_finite
from shapewright.component.base import Schedule
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, NOT_FINITE
from shapewright.learning.context import LearnerContext
from shapewright.learning.networks import DIVERGED

_COPY = re.compile(r"\bcopies\.(\d+)\.")
"""In a parameter's name: which of a `GroupNetwork`'s copies it belongs to."""
_is_averaged = ContextVar("is_averaged", default=False)
"""True while an `Optimiser` takes its step."""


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
        self._parameters: list[Sequence[Tensor]] = [
            own for network in networks for own in _by_agent(network)
        ]
        self._optimiser = make([each for network in networks for each in network.parameters()])
        self._rates = [group["lr"] for group in self._optimiser.param_groups]
        self._own_groups = len(self._rates)
        self.on_loss: Callable[[Tensor], None] | None = None
        """Is shown each step's total loss, before the backward pass."""

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._optimiser.param_groups

    def adopt(self, weights: Sequence[Tensor]) -> None:
        """Also trains these weights, at the default learning rate and with a clip of their own.

        A step uses their gradients from every backward pass since the last step.
        """
        self._optimiser.add_param_group({"params": list(weights)})
        self._parameters.append(weights)
        self._rates.append(self.param_groups[-1]["lr"])

    def step(self, tensors: Mapping[str, Tensor], *, only_if: Tensor | None = None) -> Tensor:
        """Descends on the sum of the `loss_*` tensors. Returns a flag of whether it did.

        It does unless the flag `only_if` is false in every process. If a loss or a gradient is not
        finite, no weight changes and a Fault is raised. A fused optimiser on a GPU skips such a
        step by itself, so the Fault can wait until `learn` ends.
        """
        if not (losses := only_losses(tensors)):
            raise ValueError(f"no name starts with `loss_`, among {list(tensors)}")
        total = torch.stack(list(losses.values())).sum()
        if self.on_loss:
            self.on_loss(total)
        _clear_gradients(self.param_groups[: self._own_groups])
        total.backward()
        votes = total.new_ones(()) if only_if is None else only_if.to(total.dtype, copy=True)
        average_gradients(chain.from_iterable(self._parameters), votes)
        is_due, norm = votes > 0, self._clip_gradients()
        numbers = {name: each.detach() for name, each in losses.items()} | {"gradient_norm": norm}
        both = total.detach() + norm
        unless_finite(both.where(is_due, 0), partial(self._refuse, numbers))
        if self._schedule != "constant":
            for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
                group["lr"] = self._progress.scheduled(rate, self._schedule)
        is_made = is_due & both.isfinite() if total.is_cuda else is_due
        if total.is_cuda and self._optimiser.defaults.get("fused"):
            # It reads this, which is there for `GradScaler`.
            self._optimiser.found_inf = (~is_made).float()  # type: ignore[attr-defined]
            self._descend()
        elif is_made:
            self._descend()
        _clear_gradients(self.param_groups[self._own_groups :])
        return is_made

    def _descend(self) -> None:
        token = _is_averaged.set(True)
        try:
            self._optimiser.step()
        finally:
            _is_averaged.reset(token)

    def _refuse(self, numbers: Mapping[str, Tensor]) -> None:
        named = {f"{self._group}/{name}": number.item() for name, number in numbers.items()}
        refuse_non_finite(named, self._progress.frames)

    def metrics(self) -> dict[str, float]:
        """Returns this iteration's learning rate, unless it is constant."""
        rate = self._progress.scheduled(self._rates[0], self._schedule)
        return {} if self._schedule == "constant" else {"lr": rate}

    def _clip_gradients(self) -> Tensor:
        """Does `clip_grad_norm_` to each part, in a few calls. Returns the sum of their norms."""
        parts = [[p.grad for p in own if p.grad is not None] for own in self._parameters]
        parts = [gradients for gradients in parts if gradients]
        each = torch.stack(torch._foreach_norm(list(chain(*parts)))).double()
        norms = torch.stack(torch._foreach_norm(each.split([*map(len, parts)])))
        shares = (self._max_grad_norm / (norms + 1e-6)).clamp(max=1).float()
        for gradients, share in zip(parts, shares.unbind(), strict=True):
            torch._foreach_mul_(gradients, share)
        return norms.sum()

    def state_dict(self) -> dict[str, Any]:
        return self._optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Adopted weights that the state does not have start with no momentum."""
        groups = state["param_groups"]
        adopted = self.state_dict()["param_groups"][max(len(groups), self._own_groups) :]
        self._optimiser.load_state_dict(state | {"param_groups": groups + adopted})


def _clear_gradients(groups: Sequence[Mapping[str, Any]]) -> None:
    for group in groups:
        for weight in group["params"]:
            weight.grad = None


def _by_agent(network: nn.Module) -> list[list[nn.Parameter]]:
    """Returns each agent's own parameters. What all share goes with the first agent's."""
    parts: dict[str, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        copy = _COPY.search(name)
        parts.setdefault(copy[1] if copy else "0", []).append(parameter)
    return list(parts.values())


@contextmanager
def refusing_unaveraged_steps() -> Iterator[None]:
    """In a block of several processes, no torch optimiser may change weights on its own."""

    def check(optimiser: torch.optim.Optimizer, *_: object) -> None:
        tensors = (each for group in optimiser.param_groups for each in group["params"])
        if not _is_averaged.get() and any(isinstance(each, nn.Parameter) for each in tensors):
            raise unaveraged(f"a learner's own `{type(optimiser).__name__}`")

    with register_optimizer_step_pre_hook(check) if world_size() > 1 else nullcontext():
        yield


def unaveraged(who: str) -> Fault:
    """Returns the Fault for gradient steps that an `Optimiser` does not take."""
    message = f"{who} takes steps that no other process would share"
    fix = "take them with `shapewright.runtime.Optimiser`, or use one process"
    return Fault(CANNOT_BUILD(message, "distributed.processes", "algorithm", help=fix))


def only_losses(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors that are minimised. The others are statistics."""
    return {name: tensor for name, tensor in tensors.items() if name.startswith("loss_")}


def refuse_non_finite(metrics: Mapping[str, float], frames: int) -> None:
    """Raises a Fault that names the first metric that is NaN or infinite."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            message = f"`{name}` is {value} after {frames:,} frames"
            raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))
