"""A TorchRL env with no batch axes as a Simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torchrl.data import Composite

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import Outcome, Simulator, make_env, require_api
from shapewright.runtime.tensors import dotted
from shapewright.runtime.torch_specs import described
from shapewright.shapes import Specs

_NOT_OBSERVED = ("info", "mask", "action_mask", "state")
_Seat = tuple[tuple[str, ...], tuple[int, ...]]
"""An agent's group and its index there. Both are empty in a flat env."""


class TorchRlSimulator(Simulator):
    """A flat env, whose action lies at the root, has one agent."""

    def __init__(self, source: EnvSource) -> None:
        self.env = make_env(source)
        require_api(self.env, "TorchRL's API", "full_action_spec")
        if self.env.batch_size:
            message = f"the env has the batch size {list(self.env.batch_size)}, and must have none"
            fix = "return one env: `collector.num_envs` says how many are made"
            raise Fault(CANNOT_BUILD(message, "env.target", help=fix))
        self._seats: dict[str, _Seat] = {}
        self._action_keys: dict[str, Any] = {}
        for key in self.env.action_keys:
            group: tuple[str, ...] = () if isinstance(key, str) else key[:1]
            sizes = self.env.full_action_spec[group].shape if group else ()
            seats: dict[str, _Seat] = {"agent": ((), ())}
            if sizes:
                seats = {f"{key[0]}_{i}": (group, (i,)) for i in range(sizes[0])}
            for agent, seat in seats.items():
                if agent in self._seats:
                    raise Fault(CANNOT_BUILD(f"`{agent}` has several actions", "env.target"))
                self._seats[agent], self._action_keys[agent] = seat, key

    @property
    def agents(self) -> Sequence[str]:
        return list(self._seats)

    def spaces(self, agent: str) -> Specs:
        group, index = self._seats[agent]
        node = self.env.full_observation_spec[group] if group else self.env.full_observation_spec
        parts = _seen(dict(node.items())) | {
            "action": self.env.full_action_spec[self._action_keys[agent]]
        }
        leaves = Composite(parts, shape=node.shape).items(include_nested=True, leaves_only=True)
        return {dotted(key): described(leaf, (), dotted(key), len(index)) for key, leaf in leaves}

    def reset(self, seed: int | None) -> Outcome:
        if seed is not None:
            self.env.set_seed(seed)
        self._now: TensorDictBase = self.env.reset()
        playing = [agent for agent in self._seats if self._value(agent, "mask", True)]
        return Outcome(self._all_seen(), playing)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Outcome:
        given = self.env.full_action_spec.zero()
        for agent, action in actions.items():
            given[self._action_keys[agent]][self._seats[agent][1]] = torch.from_numpy(action)
        stepped = self.env.step(self._now.update(given))
        self._now = stepped["next"]
        rewards = {agent: self._value(agent, "reward", None) for agent in self._seats}
        terminated = {agent: self._flag(agent, "terminated") for agent in self._seats}
        truncated = {a: self._flag(a, "done") and not terminated[a] for a in self._seats}
        playing = [agent for agent in self._seats if self._value(agent, "mask", True)]
        outcome = Outcome(self._all_seen(), playing, rewards, terminated, truncated)
        self._now = self.env.step_mdp(stepped)
        return outcome

    def state(self) -> Any:
        return _plain(self._now.get("state", None))

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _all_seen(self) -> dict[str, dict[str, Any]]:
        found = {}
        for agent, (group, index) in self._seats.items():
            spec = (
                self.env.full_observation_spec[group] if group else self.env.full_observation_spec
            )
            own = self._now[group][index] if group else self._now
            found[agent] = _seen({name: _plain(own.get(name, None)) for name in spec.keys()})  # noqa: SIM118
        return found

    def _value(self, agent: str, name: str, default: Any) -> Any:
        """The agent's own, or else the one that all share."""
        group, index = self._seats[agent]
        own = self._now.get((*group, name), None)
        return own[index] if own is not None else self._now.get(name, default)

    def _flag(self, agent: str, name: str) -> bool:
        return bool(self._value(agent, name, False)) or bool(self._now.get(name, False))


def _seen(entries: dict[str, Any]) -> dict[str, Any]:
    """A single entry is the observation, whatever its name. Several are its leaves."""
    leaves = {name: value for name, value in entries.items() if name not in _NOT_OBSERVED}
    leaves = leaves or {"state": entries.get("state")}
    observation = next(iter(leaves.values())) if len(leaves) == 1 else leaves
    mask = {"action_mask": entries["action_mask"]} if "action_mask" in entries else {}
    return {"observation": observation, **mask}


def _plain(value: Any) -> Any:
    if isinstance(value, TensorDictBase):
        return {name: _plain(item) for name, item in value.items()}
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value
