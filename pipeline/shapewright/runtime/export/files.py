"""Traces a greedy policy into a file's content, and holds both to the policy as it plays."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.runtime import randomness
from shapewright.runtime.envs.placement import live_groups
from shapewright.runtime.export.module import ALIVE, GreedyModule, Signature, zero_states
from shapewright.runtime.policies.multi_agent import MultiAgentPolicy, random_policy
from shapewright.runtime.random_values import random_values
from shapewright.runtime.rollout.evaluation import frozen_env
from shapewright.runtime.tensors import leaves
from shapewright.runtime.trial.source_lines import described, line_of_error
from shapewright.shapes import Specs
from shapewright.shapes.keys import (
    NEXT,
    group_of,
    is_action_mask,
    is_carried,
    is_observation,
    under,
)
from shapewright.simulation.values import Array
from shapewright.simulation.vector_env import Arrays, StatelessVectorEnv

Inputs = dict[str, Tensor]
_ENVS, _STEPS = 7, 4
_TIES, _FEW_PIXELS = 1, 0.001
"""Rounding can tip a tie, between two actions or two shades. So many rows may differ for that, and
in any row this share of the numbers."""


class _RandomVectorEnv(StatelessVectorEnv):
    """Gives random values that the specs contain. Nobody dies, and no episode ends."""

    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        self.last: Arrays = {}

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        self.last = {}
        for key, spec in self._specs.items():
            if is_observation(key) or is_action_mask(key):
                self.last[key] = random_values(spec, [axis.size for axis in spec.batch]).numpy()
            elif is_carried(key) or under(key, NEXT):
                self.last[key.removeprefix(f"{NEXT}.")] = np.full(
                    spec.shape, is_carried(key), spec.dtype
                )
        return dict(self.last)


def greedy_module(policy: MultiAgentPolicy, group: str) -> GreedyModule:
    """Returns a group's greedy policy, or raises a Fault if that cannot stand on its own."""
    return _module_and_inputs(policy, group)[0]


def exported(policy: MultiAgentPolicy, group: str, suffix: str) -> tuple[bytes, Signature]:
    """Returns the content of an `.onnx` or a `.pt2` file that acts as the policy does."""
    module, steps = _module_and_inputs(policy, group)
    module.requires_grad_(False)
    # Copies, since the trace would rely on what a view is a view of.
    example, batch = tuple(map(torch.clone, steps[-1].values())), torch.export.Dim.DYNAMIC
    with _explaining("cannot be traced"), _quietly(), torch.no_grad():
        sizes = (tuple({0: batch} for _ in example),)
        program = torch.export.export(module, example, dynamic_shapes=sizes)
        content, run = (_as_onnx if suffix == ".onnx" else _as_pt2)(program, module.signature)
        differing = 0
        for inputs in (*steps, {name: tensor[:1] for name, tensor in steps[-1].items()}):
            pairs = zip(_as_tuple(module(*inputs.values())), run(inputs), strict=True)
            differing += int(torch.stack([_differing_rows(*pair) for pair in pairs]).any(0).sum())
    if differing > _TIES:
        message = "the traced policy acts otherwise than the trained one"
        raise Fault(CANNOT_EXPORT(message, help="`check --build` tells if it is random"))
    return content, module.signature


def _as_pt2(
    program: Any, signature: Signature
) -> tuple[bytes, Callable[[Inputs], Sequence[Tensor]]]:
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: _as_tuple(loaded(*inputs.values()))


def _as_onnx(
    program: Any, signature: Signature
) -> tuple[bytes, Callable[[Inputs], Sequence[Tensor]]]:
    import onnxruntime

    names: dict[str, Any] = {
        "input_names": [*signature.inputs],
        "output_names": [*signature.outputs],
    }
    converted = torch.onnx.export(program, verbose=False, **names)
    assert converted is not None
    content: bytes = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run(inputs: Inputs) -> Sequence[Tensor]:
        arrays = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        return [torch.from_numpy(array) for array in arrays]

    return content, run


@torch.no_grad()
def _module_and_inputs(policy: MultiAgentPolicy, group: str) -> tuple[GreedyModule, list[Inputs]]:
    """Plays random steps through the run's own transforms, and through the module's beside them."""
    plan = policy.plan.for_envs(_ENVS)
    playing = MultiAgentPolicy(
        plan, {**random_policy(plan).policies, **policy.policies}, policy.preprocess
    )
    playing.statistics, source = policy.statistics, _RandomVectorEnv(plan.specs("env"))
    impure = [step.stage for step in reversed(plan.transforms) if not step.is_pure]
    with randomness.isolated(0), _explaining("cannot stand on its own", *impure):
        env = frozen_env(playing, None, source)
        spare = frozen_env(playing, None, _RandomVectorEnv(plan.specs("env")))
        now, _ = env.reset(), spare.reset()
        module = GreedyModule(playing, group, spare, live_groups(plan)[group].spaces["action"])
        states, steps = zero_states(module.signature), []
        for _ in range(_STEPS):
            keys = {n: f"{group}.{'mask' if n == ALIVE else n}" for n in module.signature.inputs}
            inputs = {
                n: states[n] if n in states else torch.tensor(source.last[k])
                for n, k in keys.items()
            }
            own, real = leaves(module.transformed(inputs)[0]), leaves(now)
            for key in (key for key in real if group_of(key) == group and is_observation(key)):
                if key not in own or _differing_rows(own[key], real[key]).any():
                    message = f"`{key}` depends on more than this group's step, as on earlier ones"
                    fix = "only `stack_frames` and `normalize` can be exported with their memory"
                    raise Fault(CANNOT_EXPORT(message, *impure, help=fix))
            states = dict(zip(states, _as_tuple(module(*inputs.values()))[1:], strict=True))
            steps.append(inputs)
            now = env.step_mdp(env.step(playing.greedy(now)))
    return module, steps


def _differing_rows(first: Tensor, second: Tensor) -> Tensor:
    """Flags each row in which more than a few pixels' worth of the numbers differ."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return torch.ones(len(first), dtype=torch.bool)
    differs = ~torch.isclose(first.double(), second.double(), rtol=1e-3, atol=1e-3)
    return differs.reshape(len(first), -1).double().mean(1) > _FEW_PIXELS


def _as_tuple(outputs: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return (outputs,) if isinstance(outputs, Tensor) else outputs


@contextmanager
def _explaining(what: str, *keys: str) -> Iterator[None]:
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        origin, notes = line_of_error(error), [described(error.__cause__ or error)]
        raise Fault(
            CANNOT_EXPORT(f"the policy {what}", *keys, notes=notes, origin=origin)
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters tell of their own internals, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
