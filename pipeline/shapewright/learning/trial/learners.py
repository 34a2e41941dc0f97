"""Tests a learner on random data: its methods run, and its losses reach every weight."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.backend import randomness
from shapewright.backend.tensors import leaves
from shapewright.component import Network
from shapewright.diagnostics import Diagnostic, Fault, Origin
from shapewright.diagnostics.run_codes import DEAD_INFLUENCE, NOT_TRAINED, WRONG_LOSS
from shapewright.learning.gradient_learner import GradientLearner
from shapewright.learning.learner import ADDED, Learner
from shapewright.learning.learners import Learners
from shapewright.learning.means import LossWeights
from shapewright.learning.optimiser import only_losses
from shapewright.learning.trial.operations import Recorder, mixing_operation
from shapewright.learning.trial.passes import differ
from shapewright.learning.trial.random_batches import RandomSampler, random_batch
from shapewright.shapes.keys import NEXT, VALID, is_observation, nested
from shapewright.usercode.source_lines import (
    describe_error,
    is_ours,
    line_of_error,
    line_of_function,
)

Losses = Callable[[TensorDictBase, LossWeights], Mapping[str, Tensor]]


def check_learners(learners: Learners) -> list[Diagnostic]:
    """Runs one short iteration on random data. Returns its problems, or raises a Fault."""
    plan, problems = learners.plan, list[Diagnostic]()
    usages = {group: _Usage(learners, group) for group in learners}
    for learner in learners.values():
        if isinstance(learner, GradientLearner) and learner.context.learning.learner:
            vars(learner)["losses"] = partial(_tested_losses, learner, learner.losses, problems)
    key = next((c.key_of_learner for c in learners.contexts.values() if c.learning.learner), "")
    learners.progress.frames = plan.total_frames  # any warm-up is over
    try:
        if not plan.dataset:
            learners.prepare(random_batch(plan, "collector"))
        for group in learners:
            learners.learn(group, RandomSampler(plan, group))
    except Fault as fault:
        problem = fault.diagnostics[0]
        origin = problem.origin or line_of_error(fault) or _line_in(learners, "losses")
        raise Fault(replace(problem, origin=origin)) from None
    except Exception as error:
        message = f"the learner fails on random data: {describe_error(error)}"
        raise Fault(WRONG_LOSS(message, key or "algorithm", origin=line_of_error(error))) from error
    return [*problems, *chain.from_iterable(usage.warnings() for usage in usages.values())]


class _Usage:
    """Records which of a learner's own weights and extra outputs get a gradient."""

    def __init__(self, learners: Learners, group: str) -> None:
        self._learners, self._context = learners, learners.contexts[group]
        self._unused: dict[object, Diagnostic] = {}
        for name, part in learners[group].added_parts.items():
            if isinstance(part, nn.Module):
                self._watch_weights(name.removeprefix(ADDED), part)
        if (planned := self._context.learning.policy_network) is None:
            return
        for name in planned.extra_outputs:
            message = f"no loss uses the extra output `{name}`, so it is never trained"
            fix = f'use `outputs(minibatch, "{name}")` in the `losses` of `algorithm.learner`'
            self._unused[name] = NOT_TRAINED(message, f"{planned.section}.extra_outputs", help=fix)
        for network in self._context.networks.get(self._context.learning.policy_name, []):
            for copy in network.copies:
                copy.register_forward_hook(partial(self._watch_result, planned))

    def warnings(self) -> Iterator[Diagnostic]:
        """Yields one warning for each attribute of the learner, and for each extra output."""
        yield from {
            problem.origin or key: problem for key, problem in self._unused.items()
        }.values()

    def _watch_weights(self, attribute: str, module: nn.Module) -> None:
        origin = _line_in(self._learners, "build", "__post_init__", name=attribute.split(".")[0])
        for name, weight in chain(module.named_parameters(), module.named_buffers()):
            if weight.requires_grad:
                message = f"no loss reaches `{attribute}`, so its `{name}` is never trained"
                fix = "use it in a `loss_*` with no `detach`, or call `requires_grad_(False)` on it"
                key = self._context.key_of_learner
                self._unused[weight] = NOT_TRAINED(message, key, help=fix, origin=origin)
                weight.register_hook(partial(self._use, weight))

    def _watch_result(self, planned: Network, _: nn.Module, __: object, result: Tensor) -> None:
        if result.requires_grad:
            result.register_hook(partial(self._use_outputs, planned))

    def _use(self, weight: Tensor, gradient: Tensor) -> None:
        self._unused.pop(weight, None)

    def _use_outputs(self, planned: Network, gradient: Tensor) -> None:
        widths = [planned.outputs, *planned.extra_outputs.values(), planned.memory]
        _, *parts, _ = torch.split(gradient, widths, -1)
        for name, part in zip(planned.extra_outputs, parts, strict=True):
            if part.any():
                self._unused.pop(name, None)


def _tested_losses(
    learner: GradientLearner,
    losses: Losses,
    problems: list[Diagnostic],
    minibatch: TensorDictBase,
    weights: LossWeights,
) -> Mapping[str, Tensor]:
    """Returns a learner's losses. The first time, it also tests that they ignore dead rows."""
    del vars(learner)["losses"]
    mask = minibatch[learner.context.group, "mask"]
    is_dead = ~mask.reshape(*minibatch.shape, -1).any(-1)

    def recorded(changed: Tensor) -> tuple[Mapping[str, Tensor], Recorder]:
        with randomness.isolated(0), Recorder() as recorder:
            return losses(_with_other_observations(minibatch, changed), weights), recorder

    learner.context.require_numbers(recorded(is_dead & False)[0], but=["td_error"])
    (base, first), (again, _), (other, second) = map(recorded, [is_dead & False] * 2 + [is_dead])
    for name, loss in only_losses(base).items():
        if not differ(loss, again[name]) and differ(loss, other[name]):
            operation = mixing_operation(
                first.operations, second.operations, recorded(~is_dead)[1].operations
            )
            message = f"`{name}` depends on rows in which no agent is alive"
            fix = "take its mean over the living: `masked_mean(terms, weights.acting)`"
            origin = (operation and operation.origin) or line_of_function(type(learner).losses)
            problem = DEAD_INFLUENCE(
                message, learner.context.key_of_learner, help=fix, origin=origin
            )
            # Slices are always padded, but single rows are dead only if the env has deaths.
            problems.append(problem if VALID in minibatch else problem.as_warning())
            break
    return losses(minibatch, weights)


def _with_other_observations(minibatch: TensorDictBase, changed: Tensor) -> TensorDictBase:
    minibatch = minibatch.copy()
    for key, tensor in leaves(minibatch).items():
        if is_observation(key.removeprefix(f"{NEXT}.")):
            where = changed.view(*changed.shape, *[1] * (tensor.ndim - changed.ndim))
            minibatch.set(
                nested(key), torch.where(where, tensor.roll(1, 0).roll(1, 1 % tensor.ndim), tensor)
            )
    return minibatch


def _line_in(
    learners: Mapping[str, Learner], *methods: str, name: str | None = None
) -> Origin | None:
    """Returns a line of the first of these methods that a user's learner defines."""
    classes = [kind for learner in learners.values() for kind in type(learner).__mro__]
    users = [kind for kind in classes if not is_ours(kind)]
    functions = [vars(kind)[m] for kind in users for m in methods if m in vars(kind)]
    return next(filter(None, (line_of_function(function, name) for function in functions)), None)
