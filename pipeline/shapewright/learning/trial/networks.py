"""Tests one network: its shapes, what its outputs depend on, and its parameters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shapewright.acting.random_values import random_values
from shapewright.backend import randomness
from shapewright.component import Network
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.module_codes import (
    DEAD_INFLUENCE,
    MIXES_ROWS,
    NOT_DETERMINISTIC,
    WRONG_OUTPUT,
)
from shapewright.learning.networks import build_network
from shapewright.learning.trial.dependence import Dependence
from shapewright.learning.trial.parameters import check_gradients, refuse_unsaved
from shapewright.learning.trial.passes import ALIVE, Inputs, Passes, differ
from shapewright.shapes import Axis
from shapewright.usercode.source_lines import reporting_build_errors

_BATCH_ROUNDING = 2e-3
"""The tolerance for rounding errors between batches of two sizes."""
_TINY = 1e-3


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
        _refuse_mixing(dependence, alone)
        refuse_unsaved(passes, inputs, rebuilt)
        yield from check_gradients(passes, inputs)
        yield from _check_determinism(dependence, has_ratio=has_ratio)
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


def _random_batches(passes: Passes, *, unit_range: bool = False) -> tuple[Inputs, Inputs]:
    """Returns two batches of a size that no other axis has. Only the first has dead agents.

    With `unit_range`, unbounded inputs lie in [0, 1], as many envs give only positive values.
    """
    specs, agents = dict(passes.network.inputs), passes.agents.size
    for key, spec in specs.items():
        if unit_range and spec.kind == "continuous" and None in (spec.low, spec.high):
            specs[key] = replace(spec, low=0, high=1)
    sizes = {n for spec in specs.values() for n in (*spec.shape, *spec.classes, spec.width)}
    rows = next(n for n in count(7, 2) if n not in {*sizes, agents, passes.network.outputs})
    shape = (rows, agents) if passes.is_team else (rows,)

    def sample(*, all_alive: bool) -> Inputs:
        inputs = {key: random_values(spec, shape) for key, spec in specs.items()}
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
    """Points `problem` at the first operation that returns NaN or, if none does, infinity."""
    operations = passes.recorded(inputs)
    tests = Tensor.isnan, Tensor.isinf
    blamed = [op for test in tests for op in operations if test(op.results[0]).any()]
    origin = blamed[0].origin if blamed else None
    return replace(problem, notes=passes.shape_notes(inputs), origin=origin)


def _refuse_mixing(dependence: Dependence, alone: Tensor) -> None:
    """Raises a Fault if rows or dead agents leak. `alone` is the last row's output by itself."""
    passes, inputs = dependence.passes, dependence.inputs
    if differ(outputs := passes(inputs), passes(inputs)):
        message = "the network gives other outputs for the same inputs, so it keeps a state"
        fix = "for a memory, use `model=gru` or `model=lstm`; for noise, torch's own generator"
        raise Fault(MIXES_ROWS(message, help=fix))
    alike = dependence.with_equal_rows()
    for test in [dependence, alike] if passes(alike.inputs).isfinite().all() else [dependence]:
        if problem := test.on_other_rows() or test.on_dead_agents():
            raise Fault(problem)
    if differ(outputs[-1:], alone, _BATCH_ROUNDING) and not passes.is_stochastic(inputs):
        message = "a row's outputs depend on its place along axis 0, or on that axis's size"
        fix = "a position's encoding, or a count, belongs to another axis"
        raise Fault(MIXES_ROWS(message, notes=passes.shape_notes(inputs), help=fix))


def _check_determinism(acting: Dependence, *, has_ratio: bool) -> Iterator[Diagnostic]:
    """Warns of random outputs, and of outputs that differ between acting and learning."""
    inputs, passes = acting.inputs, replace(acting.passes, learning=True)
    if acting.passes.is_stochastic(inputs):
        fix = "give `F.dropout` the argument `training=self.training`"
        if has_ratio:
            message = "the policy draws random numbers as it acts, so its ratio is never 1"
            raise Fault(replace(NOT_DETERMINISTIC(message, help=fix), severity="error"))
        message = "the network draws random numbers as it acts, so even its greedy action is random"
        yield NOT_DETERMINISTIC(message, help=fix)
    if differ(passes(inputs), passes(inputs)):
        return  # every training pass changes the network, as a spectral norm does
    if has_ratio and passes.is_stochastic(inputs):
        message = "dropout has no effect in this policy, which is updated in evaluation mode"
        yield NOT_DETERMINISTIC(message, help="set `dropout=0`, also in a transformer's layers")
    learning, fix = replace(acting, passes=passes), "use `nn.LayerNorm` or `nn.GroupNorm`"
    has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in passes.module.modules())
    if not has_batch_norm and (problem := learning.on_other_rows()):
        message = "in training mode, the network takes statistics of its batch"
        yield NOT_DETERMINISTIC(message, help=fix, origin=problem.origin)
    elif problem := learning.on_dead_agents():
        message = "as it learns, the network takes statistics that include dead agents"
        yield NOT_DETERMINISTIC(message, help=fix, origin=problem.origin)
