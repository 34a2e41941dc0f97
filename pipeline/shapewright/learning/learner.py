"""The interface that an algorithm's torch code implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from itertools import chain
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.acting.policy import Policy
from shapewright.backend.tensors import cloned
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.diagnostics.wording import abridged, changes
from shapewright.learning.optimiser import Optimiser
from shapewright.learning.sampler import BatchSampler
from shapewright.learning.stored_weights import migrate_weights

Part = nn.Module | Optimiser | torch.optim.Optimizer
ADDED = "added."
"""Prefixes the checkpoint name of a learner's module or optimiser that its `parts()` omits."""


class Learner(ABC):
    """Owns and trains one group's policy. Each iteration calls `prepare`, and then `learn`."""

    policy: Policy
    added_parts: Mapping[str, Part] = MappingProxyType({})
    """Modules and optimisers that the trainer found in its attributes, but not in `parts()`."""
    joint_update: ClassVar[Any] = None
    """An optional `f(learners, sampler)` that trains several groups together, as HAPPO does."""

    def build(self) -> None:  # noqa: B027 - optional
        """Is called once, after the constructor. Weights that it assigns to `self` are trained."""

    def intrinsic_reward(self, batch: TensorDictBase) -> Tensor:
        """Returns `[env, time, agent]` bonuses, which are added to the env's rewards in `batch`."""
        raise NotImplementedError

    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        """Returns `policy.act(...)`. A learner may override this to choose actions itself."""
        return self.policy.act(observations, explore=explore)

    def next_action(self, steps: TensorDictBase) -> Tensor:
        """Returns this group's action at the next state, for centralised critics' TD targets."""
        return self.act(steps, explore=False)["action"]

    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns tensors to store with a collected `[env, time]` batch, such as advantages."""
        return {}

    @abstractmethod
    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        """Updates the networks after a batch has been stored. Returns metrics by name."""

    def assess(self, sample: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns the losses on a dataset's held-out rows, without training on them."""
        return {}

    @abstractmethod
    def parts(self) -> Mapping[str, Part]:
        """Returns the modules and optimisers that a checkpoint saves, by name."""

    def all_parts(self) -> dict[str, Part]:
        return {**self.parts(), **self.added_parts}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: weights_of(part) if isinstance(part, nn.Module) else part.state_dict()
            for name, part in self.all_parts().items()
        }

    def snapshot(self) -> dict[str, Any]:
        """Returns a copy of the weights: the `state_dict`, with None for each optimiser."""
        parts = self.all_parts()
        left_out = {name: None for name, part in parts.items() if not isinstance(part, nn.Module)}
        state: dict[str, Any] = cloned(self.state_dict() | left_out)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads a state, or raises a Fault and loads nothing if weight names or shapes differ.

        Added parts keep their initial values if the state has none, as in an older checkpoint.
        """
        has_added = any(name.startswith(ADDED) for name in state)
        parts = self.all_parts() if has_added else self.parts()
        modules = {n: weights_of(part) for n, part in parts.items() if isinstance(part, nn.Module)}
        saved = {name: migrate_weights(state.get(name, {}), modules[name]) for name in modules}
        if differences := changes(_shapes(saved, modules), _shapes(modules, modules)):
            message = "the checkpoint holds other weights than the config's networks have"
            fix = "use the code and the config that the run was trained with"
            raise Fault(PLAN_DIFFERS(message, notes=abridged(differences), help=fix))
        for name, part in parts.items():
            if isinstance(part, nn.Module):
                for key, tensor in modules[name].items():
                    tensor.copy_(saved[name][key])
            elif state[name] is not None:
                part.load_state_dict(deepcopy(state[name]))


def policy_of(learner: Learner) -> Policy:
    """Returns a learner's `policy`, or the learner itself if it overrides `act`."""
    return learner.policy if type(learner).act is Learner.act else learner


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """Returns a module's parameters and buffers by name, detached but not copied."""
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {key: tensor.detach() for key, tensor in tensors if not tensor.is_meta}


def _shapes(parts: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, list[int]]:
    return {
        f"`{name}.{key}`": list(tensor.shape)
        for name, weights in parts.items()
        for key, tensor in weights.items()
        if key in expected[name] or not key.startswith("_")
    }
