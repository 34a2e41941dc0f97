"""Runs a user's learner on random batches, to find crashes and weights that get no gradient."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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
from shapewright.learning.context import LearnerContext
from shapewright.learning.gradient_learner import GradientLearner
from shapewright.learning.learner import ADDED
from shapewright.learning.learners import Learners
from shapewright.learning.means import LossWeights
from shapewright.learning.optimiser import only_losses
from shapewright.learning.trial.operations import Recorder, mixing_operation
from shapewright.learning.trial.passes import differ
from shapewright.learning.trial.random_batches import RandomSampler, random_batch
from shapewright.shapes.keys import NEXT, VALID, is_observation, nested
from shapewright.usercode.source_lines import (
    describe_error,
    line_in_methods,
    line_of_error,
)

Losses = Callable[[TensorDictBase, LossWeights], Mapping[str, Tensor]]


def check_learners(learners: Learners) -> list[Diagnostic]:
    """Runs one short iteration on random data. Returns its problems, or raises a Fault."""
    plan, problems = learners.plan, list[Diagnostic]()
    usages = [*map(_Usage, learners.contexts.values())]
    for learner in learners.values():
        if isinstance(learner, GradientLearner) and learner.context.learning.learner:
            vars(learner)["losses"] = partial(_tested_losses, learner, learner.losses, problems)
    learners.progress.frames = plan.total_frames  # any warm-up is over
    if not plan.dataset:
        with _located(*learners.contexts.values()):
            learners.prepare(random_batch(plan, "collector"))
    for group, context in learners.contexts.items():
        with _located(context):
            learners.learn(group, RandomSampler(plan, group))
    return [*problems, *chain.from_iterable(usage.warnings() for usage in usages)]


@contextmanager
def _located(*contexts: LearnerContext) -> Iterator[None]:
    """Turns an error in the block into a Fault at the user's line."""
    context = next((each for each in contexts if each.learning.learner), contexts[0])
    notes = ("the learner was tried on random data",)
    try:
        yield
    except Fault as fault:
        origin = line_of_error(fault) or line_in_methods(context.learners[context.group], "losses")
        problems = [
            replace(p, origin=p.origin or origin, notes=p.notes + notes) for p in fault.diagnostics
        ]
        raise Fault(*problems) from None
    except Exception as error:
        message, origin = f"the learner fails: {describe_error(error)}", line_of_error(error)
        raise Fault(
            WRONG_LOSS(message, context.key_of_learner, origin=origin, notes=notes)
        ) from error


class _Usage:
    """Records which of a learner's networks, added weights and extra outputs get a gradient."""

    def __init__(self, context: LearnerContext) -> None:
        self._context, learner = context, context.learners[context.group]
        self._unused: dict[object, Diagnostic] = {}
        for name, part in learner.all_parts().items():
            if name.startswith(ADDED) and isinstance(part, nn.Module):
                attribute = name.removeprefix(ADDED)
                origin = line_in_methods(
                    learner, "build", "__post_init__", name=attribute.split(".")[0]
                )
                for key, weight in _trainable(part):
                    self._watch(f"`{attribute}`, or not its `{key}`", [weight], origin)
            elif isinstance(part, nn.Module):
                origin = line_in_methods(learner, "losses")
                for key, network in part.named_children() if name == "networks" else [(name, part)]:
                    self._watch(f"the network `{key}`", [w for _, w in _trainable(network)], origin)
        if (planned := self._context.learning.policy_network) is None:
            return
        for name in planned.extra_outputs:
            message = f"on random data, no loss has a gradient for the extra output `{name}`"
            fix = f'use `outputs(minibatch, "{name}")` in the `losses` of `algorithm.learner`'
            self._unused[name] = NOT_TRAINED(message, f"{planned.section}.extra_outputs", help=fix)
        for network in self._context.networks.get(self._context.learning.policy_name, []):
            for copy in network.copies:
                copy.register_forward_hook(partial(self._watch_result, planned))

    def warnings(self) -> Iterator[Diagnostic]:
        """Yields one warning for each line of the learner, and for each extra output."""
        by_line = {problem.origin or key: problem for key, problem in self._unused.items()}
        yield from by_line.values()

    def _watch(self, what: str, weights: list[Tensor], origin: Origin | None) -> None:
        """Warns of `what`, unless one of the weights gets a gradient."""
        message, key = f"no loss reaches {what}", self._context.key_of_learner
        fix = "use it in a `loss_*` with no `detach`, or call `requires_grad_(False)` on it"
        for weight in weights:
            self._unused[what] = NOT_TRAINED(message, key, help=fix, origin=origin)
            weight.register_hook(partial(self._use, what))

    def _watch_result(self, planned: Network, _: nn.Module, __: object, result: Tensor) -> None:
        if result.requires_grad:
            result.register_hook(partial(self._use_outputs, planned))

    def _use(self, what: str, gradient: Tensor) -> None:
        self._unused.pop(what, None)

    def _use_outputs(self, planned: Network, gradient: Tensor) -> None:
        _, *parts, _ = torch.split(gradient, list(planned.widths), -1)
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

    unchanged = torch.zeros_like(is_dead)
    base, first = recorded(unchanged)
    learner.context.require_numbers(base, but=["td_error"])
    (again, _), (other, second) = recorded(unchanged), recorded(is_dead)
    for name, loss in only_losses(base).items():
        if not differ(loss, again[name]) and differ(loss, other[name]):
            operation = mixing_operation(
                first.operations, second.operations, recorded(~is_dead)[1].operations
            )
            message = f"`{name}` depends on rows in which no agent is alive"
            fix = "take its mean over the living: `masked_mean(terms, weights.acting)`"
            origin = (operation and operation.origin) or line_in_methods(learner, "losses")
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
            other = 3 + 3 * tensor if tensor.is_floating_point() else tensor.roll(1, 0)
            minibatch.set(nested(key), torch.where(where, other, tensor))
    return minibatch


def _trainable(module: nn.Module) -> list[tuple[str, Tensor]]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    return [(name, tensor) for name, tensor in tensors if tensor.requires_grad]
