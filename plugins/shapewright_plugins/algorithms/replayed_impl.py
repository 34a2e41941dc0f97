"""The loop of an off-policy learner, and the critic of continuous actions."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule, SoftUpdate, ValueEstimators

from shapewright.runtime import BatchSampler, Learner, LearnerContext
from shapewright.runtime.policies.distributions import action_head
from shapewright.shapes.keys import NEXT, STEPS, WEIGHT
from shapewright_plugins.algorithms.means_impl import averaged


class Weights(NamedTuple):
    """For each agent of a sample: its importance weight, or 0 where it is not to count."""

    alive: Tensor
    acting: Tensor


@dataclass
class StepwiseLearner(Learner):
    """The options are documented in `Stepwise`. Networks work on draws, not on declared actions."""

    setup: LearnerContext
    _: KW_ONLY
    optimiser: Callable[..., torch.optim.Optimizer]
    updates: int
    warmup_frames: int = 0
    share_parameters: bool
    max_grad_norm: float

    def __post_init__(self) -> None:
        self.head = action_head(self.setup.action).to(self.setup.device)
        self.loss = self.build().to(self.setup.device)
        self._optimiser = self.optimiser(list(self.loss.parameters()))

    @abstractmethod
    def build(self) -> Any:
        """Makes the networks, and gives a module that holds them all, such as TorchRL's loss."""

    @abstractmethod
    def draw(self, seen: TensorDictBase, *, explore: bool) -> tuple[Tensor, Mapping[str, Tensor]]:
        """What to do, and what a recurrent network is to remember."""

    @abstractmethod
    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        """The planned losses, each agent's `td_error`, and any other statistics."""

    def parts(self) -> Mapping[str, Any]:
        return {"networks": self.loss, "optimiser": self._optimiser}

    def random(self, seen: TensorDictBase) -> Tensor:
        own = seen.get(self.setup.group)
        return self.head.random(own.shape, own.get("action_mask", None))

    @torch.no_grad()
    def act(self, seen: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        draw, remembered = self.draw(seen, explore=explore)
        if explore and self.setup.progress.frames < self.warmup_frames:
            draw = self.random(seen)
        return {**remembered, "action": self.head.action(draw)}

    def learn(self, feed: BatchSampler) -> Mapping[str, float]:
        updates = []
        is_warm = self.setup.progress.frames >= self.warmup_frames
        for sample in feed.samples(self.updates * is_warm):
            updates.append(self.update(sample))
            errors = updates[-1].pop("td_error")
            if not errors.isfinite().all():
                break  # the metrics will say so
            feed.prioritize(sample, self.setup.group, errors)
        return averaged(updates)

    def update(self, sample: TensorDictBase) -> dict[str, Tensor]:
        """One gradient step."""
        found = self._found(sample)
        self.setup.trace_loss(found)
        self._optimiser.zero_grad()
        torch.stack(
            [loss for name, loss in found.items() if name.startswith("loss_")]
        ).sum().backward()
        torch.nn.utils.clip_grad_norm_(
            self._optimiser.param_groups[0]["params"], self.max_grad_norm
        )
        self._optimiser.step()
        return {name: tensor.detach() for name, tensor in found.items()}

    def assess(self, sample: TensorDictBase) -> Mapping[str, Tensor]:
        return {
            name: loss for name, loss in self._found(sample).items() if name.startswith("loss_")
        }

    def _found(self, sample: TensorDictBase) -> dict[str, Tensor]:
        group, sample = self.setup.group, sample.copy()
        own = sample.get(group)
        importance = sample.pop(WEIGHT, torch.ones(sample.shape, device=self.setup.device))
        importance = importance if self.setup.agent_rows else importance[..., None]
        weights = Weights(
            importance * own.get("mask"), importance * own.get("acting", own.get("mask"))
        )
        draw = self.head.draw_of(own.get("action"))
        own.set("draw", draw[..., 0] if len(self.setup.action.choices) == 1 else draw)
        # An agent that is truncated while others play on still counts where it is bootstrapped.
        after = sample.get((NEXT, group))
        after.set("mask", after.get("mask") | (own.get("mask") & ~after.get("terminated")[..., 0]))
        if self.setup.agent_rows:
            sample.set((NEXT, group, "agent_index"), own.get("agent_index"))
        return self.losses(sample, weights)


@dataclass(kw_only=True)
class ReplayLearner(StepwiseLearner):
    """One whose `build` gives a TorchRL loss with target networks."""

    gamma: float
    tau: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._targets = SoftUpdate(self.loss, tau=self.tau)

    def wired(self, loss: LossModule, owner: str | None = None, **keys: str) -> Any:
        """Tells a loss where the keys are. The rewards are the group's, or else `owner`'s."""
        outcome = {
            name: (owner or self.setup.group, name) for name in ("reward", "done", "terminated")
        }
        loss.set_keys(**{role: self.setup.key(name) for role, name in keys.items()}, **outcome)
        loss.make_value_estimator(ValueEstimators.TD0, gamma=self.gamma)
        loss.value_estimator.set_keys(steps_to_next_obs=(owner or self.setup.group, STEPS))
        return loss

    def update(self, sample: TensorDictBase) -> dict[str, Tensor]:
        found = super().update(sample)
        self._targets.step()
        return found


class Critic(TensorDictModuleBase):
    """A centralised one is shown the living teammates' draws, and sends them no gradient."""

    def __init__(self, setup: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = setup.network("critic", writes="value", shared=shared)
        self.group, others = setup.group, setup.key("other_draws")
        self.is_centralised = others in self.network.in_keys
        self.in_keys = [key for key in self.network.in_keys if key != others] + [setup.key("mask")]
        self.out_keys = self.network.out_keys

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        known = tensordict.copy()
        if self.is_centralised:
            own = known.get(self.group)
            draws = own.get("draw").detach() * own.get("mask")[..., None]
            is_other = 1 - torch.eye(own.shape[-1], device=draws.device)
            own.set("other_draws", draws[..., None, :, :] * is_other[..., None])
        return tensordict.set(self.out_keys[0], self.network.outputs(known))
