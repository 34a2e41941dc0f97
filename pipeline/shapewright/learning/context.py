"""What a learner is built with: its group's part of the Plan, and the run's progress."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.distributions import ActionHead, action_head
from shapewright.backend.collectives import from_leader
from shapewright.backend.graphs.calls import is_tracing
from shapewright.backend.graphs.compiler import Compiler
from shapewright.backend.trace import Trace
from shapewright.component import Learning
from shapewright.component.base import Schedule
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import WRONG_LOSS
from shapewright.learning.means import LossWeights
from shapewright.learning.networks import GroupNetwork
from shapewright.shapes import Spec
from shapewright.shapes.keys import WEIGHT, nested
from shapewright.usercode.source_lines import line_in_methods


class Progress:
    """How many frames a run has collected, counting only complete batches."""

    def __init__(self, total_frames: int, frames_per_batch: int, frames: int = 0) -> None:
        self.total_frames, self.frames_per_batch = total_frames, frames_per_batch
        self.clock = torch.zeros((), dtype=torch.float64)
        """`frames` as a tensor, so that a compiled graph does not bake in a schedule's value."""
        self.reached: dict[int, bool] = {}
        """Whether `frames` has reached each milestone. A graph that reads it is rarely outdated."""
        self.frames = frames

    @property
    def frames(self) -> int:
        return self._frames

    @frames.setter
    def frames(self, frames: int) -> None:
        self._frames = frames
        self.clock.fill_(frames)
        self.reached.update({milestone: frames >= milestone for milestone in self.reached})

    def add_milestone(self, frames: int) -> None:
        self.reached[frames] = self._frames >= frames

    def scheduled(self, start: float, schedule: Schedule) -> Tensor | float:
        """Returns this iteration's value of a setting that falls from `start` to 0 over the run."""
        if schedule == "constant":
            return start
        done = (self.clock - self.frames_per_batch) / self.total_frames
        return start * (1 - done if schedule == "linear" else (1 + (math.pi * done).cos()) / 2)


@dataclass(frozen=True)
class LearnerContext:
    """What one group's learner knows of the run. It also builds the planned networks."""

    group: str
    agents: int
    action: Spec
    """One agent's action, without batch axes."""
    learning: Learning
    device: torch.device
    preprocessor: Callable[[TensorDictBase], TensorDictBase]
    trace: Trace
    progress: Progress
    compiler: Compiler
    agent_rows: bool
    """Whether a row of a minibatch is one agent's step, not the whole team's."""
    actions: Mapping[str, Spec] = field(default_factory=dict)
    """The spec of one agent's action, for every group."""
    specs: Mapping[str, Spec] = field(default_factory=dict)
    """The spec of each of one agent's values in a minibatch, such as `observation`, and `state`."""
    learners: Mapping[str, Any] = field(default_factory=dict)
    """Every group's `Learner`, once all have been built."""
    networks: dict[str, list[GroupNetwork]] = field(default_factory=dict)
    """The networks built so far, by name in the Plan: the trained one, then any target copy."""

    def key(self, name: str) -> Any:
        """Returns the group's TensorDict key for `name`, such as `("archers", "reward")`."""
        return nested(f"{self.group}.{name}")

    @property
    def key_of_learner(self) -> str:
        """The config key that chooses the learner's class, for diagnostics."""
        return self.learning.learner.key if self.learning.learner else "algorithm"

    def network(self, name: str, *, writes: str, shared: bool) -> GroupNetwork:
        """Builds the Plan's network `name`, with one copy per agent unless `shared`.

        `writes` names its output within the group, such as `value`.
        """
        planned, copies = self.learning.networks[name], 1 if shared else self.agents
        network = GroupNetwork(self.group, planned, writes, copies, self.agents)
        if self.agent_rows and not shared:
            network.in_keys = [*network.in_keys, self.key("agent_index")]
        if self.learning.has_ratio(self.group, name):
            network.hold_in_eval_mode()
        self.networks.setdefault(name, []).append(network)
        return network.to(self.device)

    def action_head(self, group: str | None = None) -> ActionHead:
        """Builds the head that turns network outputs into this group's actions, or another's."""
        return action_head(self.actions[group] if group else self.action).to(self.device)

    def preprocess(self, batch: TensorDictBase) -> TensorDictBase:
        """Applies the sample transforms to a collected batch. Minibatches have had them already."""
        return self.preprocessor(batch.copy())

    def permutation(self, count: int) -> list[int]:
        """Returns a random order of `range(count)` that is the same in all processes."""
        return from_leader(torch.randperm(count).tolist())

    def loss_weights(self, steps: TensorDictBase) -> LossWeights:
        """Returns each agent's loss weight: 0 if dead, else 1 or prioritised replay's weight."""
        agents = steps[self.group]
        alive = agents["mask"].float()
        acting = agents["acting"].float() if "acting" in agents else alive
        if (importance := steps.get(WEIGHT, None)) is None:
            return LossWeights(alive, acting)
        importance = importance[..., None] if agents.ndim > steps.ndim else importance
        return LossWeights(importance * alive, importance * acting)

    def trace_loss(self, tensors: Mapping[str, Tensor]) -> None:
        """Checks the shapes of an update's named losses and per-agent terms against the Plan."""
        if not is_tracing():
            named = {f"{self.group}.{name}": tensor for name, tensor in tensors.items()}
            self.trace.observe("loss", named, [*self.learning.terms, *self.learning.losses])

    def require_numbers(self, losses: object, but: Collection[str] = ()) -> None:
        """Raises a Fault unless `losses` maps names to scalars, with at least one `loss_*`.

        The entries that `but` names need not be scalars.
        """
        key = self.key_of_learner
        if not isinstance(losses, Mapping):
            message = f"`losses` returns a `{type(losses).__name__}`, not tensors by name"
            raise Fault(WRONG_LOSS(message, key, help="return `super().losses(...) | {...}`"))
        if not any(name.startswith("loss_") for name in losses):
            message = f"of {listing(losses)}, none is minimised, since none starts with `loss_`"
            raise Fault(WRONG_LOSS(message, key, help="return `super().losses(...) | {...}`"))
        for name, tensor in losses.items():
            if not isinstance(tensor, Tensor) or (tensor.ndim and name not in but):
                shape = list(tensor.shape) if isinstance(tensor, Tensor) else "no tensor"
                message = f"`{name}` of `losses` is {shape}, but should be a tensor of one number"
                fix = "take its mean over the living: `masked_mean(terms, weights.acting)`"
                raise Fault(WRONG_LOSS(message, key, help=fix))
            if "loss" in name and tensor.requires_grad and not name.startswith("loss_"):
                message = f"`{name}` is only logged, and not minimised"
                fix = "start its name with `loss_`, or detach it"
                raise Fault(WRONG_LOSS(message, key, help=fix))
            if name.startswith("loss_") and not tensor.requires_grad:  # perhaps only this time
                message = f"`{name}` depends on no weight, so minimising it changes nothing"
                fix = "compute it from the networks' outputs, or name it without `loss_`"
                origin = line_in_methods(self.learners.get(self.group), "losses", name=name)
                self.trace.warn(WRONG_LOSS(message, key, help=fix, origin=origin).as_warning())
