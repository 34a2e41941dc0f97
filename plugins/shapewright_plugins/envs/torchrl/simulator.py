"""A user's TorchRL env as a Simulator: batched or not, with or without groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torchrl.data import Bounded, Composite

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import as_numpy, dotted, from_torchrl
from shapewright.shapes import Specs
from shapewright.simulation import BatchSimulator, TimeStep, generators_of, make_env, require_api

_NOT_OBSERVED = ("info", "mask", "action_mask", "state", "step_count", "is_init", "episode_reward")


class _Agent(NamedTuple):
    action_key: Any
    group: str | None = None
    """The name of the agent's group in the TorchRL env, or None in a single-agent env."""
    index_in_group: int = 0


class TorchRlSimulator(BatchSimulator):
    """A TorchRL env. A group is a Composite that holds an action and has an extra batch axis.

    An agent without a reward or done flag of its own gets the shared entry at the root.
    """

    def __init__(self, source: EnvSource) -> None:
        self.env = env = make_env(source)
        require_api(env, "TorchRL's API", "full_action_spec")
        self.envs = env.batch_size.numel()
        self._has_own_bounds = source.action_bounds == "auto"
        self._agents: dict[str, _Agent] = {}
        for key in env.action_keys:
            sizes = () if isinstance(key, str) else env.full_action_spec[key[0]].shape[env.ndim :]
            indices = range(sizes[0] if sizes else 0)
            members = {f"{key[0]}_{i}": _Agent(key, key[0], i) for i in indices}
            for name, agent in (members or {"agent": _Agent(key)}).items():
                if self._agents.setdefault(name, agent) is not agent:
                    raise Fault(CANNOT_BUILD(f"`{name}` has several actions", "env.target"))

    @property
    def agents(self) -> Sequence[str]:
        return list(self._agents)

    def spaces(self, agent: str) -> Specs:
        action_key, group, index = self._agents[agent]
        node, action = self._observation_spec(group), self.env.full_action_spec[action_key]
        parts = _split_mask(dict(node.items())) | {"action": action}
        leaves = Composite(parts, shape=node.shape).items(include_nested=True, leaves_only=True)
        leading = self.env.ndim + bool(group)
        specs = {dotted(key): from_torchrl(leaf, (), dotted(key), leading) for key, leaf in leaves}
        if group and self._has_own_bounds and isinstance(action, Bounded):
            action = action.unbind(self.env.ndim)[index]
            specs["action"] = from_torchrl(action, (), "action", self.env.ndim)
        return specs

    def generators(self) -> list[Any]:
        return [rng for _, rng in generators_of(getattr(self.env, "base_env", self.env))]

    def reset(self, seed: int | None) -> TimeStep:
        if seed is not None:
            self.env.set_seed(seed)
        self._td: TensorDictBase = self.env.reset()
        return TimeStep(*self._obs_and_playing(self._to_numpy(self._td)[1]))

    def reset_some(self, reset_mask: NDArray[Any]) -> TimeStep:
        for key in self.env.reset_keys:
            done_key = "done" if isinstance(key, str) else (*key[:-1], "done")
            shape = self.env.full_done_spec[done_key].shape
            inner = [1] * (len(shape) - self.env.ndim)
            flags = torch.from_numpy(reset_mask).view(*self.env.batch_size, *inner).expand(shape)
            self._td.set(key, flags.to(self.env.device))
        self._td = self.env.reset(self._td)
        return TimeStep(*self._obs_and_playing(self._to_numpy(self._td)[1]))

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        by_key: dict[Any, list[NDArray[Any]]] = {}
        for name, agent in self._agents.items():
            by_key.setdefault(agent.action_key, []).append(actions[name])
        for key, rows in by_key.items():
            spec = self.env.full_action_spec[key]
            self._td.set(key, torch.from_numpy(np.stack(rows, 1)).view(spec.shape).to(spec.device))
        stepped = self.env.step(self._td)
        next_td, self._td = stepped.get("next"), self.env.step_mdp(stepped)
        root, entries = self._to_numpy(next_td)
        rewards = {name: entries[name].get("reward", root.get("reward")) for name in entries}
        done, terminated = (
            {name: entries[name].get(flag, False) | root.get(flag, False) for name in entries}
            for flag in ("done", "terminated")
        )
        truncated = {name: done[name] & ~terminated[name] for name in entries}
        infos = {name: entries[name].get("info") for name in entries}
        infos |= {key: value for key, value in root.get("info", {}).items() if key not in infos}
        obs, playing = self._obs_and_playing(entries)
        return TimeStep(obs, playing, rewards, terminated, truncated, infos=infos)

    def state(self) -> Any:
        return as_numpy(self._td.select("state", strict=False).reshape(self.envs)).get("state")

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _obs_and_playing(self, entries: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns two dicts by agent: observations, and `[env]` bools that are True where alive."""
        obs, playing = {}, {}
        for name, agent in self._agents.items():
            values, spec = entries[name], self._observation_spec(agent.group)
            obs[name] = _split_mask({key: values.get(key) for key, _ in spec.items()})
            has_mask = agent.group and "mask" in values
            playing[name] = np.reshape(values["mask"], -1) if has_mask else True
        return obs, playing

    def _observation_spec(self, group: str | None) -> Any:
        return self.env.full_observation_spec[group] if group else self.env.full_observation_spec

    def _to_numpy(self, td: TensorDictBase) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns `td` as `[env, ...]` arrays: `(all entries, entries by agent name)`."""
        flat = td.reshape(self.envs)
        root = as_numpy(flat)
        return root, {
            name: as_numpy(flat[agent.group][:, agent.index_in_group]) if agent.group else root
            for name, agent in self._agents.items()
        }


def _split_mask(entries: dict[str, Any]) -> dict[str, Any]:
    """Sorts TorchRL entries into `observation` (a dict if there are several) and `action_mask`."""
    leaves = {name: value for name, value in entries.items() if name not in _NOT_OBSERVED}
    leaves = leaves or {"state": entries.get("state")}
    observation = next(iter(leaves.values())) if len(leaves) == 1 else leaves
    mask = {"action_mask": entries["action_mask"]} if "action_mask" in entries else {}
    return {"observation": observation, **mask}
