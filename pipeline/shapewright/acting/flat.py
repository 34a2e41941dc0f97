"""Steps a transformed env on values by dotted key, without TorchRL's bookkeeping at each step."""

from itertools import takewhile
from typing import Any, cast

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import Compose, TransformedEnv

from shapewright.acting.batched import BatchedEnv
from shapewright.acting.transforms import FixedPlayers, MapKeys, StageObserver
from shapewright.backend.devices import downloaded
from shapewright.backend.tensors import Values, dotted, values_of
from shapewright.envs.values import Array

_ON_VALUES = (MapKeys, StageObserver, FixedPlayers)


class FlatEnv:
    """Gives what the TorchRL env would, to which a test holds it.

    The leading transforms that only map keys are applied to the values themselves. The rest are
    called as TorchRL calls them, on a TensorDict.
    """

    def __init__(self, env: TransformedEnv) -> None:
        assert isinstance(env.base_env, BatchedEnv)
        self._base, self.nested = env.base_env, env.base_env.nested
        self.fixed_actions = self._base.fixed_actions
        self.device: torch.device | None = self._base.device
        chain: list[Any] = list(cast(Compose, env.transform).transforms)
        self._leading = list(takewhile(lambda each: type(each) in _ON_VALUES, chain))
        self._rest = chain[len(self._leading) :]
        self._rewards = {dotted(key) for key in env.reward_keys if key not in env.state_keys}

    def reset(self, chosen: Array) -> Values:
        """Resets the envs whose flag is set. The others' values mean nothing."""
        flags = torch.as_tensor(chosen, device=self.device)[:, None]
        request = TensorDict({"_reset": flags}, [len(chosen)]) if self._rest else None
        for transform in reversed(self._rest):
            request = transform._reset_env_preprocess(request)
        values = self._base.reset_values(chosen)
        for transform in self._leading:
            if type(transform) is StageObserver:
                transform.observe_reset(values)
            else:
                values = transform.map_values(values)
        if not self._rest:
            return values
        data = self.nested(values)
        for transform in self._rest:
            data = transform._reset(request, data)
        return values_of(data)

    def step(self, now: Values) -> Values:
        """Takes a step with its actions, and returns its `next`."""
        self.send(now)
        return self.receive()

    def send(self, now: Values) -> Values:
        """The first half of `step`. Returns the step as the transforms hand it to the env."""
        sent = self.nested(now) if self._rest else None
        for transform in reversed(self._rest):
            sent = transform._inv_call(sent)
        self._sent = sent, now if sent is None else values_of(sent)
        return self._sent[1]

    def receive(self) -> Values:
        """The second half, in which the env steps."""
        sent, now = self._sent
        values = self._base.step_values(now)
        for transform in self._leading:
            if type(transform) is StageObserver:
                transform.observe_step(now, values)
            else:
                values = transform.map_values(values)
        if not self._rest:
            return values
        data = self.nested(values)
        for transform in self._rest:
            data = transform._step(sent, data)
        return values_of(data)

    def next_start(self, now: Values, after: Values) -> Values:
        """Returns what the next step starts from: `after`, but for the envs that are reset."""
        done = after["done"][:, 0]
        if isinstance(done, Tensor):
            done = downloaded({"done": done})["done"].numpy()
        return self.restarted(self.carried(now, after), done)

    def carried(self, now: Values, after: Values) -> Values:
        """Returns what the next step starts from if no env is reset."""
        return now | {key: value for key, value in after.items() if key not in self._rewards}

    def restarted(self, now: Values, chosen: Array) -> Values:
        """Resets the envs whose flag is set, and returns `now` with their first values."""
        if not (count := np.count_nonzero(chosen)):
            return now
        first = self.reset(chosen)
        if count == len(chosen):
            return now | first
        return now | {key: _where(chosen, new, now.get(key, new)) for key, new in first.items()}


def _where(chosen: Array, new: Any, old: Any) -> Any:
    flags = chosen.reshape(-1, *[1] * (new.ndim - 1))
    if isinstance(new, np.ndarray):
        return np.where(flags, new, old)
    return torch.where(torch.as_tensor(flags, device=new.device), new, old)
