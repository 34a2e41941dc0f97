"""Random batches and minibatches with a Plan's shapes, on which a learner can be tried."""

from collections.abc import Iterator

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.random_values import random_values, within_unit_range
from shapewright.backend.tensors import Tree, nest, torch_dtype
from shapewright.learning.sampler import BatchSampler, with_usable_next
from shapewright.plan import Plan
from shapewright.shapes import TIME, Spec
from shapewright.shapes.keys import FLAGS, NEXT, STEPS, VALID, WEIGHT, group_of, is_observation

_DEAD_EVERY, _MINIBATCHES = 4, 2
_CONSTANTS = dict.fromkeys(["mask", "acting", "action_mask", STEPS, VALID, WEIGHT], 1)
_CONSTANTS |= dict.fromkeys([*FLAGS, "frame", "log_prob"], 0)


def random_batch(plan: Plan, stage: str, group: str | None = None) -> TensorDictBase:
    """Returns random data of a stage. In some rows, and at the end of some slices, all are dead.

    Given a `group`, it omits the groups that have another buffer.
    """
    others = {
        g for buffer in plan.buffers if group and group not in buffer.groups for g in buffer.groups
    }
    specs = {key: spec for key, spec in plan.specs(stage).items() if group_of(key) not in others}
    tensors = {key: _random_tensor(key, spec) for key, spec in specs.items()}
    for key, tensor in tensors.items():
        if key in (f"{group_of(key)}.mask", f"{group_of(key)}.acting", VALID):
            tensor[1::_DEAD_EVERY] = False
            if TIME in specs[key].names:
                tensor[::2, (tensor.shape[1] + 1) // 2 :] = False
    return nest(tensors, Tree(specs))


def _random_tensor(key: str, spec: Spec) -> Tensor:
    name = key.removeprefix(f"{NEXT}.").removeprefix(f"{group_of(key)}.")
    if name in _CONSTANTS:
        return torch.full(spec.shape, _CONSTANTS[name], dtype=torch_dtype(spec.dtype))
    if is_observation(key.removeprefix(f"{NEXT}.")):
        spec = within_unit_range(spec)
    return random_values(spec, spec.shape[: len(spec.batch)])


class RandomSampler(BatchSampler):
    """Gives a group's learner a few random minibatches, however many it asks for."""

    def __init__(self, plan: Plan, group: str) -> None:
        batches = (random_batch(plan, "sample", group) for _ in range(_MINIBATCHES))
        self._minibatches = [with_usable_next(batch, plan.learning) for batch in batches]

    def epoch(self) -> Iterator[TensorDictBase]:
        return (minibatch.copy() for minibatch in self._minibatches)

    def samples(self, count: int) -> Iterator[TensorDictBase]:
        return (minibatch for _, minibatch in zip(range(count), self.epoch(), strict=False))

    lazy_epoch, lazy_samples = epoch, samples

    def withheld(self, count: int) -> None:
        return None

    def prioritize(self, sample: object, group: str, errors: Tensor) -> None:
        """Does nothing, since there is no buffer."""
