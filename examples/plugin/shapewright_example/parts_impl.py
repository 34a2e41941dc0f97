"""Only recipes name this module, so `check` never imports it."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.component import EnvSource
from shapewright.runtime import BatchSampler, Learner, LearnerContext, Optimiser
from shapewright.shapes import Axis, Spec, Specs
from shapewright.simulation import Registry, Simulator, TimeStep, make_env
from shapewright_plugins.algorithms import masked_mean


class LinearNetwork(nn.Module):
    def __init__(self, shapes: Sequence[Sequence[int]], outputs: int) -> None:
        super().__init__()
        self.ranks = [len(shape) for shape in shapes]
        self.layer = nn.Linear(sum(map(prod, shapes)), outputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        flat = [x[..., None].flatten(x.ndim - n) for x, n in zip(inputs, self.ranks, strict=True)]
        outputs: Tensor = self.layer(torch.cat([x.float() for x in flat], -1))
        return outputs


class BanditPolicy:
    """Takes the action that it expects to pay most, or a random one."""

    def __init__(self, network: Any) -> None:
        self.network = network

    @torch.no_grad()
    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        pay = self.network.outputs(observations)
        return {"pay": pay, "action": (torch.rand_like(pay) if explore else pay).argmax(-1)}


class BanditLearner(Learner):
    """Fits the expected pay of each action to the rewards."""

    def __init__(self, setup: LearnerContext, lr: float) -> None:
        self.context = setup
        self.network = setup.network("pay", writes="pay", shared=True)
        self.policy = BanditPolicy(self.network)
        adam = partial(torch.optim.Adam, lr=lr)
        self.optimiser = Optimiser(setup, adam, [self.network], max_grad_norm=10)

    def parts(self) -> Mapping[str, Any]:
        return {"network": self.network, "optimiser": self.optimiser}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        group, metrics = self.context.group, {}
        for minibatch in sampler.epoch():
            agents, after = minibatch[group], minibatch["next", group]
            pay = self.network.outputs(minibatch).gather(-1, agents["action"][..., None])
            error = pay - after["reward"]
            losses = {"loss_pay": masked_mean(error[..., 0].square(), agents["mask"].float())}
            self.context.trace_loss({"error": error, **losses})
            self.optimiser.step(losses)
            metrics["loss_pay"] = losses["loss_pay"].item()
        return metrics


class CoinSimulator(Simulator):
    def __init__(self, source: EnvSource) -> None:
        self.heads = make_env(source, lambda _: Registry(["fair"], lambda name: 0.5, "nothing"))
        self.rng = np.random.default_rng()

    @property
    def agents(self) -> Sequence[str]:
        return ["caller"]

    def spaces(self, agent: str) -> Specs:
        return {
            "observation": Spec("continuous", "float32", (Axis("side", 1),)),
            "action": Spec("categorical", "int64", classes=(2,)),
        }

    def reset(self, seed: int | None) -> TimeStep:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.side = int(self.rng.random() < self.heads)
        return TimeStep({"caller": {"observation": [self.side]}}, ["caller"])

    def step(self, actions: Mapping[str, Any]) -> TimeStep:
        reward = float(actions["caller"] == self.side)
        return TimeStep({}, [], {"caller": reward}, {"caller": True}, {"caller": False})

    def close(self) -> None:
        """It holds nothing."""
