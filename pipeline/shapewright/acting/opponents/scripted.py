"""The fixed policies that need no network: random play, and a script of the user's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from shapewright.acting.distributions import action_head
from shapewright.acting.opponents.lineup import Player
from shapewright.component.target import Call
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRONG_ACTION
from shapewright.envs.encoding import encoder
from shapewright.envs.values import Array, Column, WrongValueError
from shapewright.envs.vector_env import Arrays
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import subtree, under
from shapewright.shapes.padding import is_padding_mask, own_part
from shapewright.targets import bound, imported

Script = Callable[[Any, Array | None], Any]


class RandomPlayer(Player):
    """Draws uniformly among the legal actions. It remembers nothing, so it is its own policy."""

    def __init__(self, group: str, action: Spec) -> None:
        self.group, self._head = group, action_head(action.over())

    def start(self, specs: Specs) -> Player:
        return self

    def act(self, step: Arrays) -> Array:
        mask = step.get(f"{self.group}.action_mask")
        legal = None if mask is None else torch.from_numpy(mask)
        return self._head.action(self._head.random(step[f"{self.group}.mask"].shape, legal)).numpy()


@dataclass(frozen=True, eq=False)
class ScriptedPolicy:
    """The user's script for a group, whose `agents` have these `spaces` in the live env."""

    group: str
    call: Call
    make: Callable[[], Script]
    """Returns the script for one agent's episode."""
    agents: Sequence[str]
    spaces: Specs

    def start(self, specs: Specs) -> Player:
        return _ScriptedPlayer(self, specs)


def script_maker(call: Call) -> Callable[[], Script]:
    """Imports a script, and raises a Fault unless it takes its arguments."""
    if isinstance(target := imported(call.target, call.key), type):
        methods = (vars(each)["__call__"] for each in target.__mro__ if "__call__" in vars(each))
        try:
            inspect.signature(next(methods)).bind(None, None, None)
        except (StopIteration, TypeError):
            message = f"`{call.target}` has no `__call__(self, observation, action_mask)`"
            raise Fault(CANNOT_BUILD(message, call.key)) from None
        return bound(call)
    function: Any = bound(call, None, None)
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
        own = (key for key in specs if under(key, f"{self._group}.observation"))
        self._leaves = {key: self._dtype_in_env(key, specs[key]) for key in own}
        self._mask_dtype = getattr(policy.spaces.get("action_mask"), "dtype", "int8")
        self._agent_sizes = {
            k: s.agent_sizes for k, s in specs.items() if under(k, self._group) and s.agent_sizes
        }
        """A script sees nothing of the padding."""
        self._unpadded = {
            size: Column(self._one.key, own_part(self._form, size))
            for size in set(declared.agent_sizes)
        }
        mask = f"{self._group}.action_mask"
        self._is_shown_mask = mask in specs and not is_padding_mask(mask, specs[mask])
        self._scripts: dict[tuple[int, int], Script] = {}

    def _dtype_in_env(self, key: str, declared: Spec) -> str:
        """Numbers are as the env gave them. Bits and indices may be declared in another dtype."""
        live = self._policy.spaces.get(key.removeprefix(f"{self._group}."), declared)
        return declared.dtype if declared.kind == "continuous" else live.dtype

    def reset(self, chosen: Array, step: Arrays) -> None:
        self._scripts = {seat: each for seat, each in self._scripts.items() if not chosen[seat[0]]}

    def act(self, step: Arrays) -> Array:
        is_due = step.get(f"{self._group}.acting", step[f"{self._group}.mask"])
        actions, masks = self._declared.blank.copy(), step.get(f"{self._group}.action_mask")
        seats: list[tuple[int, int]] = [(env, agent) for env, agent in np.argwhere(is_due).tolist()]
        if not seats:
            return actions
        chosen = np.stack([self._called(step, masks, seat) for seat in seats])
        if outside := self._one.outside(chosen):
            row = np.argwhere(outside[0])[0, 0]
            self._refuse(seats[row], f"{chosen[row].tolist()}", _due(self._form))
        if masks is not None and self._form.choices:
            legal = masks[is_due].reshape(len(seats), -1).astype(bool)
            for row in np.flatnonzero((self._one_hots(chosen) & ~legal).any(1)):
                note = f"its `action_mask` is {legal[row].astype(int).tolist()}"
                self._refuse(seats[row], f"the illegal action {chosen[row].tolist()}", note)
        actions[is_due] = self._encode(chosen)
        return actions

    def _called(self, step: Arrays, masks: Array | None, seat: tuple[int, int]) -> Array:
        if seat not in self._scripts:
            self._scripts[seat] = self._policy.make()
        sizes = {key: own[seat[1]] for key, own in self._agent_sizes.items()}
        size = sizes.get(self._one.key)
        leaves = {
            key: _first(step[key][seat], sizes.get(key)).astype(dtype)
            for key, dtype in self._leaves.items()
        }
        mask = None
        if masks is not None and self._is_shown_mask:
            mask = _first(masks[seat], size).astype(self._mask_dtype)
        observation = subtree(leaves, f"{self._group}.observation", _as_in_env)
        try:
            action = self._scripts[seat](observation, mask)
        except Exception as error:
            error.add_note(f"`{self._policy.call.target}` played `{self._policy.agents[seat[1]]}`")
            raise
        own = self._unpadded[size] if size else self._one
        whole: Array = self._one.blank[0, ...].copy()
        try:
            _first(whole, size)[...] = own.checked(action)
        except WrongValueError as error:
            self._refuse(seat, str(error), _due(own.spec))
        return whole

    def _refuse(self, seat: tuple[int, int], found: str, note: str) -> NoReturn:
        call, agent = self._policy.call, self._policy.agents[seat[1]]
        message = f"`{call.target}` returned {found} for `{agent}`"
        raise Fault(WRONG_ACTION(message, call.key, notes=[note]))


def _due(action: Spec) -> str:
    return f"the env takes {as_yaml(action.over())}"


def _first(values: Array, size: int | None) -> Array:
    """Returns a view of the values without their padding."""
    return values[..., :size] if size and values.ndim else values


def _as_in_env(children: Mapping[str, Any]) -> Any:
    """Returns a Dict's values as they are, or a Tuple's, whose names count from 0, in order."""
    counted = [str(place) for place in range(len(children))]
    return tuple(map(children.get, counted)) if children.keys() == set(counted) else children
