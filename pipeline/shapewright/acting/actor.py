"""The actor: transforms, the groups' policies and their recurrent state, for a batch of envs."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.chain import TransformChain
from shapewright.acting.policy import CHECKSUM, RunPolicy, refuse_non_finite_outputs
from shapewright.backend.devices import downloaded, unless_finite
from shapewright.backend.graphs.compiler import Compiler, Job
from shapewright.backend.tensors import Nesting, Values, leaves, where_envs
from shapewright.backend.trace import Trace
from shapewright.envs.values import Array
from shapewright.shapes.keys import HIDDEN, NEXT_HIDDEN

_POLICY_STEP = Job("the policy's step", "model", fewest_calls=40_000)


class Actor:
    """Turns an env's values into actions. Training, opponents, `load` and `export` all use it.

    Call `reset`, and then `act`, `to_env` and `observe` at each step. The groups in `exploring`
    sample their actions, and the others act greedily. Running statistics are updated only if
    `is_training`. `device` is the envs' device, or None if they return arrays.
    """

    def __init__(
        self,
        policy: RunPolicy,
        exploring: Collection[str],
        trace: Trace | None = None,
        *,
        device: torch.device | None = None,
        is_training: bool = False,
    ) -> None:
        plan = policy.plan
        self._policy, self._exploring, self._device = policy, exploring, device
        self._trace = trace if is_training else None
        self.transforms = TransformChain(plan, trace, device)
        self.transforms.load_statistics(policy.statistics)
        if not is_training:
            self.transforms.freeze()
        self.inputs: Values = {}
        """What the policies read at the next step: transformed observations and recurrent state."""
        self.hide: Callable[[Values], Values] = lambda values: values
        """Maps transformed values to a copy in which fixed policies' agents look dead."""
        self.compiler = Compiler()
        self._sent: Values = {}
        self._nest = Nesting(plan.specs("env"), device)
        self._rewards = {f"{group}.reward" for group in plan.groups}
        specs = plan.specs("policy")
        self._initial_hidden = {
            group: torch.zeros(specs[f"{group}.{HIDDEN}"].shape, device=device)
            for group in policy.policies
            if f"{group}.{HIDDEN}" in specs
        }

    def reset(self, values: Values, reset_mask: Array) -> None:
        """Sets `inputs` from a reset's values, in the envs where `reset_mask` is True."""
        reset_mask = reset_mask if self.inputs else np.ones_like(reset_mask)
        first = self.transforms.reset(values, torch.as_tensor(reset_mask, device=self._device))
        first = first | {f"{g}.{HIDDEN}": zeros for g, zeros in self._initial_hidden.items()}
        first = self.hide(first)
        self.inputs = self.inputs | (
            first if reset_mask.all() else where_envs(reset_mask, first, self.inputs)
        )

    def policy_step(self, values: Values) -> dict[str, Tensor]:
        """Runs all policies on one step's inputs. Returns their outputs, such as `red.action`."""
        inputs = self._nest(values)
        observations = self._policy.preprocess(inputs)
        outputs = {
            f"{group}.{name}": tensor
            for group, policy in self._policy.policies.items()
            for name, tensor in policy.act(observations, explore=group in self._exploring).items()
        }
        if self._trace:
            self._trace.observe("policy", leaves(inputs) | leaves(observations) | outputs)
            self._trace = None
        return outputs

    def act(self) -> Values:
        """Returns `inputs` with the policies' actions and other outputs, on the envs' device."""
        outputs = self.compiler.run(_POLICY_STEP, self.policy_step, self.inputs)
        for group in self._policy.policies:
            if (checksum := outputs.pop(f"{group}.{CHECKSUM}", None)) is not None:
                unless_finite(checksum, partial(refuse_non_finite_outputs, group))
        return self.inputs | (downloaded(outputs) if self._device is None else outputs)

    def to_env(self, step: Values) -> Values:
        """Returns `step` with its actions inverse-transformed, ready to send to the env."""
        self._sent = self.transforms.inverse(step)
        return self._sent

    def observe(self, values: Values) -> Values:
        """Returns the env's step result after the transforms, and updates `inputs` from it."""
        after = self.transforms.compiled_step(self.compiler, self._sent, values)
        for group in self._initial_hidden:
            hidden = f"{group}.{HIDDEN}"
            after = after | {hidden: self._sent.get(f"{group}.{NEXT_HIDDEN}", self._sent[hidden])}
        after = self.hide(after)
        self.inputs = self.inputs | {k: v for k, v in after.items() if k not in self._rewards}
        return after
