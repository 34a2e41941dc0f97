"""The trial of one network: its shapes, what its outputs depend on, and its gradients."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor, nn

from shapewright.component import Network
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.module_codes import (
    DEAD_INFLUENCE,
    MIXES_ROWS,
    NOT_TRAINED,
    UNSTEADY_UNDER_PPO,
    WRONG_OUTPUT,
)
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import randomness
from shapewright.runtime.policies.networks import built, require_outputs
from shapewright.runtime.random_values import random_values
from shapewright.runtime.trial.operations import Operation, Recorder, where_they_meet
from shapewright.runtime.trial.source_lines import described, line_of_error
from shapewright.shapes import BATCH, Axis

Inputs = Mapping[str, Tensor]
_ALIVE = "alive"
_ROUNDING, _OTHER_KERNELS = 1e-4, 2e-3
"""The differences, as shares of the largest output, that come of rounding: in a batch of the same
size, and in one of another."""


class NetworkTrial:
    """Tries a new copy of a planned network. With `has_ratio` it is for PPO."""

    def __init__(self, network: Network, agents: Axis, *, has_ratio: bool) -> None:
        self._network, self._agents, self._has_ratio = network, agents, has_ratio
        self._is_team = network.scope == "team"
        sizes = {
            n for spec in network.inputs.values() for n in (*spec.shape, *spec.classes, spec.width)
        }
        sizes |= {agents.size, network.outputs}
        self._rows = next(size for size in count(7, 2) if size not in sizes)

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Yields warnings, and stops at the first error."""
        randomness.seed_all(0)
        try:
            self._module = self._built()
            self._inputs = self._random_inputs()
            self._others = self._with_everyone_alive(self._random_inputs())
            everyone = self._with_everyone_alive(self._inputs)
            if not self._outputs(everyone).isfinite().all():
                message = "on random inputs the network gives NaN, so it cannot be tried further"
                fix = "declare `low` and `high` of the inputs, if it relies on them"
                yield WRONG_OUTPUT(message, notes=self._shapes(everyone), help=fix).as_warning()
                return
            alone = self._outputs({key: each[-1:] for key, each in self._inputs.items()})
            self._refuse_nan_of_the_dead()
            self._refuse_mixed_rows(alone)
            self._refuse_influence_of_the_dead()
            yield from self._untrained_parameters()
            yield from self._unsteadiness() if self._has_ratio else ()
        except Fault as fault:
            yield from fault.diagnostics

    def _built(self) -> nn.Module:
        try:
            module = built(self._network, self._agents.size)
        except Fault:
            raise
        except Exception as error:
            message = f"the network cannot be built: {described(error)}"
            notes = [f"`{key}` is given as {how}" for key, how in self._network.encoders.items()]
            raise Fault(CANNOT_BUILD(message, notes=notes, origin=line_of_error(error))) from error
        for parameter in module.parameters():
            if parameter.is_floating_point() and not parameter.any():
                nn.init.normal_(parameter, std=0.05)  # zeros would hide what lies before them
        return module

    def _random_inputs(self) -> dict[str, Tensor]:
        rows = (self._rows, self._agents.size) if self._is_team else (self._rows,)
        inputs = {key: random_values(spec, rows) for key, spec in self._network.inputs.items()}
        if self._is_team:  # in each row from one agent to all
            living = 1 + torch.randperm(self._rows)[:, None] * (rows[-1] - 1) // (self._rows - 1)
            inputs[_ALIVE] = torch.rand(rows).argsort(1) < living
        return inputs

    def _with_everyone_alive(self, inputs: Inputs) -> Inputs:
        return {**inputs, _ALIVE: torch.ones_like(inputs[_ALIVE])} if self._is_team else inputs

    def _call(self, inputs: Inputs, *, learning: bool = False) -> Tensor:
        """Returns the outputs, with zeros for the dead. Any random draws are the same each time."""
        named = {_ALIVE: inputs[_ALIVE].clone()} if self._is_team else {}
        torch.default_generator.manual_seed(0)
        with torch.set_grad_enabled(learning):
            result = self._module(*(inputs[key].clone() for key in self._network.inputs), **named)
            width = Axis("outputs", self._network.outputs + self._network.memory)
            outputs = require_outputs(result, [*self._batch_axes(inputs), width])
            return torch.where(inputs[_ALIVE][..., None], outputs, 0) if self._is_team else outputs

    def _outputs(self, inputs: Inputs, *, learning: bool = False) -> Tensor:
        """Returns what `_call` does, or raises a Fault at the line that is to blame."""
        try:
            return self._call(inputs, learning=learning)
        except Fault as fault:
            found = fault.diagnostics[0]
            last = [each for each in self._recorded(inputs) if each.line][-1:]
            found = replace(found, origin=last[0].origin if last else None)
        except Exception as error:
            found = WRONG_OUTPUT(
                f"the network fails: {described(error)}", origin=line_of_error(error)
            )
            if isinstance(error, TypeError) and "forward()" in str(error):
                arguments = f"{len(self._network.inputs)} inputs" + " and `alive`" * self._is_team
                fix = f"`forward` is given {arguments}; `model.critic` can be another model"
                found = replace(found, help=fix)
        found = replace(found, notes=self._shapes(inputs))
        ones = [str(axis) for axis in self._batch_axes(inputs) if axis.size == 1]
        for each in self._recorded(inputs) if ones else ():
            if each.name == "squeeze" and each.arguments == 1:
                label, fix = f"this also removes {listing(ones)}", "name the axis: `squeeze(-1)`"
                raise Fault(replace(found, origin=each.origin, label=label, help=fix))
        raise Fault(found)

    def _recorded(self, inputs: Inputs) -> list[Operation]:
        """Returns the operations of a pass, as far as it gets."""
        with suppress(Exception), Recorder() as recorder:
            self._call(inputs)
        return recorder.operations

    def _refuse_nan_of_the_dead(self) -> None:
        if self._is_team and not self._outputs(self._inputs).isfinite().all():
            message = "a living agent's outputs are NaN once teammates are dead"
            fix = "a softmax or a mean over nobody is NaN: let every agent read itself"
            made = [o for o in self._recorded(self._inputs) if o.results[0].isnan().any()]
            raise Fault(DEAD_INFLUENCE(message, help=fix, origin=made[0].origin if made else None))

    def _refuse_mixed_rows(self, alone: Tensor) -> None:
        outputs, batch = self._outputs(self._inputs), self._batch_axes(self._inputs)[0]
        is_random = self._has_drawn()
        if _differ(outputs, self._outputs(self._inputs), _ROUNDING):
            message = "the network gives other outputs for the same inputs, so it keeps a state"
            raise Fault(MIXES_ROWS(message, help="for a memory, use `model=gru` or `model=lstm`"))
        is_odd = torch.arange(self._rows) % 2 == 1
        for changed in (is_odd, ~is_odd):
            if key := self._influential(changed, [*self._inputs]):
                message = f"along axis 0, `{batch}`, one row of `{key}` changes another's outputs"
                fix = "use `batch_first=True`, or another axis for a softmax, a sum or a norm"
                raise Fault(self._at_meeting(MIXES_ROWS(message, help=fix), key, changed))
        if not is_random and _differ(outputs[-1:], alone, _OTHER_KERNELS):
            message = f"a row's outputs are other ones in a batch of 1 than along `{batch}`"
            fix = "use neither the size of axis 0 nor a row's place on it"
            raise Fault(MIXES_ROWS(message, notes=self._shapes(self._inputs), help=fix))

    def _refuse_influence_of_the_dead(self) -> None:
        dead = ~self._inputs[_ALIVE] if self._is_team else None
        if dead is not None and (key := self._influential(dead, [*self._network.inputs])):
            axis = f"axis 1, `{self._agents}`"
            message = f"along {axis}, a dead agent's `{key}` changes a living one's outputs"
            fix = "mask it with `alive`, as in `key_padding_mask=~alive`"
            raise Fault(self._at_meeting(DEAD_INFLUENCE(message, help=fix), key, dead))

    def _influential(
        self, changed: Tensor, keys: list[str], *, learning: bool = False
    ) -> str | None:
        """Returns an input whose `changed` part bears on the other parts' outputs."""
        before = self._outputs(self._inputs, learning=learning)[~changed]

        def has_effect(*keys: str) -> bool:
            after = self._outputs(self._changed(changed, *keys), learning=learning)[~changed]
            return _differ(before, after, _ROUNDING)

        return next(filter(has_effect, keys), keys[0]) if has_effect(*keys) else None

    def _changed(self, where: Tensor, *keys: str) -> Inputs:
        inputs = {key: each.clone() for key, each in self._inputs.items()}
        for key in keys:
            inputs[key][where] = self._others[key][where]
        return inputs

    def _at_meeting(self, found: Diagnostic, key: str, changed: Tensor) -> Diagnostic:
        """Points at the operation in which the `changed` part of an input meets the rest."""
        passes = self._changed(changed, key), self._changed(~changed, *self._network.inputs)
        meeting = where_they_meet(*map(self._recorded, (self._inputs, *passes)))
        found = replace(found, notes=self._shapes(self._inputs))
        if meeting is None:
            return found
        label = f"in `{meeting.name}`, which gives {list(meeting.results[0].shape)}"
        return replace(found, origin=meeting.origin, label=label)

    def _untrained_parameters(self) -> Iterator[Diagnostic]:
        names = {
            id(each): name.removeprefix("module.") for name, each in self._module.named_parameters()
        }
        for operation in self._recorded(self._inputs):
            if any(each.requires_grad and id(each) not in names for each in operation.parameters):
                message = "a layer is used that is no part of the module, so it would not be saved"
                fix = "keep layers in an `nn.ModuleList` or `nn.ModuleDict`, made in `__init__`"
                found = NOT_TRAINED(message, help=fix, origin=operation.origin)
                raise Fault(replace(found, severity="error"))
        outputs = self._outputs(self._inputs, learning=True)
        if not outputs.requires_grad:
            found = NOT_TRAINED("the outputs depend on no parameter, so nothing can be learnt")
            raise Fault(replace(found, severity="error"))
        try:
            outputs.backward(torch.randn_like(outputs))
        except RuntimeError as error:
            raise Fault(WRONG_OUTPUT(f"the backward pass fails: {described(error)}")) from error
        trained = [each for each in self._module.parameters() if each.requires_grad]
        if idle := [names[id(each)] for each in trained if each.grad is None]:
            more = f" and {len(idle) - 4} more" if len(idle) > 5 else ""
            message = f"no gradient reaches {listing(idle[:4] if more else idle)}{more}"
            yield NOT_TRAINED(message, help="use it or remove it, or set `requires_grad_(False)`")
        for each in trained:
            if each.grad is not None and not each.grad.to_dense().isfinite().all():
                message = f"the gradient of `{names[id(each)]}` is not finite"
                fix = "look for a root or a norm of 0, and for a softmax over nobody"
                raise Fault(WRONG_OUTPUT(message, notes=self._shapes(self._inputs), help=fix))

    def _unsteadiness(self) -> Iterator[Diagnostic]:
        first = self._outputs(self._inputs, learning=True)
        if self._has_drawn():
            message = "the network draws random numbers as it learns, as dropout does"
            yield UNSTEADY_UNDER_PPO(
                message, help="set `dropout=0`, also in a transformer's layers"
            )
        elif not _differ(first, self._outputs(self._inputs, learning=True), _ROUNDING):
            is_odd = torch.arange(self._rows) % 2 == 1
            if self._influential(is_odd, [*self._inputs], learning=True):
                message = (
                    "the network takes statistics of its batch as it learns, as batch norm does"
                )
                yield UNSTEADY_UNDER_PPO(message, help="use `nn.LayerNorm` or `nn.GroupNorm`")

    def _has_drawn(self) -> bool:
        """Whether the last pass drew random numbers."""
        return not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(0).get_state())

    def _batch_axes(self, inputs: Inputs) -> list[Axis]:
        return [Axis(BATCH, len(next(iter(inputs.values())))), *[self._agents] * self._is_team]

    def _shapes(self, inputs: Inputs) -> tuple[str, ...]:
        batch = self._batch_axes(inputs)
        return tuple(
            f"`{key}` is {spec.over(*batch)}" + ", and then one-hot" * spec.is_index
            for key, spec in self._network.inputs.items()
        )


def _differ(first: Tensor, second: Tensor, share: float) -> bool:
    return not torch.allclose(first, second, rtol=0, atol=share * first.abs().max().item() + 1e-9)
