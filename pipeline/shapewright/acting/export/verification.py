"""Checks a module or a file against the actions that the trained policy sends to the env."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.actor import Actor
from shapewright.acting.export.env_format import EnvFormat
from shapewright.acting.export.module import PolicyModule, sampling_choice, zero_states
from shapewright.acting.export.noise import Noise
from shapewright.acting.policy import RunPolicy
from shapewright.acting.random_values import random_values
from shapewright.backend import randomness
from shapewright.backend.tensors import Values, as_numpy
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.envs.values import Array, Arrays, Column
from shapewright.shapes import Spec, Specs
from shapewright.shapes.keys import (
    HIDDEN,
    NEXT,
    group_of,
    is_action_mask,
    is_carried,
    is_observation,
    under,
)
from shapewright.shapes.padding import exists
from shapewright.shapes.spec import paired_bounds
from shapewright.usercode.source_lines import describe_error, line_of_error

Inputs = dict[str, Tensor]
Runner = Callable[[Inputs, Sequence[Tensor]], Sequence[Tensor]]
"""`run(inputs, noise)`: the outputs of an exported policy, given its random numbers."""

_ENVS, _STEPS = 7, 6
_TOLERANCE = 1e-4
"""The absolute tolerance for floats. It is scaled down for an action whose range is below 1."""
_JITTER, _PIXEL_JITTER, _JITTERS = 2e-5, 1e-3, 20
"""Relative weight noise that imitates rounding error: by default, and with uint8 image inputs.
Then the number of noisy runs, which show how far rounding can move an export's outputs."""


class Example(NamedTuple):
    """A test case for an export: one step's inputs and random numbers, and the expected outputs."""

    inputs: Inputs
    noise: Sequence[Tensor]
    outputs: Sequence[Tensor]


def _random_step(
    specs: Specs, group: str, env_format: EnvFormat, varied_flags: Sequence[str] = ()
) -> tuple[Arrays, Arrays]:
    """Returns a random step in the config's specs, and the group's part in the env's spaces.

    No episode ends. The keys in `varied_flags` are random too, and the other masks are true.
    """
    values, native = {}, {}
    for key, spec in specs.items():
        if is_action_mask(key):
            values[key] = _random_mask(spec, specs[f"{group_of(key)}.action"])
        elif is_observation(key):
            values[key] = random_values(spec, [axis.size for axis in spec.batch]).numpy()
        elif is_carried(key) or under(key, NEXT):
            values[key.removeprefix(f"{NEXT}.")] = np.full(spec.shape, is_carried(key), spec.dtype)
    flags = values[f"{group}.mask"]
    # A team model may divide by the number of living agents, so each env keeps one learner.
    kept = np.random.choice(np.flatnonzero(~env_format.is_fixed), (len(flags), 1))
    for key in varied_flags:  # only an agent that is alive can be acting
        stays = (np.random.random(flags.shape) < 0.6) | (np.arange(flags.shape[1]) == kept)
        values[key] = flags = flags & stays
    for key in (key for key in values if group_of(key) == group):
        native[key], values[key] = env_format.read(key.removeprefix(f"{group}."), values[key])
        if key in varied_flags:
            values[key] = values[key] & ~env_format.is_fixed
    return values, native


def policy_module(policy: RunPolicy, group: str, *, sample: bool | None) -> PolicyModule:
    """Returns a group's policy as an `nn.Module`, checked to act as the trained policy does."""
    return module_and_examples(policy, group, sample=sampling_choice(policy, group, sample))[0]


@torch.no_grad()
def module_and_examples(
    policy: RunPolicy, group: str, *, sample: bool
) -> tuple[PolicyModule, list[Example]]:
    """Builds a group's module, and checks it against an `Actor`. Also returns those test cases."""
    policy = replace(policy.for_envs(_ENVS), policies={group: policy.policies[group]})
    plan, specs, everyone = policy.plan, policy.plan.specs("env"), np.ones(_ENVS, bool)
    env_format, action_key = EnvFormat(plan, group), f"{group}.action"
    blanks = {k: Column(k, spec).blank for k, spec in specs.items() if k == f"{group_of(k)}.action"}
    impure = [step.stage for step in reversed(plan.transforms) if not step.is_pure]
    with randomness.isolated(0), explaining("cannot run outside its env", *impure):
        actor, spare = (Actor(policy, policy.exploring(sample)) for _ in range(2))
        spare.reset(_random_step(specs, group, env_format)[0], everyone)
        module = PolicyModule(policy, group, spare.transforms, env_format, sample=sample)
        keys = module.input_keys
        varied_flags = [keys[name] for name in ("alive", "acting") if name in keys]
        values, native = _random_step(specs, group, env_format, varied_flags)
        actor.reset(values, everyone)
        states, examples = zero_states(module.signature), []
        for _ in range(_STEPS):
            inputs = {name: torch.tensor(native[key]) for name, key in keys.items()} | states
            _require_observations(module.transformed(inputs)[0], actor.inputs, group, impure)
            with Noise() as noise:
                step = actor.act()
            action = env_format.sent(as_numpy(actor.to_env(blanks | step)[action_key]))
            values, native = _random_step(specs, group, env_format, varied_flags)
            actor.observe(values)
            states = dict(zip(states, _run(module, inputs, noise.tensors)[1:], strict=True))
            states |= (
                {HIDDEN: actor.inputs[f"{group}.{HIDDEN}"].clone()} if HIDDEN in states else {}
            )
            outputs = [torch.from_numpy(action), *states.values()]
            examples.append(Example(inputs, noise.tensors, outputs))
        examples.append(_first_row(module, examples[-1]))
        verify(module, examples, lambda inputs, noise: _run(module, inputs, noise))
    return module, examples


def verify(module: PolicyModule, examples: Sequence[Example], run: Runner) -> None:
    """Raises a Fault unless `run` gives every output of every example, up to rounding."""
    specs = module.signature.outputs | {"action": module.declared_action}
    for example in examples:
        results = run(example.inputs, example.noise)
        for index, (name, spec) in enumerate(specs.items()):
            output, expected = results[index].cpu(), example.outputs[index]
            if (output.shape, output.dtype) == (expected.shape, expected.dtype):
                wrong = ~_is_close(output, expected, name, spec)
                if wrong.any():
                    wrong &= ~_is_rounding(module, example, index, output)
                if not wrong.any():
                    continue
            message = f"the exported policy acts differently from the trained one: `{name}` differs"
            fix = "`check --build` tells if a module is random, or mixes the rows of a batch"
            fix += "; `--greedy` exports it without sampling" if module.samples else ""
            raise Fault(CANNOT_EXPORT(message, help=fix))


def as_tuple(outputs: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return (outputs,) if isinstance(outputs, Tensor) else outputs


@contextmanager
def explaining(what: str, *keys: str) -> Iterator[None]:
    """Turns an exception in the block into an export Fault that says "the policy {what}"."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        origin, notes = line_of_error(error), [describe_error(error.__cause__ or error)]
        raise Fault(
            CANNOT_EXPORT(f"the policy {what}", *keys, notes=notes, origin=origin)
        ) from error


def _run(module: PolicyModule, inputs: Inputs, noise: Sequence[Tensor]) -> Sequence[Tensor]:
    with Noise(noise):
        return [output.cpu() for output in as_tuple(module(*inputs.values()))]


def _first_row(module: PolicyModule, example: Example) -> Example:
    """Cuts an export's test case down to its first env, to test a batch size of 1."""
    inputs = {name: tensor[:1] for name, tensor in example.inputs.items()}
    with Noise(example.noise) as noise:
        module(*inputs.values())
    return Example(inputs, noise.tensors, [output[:1] for output in example.outputs])


def _require_observations(exported: Values, real: Values, group: str, stages: list[str]) -> None:
    for key in (key for key in real if group_of(key) == group and is_observation(key)):
        expected = torch.as_tensor(real[key]).double()
        if key not in exported or not (
            exported[key].shape == expected.shape
            and torch.allclose(exported[key].double(), expected, atol=1e-6)
        ):
            message = f"`{key}` depends on earlier steps or on another group"
            fix = "only `stack_frames` and `normalize` can be exported with their memory"
            raise Fault(CANNOT_EXPORT(message, *stages, help=fix))


def _is_close(output: Tensor, expected: Tensor, name: str, spec: Spec) -> Tensor:
    error, size = (output.double() - expected.double()).abs(), expected.double().abs()
    if name.startswith("next_frames") and (error > _TOLERANCE).double().mean() < 0.01:
        return error <= size.max() / 100  # a resized picture's pixel may round to the next shade
    if not expected.is_floating_point():
        return error == 0
    narrowest = min(high - low for low, high in paired_bounds(spec.low, spec.high))
    return error <= _TOLERANCE * min(narrowest, 1) + 1e-6 * size


def _is_rounding(module: PolicyModule, example: Example, index: int, output: Tensor) -> Tensor:
    """Returns True where output number `index` is off by no more than tiny weight noise explains.

    This tells a near-tie between two actions, which rounding can tip, from a wrong action.
    """
    has_pixels = any(spec.dtype == "uint8" for spec in module.signature.inputs.values())
    jitter, generator = _PIXEL_JITTER if has_pixels else _JITTER, torch.Generator().manual_seed(0)
    expected, results = example.outputs[index], []
    for _ in range(_JITTERS):
        weights = {
            name: weight * (1 + jitter * torch.randn(weight.shape, generator=generator)).to(weight)
            for name, weight in module.named_parameters()
            if weight.is_floating_point()
        }
        with randomness.isolated(0), Noise(example.noise):  # a random module gets no excuse
            outputs = torch.func.functional_call(module, weights, tuple(example.inputs.values()))
        results.append(as_tuple(outputs)[index].cpu())
    jittered = torch.stack(results)
    if output.is_floating_point() and (index > 0 or module.declared_action.kind == "continuous"):
        return (output - expected).abs() <= jittered.amax(0) - jittered.amin(0)
    return (jittered == output).any(0) & (jittered == expected).any(0)


def _random_mask(mask: Spec, action: Spec) -> Array:
    """Returns a random action mask (True is legal) that leaves each discrete choice an option."""
    unpadded = np.array(exists(action)) if action.agent_sizes else np.True_
    legal = np.ones((*mask.shape[:2], mask.width), bool)
    if action.choices:
        legal = (np.random.random(legal.shape) < 0.5) & unpadded
        offsets = np.cumsum([0, *action.choices[:-1]])
        legal[..., offsets] |= ~np.logical_or.reduceat(legal, offsets, axis=-1)
    elif action.agent_sizes:
        legal &= np.tile(unpadded, mask.width // unpadded.shape[1])
    return legal.reshape(mask.shape).astype(mask.dtype)
