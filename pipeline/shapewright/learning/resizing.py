"""Loads a trained policy for another team size, which its critics and mixers may not fit."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.learning.learner import Learner, policy_of, weights_of
from shapewright.learning.learners import Learners, load_learners
from shapewright.plan import Plan


def load_actors(plan: Plan, source: Learners, warn: Warn) -> Learners:
    """Builds `plan`'s learners with the policy weights of `source`, which has another team size.

    Critic and mixer weights that no longer fit stay untrained.
    """
    resized = load_learners(plan, None, warn)
    resized.progress.frames, resized.statistics = source.progress.frames, source.statistics
    if plan.evaluation.sample == "auto":
        resized.sampled = source.sampled
    for group, learner in resized.items():
        saved = dict(_weights(source[group]))
        acting = {
            w.data_ptr() for m in _modules(policy_of(learner)) for w in weights_of(m).values()
        }
        for name, weight in _weights(learner):
            if name in saved and saved[name].shape == weight.shape:
                weight.copy_(saved[name])
            elif weight.data_ptr() in acting:
                message = f"the policy of `{group}` has no trained weights for `{name}`"
                raise Fault(PLAN_DIFFERS(message, help="leave that override out"))
    return resized


def _weights(learner: Learner) -> Iterator[tuple[str, Any]]:
    for part, module in learner.all_parts().items():
        if isinstance(module, nn.Module):
            yield from ((f"{part}.{name}", w) for name, w in weights_of(module).items())


def _modules(policy: object) -> Iterator[nn.Module]:
    """Yields the modules that a policy holds, also through the policies that it wraps."""
    for held in (policy, *vars(policy).values()):
        if isinstance(held, nn.Module):
            yield held
        elif held is not policy and hasattr(held, "act"):
            yield from _modules(held)
