"""Finds, trains and saves extra weights that a user's learner subclass keeps as attributes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from shapewright.backend.graphs.guards import MODE_IS_MANAGED
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_TRAINED
from shapewright.learning.context import LearnerContext
from shapewright.learning.learner import ADDED, Learner, Part
from shapewright.learning.optimiser import Optimiser
from shapewright.usercode.source_lines import is_ours

_DEPTH = 4
"""How many levels of a learner's attributes, lists and dicts are searched for weights."""
_NOT_SEARCHED = (Learner, LearnerContext, ModuleType, type, Tensor)


class AddedWeights:
    """Manages the weights of one learner that its `parts()` or its optimisers leave out.

    Weights that the learner holds once it is built are moved to the device, saved, and trained by
    its first `Optimiser`. The learner itself must train any other weight that a loss reaches.
    """

    def __init__(self, context: LearnerContext) -> None:
        """Must run after all groups' learners are built, and before any of their `adopt` calls."""
        self._context, self._learner = context, context.learners[context.group]
        self._optimised = _optimised(context.learners.values())
        self._suspects: dict[Tensor, Tensor] = {}
        """Weights that a loss reaches but no known optimiser has, copied to see if they change."""
        self._met_once = WeakIdKeyDictionary()
        self._is_watching = True

    def adopt(self) -> None:
        """Registers weights that `parts()` omits, so that they are checkpointed and optimised."""
        learner, device = self._learner, self._context.device
        learner.added_parts = dict(self._unlisted_parts())
        parts = learner.all_parts()
        optimisers = [part for part in parts.values() if isinstance(part, Optimiser)]
        for name, module in parts.items():
            if not isinstance(module, nn.Module):
                continue
            trainable = [weight for weight in _tensors(module) if weight.requires_grad]
            weights = [weight for weight in trainable if weight not in self._optimised]
            if weights or (name.startswith(ADDED) and not trainable):
                for tensor in _tensors(module):  # in place, since the learner refers to them
                    tensor.data = tensor.data.to(device)
            if weights and optimisers:
                optimisers[0].adopt(weights)
                self._optimised.update(weights)
                self._switch_modes(module)
            else:
                self._suspects |= {weight: weight.detach().clone() for weight in weights}
        for optimiser in optimisers:
            optimiser.on_loss = self._watch

    def require_trained(self) -> None:
        """Raises a Fault if a weight has a gradient but no optimiser has trained it."""
        reached = [weight for weight in self._suspects if weight.grad is not None]
        if reached:  # the learner may have made an optimiser since it was built
            self._optimised |= _optimised(self._context.learners.values())
        for weight in reached:
            if not weight.equal(self._suspects.pop(weight)):
                self._optimised.add(weight)
            elif weight not in self._optimised and _has_gradient(weight):
                raise self._untrained(weight)

    def _unlisted_parts(self) -> Iterator[tuple[str, Part]]:
        listed = [
            part for other in self._context.learners.values() for part in other.parts().values()
        ]
        saved = {t for part in listed if isinstance(part, nn.Module) for t in _tensors(part)}
        for name, part in _attached(self._learner):
            if isinstance(part, nn.Module):
                tensors = _tensors(part)
                is_constant = is_ours(type(part)) and not list(part.parameters())  # an action head
                is_lazy = any(map(nn.parameter.is_lazy, part.parameters()))  # it cannot be loaded
                if not (is_constant or is_lazy or saved.issuperset(tensors)):
                    saved.update(tensors)
                    yield ADDED + name, part
            elif not any(part is other for other in listed):
                yield ADDED + name, part

    def _switch_modes(self, module: nn.Module) -> None:
        """Puts a module's layers in training mode only while a gradient is taken."""
        planned = nn.ModuleList(chain.from_iterable(self._context.networks.values()))
        for layer in set(module.modules()) - set(planned.modules()):
            if layer.training:
                layer.register_forward_pre_hook(_train_with_gradients)
                setattr(layer, MODE_IS_MANAGED, True)

    def _watch(self, loss: Tensor) -> None:
        """Records the weights that a loss reaches and that no known optimiser has."""
        if not self._is_watching:
            return
        for leaf in _leaves(loss):
            if leaf in self._optimised or leaf in self._suspects:
                continue
            # Any other tensor that is met only once is an input, as in a gradient penalty.
            if isinstance(leaf, nn.Parameter) or leaf in self._met_once:
                self._suspects[leaf] = leaf.detach().clone()
            self._met_once[leaf] = True
        # A subclass may bring in a loss at any time. An algorithm's own code is checked once.
        self._is_watching = self._context.learning.learner is not None

    def _untrained(self, weight: Tensor) -> Fault:
        names = [
            f"`{name}`"
            for name, part in _attached(self._learner)
            if isinstance(part, nn.Module) and weight in set(_tensors(part))
        ]
        what = names[0] if names else f"a weight of shape {list(weight.shape)}"
        message = f"{what} gets a gradient in `{self._context.group}`, but no optimiser trains it"
        fix = (
            "assign it to `self` in the learner's `build`, with layers in an `nn.ModuleList` and "
            "no lazy ones; or give it an optimiser; or freeze it with `requires_grad_(False)`"
        )
        problem = NOT_TRAINED(message, self._context.key_of_learner, help=fix)
        return Fault(replace(problem, severity="error"))


def _attached(learner: Learner) -> Iterator[tuple[str, Part]]:
    """Yields `(attribute path, object)` for a learner's modules, optimisers and lone weights."""
    visited: set[int] = set()
    level: list[tuple[str, Any]] = list(vars(learner).items())
    for _ in range(_DEPTH):
        below: list[tuple[str, Any]] = []
        for name, value in level:
            if id(value) in visited:
                continue
            visited.add(id(value))
            if isinstance(value, nn.Module | Optimiser | torch.optim.Optimizer):
                yield name, value
            elif isinstance(value, Tensor) and _is_weight(value):
                holder = nn.Module()
                holder.register_buffer("value", value)
                yield name, holder
            elif not isinstance(value, _NOT_SEARCHED):
                below += [(f"{name}.{key}", item) for key, item in _items(value)]
        level = below


def _items(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    return dict(getattr(value, "__dict__", {})).items()


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


def _tensors(module: nn.Module) -> list[Tensor]:
    tensors = chain(module.parameters(), module.buffers())
    return [tensor for tensor in tensors if not (tensor.is_meta or nn.parameter.is_lazy(tensor))]


def _optimised(learners: Iterable[Learner]) -> set[Tensor]:
    return {
        weight
        for learner in learners
        for _, part in chain(learner.parts().items(), _attached(learner))
        if isinstance(part, Optimiser | torch.optim.Optimizer)
        for group in part.param_groups
        for weight in group["params"]
    }


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """Yields the tensors in which the backward pass of a loss accumulates gradients."""
    waiting: list[Any] = [loss.grad_fn]
    visited = {None}
    while waiting:
        if (node := waiting.pop()) not in visited:
            visited.add(node)
            waiting += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def _has_gradient(weight: Tensor) -> bool:
    return weight.grad is not None and bool(weight.grad.to_dense().any())


def _train_with_gradients(layer: nn.Module, _: object) -> None:
    layer.training = torch.is_grad_enabled()
