"""The module that is exported: from a group's observations in the env's form to its action."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.envs import TransformedEnv

from shapewright.acting.export.env_format import EnvFormat
from shapewright.acting.export.noise import Noise
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.transforms import steps_of
from shapewright.backend.tensors import Tree, dotted, torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.keys import (
    HIDDEN,
    NEXT_HIDDEN,
    group_of,
    is_action_mask,
    is_carried,
    is_observation,
)

ALIVE, STARTED = "alive", "started"


class Signature(NamedTuple):
    """An exported policy's inputs and outputs, by name and in order. Axis 0 may have any size."""

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]


class PolicyModule(nn.Module):
    """A group's transforms and policy, as a function of the tensors of its `signature`.

    It keeps no state. An input `X` that has an output `next_X` is zeros at an episode's start, and
    that output from then on. It takes over the transforms of `env`. If it `samples`, it uses
    torch's global generator.
    """

    def __init__(
        self,
        policy: MultiAgentPolicy,
        group: str,
        env: TransformedEnv,
        env_format: EnvFormat,
        *,
        sample: bool,
    ) -> None:
        super().__init__()
        self._policy, self._group, self._transforms = policy, group, steps_of(env, policy.plan)
        self._format, self.samples = env_format, sample
        self._envs = [env]  # which is no submodule, but to which its transforms refer only weakly
        for transform in self._transforms.values():
            transform.set_missing_tolerance(True)  # it is given no rewards and no flags
        self.network = getattr(policy.policies[group], "network", None)
        step = policy.plan.specs("env")
        self._seen = {key: spec for key, spec in step.items() if is_carried(key)}
        self.declared_action = step[f"{group}.action"]
        self.input_keys = {
            key.removeprefix(f"{group}."): key
            for key in sorted(self._seen, key=is_action_mask)
            if group_of(key) == group and (is_observation(key) or is_action_mask(key))
        }
        networks = policy.plan.learning[group].networks.values()
        if any(each.role == "policy" and each.scope == "team" for each in networks):
            self.input_keys[ALIVE] = f"{group}.mask"
            self.input_keys |= {"acting": f"{group}.acting"} if f"{group}.acting" in step else {}
        self._frames: dict[tuple[str, str], str] = {}
        """The name of the state that holds the earlier values of a key, at a stage."""
        states = self._states()
        inputs = {name: env_format.spec(self._name(key)) for name, key in self.input_keys.items()}
        self.signature = Signature(
            inputs | states,
            {"action": env_format.spec("action")}
            | {f"next_{name}": spec for name, spec in states.items()},
        )

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Returns the action or, if there are states, the action and then the next states."""
        if len(tensors) != len(names := [*self.signature.inputs]):
            raise TypeError(f"this policy takes {names}, and not {len(tensors)} tensors")
        for (name, spec), tensor in zip(self.signature.inputs.items(), tensors, strict=True):
            if tensor.shape[1:] != spec.shape[1:]:
                due = ", ".join(["batch", *map(str, spec.axes[1:])])
                raise ValueError(f"`{name}` is {list(tensor.shape)}, and not [{due}]")
        data, states = self.transformed(dict(zip(names, tensors, strict=True)))
        observations = self._policy.preprocess(data)
        with Noise() if self.samples else nullcontext():
            acts = self._policy.policies[self._group].act(observations, explore=self.samples)
        data.set((self._group, "action"), acts["action"].to(tensors[0].device))
        for transform in reversed(self._transforms.values()):
            data = transform._inv_call(data)
        action = self._format.encode(data.get((self._group, "action")))
        states |= {HIDDEN: acts[NEXT_HIDDEN]} if HIDDEN in names else {}
        later = [states[name] for name in names if name in states]
        return (action, *later) if later else action

    def transformed(self, given: Mapping[str, Tensor]) -> tuple[TensorDictBase, dict[str, Tensor]]:
        """Returns a step as the env's transforms leave it, and their next states."""
        keys, states = self.input_keys.items(), {}
        data = self._step({key: self._format.decode(self._name(key), given[n]) for n, key in keys})

        def history(stage: str, key: tuple[str, ...], newest: Tensor, count: int) -> list[Tensor]:
            if (name := self._frames.get((stage, dotted(key)))) is None:
                return [newest] * count
            has_past = given[STARTED].view(-1, *[1] * newest.ndim)
            # As doubles, since onnxruntime has no `Where` for bools and small integers.
            past = torch.where(has_past, given[name].double(), newest[:, :, None].double())
            frames = [*past.to(newest.dtype).unbind(2), newest]
            states[name] = torch.stack(frames[1:], 2)
            return frames

        data = self._through_transforms(data, history)
        if HIDDEN in given:
            data.set((self._group, HIDDEN), given[HIDDEN])
        return data, states | ({STARTED: torch.ones_like(given[STARTED])} if states else {})

    def _through_transforms(self, data: TensorDictBase, history: Any) -> TensorDictBase:
        transform: Any
        for stage, transform in self._transforms.items():
            if hasattr(transform, "with_history"):
                transform.with_history(data, partial(history, stage))
            else:
                data = transform._call(data)
        return data

    def _name(self, key: str) -> str:
        return key.removeprefix(f"{self._group}.")

    def _step(self, given: Mapping[str, Tensor]) -> TensorDictBase:
        """Returns all groups' keys. Those that are not given are constants, and reach no output."""
        rows = next(iter(given.values())).shape[0]
        values = dict(given)
        for key, spec in self._seen.items():
            if key not in values:
                filling = spec.start if is_observation(key) else 1
                values[key] = torch.full(
                    (rows, *spec.shape[1:]), filling, dtype=torch_dtype(spec.dtype)
                )

        def node(children: dict[Any, Any], sizes: Sequence[int]) -> TensorDictBase:
            return TensorDict._new_unsafe(children, torch.Size([rows, *sizes[1:]]), nested=False)

        return Tree(self._seen).fold(values, node)

    def _states(self) -> dict[str, Spec]:
        """Finds the policy's recurrent state, and the frames that its transforms ask for."""
        plan, group = self._policy.plan, self._group
        hidden = plan.specs("policy").get(f"{group}.{HIDDEN}")
        states = {HIDDEN: hidden} if hidden else {}
        stages = ["env", *self._transforms]

        def history(stage: str, key: tuple[str, ...], newest: Tensor, count: int) -> list[Tensor]:
            if key[0] == group and count > 1:
                name = self._frames[stage, dotted(key)] = f"frames_{len(self._frames)}"
                spec = plan.specs(stages[stages.index(stage) - 1])[dotted(key)]
                states[name] = replace(spec, features=(Axis("earlier", count - 1), *spec.features))
            return [newest] * count

        key = next(iter(self.input_keys.values()))
        spec = self._seen[key]
        blank = torch.full(spec.shape, spec.start, dtype=torch_dtype(spec.dtype))
        self._through_transforms(self._step({key: blank}), history)
        flag = Spec("binary", "bool", batch=spec.batch[:1])
        return states | ({STARTED: flag} if self._frames else {})


def sampling_choice(policy: MultiAgentPolicy, group: str, sample: bool | None) -> bool:
    """Returns whether to sample: as the user has asked, or else as the run's record says."""
    if sample and group not in policy.stochastic:
        message = f"the policy of `{group}` is not stochastic, so it has no distribution to sample"
        raise Fault(CANNOT_EXPORT(message, help="export it as a greedy policy"))
    return policy.samples(group) if sample is None else sample


def zero_states(signature: Signature) -> dict[str, Tensor]:
    """Returns the states with which an episode begins."""
    states: Specs = {n: s for n, s in signature.inputs.items() if f"next_{n}" in signature.outputs}
    return {name: torch.zeros(s.shape, dtype=torch_dtype(s.dtype)) for name, s in states.items()}
