"""What a learner is built with: its group's part of the Plan, and the run's progress."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.distributions import ActionHead, action_head
from shapewright.backend.trace import Trace
from shapewright.component import Learning
from shapewright.component.base import Schedule
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.module_codes import WRONG_LOSS
from shapewright.learning.networks import GroupNetwork
from shapewright.shapes import Spec
from shapewright.shapes.keys import WEIGHT, nested

_MISNAMED = {
    False: (
        "depends on no weight, so minimising it changes nothing",
        "work it out from the networks' outputs, or name it without `loss_`",
    ),
    True: ("is only logged, and not minimised", "start its name with `loss_`, or detach it"),
}
"""What is said of a loss, by whether it has a gradient."""


@dataclass
class Progress:
    """How far a run has come."""

    total_frames: int
    frames_per_batch: int
    frames: int = 0
    """Those of the batches that have been collected whole."""

    def scheduled(self, start: float, schedule: Schedule) -> float:
        """Returns this iteration's value of something that falls from `start` to 0 at the end."""
        done = (self.frames - self.frames_per_batch) / self.total_frames
        shares = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return shares[schedule] * start


class LossWeights(NamedTuple):
    """Each agent's importance weight in each row of a minibatch, or 0 where it does not count."""

    alive: Tensor
    acting: Tensor
    """Also 0 while an agent waits for its turn."""


@dataclass(frozen=True)
class LearnerContext:
    """What one group's learner knows of the run. It builds the planned networks."""

    group: str
    agents: int
    action: Spec
    """One agent's action, without batch axes."""
    learning: Learning
    device: torch.device
    preprocessor: Callable[[TensorDictBase], TensorDictBase]
    trace: Trace
    progress: Progress
    agent_rows: bool
    """Whether a row of a minibatch is one agent's step, not the whole team's."""
    actions: Mapping[str, Spec] = field(default_factory=dict)
    """Every group's `action`."""
    learners: Mapping[str, Any] = field(default_factory=dict)
    """Every group's `Learner`, once all have been built."""
    networks: dict[str, list[GroupNetwork]] = field(default_factory=dict)
    """All that `network` has built, by name. A target network comes after its own."""

    def key(self, name: str) -> Any:
        """Returns the TensorDict key of one of the group's tensors."""
        return nested(f"{self.group}.{name}")

    def network(self, name: str, *, writes: str, shared: bool) -> GroupNetwork:
        """Builds a planned network: one for all agents if `shared`, or else one for each."""
        copies = 1 if shared else self.agents
        network = GroupNetwork(
            self.group, self.learning.networks[name], writes, copies, self.agents
        )
        if self.agent_rows and not shared:
            network.in_keys = [*network.in_keys, self.key("agent_index")]
        if self.learning.has_ratio(self.group, name):
            network.hold_in_eval_mode()
        self.networks.setdefault(name, []).append(network)
        return network.to(self.device)

    def action_head(self) -> ActionHead:
        """Builds what turns a network's outputs into the group's kind of action."""
        return action_head(self.action).to(self.device)

    def preprocess(self, batch: TensorDictBase) -> TensorDictBase:
        """Returns collected steps as networks read them. Minibatches come that way already."""
        return self.preprocessor(batch.copy())

    def loss_weights(self, steps: TensorDictBase) -> LossWeights:
        """Returns how much each agent's step may count in a loss."""
        own = steps[self.group]
        alive = own["mask"].float()
        acting = own["acting"].float() if "acting" in own else alive
        if (importance := steps.get(WEIGHT, None)) is None:
            return LossWeights(alive, acting)
        importance = importance[..., None] if own.ndim > steps.ndim else importance
        return LossWeights(importance * alive, importance * acting)

    def trace_loss(self, tensors: Mapping[str, Tensor]) -> None:
        """Reports the planned `terms` and `losses` of an update, by name within the group."""
        named = {f"{self.group}.{name}": tensor for name, tensor in tensors.items()}
        self.trace.observe("loss", named, [*self.learning.terms, *self.learning.losses])

    def require_numbers(self, losses: object, but: Collection[str] = ()) -> None:
        """Raises a Fault unless a learner's `losses` are single numbers that can be minimised."""
        key = self.learning.learner.key if self.learning.learner else "algorithm"
        if not isinstance(losses, Mapping):
            message = f"`losses` returns a `{type(losses).__name__}`, not tensors by name"
            raise Fault(WRONG_LOSS(message, key, help="return `super().losses(...) | {...}`"))
        if not any(name.startswith("loss_") for name in losses):
            message = f"of {listing(losses)}, none is minimised, since none starts with `loss_`"
            raise Fault(WRONG_LOSS(message, key, help="return `super().losses(...) | {...}`"))
        for name, tensor in losses.items():
            if not isinstance(tensor, Tensor) or (tensor.ndim and name not in but):
                found = list(tensor.shape) if isinstance(tensor, Tensor) else "no tensor"
                message = f"`{name}` of `losses` is {found}, where a tensor of one number is due"
                fix = "take its mean over the living: `masked_mean(terms, weights.acting)`"
                raise Fault(WRONG_LOSS(message, key, help=fix))
            if "loss" in name and name.startswith("loss_") != tensor.requires_grad:
                message, fix = _MISNAMED[tensor.requires_grad]
                problem = WRONG_LOSS(f"`{name}` {message}", key, help=fix)
                if tensor.requires_grad:
                    raise Fault(problem)
                self.trace.warn(problem.as_warning())  # it may be constant in this update only
