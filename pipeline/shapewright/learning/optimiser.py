"""The gradient step that all algorithms share."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shapewright.acting.policy import diverged
from shapewright.backend.collectives import average_gradients, world_size
from shapewright.backend.devices import unless_finite
from shapewright.backend.graphs.calls import in_python, is_tracing
from shapewright.component.base import Schedule
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.learning.adam import step_quickly
from shapewright.learning.context import LearnerContext

STEPPED, _CHECKSUM, _NORM = "_stepped", "_checksum", "_gradient_norm"
"""Keys that a gradient step returns: whether it ran, a sum that reveals NaN, the gradient norm."""
_COPY = re.compile(r"\bcopies\.(\d+)\.")
"""Finds the index of a `GroupNetwork`'s per-agent copy in a parameter's name."""
_is_averaged = ContextVar("is_averaged", default=False)
"""True while an `Optimiser` steps, to tell its steps from those of a bare torch optimiser."""


class Optimiser:
    """Takes gradient steps with a torch optimiser, which `make` builds from the parameters.

    Gradients are averaged over the processes, and then clipped separately for each of `networks`
    and for each agent's copy of a network. The learning rate follows `schedule`.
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
        self._clip_groups: list[Sequence[Tensor]] = [*chain(*map(_by_agent, networks))]
        self._optimiser = make([weight for network in networks for weight in network.parameters()])
        self._learning_rates = [group["lr"] for group in self.param_groups]
        self._planned_groups = len(self.param_groups)
        self._scheduled_at: int | None = None
        """The frame count for which the learning rates were last set."""
        self._weights = [weight for group in self.param_groups for weight in group["params"]]
        """The weights that it was built with, without those from `adopt`."""
        self._adopted: list[Tensor] = []
        self.on_loss: Callable[[Tensor], None] | None = None
        """Is called with each step's total loss, before the backward pass."""

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._optimiser.param_groups

    def adopt(self, weights: Sequence[Tensor]) -> None:
        """Adds weights to the optimiser, at the default learning rate and clipped separately.

        A step uses their gradients from every backward pass since the previous step.
        """
        self._optimiser.add_param_group({"params": list(weights)})
        self._clip_groups.append(weights)
        self._adopted += weights
        self._learning_rates.append(self.param_groups[-1]["lr"])

    def step(self, tensors: Mapping[str, Tensor], *, only_if: Tensor | None = None) -> Tensor:
        """Steps on the `loss_*` tensors, unless `only_if` is False. Returns whether it stepped."""
        return self.checked({**tensors, **self.descend(tensors, only_if=only_if)})[STEPPED]

    def descend(
        self, tensors: Mapping[str, Tensor], *, only_if: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Takes a gradient step on the sum of the `loss_*` tensors. Pass the result to `checked`.

        No weight changes if a loss or a gradient is not finite, or if the flag `only_if` is false
        in every process. With a fused optimiser, this does not branch on any tensor's value.
        """
        if not (losses := only_losses(tensors)):
            raise ValueError(f"no name starts with `loss_`, among {list(tensors)}")
        total = torch.stack(list(losses.values())).sum()
        if self.on_loss and not is_tracing():
            self.on_loss(total)
        _clear_gradients(self._weights)
        total.backward()
        votes = total.new_ones(()) if only_if is None else only_if.to(total.dtype, copy=True)
        is_used = average_gradients(chain.from_iterable(self._clip_groups), votes)
        is_wanted, norm = votes > 0, self._clip_gradients()
        checksum = (total.detach() + norm).where(is_wanted, 0)
        steps = is_wanted & checksum.isfinite()
        weights = [w for group in self._clip_groups for w in group if w.grad is not None]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        flags = () if is_used is None else (is_used,)
        in_python(partial(self._apply, weights), (~steps).float(), *gradients, *flags)
        _clear_gradients(self._adopted)
        return {STEPPED: steps, _CHECKSUM: checksum, _NORM: norm}

    def checked(self, results: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Raises a Fault if the losses or the gradient norm in `results` are NaN or infinite.

        `results` also has what `descend` returned. It is returned with the norm as `grad_norm`.
        """
        numbers = only_losses(results) | {"grad_norm": results[_NORM]}
        in_python(partial(self._check, list(numbers)), results[_CHECKSUM], *numbers.values())
        logged = {
            name: tensor for name, tensor in results.items() if name not in (_CHECKSUM, _NORM)
        }
        return {"grad_norm": results[_NORM]} | logged

    def _apply(self, weights: Sequence[Tensor], is_skipped: Tensor, *tensors: Tensor) -> None:
        """Steps the torch optimiser, unless the flag `is_skipped` is 1.

        `tensors` has each weight's gradient, and then any result of `average_gradients`.
        """
        if len(weights) < len(self._weights) + len(self._adopted):
            _clear_gradients(self._weights)
        is_used = tensors[-1].tolist() if len(tensors) > len(weights) else repeat(True)
        for weight, gradient, flag in zip(weights, tensors, is_used, strict=False):
            weight.grad = gradient if flag else None
        if self._schedule != "constant" and self._scheduled_at != self._progress.frames:
            self._scheduled_at = self._progress.frames
            for group, start in zip(self.param_groups, self._learning_rates, strict=True):
                group["lr"] = float(self._progress.scheduled(start, self._schedule))
        token = _is_averaged.set(True)
        try:
            if self._optimiser.defaults.get("fused") and not is_skipped.is_cpu:
                # With this flag of `GradScaler`, the CPU need not wait for the GPU to skip a step.
                self._optimiser.found_inf = is_skipped  # type: ignore[attr-defined]
                self._optimiser.step()
            elif not is_skipped:
                step_quickly(self._optimiser)
        finally:
            _is_averaged.reset(token)
        _clear_gradients(self._adopted)

    def _check(self, names: Sequence[str], checksum: Tensor, *numbers: Tensor) -> None:
        def refuse() -> None:
            named = {f"{self._group}/{n}": x.item() for n, x in zip(names, numbers, strict=True)}
            refuse_non_finite(named, self._progress.frames)

        unless_finite(checksum, refuse)

    def metrics(self) -> dict[str, float]:
        """Returns `{"lr": ...}` for this iteration, or nothing if the learning rate is constant."""
        learning_rate = self._progress.scheduled(self._learning_rates[0], self._schedule)
        return {} if self._schedule == "constant" else {"lr": float(learning_rate)}

    def _clip_gradients(self) -> Tensor:
        """Clips each network's gradient norm separately. Returns the norm of all, unclipped."""
        groups = [[p.grad for p in group if p.grad is not None] for group in self._clip_groups]
        groups = [gradients for gradients in groups if gradients]
        tensor_norms = torch.stack(torch._foreach_norm(list(chain(*groups)))).double()
        norms = torch.stack(torch._foreach_norm(tensor_norms.split([*map(len, groups)])))
        factors = (self._max_grad_norm / (norms + 1e-6)).clamp(max=1).float()
        for gradients, factor in zip(groups, factors.unbind(), strict=True):
            torch._foreach_mul_(gradients, factor)
        return norms.square().sum().sqrt()

    def state_dict(self) -> dict[str, Any]:
        return self._optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Loads a checkpoint's optimiser state. Weights added since then start with no momentum."""
        groups, self._scheduled_at = state["param_groups"], None
        adopted = self.state_dict()["param_groups"][max(len(groups), self._planned_groups) :]
        self._optimiser.load_state_dict(state | {"param_groups": groups + adopted})


def _clear_gradients(weights: Sequence[Tensor]) -> None:
    for weight in weights:
        weight.grad = None


def _by_agent(network: nn.Module) -> list[list[nn.Parameter]]:
    """Splits a network's parameters into one list per agent. Shared ones go in the first list."""
    parts: dict[str, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        copy = _COPY.search(name)
        parts.setdefault(copy[1] if copy else "0", []).append(parameter)
    return list(parts.values())


@contextmanager
def refusing_unaveraged_steps() -> Iterator[None]:
    """With several processes, raises a Fault if a torch optimiser steps outside an `Optimiser`."""

    def check(optimiser: torch.optim.Optimizer, *_: object) -> None:
        tensors = (tensor for group in optimiser.param_groups for tensor in group["params"])
        if not _is_averaged.get() and any(isinstance(t, nn.Parameter) for t in tensors):
            raise unaveraged(f"a learner's own `{type(optimiser).__name__}`")

    with register_optimizer_step_pre_hook(check) if world_size() > 1 else nullcontext():
        yield


def unaveraged(who: str) -> Fault:
    """Returns the Fault for gradient steps that would not be averaged over the processes."""
    message = f"{who} takes steps that no other process would share"
    fix = "take them with `shapewright.runtime.Optimiser`, or use one process"
    return Fault(CANNOT_BUILD(message, "distributed.processes", "algorithm", help=fix))


def only_losses(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors whose names start with `loss_`, which are those that are minimised."""
    return {name: tensor for name, tensor in tensors.items() if name.startswith("loss_")}


def refuse_non_finite(metrics: Mapping[str, float], frames: int) -> None:
    """Raises a Fault that names the first metric that is NaN or infinite."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise diverged(f"`{name}` is {value} after {frames:,} frames")
