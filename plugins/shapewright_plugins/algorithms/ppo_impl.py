"""PPO on TorchRL's loss and GAE, with dead agents' rows in no loss and no statistic."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Distribution
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from shapewright.runtime import Feed, Learner, Setup
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.heads_impl import action_head

_TIME = 1
"""A collected batch is `[env, time, ...]`. TorchRL's default, -2, would be the agent axis."""
_FRAMES_AT_ONCE = 1024


class Actor(TensorDictModuleBase):
    def __init__(self, setup: Setup, output: str, *, shared: bool) -> None:
        super().__init__()
        self.network = setup.network("actor", writes=output, shared=shared)
        self.head = action_head(setup.action).to(setup.device)
        self.mask_key = setup.key("action_mask")
        self.in_keys, self.out_keys = self.network.in_keys, [setup.key("raw_action")]

    def get_dist(self, tensordict: TensorDictBase) -> Distribution:
        return self.given(self.network.outputs(tensordict), tensordict)

    def given(self, outputs: Tensor, seen: TensorDictBase) -> Distribution:
        return self.head.distribution(outputs, seen.get(self.mask_key, None))


class PpoTerms(ClipPPOLoss):
    """Leaves every term per agent and step, the ratio too, for the caller to mask."""

    def __init__(self, actor: Any, critic: Any, setup: Setup, **options: Any) -> None:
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
        return found | {"term_entropy": losses.get("loss_entropy", zeros), **self._statistics}

    def _log_weight(self, tensordict: TensorDictBase, adv_shape: torch.Size) -> Any:
        log_ratio, distribution, *rest = super()._log_weight(tensordict, adv_shape)
        with torch.no_grad():
            self._statistics = {"ratio": log_ratio[..., 0].exp(), "entropy": distribution.entropy()}
        return log_ratio, distribution, *rest


@dataclass
class PpoLearner(Learner):
    """The options are documented in `Ppo`."""

    setup: Setup
    _: KW_ONLY
    loss: Callable[..., PpoTerms]
    optimiser: Callable[..., torch.optim.Optimizer]
    output: str
    share_parameters: bool
    epochs: int
    gamma: float
    gae_lambda: float
    max_grad_norm: float

    def __post_init__(self) -> None:
        self.actor = Actor(self.setup, self.output, shared=self.share_parameters)
        self.critic = self.setup.network("critic", writes="value", shared=self.share_parameters)
        self._loss = self.loss(self.actor, self.critic, self.setup).to(self.setup.device)
        self._optimiser = self.optimiser([*self.actor.parameters(), *self.critic.parameters()])

    @torch.no_grad()
    def act(self, seen: TensorDictBase) -> Mapping[str, Tensor]:
        outputs = self.actor.network.outputs(seen)
        distribution = self.actor.given(outputs, seen)
        draw = distribution.sample()
        return {
            self.output: outputs,
            "raw_action": draw,
            "log_prob": distribution.log_prob(draw),
            "action": self.actor.head.action(draw),
        }

    @torch.no_grad()
    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        steps = max(1, _FRAMES_AT_ONCE // batch.shape[0])
        values, next_values = [], []
        for part in map(self.setup.read, batch.split(steps, _TIME)):
            values.append(self.critic.outputs(part).cpu())
            next_values.append(self.critic.outputs(part.get(NEXT)).cpu())
        advantage, target = advantages(
            torch.cat(values, _TIME),
            torch.cat(next_values, _TIME),
            batch.get((NEXT, self.setup.group)),
            self.gamma,
            self.gae_lambda,
        )
        living = advantage[batch.get(self.setup.key("mask"))]
        if len(living) > 1:
            advantage = (advantage - living.mean()) / (living.std() + 1e-8)
        return {"advantage": advantage, "value_target": target}

    def learn(self, feed: Feed) -> Mapping[str, float]:
        updates = [self.update(sample) for _ in range(self.epochs) for sample in feed.epoch()]
        updates = [update for update in updates if update]
        names = updates[0] if updates else ()
        return {name: torch.stack([each[name] for each in updates]).mean().item() for name in names}

    def update(self, sample: TensorDictBase) -> dict[str, Tensor]:
        """One gradient step. A sample in which the whole group is dead makes none."""
        alive = sample.get(self.setup.key("mask"))
        if not alive.any():
            return {}
        terms = self._loss.terms(sample)
        means = {name: term[alive].mean() for name, term in terms.items()}
        losses = {
            f"loss_{name}": means[f"term_{name}"] for name in ("objective", "entropy", "critic")
        }
        self.setup.trace_loss(terms | losses)

        self._optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        for network in (self.actor, self.critic):
            torch.nn.utils.clip_grad_norm_(network.parameters(), self.max_grad_norm)
        self._optimiser.step()

        ratio = terms["ratio"][alive]
        return {name: loss.detach() for name, loss in losses.items()} | {
            "entropy": means["entropy"],
            "kl": (ratio - 1 - ratio.clamp(min=1e-30).log()).mean(),
            "clip_fraction": ((ratio - 1).abs() > self._loss.clip_epsilon).float().mean(),
        }


def advantages(
    values: Tensor, next_values: Tensor, after: TensorDictBase, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """GAE and value targets over `[env, time, agent, 1]`. A truncated step is bootstrapped."""
    flags = after.get("done"), after.get("terminated")
    advantage, target = generalized_advantage_estimate(
        gamma, gae_lambda, values, next_values, after.get("reward"), *flags, time_dim=_TIME
    )
    return advantage, target
