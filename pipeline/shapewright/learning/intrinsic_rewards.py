"""Adds a learner's `intrinsic_reward` to the rewards of a collected batch."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import WRONG_LOSS
from shapewright.learning.context import LearnerContext
from shapewright.learning.learner import Learner
from shapewright.learning.means import masked_mean
from shapewright.shapes.keys import NEXT
from shapewright.usercode.source_lines import line_of_function


def has_intrinsic_reward(learner: Learner) -> bool:
    return type(learner).intrinsic_reward is not Learner.intrinsic_reward


@torch.no_grad()
def add_intrinsic_reward(context: LearnerContext, batch: TensorDictBase) -> float:
    """Replaces the group's rewards in an `[env, time]` batch. Returns the mean that was added."""
    learner = context.learners[context.group]
    steps = context.preprocess(batch.reshape(-1)).reshape(batch.shape)
    acting = context.loss_weights(steps).acting
    bonus = learner.intrinsic_reward(steps)
    if not isinstance(bonus, Tensor):
        problem = f"a `{type(bonus).__name__}`, not a tensor"
    elif bonus.shape != acting.shape:
        axes = "[env={}, time={}, agent={}]".format(*acting.shape)
        problem = f"{list(bonus.shape)}, not {axes}"
    elif not (bonus := torch.where(acting > 0, bonus.to(acting), 0)).isfinite().all():
        problem = "a number that is not finite"
    else:
        rewards = batch[key := (NEXT, context.group, "reward")]
        batch.set(key, rewards + bonus.to(rewards)[..., None])
        return float(masked_mean(bonus, acting))
    origin = line_of_function(learner.intrinsic_reward)
    raise Fault(
        WRONG_LOSS(f"`intrinsic_reward` returns {problem}", context.key_of_learner, origin=origin)
    )
