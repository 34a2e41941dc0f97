"""The fixed policies that need no network: random play, and a script of the user's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from shapewright.acting.distributions import action_head
from shapewright.acting.opponents.players import Player
from shapewright.component.target import Call
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRONG_ACTION
from shapewright.envs.encoding import encoder
from shapewright.envs.values import Array, Arrays, Column, WrongValueError
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import subtree, under
from shapewright.shapes.padding import is_padding_mask, unpadded
from shapewright.targets import bind_target, import_target

Script = Callable[[Any, Array | None], Any]


class RandomPlayer(Player):
    """Samples uniformly among the legal actions. Being stateless, it is also a `FixedPolicy`."""

    def __init__(self, group: str, action: Spec) -> None:
        self.group, self._head = group, action_head(action.over())

    def start(self, specs: Specs) -> Player:
        return self

    def act(self, values: Arrays) -> Array:
        mask = values.get(f"{self.group}.action_mask")
        legal = None if mask is None else torch.from_numpy(mask)
        return self._head.action(
            self._head.random(values[f"{self.group}.mask"].shape, legal)
        ).numpy()


@dataclass(frozen=True, eq=False)
class ScriptedPolicy:
    """A fixed policy that calls the user's script. `agents` are the names of the group's agents."""

    group: str
    call: Call
    make: Callable[[], Script]
    """Creates the `script(observation, action_mask)` that plays one agent for one episode."""
    agents: Sequence[str]
    spaces: Specs

    def start(self, specs: Specs) -> Player:
        return _ScriptedPlayer(self, specs)


def script_maker(call: Call) -> Callable[[], Script]:
    """Imports the user's function or class. Returns a factory of `script(observation, mask)`."""
    if isinstance(target := import_target(call.target, call.key), type):
        methods = (vars(cls)["__call__"] for cls in target.__mro__ if "__call__" in vars(cls))
        try:
            inspect.signature(next(methods)).bind(None, None, None)
        except (StopIteration, TypeError):
            message = f"`{call.target}` has no `__call__(self, observation, action_mask)`"
            raise Fault(CANNOT_BUILD(message, call.key)) from None
        return bind_target(call)
    function: Any = bind_target(call, None, None)
    return lambda: lambda observation, mask: function.func(observation, mask, **function.keywords)


class _ScriptedPlayer(Player):
    """Calls a script for each agent that is to act, and checks what it returns."""

    def __init__(self, policy: ScriptedPolicy, specs: Specs) -> None:
        self._policy, self._group = policy, policy.group
        declared, live = specs[f"{self._group}.action"], policy.spaces["action"]
        self._declared = Column(f"{self._group}.action", declared)
        self._form = (live if live.choices else declared).over()
        self._one = Column(f"{self._group}.action", self._form.over(Axis("agent", 1)))
        self._encode = encoder(self._form, declared.over())
        bits = replace(self._form, kind="multi_one_hot", dtype="bool", classes=self._form.choices)
        self._one_hots = encoder(
            self._form, replace(bits, features=(Axis("class", self._form.width),))
        )
        keys = [key for key in specs if under(key, f"{self._group}.observation")]
        self._leaves = {key: self._dtype_in_env(key, specs[key]) for key in keys}
        self._mask_dtype = getattr(policy.spaces.get("action_mask"), "dtype", "int8")
        self._agent_sizes = {
            k: s.agent_sizes for k, s in specs.items() if under(k, self._group) and s.agent_sizes
        }
        """For each padded key, every agent's real size, to strip the padding for the script."""
        self._unpadded = {
            size: Column(self._one.key, unpadded(self._form, size))
            for size in set(declared.agent_sizes)
        }
        mask = f"{self._group}.action_mask"
        self._is_shown_mask = mask in specs and not is_padding_mask(mask, specs[mask])
        self._scripts: dict[tuple[int, int], Script] = {}

    def _dtype_in_env(self, key: str, declared: Spec) -> str:
        """Returns the dtype of `key` for a script: `declared`'s if continuous, else the env's."""
        live = self._policy.spaces.get(key.removeprefix(f"{self._group}."), declared)
        return declared.dtype if declared.kind == "continuous" else live.dtype

    def reset(self, reset_mask: Array, values: Arrays) -> None:
        self._scripts = {k: script for k, script in self._scripts.items() if not reset_mask[k[0]]}

    def act(self, values: Arrays) -> Array:
        must_act = values.get(f"{self._group}.acting", values[f"{self._group}.mask"])
        actions, masks = self._declared.blank.copy(), values.get(f"{self._group}.action_mask")
        slots: list[tuple[int, int]] = [
            (env, agent) for env, agent in np.argwhere(must_act).tolist()
        ]
        if not slots:
            return actions
        returned = np.stack([self._called(values, masks, slot) for slot in slots])
        if outside := self._one.outside(returned):
            row = np.argwhere(outside.mask)[0, 0]
            self._refuse(slots[row], f"{returned[row].tolist()}", _expected(self._form))
        if masks is not None and self._form.choices:
            legal = masks[must_act].reshape(len(slots), -1).astype(bool)
            for row in np.flatnonzero((self._one_hots(returned) & ~legal).any(1)):
                note = f"its `action_mask` is {legal[row].astype(int).tolist()}"
                self._refuse(slots[row], f"the illegal action {returned[row].tolist()}", note)
        actions[must_act] = self._encode(returned)
        return actions

    def _called(self, values: Arrays, masks: Array | None, slot: tuple[int, int]) -> Array:
        if slot not in self._scripts:
            self._scripts[slot] = self._policy.make()
        sizes = {key: by_agent[slot[1]] for key, by_agent in self._agent_sizes.items()}
        size = sizes.get(self._one.key)
        leaves = {
            key: _first(values[key][slot], sizes.get(key)).astype(dtype)
            for key, dtype in self._leaves.items()
        }
        mask = None
        if masks is not None and self._is_shown_mask:
            mask = _first(masks[slot], size).astype(self._mask_dtype)
        observation = subtree(leaves, f"{self._group}.observation", _as_in_env)
        try:
            action = self._scripts[slot](observation, mask)
        except Exception as error:
            error.add_note(f"`{self._policy.call.target}` played `{self._policy.agents[slot[1]]}`")
            raise
        column = self._unpadded[size] if size else self._one
        padded: Array = self._one.blank[0, ...].copy()
        try:
            _first(padded, size)[...] = column.checked(action)
        except WrongValueError as error:
            self._refuse(slot, str(error), _expected(column.spec))
        return padded

    def _refuse(self, slot: tuple[int, int], description: str, note: str) -> NoReturn:
        call, agent = self._policy.call, self._policy.agents[slot[1]]
        message = f"`{call.target}` returned {description} for `{agent}`"
        raise Fault(WRONG_ACTION(message, call.key, notes=[note]))


def _expected(action: Spec) -> str:
    return f"the env takes {as_yaml(action.over())}"


def _first(values: Array, size: int | None) -> Array:
    return values[..., :size] if size and values.ndim else values


def _as_in_env(children: Mapping[str, Any]) -> Any:
    """Rebuilds a nested observation: a tuple if its keys are "0", "1", ..., and else a mapping."""
    counted = [str(place) for place in range(len(children))]
    return tuple(map(children.get, counted)) if children.keys() == set(counted) else children
