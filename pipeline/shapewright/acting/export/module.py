"""The exported module, which maps a group's observations to its action, both in the env's form."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shapewright.acting.chain import TransformChain, tolerate_missing_keys
from shapewright.acting.export.env_format import EnvFormat
from shapewright.acting.export.noise import Noise
from shapewright.acting.policy import CHECKSUM, RunPolicy, refuse_non_finite_outputs
from shapewright.acting.transforms import LastAction, StackFrames
from shapewright.backend.tensors import Nesting, Values, torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.shapes import Axis, Spec, Specs, keys

ALIVE, STARTED = "alive", "started"


class Signature(NamedTuple):
    """The specs of an exported policy's inputs and outputs, in order. Axis 0 may have any size."""

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]


class PolicyModule(nn.Module):
    """A group's transforms and policy, as a stateless function of the tensors of `signature`.

    An input `X` with an output `next_X` is a state: pass zeros at an episode's start, and then
    the last `next_X`. If the module `samples`, it uses torch's global generator.
    """

    def __init__(
        self,
        policy: RunPolicy,
        group: str,
        transforms: TransformChain,
        env_format: EnvFormat,
        *,
        sample: bool,
    ) -> None:
        super().__init__()
        self._policy, self._group, self._chain = policy, group, transforms
        self._format, self.samples = env_format, sample
        for transform in transforms.transforms:
            tolerate_missing_keys(transform)  # the module gets no rewards and no flags
        self.network = getattr(policy.policies[group], "network", None)
        specs = policy.plan.specs("env")
        self._nest, self.declared_action = Nesting(specs, None), specs[f"{group}.action"]
        self._env_specs = {key: spec for key, spec in specs.items() if keys.is_carried(key)}
        self.input_keys = {
            self._name(key): key
            for key in sorted(self._env_specs, key=keys.is_action_mask)
            if keys.group_of(key) == group
            and (keys.is_observation(key) or keys.is_action_mask(key))
        }
        networks = policy.plan.learning[group].networks.values()
        if any(network.role == "policy" and network.scope == "team" for network in networks):
            self.input_keys[ALIVE] = f"{group}.mask"
            self.input_keys |= {"acting": f"{group}.acting"} if f"{group}.acting" in specs else {}
        self._frame_names: dict[tuple[int, str], str] = {}
        """By (transform index, key): the input, such as `frames_0`, with the key's past frames."""
        recalls = [t for t in transforms.transforms if isinstance(t, LastAction)]
        self._last_action = next((t for t in recalls if group in t.widths), None)
        states = self._state_specs()
        inputs = {name: env_format.spec(self._name(key)) for name, key in self.input_keys.items()}
        outputs = {f"next_{name}": spec for name, spec in states.items()}
        self.signature = Signature(inputs | states, {"action": env_format.spec("action")} | outputs)

    def forward(self, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Takes `signature.inputs` in order. Returns the action, then any next states."""
        if len(tensors) != len(names := [*self.signature.inputs]):
            raise TypeError(f"this policy takes {names}, and not {len(tensors)} tensors")
        for (name, spec), tensor in zip(self.signature.inputs.items(), tensors, strict=True):
            if tensor.shape[1:] != spec.shape[1:]:
                expected = ", ".join(["batch", *map(str, spec.axes[1:])])
                raise ValueError(f"`{name}` is {list(tensor.shape)}, and not [{expected}]")
        values, states = self.transformed(inputs := dict(zip(names, tensors, strict=True)))
        observations = self._policy.preprocess(self._nest.any_rows(values))
        with Noise() if self.samples else nullcontext():
            outputs = self._policy.policies[self._group].act(observations, explore=self.samples)
        if (
            not torch.compiler.is_exporting()
            and not outputs.get(CHECKSUM, torch.zeros(())).isfinite()
        ):
            refuse_non_finite_outputs(self._group)
        key, action = f"{self._group}.action", outputs["action"].to(tensors[0].device)
        sent = self._chain.inverse(values | {key: action})
        action = self._format.encode(sent[key])
        if self._last_action:
            own = f"{self._group}.{keys.LAST_ACTION}"
            earlier = {own: inputs[keys.LAST_ACTION]}
            states[keys.LAST_ACTION] = self._last_action.step(earlier, sent, {})[0][own]
        states |= {keys.HIDDEN: outputs[keys.NEXT_HIDDEN]} if keys.HIDDEN in names else {}
        return (action, *(states[name] for name in names if name in states)) if states else action

    def transformed(self, inputs: Mapping[str, Tensor]) -> tuple[Values, dict[str, Tensor]]:
        """Returns the transformed values of one step, and the transforms' next states."""
        values, states = self._env_values(inputs), {}
        for index, transform in enumerate(self._chain.transforms):
            if isinstance(transform, LastAction):
                starts = torch.ones_like(values[f"{self._group}.mask"][:, 0])
                values = transform.reset(None, values, starts)[1]
                if transform is self._last_action:
                    values[f"{self._group}.{keys.LAST_ACTION}"] = inputs[keys.LAST_ACTION]
                continue
            if not isinstance(transform, StackFrames):
                values = transform.forward(values)
                continue
            earlier = [dict(values) for _ in range(transform.n - 1)]
            for key in transform.functions:
                if name := self._frame_names.get((index, key)):
                    frames = _earlier_frames(inputs[name], values[key], inputs[STARTED])
                    for step, frame in zip(earlier, frames, strict=True):
                        step[key] = frame
                    states[name] = torch.stack([*frames[1:], values[key]], 2)
            values = transform.join([*earlier, values])
        if keys.HIDDEN in inputs:
            values = values | {f"{self._group}.{keys.HIDDEN}": inputs[keys.HIDDEN]}
        return values, states | ({STARTED: torch.ones_like(inputs[STARTED])} if states else {})

    def _name(self, key: str) -> str:
        return key.removeprefix(f"{self._group}.")

    def _env_values(self, inputs: Mapping[str, Tensor]) -> Values:
        """Returns the values that the transforms expect: `inputs`, and dummies for other keys."""
        values = {
            k: self._format.decode(self._name(k), inputs[n]) for n, k in self.input_keys.items()
        }
        rows = next(iter(values.values())).shape[0]
        for key, spec in self._env_specs.items():
            if key not in values:
                filling = spec.start if keys.is_observation(key) else 1
                dtype = torch_dtype(spec.dtype)
                values[key] = torch.full((rows, *spec.shape[1:]), filling, dtype=dtype)
        return values

    def _state_specs(self) -> dict[str, Spec]:
        """Returns the specs of the inputs that the caller carries between steps, like `hidden`."""
        plan, group = self._policy.plan, self._group
        hidden = plan.specs("policy").get(f"{group}.{keys.HIDDEN}")
        states = {keys.HIDDEN: hidden} if hidden else {}
        stages = ["env", *(step.stage for step in plan.transforms)]
        for index, transform in enumerate(self._chain.transforms):
            if transform is self._last_action:
                spec = plan.specs(stages[index + 1])[f"{group}.{keys.LAST_ACTION}"]
                states[keys.LAST_ACTION] = replace(spec, kind="continuous")
            if isinstance(transform, StackFrames) and transform.n > 1:
                for key in (key for key in transform.functions if keys.group_of(key) == group):
                    name = self._frame_names[index, key] = f"frames_{len(self._frame_names)}"
                    spec, earlier = plan.specs(stages[index])[key], Axis("earlier", transform.n - 1)
                    states[name] = replace(spec, features=(earlier, *spec.features))
        flag = Spec("binary", "bool", batch=self.declared_action.batch[:1])
        return states | ({STARTED: flag} if self._frame_names else {})


def _earlier_frames(state: Tensor, newest: Tensor, started: Tensor) -> list[Tensor]:
    """Lists the past frames in a frame stack's `state`, or `newest` where an episode begins."""
    started = started.view(-1, *[1] * newest.ndim)
    # As doubles, because onnxruntime has no `Where` for bools and small integers.
    frames = torch.where(started, state.double(), newest[:, :, None].double())
    return list(frames.to(newest.dtype).unbind(2))


def sampling_choice(policy: RunPolicy, group: str, sample: bool | None) -> bool:
    """Returns whether an export samples its actions: `sample`, or if None, what evaluated best."""
    if sample and group not in policy.stochastic:
        message = f"the policy of `{group}` is not stochastic, so it has no distribution to sample"
        raise Fault(CANNOT_EXPORT(message, help="export it as a greedy policy"))
    return group in policy.exploring() if sample is None else sample


def zero_states(signature: Signature) -> dict[str, Tensor]:
    """Returns zeros for each state input (recurrent state, past frames), to begin an episode."""
    states: Specs = {n: s for n, s in signature.inputs.items() if f"next_{n}" in signature.outputs}
    return {name: torch.zeros(s.shape, dtype=torch_dtype(s.dtype)) for name, s in states.items()}
