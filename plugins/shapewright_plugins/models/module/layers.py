"""Runs a user's module, which expects one batch axis and float32 inputs."""

import inspect
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from shapewright.component import Call
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRONG_OUTPUT
from shapewright.runtime import bind_target, require_outputs
from shapewright.shapes import AGENT, BATCH, Axis
from shapewright_plugins.models.encoded.layers import Arrange

_KEYWORDS = {
    "alive": (".scope", "a module takes `alive` if, and only if, its model has `scope: team`"),
    "memory": (".memory", "a module takes `memory` if, and only if, it is a policy with `memory`"),
}
"""For each keyword that `forward` may get: the option that decides it, and the rule."""


class Wrapper(nn.Module):
    """Holds a user's module, and gives it float32 inputs, with indices as one-hots.

    `layouts` has each input's name, its shape for one agent, and its number of classes.
    """

    def __init__(self, layouts: Sequence[Any]) -> None:
        super().__init__()
        self.shapes = {layout["name"]: tuple(layout["shape"]) for layout in layouts}
        self._to_float = [Arrange(x["rank"], [], x["classes"], x["start"]) for x in layouts]

    def build(self, call: Call, *arguments: Any, **named: Any) -> None:
        self.module = bind_target(call, dict(self.shapes), *arguments, **named)()
        if not isinstance(self.module, nn.Module):
            message = (
                f"`{call.target}` returns a `{type(self.module).__name__}`, not an `nn.Module`"
            )
            raise Fault(CANNOT_BUILD(message, ".target"))

    def arguments(self, inputs: Sequence[Tensor], rows: Sequence[int]) -> list[Tensor]:
        """Returns contiguous float32 copies, since the module may change them or call `view`."""
        return [
            convert(x).reshape(*rows, *shape).clone(memory_format=torch.contiguous_format)
            for convert, x, shape in zip(self._to_float, inputs, self.shapes.values(), strict=True)
        ]


class UserNetwork(Wrapper):
    """Wraps a user's module so that it accepts any leading axes, and checks its outputs."""

    def __init__(
        self,
        target: str,
        args: dict[str, Any],
        inputs: Sequence[Any],
        outputs: int,
        scope: str,
        memory: int = 0,
        extra_outputs: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(inputs[:-1] if memory else inputs)
        self.build(Call(target=target, args=args, key=".target"), outputs)
        self._rank, self._memory = inputs[0]["rank"], memory
        self._widths = {"outputs": outputs, **(extra_outputs or {})}
        self._widths |= {"memory": memory} if memory else {}
        is_given = {"alive": scope == "team", "memory": bool(memory)}
        _require_forward(self.module, target, [*self.shapes], [k for k in is_given if is_given[k]])

    def forward(self, *inputs: Tensor, alive: Tensor | None = None) -> Tensor:
        """Returns the module's outputs, extra outputs and next memory, joined on the last axis."""
        leading, width = inputs[0].shape[: inputs[0].ndim - self._rank], sum(self._widths.values())
        rows = [prod(leading)] if alive is None else [prod(leading[:-1]), leading[-1]]
        if not (torch.compiler.is_exporting() or rows[0]):
            return inputs[0].new_zeros(*leading, width, dtype=torch.float32)
        keywords = {}
        if self._memory:
            inputs, memory = inputs[:-1], inputs[-1].reshape(*rows, self._memory)
            keywords["memory"] = memory.clone(memory_format=torch.contiguous_format)
        if alive is not None:  # with nobody alive, a masked mean or softmax would be NaN
            keywords["alive"] = (alive | ~alive.any(-1, keepdim=True)).reshape(rows)
        parts = self._checked(self.module(*self.arguments(inputs, rows), **keywords), rows)
        joined = (torch.cat(parts, -1) if parts[1:] else parts[0]).reshape(*leading, width)
        return joined if alive is None else torch.where(alive[..., None], joined, 0)

    def _checked(self, result: object, rows: Sequence[int]) -> list[Tensor]:
        axes = [*map(Axis, (BATCH, AGENT), rows)]
        if len(self._widths) == 1:  # a critic may share the policy's class, and so its dict
            outputs = result.get("outputs") if isinstance(result, Mapping) else result
            return [require_outputs(outputs, [*axes, Axis("outputs", self._widths["outputs"])])]
        if not isinstance(result, Mapping) or result.keys() != self._widths.keys():
            actual = f"a `{type(result).__name__}`"
            if isinstance(result, Mapping):
                actual = f"the keys {listing(map(str, result))}" if result else "no keys"
            message = f"the network returns {actual}, not a dict of {listing(self._widths)}"
            fix = "return exactly those, and declare any other in `extra_outputs`"
            raise Fault(WRONG_OUTPUT(message, help=fix))
        return [
            require_outputs(result[name], [*axes, Axis(name, width)], name)
            for name, width in self._widths.items()
        ]


def _require_forward(module: nn.Module, target: str, names: list[str], keywords: list[str]) -> None:
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*names, **dict.fromkeys(keywords))
    except TypeError as error:
        arguments = listing(names) + (f", and the keyword {listing(keywords)}" if keywords else "")
        message = f"the `forward` of `{target}` cannot take {arguments}: {error}"
        for keyword, (option, rule) in _KEYWORDS.items():
            if (keyword in keywords) != (keyword in signature.parameters):
                raise Fault(CANNOT_BUILD(message, ".target", option, help=rule)) from None
        fix = "take `*inputs`; or, if this is a critic, set `model.critic` to another model"
        raise Fault(CANNOT_BUILD(message, ".target", help=fix)) from None
