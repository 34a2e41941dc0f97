"""Transforms as functions of a step's values and an explicit state, independent of any env."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.backend.tensors import Values, discard, leaves, where_envs
from shapewright.building import plain_partial
from shapewright.shapes.keys import LAST_ACTION, nested


class StepTransform(nn.Module):
    """Transforms one step of all envs. Values are arrays or tensors, by dotted key.

    A stateless transform overrides only `forward`. A transform that remembers earlier steps
    overrides `reset` and `step`, which take its state and return the new state. The state is None
    before the first reset. No method may modify the values that it is given.
    """

    @property
    def is_stateless(self) -> bool:
        return type(self).step is StepTransform.step

    @property
    def has_fixed_state(self) -> bool:
        """Whether the state is None, or tensors that are always nested alike, as a graph needs."""
        return self.is_stateless

    def forward(self, values: Values) -> Values:
        """Returns the transformed values. It must skip missing keys, such as other groups'."""
        return values

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        """Returns the new state and transformed values. `reset_mask` is True where envs reset."""
        return state, self.forward(values)

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        """Transforms an env step's result, `values`. Returns the new state and the new values.

        `before` holds the observations and actions that led to this result.
        """
        return state, self.forward(values)

    def inverse(self, values: Values) -> Values:
        """Transforms the actions on their way from the policy to the env."""
        return values

    def apply_to(self, data: TensorDictBase) -> TensorDictBase:
        """Applies `forward` to a TensorDict with any batch axes, in place."""
        before = leaves(data)
        after = self.forward(before)
        for key in before.keys() - after.keys():
            discard(data, key)
        for key, tensor in after.items():
            if tensor is not before.get(key):
                data.set(nested(key), tensor)
        return data


class MapKeys(StepTransform):
    """Replaces the tensor of each given key by a function of that tensor."""

    def __init__(self, functions: Mapping[str, Callable[[Tensor], Tensor]]) -> None:
        super().__init__()
        self.functions = {key: plain_partial(function) for key, function in functions.items()}

    def forward(self, values: Values) -> Values:
        return values | {
            key: function(torch.as_tensor(values[key]))
            for key, function in self.functions.items()
            if key in values
        }


class StackFrames(StepTransform):
    """Replaces each given key by a function of its last `n` values, oldest first.

    The state is the list of the `n - 1` earlier frames. A reset fills it with the first frame.
    """

    has_fixed_state = True

    def __init__(self, functions: Mapping[str, Callable[[list[Tensor]], Tensor]], n: int) -> None:
        super().__init__()
        self.functions, self.n = {key: plain_partial(join) for key, join in functions.items()}, n

    def join(self, frames: Sequence[Values]) -> Values:
        """Takes `n` steps' values, oldest first. Returns the last, with the chosen keys stacked."""
        return frames[-1] | {
            key: function([torch.as_tensor(frame[key]) for frame in frames])
            for key, function in self.functions.items()
            if key in frames[-1]
        }

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        first = self._frame(values)
        earlier = [where_envs(reset_mask, first, frame) for frame in state or [{}] * (self.n - 1)]
        return earlier, self.join([*earlier, values])

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        return [*state, self._frame(values)][1:], self.join([*state, values])

    def _frame(self, values: Values) -> Values:
        return {key: torch.as_tensor(values[key]) for key in self.functions}


class LastAction(StepTransform):
    """Adds `GROUP.last_action`: each agent's previous action, or zeros if it has taken none.

    `encoders` has, by group, the function that turns an action into `widths[group]` floats.
    """

    has_fixed_state = True

    def __init__(
        self, encoders: Mapping[str, Callable[[Tensor], Tensor]], widths: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.encoders, self.widths = dict(encoders), dict(widths)

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        zeros = {
            f"{group}.{LAST_ACTION}": reset_mask.new_zeros(
                *values[f"{group}.mask"].shape, width, dtype=torch.float32
            )
            for group, width in self.widths.items()
        }
        state = where_envs(reset_mask, zeros, state or {})
        return state, values | state

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        state = dict(state)
        for group, encode in self.encoders.items():
            key, alive = f"{group}.{LAST_ACTION}", torch.as_tensor(before[f"{group}.mask"])
            if (action := before.get(f"{group}.action")) is not None:
                acts = alive & torch.as_tensor(before.get(f"{group}.acting", alive))
                kept = state[key] * alive[..., None]  # while it waits for its turn
                state[key] = torch.where(acts[..., None], encode(torch.as_tensor(action)), kept)
        return state, values | state
