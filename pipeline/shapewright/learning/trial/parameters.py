"""Finds out whether all that a network's outputs rest on is trained, and is saved."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from shapewright.diagnostics import Diagnostic, Fault, Origin, listing
from shapewright.diagnostics.module_codes import NOT_TRAINED, WRONG_OUTPUT
from shapewright.learning.trial.passes import Inputs, Passes, differ
from shapewright.learning.trial.source_lines import described

_NAMED = 4


def refuse_unsaved(passes: Passes, inputs: Inputs, rebuilt: nn.Module) -> None:
    """Raises a Fault unless another build, given the weights, has the same outputs."""
    own = _tensors(passes.module)
    known = set(map(id, own.values()))
    for operation in passes.recorded(inputs):
        if any(id(each) not in known for each in operation.parameters):
            message = "a weight is used that is no parameter of the module, so it is not trained"
            fix = "make it in `__init__`, as an `nn.Parameter` or in an `nn.ModuleList`"
            raise _refusal(message, fix, operation.origin)
    for name, tensor in _tensors(rebuilt).items():
        tensor.detach().copy_(own[name].detach())
    if differ(passes(inputs), replace(passes, module=rebuilt)(inputs)):
        message = "with the same weights, a new module gives other outputs, as a loaded one would"
        raise _refusal(message, "keep each random tensor with `register_buffer`")


def untrained(passes: Passes, inputs: Inputs) -> Iterator[Diagnostic]:
    """Warns of parameters that get no gradient. Raises a Fault if the gradients are of no use."""
    outputs = replace(passes, learning=True)(inputs)
    if not outputs.requires_grad:
        raise _refusal("the outputs depend on no parameter, so nothing can be learnt")
    try:
        outputs.backward(torch.randn_like(outputs))
    except RuntimeError as error:
        raise Fault(WRONG_OUTPUT(f"the backward pass fails: {described(error)}")) from error
    gradients = {name: w.grad for name, w in _tensors(passes.module).items() if w.requires_grad}
    for name, gradient in gradients.items():
        if gradient is not None and not gradient.to_dense().isfinite().all():
            message = f"the gradient of `{name}` is not finite"
            fix = "look for a root or a norm of 0, and for a softmax over nobody"
            raise Fault(WRONG_OUTPUT(message, notes=passes.shapes(inputs), help=fix))
    if idle := [name for name, gradient in gradients.items() if gradient is None]:
        more = f", and {len(idle) - _NAMED} more" * (len(idle) > _NAMED)
        message = f"no gradient reaches {listing(idle[:_NAMED])}{more}"
        yield NOT_TRAINED(message, help="use it or remove it, or set `requires_grad_(False)`")


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Returns what a checkpoint keeps, by the names that the user has given."""
    found = chain(module.named_parameters(), module.named_buffers())
    return {name.removeprefix("module."): tensor for name, tensor in found}


def _refusal(message: str, fix: str | None = None, origin: Origin | None = None) -> Fault:
    return Fault(replace(NOT_TRAINED(message, help=fix, origin=origin), severity="error"))
