"""Runs a user's module, which expects one batch axis and float32 inputs."""

import inspect
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from shapewright.component import Call
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import bind_target, require_outputs
from shapewright.shapes import AGENT, BATCH, Axis
from shapewright_plugins.models.encoded.layers import Arrange


class UserNetwork(nn.Module):
    """Wraps a user's module so that it accepts any leading axes, and checks its outputs."""

    def __init__(
        self, target: str, args: dict[str, Any], inputs: Sequence[Any], outputs: int, scope: str
    ) -> None:
        super().__init__()
        shapes = {layout["name"]: tuple(layout["shape"]) for layout in inputs}
        call = Call(target=target, args=args, key=".target")
        self.module = bind_target(call, dict(shapes), outputs)()
        if not isinstance(self.module, nn.Module):
            message = f"`{target}` returns a `{type(self.module).__name__}`, not an `nn.Module`"
            raise Fault(CANNOT_BUILD(message, ".target"))
        _require_forward(self.module, target, list(shapes), is_team=scope == "team")
        self._to_float = [Arrange(x["rank"], [], x["classes"], x["start"]) for x in inputs]
        self._shapes, self._outputs = list(shapes.values()), outputs

    def forward(self, *inputs: Tensor, alive: Tensor | None = None) -> Tensor:
        flat: list[Tensor] = [convert(x) for convert, x in zip(self._to_float, inputs, strict=True)]
        leading = flat[0].shape[:-1]
        rows = [prod(leading)] if alive is None else [prod(leading[:-1]), leading[-1]]
        if not (torch.compiler.is_exporting() or rows[0]):
            return flat[0].new_zeros(*leading, self._outputs)
        # Contiguous copies, since the module may change its inputs in place or call `view`.
        arguments = [
            x.reshape(*rows, *shape).clone(memory_format=torch.contiguous_format)
            for x, shape in zip(flat, self._shapes, strict=True)
        ]
        axes = [*map(Axis, (BATCH, AGENT), rows), Axis("outputs", self._outputs)]
        if alive is None:
            return require_outputs(self.module(*arguments), axes).reshape(*leading, self._outputs)
        # With nobody alive, a masked mean or softmax would be NaN.
        living = (alive | ~alive.any(-1, keepdim=True)).reshape(rows)
        outputs = require_outputs(self.module(*arguments, alive=living), axes)
        return torch.where(alive[..., None], outputs.reshape(*leading, self._outputs), 0)


def _require_forward(module: nn.Module, target: str, names: list[str], *, is_team: bool) -> None:
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*names, **{"alive": None} if is_team else {})
    except TypeError as error:
        arguments = f"{listing(names)}, and the keyword `alive`" if is_team else listing(names)
        message = f"the `forward` of `{target}` cannot take {arguments}: {error}"
        if is_team != ("alive" in signature.parameters):
            fix = "a module takes `alive` if, and only if, its model has `scope: team`"
            raise Fault(CANNOT_BUILD(message, ".target", ".scope", help=fix)) from None
        fix = "take `*inputs`; or, if this is a critic, set `model.critic` to another model"
        raise Fault(CANNOT_BUILD(message, ".target", help=fix)) from None
