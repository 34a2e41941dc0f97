"""PPO on TorchRL's loss and GAE, with dead agents' rows in no loss and no statistic."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import tensordict
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Distribution
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from shapewright.runtime import BatchSampler, Learner, LearnerContext
from shapewright.runtime.policies.distributions import action_head
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.means_impl import averaged, mean

_TIME = 1
"""A collected batch is `[env, time, ...]`. TorchRL's default, -2, would be the agent axis."""
_FRAMES_AT_ONCE = 1024


class Actor(TensorDictModuleBase):
    def __init__(self, setup: LearnerContext, output: str, *, shared: bool) -> None:
        super().__init__()
        self.network = setup.network("actor", writes=output, shared=shared)
        self.head = action_head(setup.action).to(setup.device)
        self.mask_key = setup.key("action_mask")
        self.in_keys, self.out_keys = self.network.in_keys, [setup.key("raw_action")]

    def get_dist(self, seen: TensorDictBase) -> Distribution:
        """The loss calls this, and returns only unmasked means of it. So the last one is kept."""
        outputs = self.network.outputs(seen)
        self.latest = self.head.distribution(outputs, seen.get(self.mask_key, None))
        return self.latest


class PpoTerms(ClipPPOLoss):
    """Leaves every term per agent and step, the ratio too, for the caller to mask."""

    def __init__(self, actor: Any, critic: Any, setup: LearnerContext, **options: Any) -> None:
        super().__init__(
            actor,
            critic,
            functional=False,
            reduction="none",
            loss_critic_type="l2",
            log_explained_variance=False,
            **options,
        )
        self.set_keys(
            action=setup.key("raw_action"),
            sample_log_prob=setup.key("log_prob"),
            **{name: setup.key(name) for name in ("advantage", "value_target", "value")},
        )

    def terms(self, sample: TensorDictBase) -> dict[str, Tensor]:
        losses = self(sample)
        found = {
            f"term_{name}": losses.get(f"loss_{name}", None) for name in ("objective", "critic")
        }
        zeros = torch.zeros_like(found["term_objective"])
        with torch.no_grad():
            policy, keys = cast(Actor, self.actor_network).latest, self.tensor_keys
            log_ratio = policy.log_prob(sample.get(keys.action)) - sample.get(keys.sample_log_prob)
            statistics = {"ratio": log_ratio.exp(), "entropy": policy.entropy()}
        return found | {"term_entropy": losses.get("loss_entropy", zeros), **statistics}


@dataclass
class PpoLearner(Learner):
    """The options are documented in `Ppo`."""

    setup: LearnerContext
    _: KW_ONLY
    loss: Callable[..., PpoTerms]
    optimiser: Callable[..., torch.optim.Optimizer]
    output: str
    share_parameters: bool
    anneal_lr: bool
    epochs: int
    gamma: float
    gae_lambda: float
    max_grad_norm: float

    def __post_init__(self) -> None:
        self.actor = Actor(self.setup, self.output, shared=self.share_parameters)
        self.critic = self.setup.network("critic", writes="value", shared=self.share_parameters)
        self._loss = self.loss(self.actor, self.critic, self.setup).to(self.setup.device)
        self._optimiser = self.optimiser([*self.actor.parameters(), *self.critic.parameters()])

    def parts(self) -> Mapping[str, Any]:
        return {"actor": self.actor.network, "critic": self.critic, "optimiser": self._optimiser}

    @torch.no_grad()
    def act(self, seen: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        outputs, remembered = self.actor.network.step(seen)
        head, mask = self.actor.head, seen.get(self.actor.mask_key, None)
        distribution = head.distribution(outputs, mask)
        draw = distribution.sample() if explore else head.likeliest(outputs, mask)
        return {
            **remembered,
            self.output: outputs,
            "raw_action": draw,
            "log_prob": distribution.log_prob(draw),
            "action": head.action(draw),
        }

    @torch.no_grad()
    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        steps = max(1, _FRAMES_AT_ONCE // batch.shape[0])
        values, next_values, after = [], [], []
        for part in map(self.setup.read, batch.split(steps, _TIME)):
            own = part.get((NEXT, self.setup.group))
            after.append(own.select("reward", "done", "terminated", "acting", strict=False).cpu())
            values.append(self.critic.outputs(part).cpu())
            next_values.append(self.critic.outputs(part.get(NEXT)).cpu())
        advantage, target = advantages(
            torch.cat(values, _TIME),
            torch.cat(next_values, _TIME),
            tensordict.cat(after, _TIME),
            self.gamma,
            self.gae_lambda,
        )
        moves = advantage[self._acting(batch).cpu()]
        if len(moves) > 1:
            advantage = (advantage - moves.mean()) / (moves.std() + 1e-8)
        return {"advantage": advantage, "value_target": target}

    def learn(self, feed: BatchSampler) -> Mapping[str, float]:
        if self.anneal_lr:
            progress = self.setup.progress
            left = 1 - (progress.frames - progress.frames_per_batch) / progress.total_frames
            self._optimiser.param_groups[0]["lr"] = left * self._optimiser.defaults["lr"]
        return averaged(
            [self.update(sample) for _ in range(self.epochs) for sample in feed.epoch()]
        )

    def update(self, sample: TensorDictBase) -> dict[str, Tensor]:
        """One gradient step. A sample in which the whole group is dead makes none."""
        alive, acting = sample.get(self.setup.key("mask")), self._acting(sample)
        if not alive.any():
            return {}
        terms = self._loss.terms(self.actor.network.unrolled(sample))
        # The critic also learns while an agent waits for its turn: a batch may end there.
        means = {
            n: mean(term, alive if n == "term_critic" else acting) for n, term in terms.items()
        }
        losses = {
            f"loss_{name}": means[f"term_{name}"] for name in ("objective", "entropy", "critic")
        }
        self.setup.trace_loss(terms | losses)

        self._optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        for network in (self.actor, self.critic):
            torch.nn.utils.clip_grad_norm_(network.parameters(), self.max_grad_norm)
        self._optimiser.step()

        ratio = terms["ratio"]
        return {name: loss.detach() for name, loss in losses.items()} | {
            "entropy": means["entropy"],
            "kl": mean(ratio - 1 - ratio.clamp(min=1e-30).log(), acting),
            "clip_fraction": mean((ratio - 1).abs() > self._loss.clip_epsilon, acting),
        }

    def _acting(self, data: TensorDictBase) -> Tensor:
        own = data.get(self.setup.group)
        acting: Tensor = own.get("acting", own.get("mask"))
        return acting


def advantages(
    values: Tensor, next_values: Tensor, after: TensorDictBase, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """GAE and value targets over `[env, time, agent, 1]`. A truncated step is bootstrapped.

    While an agent waits for its turn no time passes for it, so what it earns then goes to its move.
    """
    done, terminated = after.get("done"), after.get("terminated")
    waits = ~after.get("acting", torch.ones_like(done[..., 0]))[..., None] & ~done
    discount, decay = (torch.where(waits, 1.0, rate) for rate in (gamma, gae_lambda))
    advantage, target = generalized_advantage_estimate(
        discount, decay, values, next_values, after.get("reward"), done, terminated, time_dim=_TIME
    )
    return advantage, target
