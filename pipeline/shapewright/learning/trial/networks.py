"""The trial of one network: its shapes, what its outputs depend on, and its parameters."""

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
from shapewright.diagnostics.module_codes import DEAD_INFLUENCE, MIXES_ROWS, UNSTEADY, WRONG_OUTPUT
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.learning.networks import built
from shapewright.learning.trial.dependence import Dependence
from shapewright.learning.trial.parameters import refuse_unsaved, untrained
from shapewright.learning.trial.passes import ALIVE, Inputs, Passes, differ
from shapewright.learning.trial.source_lines import described, line_of_error
from shapewright.shapes import Axis, Spec

_OTHER_KERNELS = 2e-3
"""The difference that may come of rounding between batches of two sizes."""
_TINY = 1e-3


def tried(network: Network, agents: Axis, *, has_ratio: bool) -> Iterator[Diagnostic]:
    """Yields a new copy's warnings, and stops at its first error. PPO's policy `has_ratio`."""
    try:
        rebuilt, module = (_built(network, agents, seed) for seed in (1, 0))
        passes = Passes(module, network, agents)
        inputs, others = _random_inputs(passes), _all_alive(_random_inputs(passes))
        if not passes(others).isfinite().all():
            narrow = replace(passes, network=_with_unit_ranges(network))
            wide, inputs, others = (
                others,
                _random_inputs(narrow),
                _all_alive(_random_inputs(narrow)),
            )
            _refuse_non_finite(passes, others)
            message = (
                "the outputs are finite for inputs from 0 to 1, but not for all that are declared"
            )
            fix = "declare `low` and `high` of the inputs"
            yield _at_non_finite(WRONG_OUTPUT(message, help=fix).as_warning(), passes, wide)
        alone = passes({key: each[-1:] for key, each in inputs.items()})
        _refuse_non_finite(passes, inputs)
        dependence = Dependence(passes, inputs, others)
        _refuse_mixing(dependence, alone)
        refuse_unsaved(passes, inputs, rebuilt)
        yield from untrained(passes, inputs)
        yield from _unsteadiness(dependence, has_ratio=has_ratio)
    except Fault as fault:
        yield from fault.diagnostics


def _built(network: Network, agents: Axis, seed: int) -> nn.Module:
    randomness.seed_all(seed)
    try:
        module = built(network, agents.size)
    except Fault:
        raise
    except Exception as error:
        message = f"the network cannot be built: {described(error)}"
        notes = [f"`{key}` is given as {how}" for key, how in network.encoders.items()]
        raise Fault(CANNOT_BUILD(message, notes=notes, origin=line_of_error(error))) from error
    for parameter in module.parameters():
        if parameter.is_floating_point() and (parameter.abs() < _TINY).all():
            nn.init.normal_(parameter, std=0.05)  # or it would hide what lies before it
    return module


def _random_inputs(passes: Passes) -> Inputs:
    """Returns a batch whose size no other axis has. In its rows, from one agent to all live."""
    network, agents = passes.network, passes.agents.size
    sizes = {n for s in network.inputs.values() for n in (*s.shape, *s.classes, s.width)}
    rows = next(size for size in count(7, 2) if size not in {*sizes, agents, network.outputs})
    shape = (rows, agents) if passes.is_team else (rows,)
    inputs = {key: random_values(spec, shape) for key, spec in network.inputs.items()}
    living = 1 + torch.randperm(rows)[:, None] * (agents - 1) // (rows - 1)
    return inputs | ({ALIVE: torch.rand(shape).argsort(1) < living} if passes.is_team else {})


def _all_alive(inputs: Inputs) -> Inputs:
    return {key: torch.ones_like(x) if key == ALIVE else x for key, x in inputs.items()}


def _with_unit_ranges(network: Network) -> Network:
    """Many envs declare no bounds, and give only positive numbers."""

    def narrowed(spec: Spec) -> Spec:
        is_unbounded = spec.kind == "continuous" and None in (spec.low, spec.high)
        return replace(spec, low=0, high=1) if is_unbounded else spec

    return network.model_copy(
        update={"inputs": {k: narrowed(s) for k, s in network.inputs.items()}}
    )


def _refuse_non_finite(passes: Passes, inputs: Inputs) -> None:
    if (outputs := passes(inputs)).isfinite().all():
        return
    if not outputs.isnan().any():
        found = WRONG_OUTPUT("an output is infinite", help="declare an `action_mask`, or use -1e9")
    elif passes.is_team and not inputs[ALIVE].all():
        message = "a living agent's outputs are NaN once teammates are dead"
        fix = "a softmax or a mean over nobody is NaN: let every agent read itself"
        found = DEAD_INFLUENCE(message, help=fix)
    else:
        fix = "a padding mask flags those to leave out: `key_padding_mask=~alive`"
        found = WRONG_OUTPUT("the outputs are NaN", help=fix if passes.is_team else None)
    raise Fault(_at_non_finite(found, passes, inputs))


def _at_non_finite(found: Diagnostic, passes: Passes, inputs: Inputs) -> Diagnostic:
    """Points at the first operation that gives NaN or, if none does, an infinite number."""
    operations = passes.recorded(inputs)
    blamed = [
        o for test in (Tensor.isnan, Tensor.isinf) for o in operations if test(o.results[0]).any()
    ]
    return replace(found, notes=passes.shapes(inputs), origin=blamed[0].origin if blamed else None)


def _refuse_mixing(dependence: Dependence, alone: Tensor) -> None:
    """`alone` are the last row's outputs in a batch of its own."""
    passes, inputs = dependence.passes, dependence.inputs
    if differ(outputs := passes(inputs), passes(inputs)):
        message = "the network gives other outputs for the same inputs, so it keeps a state"
        fix = "for a memory, use `model=gru` or `model=lstm`; for noise, torch's own generator"
        raise Fault(MIXES_ROWS(message, help=fix))
    alike = dependence.from_alike()
    for each in (dependence, *[alike] * bool(passes(alike.inputs).isfinite().all())):
        if found := each.on_other_rows() or each.on_the_dead():
            raise Fault(found)
    if differ(outputs[-1:], alone, _OTHER_KERNELS) and not passes.draws(inputs):
        message = "a row's outputs depend on its place along axis 0, or on that axis's size"
        fix = "a position's encoding, or a count, belongs to another axis"
        raise Fault(MIXES_ROWS(message, notes=passes.shapes(inputs), help=fix))


def _unsteadiness(acting: Dependence, *, has_ratio: bool) -> Iterator[Diagnostic]:
    """Warns of what is random, and of what differs between acting and learning."""
    inputs, passes = acting.inputs, replace(acting.passes, learning=True)
    if acting.passes.draws(inputs):
        fix = "give `F.dropout` the argument `training=self.training`"
        if has_ratio:
            message = "the policy draws random numbers as it acts, so its ratio is never 1"
            raise Fault(replace(UNSTEADY(message, help=fix), severity="error"))
        message = "the network draws random numbers as it acts, so even its greedy action is random"
        yield UNSTEADY(message, help=fix)
    if differ(passes(inputs), passes(inputs)):
        return  # it changes as it learns, as a spectral norm does, so nothing can be compared
    if has_ratio and passes.draws(inputs):
        message = "dropout has no effect in this policy, which is updated in evaluation mode"
        yield UNSTEADY(message, help="set `dropout=0`, also in a transformer's layers")
    learning, fix = replace(acting, passes=passes), "use `nn.LayerNorm` or `nn.GroupNorm`"
    has_batch_norm = any(isinstance(each, _BatchNorm) for each in passes.module.modules())
    if not has_batch_norm and (found := learning.on_other_rows()):
        message = "in training mode, the network takes statistics of its batch"
        yield UNSTEADY(message, help=fix, origin=found.origin)
    elif found := learning.on_the_dead():
        message = "as it learns, the network takes statistics that count the dead"
        yield UNSTEADY(message, help=fix, origin=found.origin)
