"""IQL, VDN and QMIX on TorchRL's losses. No max is ever taken over an illegal action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.modules import QMixer
from torchrl.objectives import DQNLoss
from torchrl.objectives.multiagent import QMixerLoss

from shapewright.building import build
from shapewright.runtime import BatchSampler, LearnerContext
from shapewright.shapes.keys import NEXT, STEPS, WEIGHT, WHOLE_TEAM, nested
from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.replayed_impl import ReplayLearner, Weights

_TEAM = "_team"
"""Holds the whole team's reward and value. No group can have this name."""


class Values(TensorDictModuleBase):
    """Each action's value, the best legal action, and its value."""

    def __init__(self, setup: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = setup.network("values", writes="values", shared=shared)
        self.mask_key = setup.key("action_mask")
        self.in_keys = self.network.in_keys
        self.out_keys = [setup.key(name) for name in ("values", "draw", "value")]

    def legal(self, values: Tensor, seen: TensorDictBase) -> Tensor:
        if (mask := seen.get(self.mask_key, None)) is not None:
            values = values.masked_fill(~mask.reshape(values.shape).bool(), -torch.inf)
        return values

    def best(self, values: Tensor, seen: TensorDictBase) -> Tensor:
        return self.legal(values, seen).argmax(-1, keepdim=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        values = self.network.outputs(tensordict)
        best = self.best(values, tensordict)
        for key, tensor in zip(
            self.out_keys, (values, best[..., 0], values.gather(-1, best)), strict=True
        ):
            tensordict.set(key, tensor)
        return tensordict


class Mixer(nn.Module):
    """Mixes the living agents' values: by their sum, or by QMIX if the Plan has its network."""

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__()
        planned = setup.learning.networks.get("mixer")
        self.state_keys = (
            [nested(k.removesuffix(WHOLE_TEAM)) for k in planned.inputs] if planned else []
        )
        self.reader = build(planned.recipe) if planned else None
        self.mix = (
            QMixer((planned.outputs,), planned.outputs, setup.agents, "cpu") if planned else None
        )

    def forward(self, values: Tensor, alive: Tensor, *state: Tensor) -> Tensor:
        values = values * alive[..., None]
        if self.reader is None or self.mix is None:
            return values.sum(-2)
        mixed: Tensor = self.mix(values.contiguous(), self.reader(*state))
        return mixed


@dataclass(kw_only=True)
class QLearner(ReplayLearner):
    """The options are documented in `QLearning`."""

    mixer: str
    final_epsilon: float
    exploring: float

    @property
    def epsilon(self) -> float:
        progress = self.setup.progress
        span = self.exploring * progress.total_frames
        done = progress.frames / span if span else 1
        return max(self.final_epsilon, 1 - done * (1 - self.final_epsilon))

    def build(self) -> Any:
        setup, keys = self.setup, {"action": "draw", "action_value": "values"}
        self.values = Values(setup, shared=self.share_parameters)
        if self.mixer == "none":
            alone = DQNLoss(
                self.values, action_space="categorical", double_dqn=True, reduction="none"
            )
            return self.wired(alone, **keys, value="value", priority="td_error")
        mixer = Mixer(setup).to(setup.device)
        reads = [setup.key("value"), setup.key("mask"), *mixer.state_keys]
        mixing = TensorDictModule(mixer, reads, [(_TEAM, "value")])
        together = QMixerLoss(self.values, mixing, action_space="categorical")
        together.set_keys(global_value=(_TEAM, "value"), priority=(_TEAM, "td_error"))
        return self.wired(together, _TEAM, **keys, local_value="value")

    def draw(self, seen: TensorDictBase, *, explore: bool) -> tuple[Tensor, Mapping[str, Tensor]]:
        values, remembered = self.values.network.step(seen)
        best = self.values.best(values, seen)
        if explore:
            is_random = torch.rand(best.shape, device=best.device) < self.epsilon
            best = torch.where(is_random, self.random(seen), best)
        return best, remembered

    def learn(self, feed: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(feed), "epsilon": self.epsilon}

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        sample = self.values.network.unrolled(sample)
        if self.mixer == "none":
            squares = self.loss(sample)["loss"]
            return {"loss_value": mean(squares, weights.alive), "td_error": squares.detach().sqrt()}

        own, after = sample.get(self.setup.group), sample.get((NEXT, self.setup.group))
        alive = own.get("mask")[..., None]
        team = {
            "reward": (after.get("reward") * alive).sum(-2) / alive.sum(-2).clamp(min=1),
            "done": after.get("done").all(-2),
            "terminated": after.get("terminated").all(-2),
        }
        sample.set((NEXT, _TEAM), TensorDict(team, sample.shape))
        sample.set((_TEAM, STEPS), own.get(STEPS).amax(-2))
        # This loss always takes the mean, so rows in which the whole group is dead get no weight.
        sample.set(WEIGHT, weights.alive.amax(-1).clamp(min=1e-20))
        loss = self.loss(sample)["loss"] * alive.any()
        errors = sample.get((_TEAM, "td_error")).sqrt()
        return {"loss_value": loss, "td_error": errors.expand_as(weights.alive)}
