"""A user's TorchRL env as a Simulator: batched or not, grouped or flat."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torchrl.data import Bounded, Composite

from shapewright.backend.tensors import as_numpy, dotted
from shapewright.backend.torchrl_specs import described
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.rng import generators_of
from shapewright.shapes import Specs
from shapewright.simulation import BatchSimulator, TimeStep, make_env, require_api

_NOT_OBSERVED = ("info", "mask", "action_mask", "state", "step_count", "is_init", "episode_reward")


class _Agent(NamedTuple):
    action_key: Any
    group: str | None = None
    """None in a flat env, which has one agent."""
    place: int = 0


class TorchRlSimulator(BatchSimulator):
    """A TorchRL env.

    A group is a Composite that holds an action and has a batch axis beyond the env's.

    An agent that has no reward or done flag of its own gets the one that all share.
    """

    def __init__(self, source: EnvSource) -> None:
        self.env = env = make_env(source)
        require_api(env, "TorchRL's API", "full_action_spec")
        self.envs = env.batch_size.numel()
        self._has_own_bounds = source.action_bounds == "auto"
        self._agents: dict[str, _Agent] = {}
        for key in env.action_keys:
            sizes = () if isinstance(key, str) else env.full_action_spec[key[0]].shape[env.ndim :]
            members = {
                f"{key[0]}_{i}": _Agent(key, key[0], i) for i in range(sizes[0] if sizes else 0)
            }
            for name, agent in (members or {"agent": _Agent(key)}).items():
                if self._agents.setdefault(name, agent) is not agent:
                    raise Fault(CANNOT_BUILD(f"`{name}` has several actions", "env.target"))

    @property
    def agents(self) -> Sequence[str]:
        return list(self._agents)

    def spaces(self, agent: str) -> Specs:
        own = self._agents[agent]
        node = self._observed(own)
        parts = _seen(dict(node.items())) | {"action": self.env.full_action_spec[own.action_key]}
        leaves = Composite(parts, shape=node.shape).items(include_nested=True, leaves_only=True)
        leading = self.env.ndim + bool(own.group)
        found = {dotted(key): described(leaf, (), dotted(key), leading) for key, leaf in leaves}
        if own.group and self._has_own_bounds and isinstance(parts["action"], Bounded):
            action = parts["action"].unbind(self.env.ndim)[own.place]
            found["action"] = described(action, (), "action", self.env.ndim)
        return found

    def generators(self) -> list[Any]:
        return [each for _, each in generators_of(getattr(self.env, "base_env", self.env))]

    def reset(self, seed: int | None) -> TimeStep:
        if seed is not None:
            self.env.set_seed(seed)
        self._now: TensorDictBase = self.env.reset()
        return TimeStep(*self._present(self._values(self._now)[1]))

    def reset_some(self, chosen: NDArray[Any]) -> TimeStep:
        for key in self.env.reset_keys:
            shape = self.env.full_done_spec[
                "done" if isinstance(key, str) else (*key[:-1], "done")
            ].shape
            inner = [1] * (len(shape) - self.env.ndim)
            flags = torch.from_numpy(chosen).view(*self.env.batch_size, *inner).expand(shape)
            self._now.set(key, flags.to(self.env.device))
        self._now = self.env.reset(self._now)
        return TimeStep(*self._present(self._values(self._now)[1]))

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        sent: dict[Any, list[NDArray[Any]]] = {}
        for name, agent in self._agents.items():
            sent.setdefault(agent.action_key, []).append(actions[name])
        for key, each in sent.items():
            spec = self.env.full_action_spec[key]
            self._now.set(key, torch.from_numpy(np.stack(each, 1)).view(spec.shape).to(spec.device))
        stepped = self.env.step(self._now)
        after, self._now = stepped.get("next"), self.env.step_mdp(stepped)
        shared, own = self._values(after)
        rewards = {name: each.get("reward", shared.get("reward")) for name, each in own.items()}
        done, terminated = (
            {name: each.get(flag, False) | shared.get(flag, False) for name, each in own.items()}
            for flag in ("done", "terminated")
        )
        truncated = {name: done[name] & ~terminated[name] for name in own}
        infos = {name: each.get("info") for name, each in own.items()}
        infos |= {name: v for name, v in shared.get("info", {}).items() if name not in infos}
        return TimeStep(*self._present(own), rewards, terminated, truncated, infos=infos)

    def state(self) -> Any:
        return as_numpy(self._now.select("state", strict=False).reshape(self.envs)).get("state")

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _present(self, own: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """What each agent sees, and in which envs it plays."""
        seen, playing = {}, {}
        for name, agent in self._agents.items():
            values = own[name]
            seen[name] = _seen({key: values.get(key) for key, _ in self._observed(agent).items()})
            playing[name] = (
                np.reshape(values["mask"], -1) if agent.group and "mask" in values else True
            )
        return seen, playing

    def _observed(self, agent: _Agent) -> Any:
        specs = self.env.full_observation_spec
        return specs[agent.group] if agent.group else specs

    def _values(self, data: TensorDictBase) -> tuple[dict[str, Any], dict[str, Any]]:
        """The entries at the root, and those of each agent, with one axis for all the envs."""
        flat = data.reshape(self.envs)
        shared = as_numpy(flat)
        return shared, {
            name: as_numpy(flat[agent.group][:, agent.place]) if agent.group else shared
            for name, agent in self._agents.items()
        }


def _seen(entries: dict[str, Any]) -> dict[str, Any]:
    """A single entry is the observation, whatever its name. Several are its leaves."""
    leaves = {name: value for name, value in entries.items() if name not in _NOT_OBSERVED}
    leaves = leaves or {"state": entries.get("state")}
    observation = next(iter(leaves.values())) if len(leaves) == 1 else leaves
    mask = {"action_mask": entries["action_mask"]} if "action_mask" in entries else {}
    return {"observation": observation, **mask}
