"""Checks a module or a file against the actions that the trained policy sends to the env."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.evaluation import frozen_env
from shapewright.acting.export.env_format import EnvFormat
from shapewright.acting.export.module import PolicyModule, sampling_choice, zero_states
from shapewright.acting.export.noise import Noise
from shapewright.acting.multi_agent import MultiAgentPolicy, random_policy
from shapewright.acting.random_values import random_values
from shapewright.backend import randomness
from shapewright.backend.tensors import leaves
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, StatelessVectorEnv
from shapewright.learning.trial.source_lines import described, line_of_error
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

Inputs = dict[str, Tensor]
Runner = Callable[[Inputs, Sequence[Tensor]], Sequence[Tensor]]
"""Runs a policy module or an exported file, with given noise in place of random numbers."""

_ENVS, _STEPS = 7, 6
_TOLERANCE = 1e-4
"""For floats. An action whose range is narrower than 1 gets this share of its range."""
_JITTER, _PIXEL_JITTER, _JITTERS = 2e-5, 1e-3, 20
"""The relative change of the weights that stands in for the rounding of floats, and for that of
pixels to whole shades, and how many such changes are tried."""


class Example(NamedTuple):
    """One step's inputs and noise, and the outputs that are right for them."""

    inputs: Inputs
    noise: Sequence[Tensor]
    outputs: Sequence[Tensor]


class _RandomVectorEnv(StatelessVectorEnv):
    """Gives random values that the specs contain, and keeps the actions that it is sent.

    `shown` has the group's values as the env itself would give them. No episode ends.
    """

    def __init__(self, specs: Specs, group: str, env_format: EnvFormat) -> None:
        self._specs, self._group, self._format = specs, group, env_format
        self.varied_flags: Sequence[str] = ()
        self.shown: Arrays = {}
        self.actions: Mapping[str, Array] = {}

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        values, self.shown, self.actions = {}, {}, actions
        for key, spec in self._specs.items():
            if is_action_mask(key):
                values[key] = _random_mask(spec, self._specs[f"{group_of(key)}.action"])
            elif is_observation(key):
                values[key] = random_values(spec, [axis.size for axis in spec.batch]).numpy()
            elif is_carried(key) or under(key, NEXT):
                values[key.removeprefix(f"{NEXT}.")] = np.full(
                    spec.shape, is_carried(key), spec.dtype
                )
        flags = values[f"{self._group}.mask"]
        # A team model may divide by the number of the living, so each env keeps one learner.
        kept = np.random.choice(np.flatnonzero(~self._format.is_fixed), (len(flags), 1))
        for key in self.varied_flags:  # only an agent that is alive can be acting
            stays = (np.random.random(flags.shape) < 0.6) | (np.arange(flags.shape[1]) == kept)
            values[key] = flags = flags & stays
        for key in (key for key in values if group_of(key) == self._group):
            name = key.removeprefix(f"{self._group}.")
            self.shown[key], values[key] = self._format.read(name, values[key])
            if key in self.varied_flags:
                values[key] = values[key] & ~self._format.is_fixed
        return values


def policy_module(policy: MultiAgentPolicy, group: str, *, sample: bool | None) -> PolicyModule:
    """Returns a group's policy as a module, or raises a Fault if that would act differently."""
    return module_and_examples(policy, group, sample=sampling_choice(policy, group, sample))[0]


@torch.no_grad()
def module_and_examples(
    policy: MultiAgentPolicy, group: str, *, sample: bool
) -> tuple[PolicyModule, list[Example]]:
    """Builds the module, and checks it on random steps that the trained policy plays."""
    plan = policy.plan.for_envs(_ENVS)
    playing = MultiAgentPolicy(plan, {group: policy.policies[group]}, policy.preprocess)
    playing.statistics, others = policy.statistics, random_policy(plan)
    env_format = EnvFormat(plan, group)
    impure = [step.stage for step in reversed(plan.transforms) if not step.is_pure]
    with randomness.isolated(0), explaining("cannot run outside its env", *impure):
        source = _RandomVectorEnv(plan.specs("env"), group, env_format)
        env, spare = frozen_env(playing, None, source), frozen_env(playing, None, source)
        spare.reset()
        module = PolicyModule(playing, group, spare, env_format, sample=sample)
        keys = module.input_keys
        source.varied_flags = [keys[name] for name in ("alive", "acting") if name in keys]
        now, states, examples = env.reset(), zero_states(module.signature), []
        for _ in range(_STEPS):
            inputs = {name: torch.tensor(source.shown[key]) for name, key in keys.items()} | states
            _require_observations(leaves(module.transformed(inputs)[0]), leaves(now), group, impure)
            now = others(now)
            with Noise() as noise:
                now = playing(now, explore=sample)
            now = env.step_mdp(env.step(now))
            outputs = _run(module, inputs, noise.tensors)
            states = dict(zip(states, outputs[1:], strict=True))
            states |= {HIDDEN: now[group, HIDDEN].clone()} if HIDDEN in states else {}
            action = torch.from_numpy(env_format.sent(source.actions[group]))
            examples.append(Example(inputs, noise.tensors, [action, *states.values()]))
        examples.append(_first_row(module, examples[-1]))
        verify(module, examples, lambda inputs, noise: _run(module, inputs, noise))
    return module, examples


def verify(module: PolicyModule, examples: Sequence[Example], run: Runner) -> None:
    """Raises a Fault unless `run` gives every output of every example, up to rounding."""
    specs = module.signature.outputs | {"action": module.declared_action}
    for example in examples:
        found = run(example.inputs, example.noise)
        for index, (name, spec) in enumerate(specs.items()):
            output, expected = found[index].cpu(), example.outputs[index]
            if (output.shape, output.dtype) == (expected.shape, expected.dtype):
                wrong = ~_is_close(output, expected, name, spec)
                if wrong.any():
                    wrong &= ~_is_rounding(module, example, index, output)
                if not wrong.any():
                    continue
            message = f"the exported policy acts otherwise than the trained one: `{name}` differs"
            fix = "`check --build` tells if a module is random, or mixes the rows of a batch"
            fix += "; `--greedy` exports it without sampling" if module.samples else ""
            raise Fault(CANNOT_EXPORT(message, help=fix))


def as_tuple(outputs: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return (outputs,) if isinstance(outputs, Tensor) else outputs


@contextmanager
def explaining(what: str, *keys: str) -> Iterator[None]:
    """Turns the block's exception into a Fault that points at the user's line."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        origin, notes = line_of_error(error), [described(error.__cause__ or error)]
        raise Fault(
            CANNOT_EXPORT(f"the policy {what}", *keys, notes=notes, origin=origin)
        ) from error


def _run(module: PolicyModule, inputs: Inputs, noise: Sequence[Tensor]) -> Sequence[Tensor]:
    with Noise(noise):
        return [output.cpu() for output in as_tuple(module(*inputs.values()))]


def _first_row(module: PolicyModule, example: Example) -> Example:
    """Returns an example with a batch of one, which is how `load` acts."""
    inputs = {name: tensor[:1] for name, tensor in example.inputs.items()}
    with Noise(example.noise) as noise:
        module(*inputs.values())
    return Example(inputs, noise.tensors, [output[:1] for output in example.outputs])


def _require_observations(
    exported: Mapping[str, Tensor], real: Mapping[str, Tensor], group: str, stages: Sequence[str]
) -> None:
    for key in (key for key in real if group_of(key) == group and is_observation(key)):
        if key not in exported or not (
            exported[key].shape == real[key].shape
            and torch.allclose(exported[key].double(), real[key].double(), atol=1e-6)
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
    """Flags the errors that a very slight change of the weights would also cause.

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
    """Returns a mask that leaves every choice a legal class, and rules out all padding."""
    unpadded = np.array(exists(action)) if action.agent_sizes else np.True_
    legal = np.ones((*mask.shape[:2], mask.width), bool)
    if action.choices:
        legal = (np.random.random(legal.shape) < 0.5) & unpadded
        offsets = np.cumsum([0, *action.choices[:-1]])
        legal[..., offsets] |= ~np.logical_or.reduceat(legal, offsets, axis=-1)
    elif action.agent_sizes:
        legal &= np.tile(unpadded, mask.width // unpadded.shape[1])
    return legal.reshape(mask.shape).astype(mask.dtype)
