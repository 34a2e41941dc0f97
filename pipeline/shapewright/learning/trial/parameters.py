"""Checks that every tensor on which a network's outputs depend is trained and saved."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from shapewright.diagnostics import Diagnostic, Fault, Origin, listing
from shapewright.diagnostics.module_codes import NOT_TRAINED, WRONG_OUTPUT
from shapewright.learning.trial.passes import Inputs, Passes, differ
from shapewright.usercode.source_lines import describe_error

_MAX_LISTED = 4


def refuse_unsaved(passes: Passes, inputs: Inputs, rebuilt: nn.Module) -> None:
    """Raises a Fault unless `rebuilt`, once given the same weights, has the same outputs."""
    saved = _tensors(passes.module)
    known = set(map(id, saved.values()))
    for operation in passes.recorded(inputs):
        if any(id(weight) not in known for weight in operation.parameters):
            message = "a weight is used that is no parameter of the module, so it is not trained"
            fix = "make it in `__init__`, as an `nn.Parameter` or in an `nn.ModuleList`"
            raise _error(message, fix, operation.origin)
    for name, tensor in _tensors(rebuilt).items():
        tensor.detach().copy_(saved[name].detach())
    if differ(passes(inputs), replace(passes, module=rebuilt)(inputs)):
        message = "with the same weights, a new module gives other outputs, as a loaded one would"
        raise _error(message, "keep each random tensor with `register_buffer`")


def check_gradients(passes: Passes, inputs: Inputs) -> Iterator[Diagnostic]:
    """Warns of parameters without a gradient. Raises a Fault if the gradients are unusable."""
    outputs = replace(passes, learning=True)(inputs)
    if not outputs.requires_grad:
        raise _error("the outputs depend on no parameter, so nothing can be learnt")
    try:
        outputs.backward(torch.randn_like(outputs))
    except RuntimeError as error:
        raise Fault(WRONG_OUTPUT(f"the backward pass fails: {describe_error(error)}")) from error
    gradients = {name: w.grad for name, w in _tensors(passes.module).items() if w.requires_grad}
    for name, gradient in gradients.items():
        if gradient is not None and not gradient.to_dense().isfinite().all():
            message = f"the gradient of `{name}` is not finite"
            fix = "look for a root or a norm of 0, and for a softmax over nobody"
            raise Fault(WRONG_OUTPUT(message, notes=passes.shape_notes(inputs), help=fix))
    if unused := [name for name, gradient in gradients.items() if gradient is None]:
        more = f", and {len(unused) - _MAX_LISTED} more" if len(unused) > _MAX_LISTED else ""
        message = f"no gradient reaches {listing(unused[:_MAX_LISTED])}{more}"
        yield NOT_TRAINED(message, help="use it or remove it, or set `requires_grad_(False)`")


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Returns the tensors that a checkpoint saves, under the user's names for them."""
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {name.removeprefix("module."): tensor for name, tensor in tensors}


def _error(message: str, fix: str | None = None, origin: Origin | None = None) -> Fault:
    return Fault(replace(NOT_TRAINED(message, help=fix, origin=origin), severity="error"))
