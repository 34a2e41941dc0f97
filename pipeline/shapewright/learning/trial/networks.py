"""Tests one network: its shapes, what its outputs depend on, and its parameters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count

import torch
from torch import Tensor, nn

from shapewright.acting.random_values import random_values, within_unit_range
from shapewright.backend import randomness
from shapewright.component import Network
from shapewright.diagnostics import Diagnostic, Fault, Origin, listing
from shapewright.diagnostics.run_codes import DEAD_INFLUENCE, NOT_TRAINED, WRONG_OUTPUT
from shapewright.learning.modules import build_network
from shapewright.learning.trial.dependence import Dependence, check_determinism, refuse_mixing
from shapewright.learning.trial.memory import refuse_broken_memory
from shapewright.learning.trial.mixers import refuse_broken_mixer
from shapewright.learning.trial.passes import ALIVE, Inputs, Passes, differ
from shapewright.shapes import Axis
from shapewright.usercode.source_lines import describe_error, reporting_build_errors

_TINY = 1e-3
_MAX_LISTED = 4
_NOISES = (0.1, 0.3, 1.0, 1.0, 3.0)


def check_network(network: Network, agents: Axis, *, has_ratio: bool) -> Iterator[Diagnostic]:
    """Tests a fresh copy of a network, and yields warnings up to and including the first error.

    `has_ratio` marks a policy whose loss uses a probability ratio, as PPO's does.
    """
    try:
        rebuilt, module = (_build(network, agents, seed) for seed in (1, 0))
        passes = Passes(module, network, agents)
        inputs, others = _random_batches(passes)
        if not passes(others).isfinite().all():
            wide = others
            inputs, others = _random_batches(passes, unit_range=True)
            _refuse_non_finite(passes, others)
            message = "the outputs are finite for inputs from 0 to 1, "
            message += "but not for all that are declared"
            fix = "declare `low` and `high` of the inputs"
            yield _at_non_finite(WRONG_OUTPUT(message, help=fix).as_warning(), passes, wide)
        alone = passes({key: tensor[-1:] for key, tensor in inputs.items()})
        _refuse_non_finite(passes, inputs)
        dependence = Dependence(passes, inputs, others)
        refuse_mixing(dependence, alone)
        _refuse_unsaved(passes, inputs, rebuilt)
        if network.memory:
            refuse_broken_memory(_with_other_weights(passes), inputs, others)
        if network.role == "mixer":
            refuse_broken_mixer(_with_other_weights(passes), inputs)
        yield from _check_gradients(passes, inputs)
        yield from check_determinism(dependence, has_ratio=has_ratio)
    except Fault as fault:
        yield from fault.diagnostics


def _build(network: Network, agents: Axis, seed: int) -> nn.Module:
    randomness.seed_all(seed)
    notes = [f"`{key}` is given as {how}" for key, how in network.encoders.items()]
    with reporting_build_errors("the network", notes=notes):
        module = build_network(network, agents.size)
    for parameter in module.parameters():
        if parameter.is_floating_point() and (parameter.abs() < _TINY).all():
            nn.init.normal_(parameter, std=0.05)  # a zero layer would hide the layers before it
    return module


def _with_other_weights(passes: Passes) -> list[Passes]:
    """Returns the network and copies with noise on their weights, as training might leave them."""
    variants = [passes]
    for deviation in _NOISES:
        variants.append(replace(passes, module=_build(passes.network, passes.agents, 0)))
        torch.default_generator.manual_seed(len(variants))
        for weight in variants[-1].module.parameters():
            if weight.requires_grad:
                weight.detach().add_(torch.randn_like(weight), alpha=deviation)
    return variants


def _random_batches(passes: Passes, *, unit_range: bool = False) -> tuple[Inputs, Inputs]:
    """Returns two random input batches, of a size no other axis has. The first has dead agents.

    With `unit_range`, unbounded inputs lie in [0, 1].
    """
    specs, agents = dict(passes.network.inputs), passes.agents.size
    if unit_range:
        specs = {key: within_unit_range(spec) for key, spec in specs.items()}
    sizes = {n for spec in specs.values() for n in (*spec.shape, *spec.classes, spec.width)}
    rows = next(n for n in count(7, 2) if n not in {*sizes, agents, passes.network.outputs})
    shape = (rows, agents) if passes.is_team else (rows,)

    def sample(*, all_alive: bool) -> Inputs:
        inputs = {key: random_values(spec, shape) for key, spec in specs.items()}
        if passes.network.memory:  # as at an episode's start
            inputs[[*specs][-1]][-1] = 0
        living = 1 + torch.randperm(rows)[:, None] * (agents - 1) // (rows - 1)
        if passes.is_team:
            inputs[ALIVE] = (torch.rand(shape).argsort(1) < living) | all_alive
        return inputs

    return sample(all_alive=False), sample(all_alive=True)


def _refuse_non_finite(passes: Passes, inputs: Inputs) -> None:
    if (outputs := passes(inputs)).isfinite().all():
        return
    if not outputs.isnan().any():
        fix = "declare an `action_mask`, or use -1e9"
        problem = WRONG_OUTPUT("an output is infinite", help=fix)
    elif passes.is_team and not inputs[ALIVE].all():
        message = "a living agent's outputs are NaN once teammates are dead"
        fix = "a softmax or a mean over nobody is NaN: let every agent read itself"
        problem = DEAD_INFLUENCE(message, help=fix)
    else:
        fix = "a padding mask flags the agents to leave out: `key_padding_mask=~alive`"
        problem = WRONG_OUTPUT("the outputs are NaN", help=fix if passes.is_team else None)
    raise Fault(_at_non_finite(problem, passes, inputs))


def _at_non_finite(problem: Diagnostic, passes: Passes, inputs: Inputs) -> Diagnostic:
    """Returns `problem` with the source line of the first operation that gives NaN, or else inf."""
    operations = passes.recorded(inputs)
    tests = Tensor.isnan, Tensor.isinf
    blamed = [op for test in tests for op in operations if test(op.results[0]).any()]
    origin = blamed[0].origin if blamed else None
    return replace(problem, notes=passes.shape_notes(inputs), origin=origin)


def _refuse_unsaved(passes: Passes, inputs: Inputs, rebuilt: nn.Module) -> None:
    """Raises a Fault if the outputs depend on a tensor that a checkpoint would not save.

    `rebuilt` is a second copy of the network, built with another seed.
    """
    saved = _tensors(passes.module)
    known = set(map(id, saved.values()))
    for operation in passes.recorded(inputs):
        if any(id(weight) not in known for weight in operation.parameters):
            message = "a weight is used that is no parameter of the module, so it is not trained"
            fix = "make it in `__init__`, as an `nn.Parameter` or in an `nn.ModuleList`"
            raise _untrainable(message, fix, operation.origin)
    for name, tensor in _tensors(rebuilt).items():
        tensor.detach().copy_(saved[name].detach())
    if differ(passes(inputs), replace(passes, module=rebuilt)(inputs)):
        message = "with the same weights, a new module gives other outputs, as a loaded one would"
        raise _untrainable(message, "keep each random tensor with `register_buffer`")


def _check_gradients(passes: Passes, inputs: Inputs) -> Iterator[Diagnostic]:
    """Warns of parameters without a gradient. Raises a Fault if the gradients are unusable."""
    outputs = replace(passes, learning=True)(inputs)
    if not outputs.requires_grad and passes.network.role == "mixer":
        return  # such as a sum
    if not outputs.requires_grad:
        raise _untrainable("the outputs depend on no parameter, so nothing can be learnt")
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
        fix = "use it or remove it, or set `requires_grad_(False)`"
        yield NOT_TRAINED(message, help=fix, origin=passes.forward_line)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    return {name.removeprefix("module."): tensor for name, tensor in tensors}


def _untrainable(message: str, fix: str | None = None, origin: Origin | None = None) -> Fault:
    return Fault(replace(NOT_TRAINED(message, help=fix, origin=origin), severity="error"))
