"""Standardises n-step rewards."""

import math

from torch import Tensor

from shapewright.runtime import RunningMoments

_MANY = 1000


class RewardNorm(RunningMoments):
    """The running mean and variance of the reward per step, over all of a group's agents."""

    def __init__(self, gamma: float) -> None:
        super().__init__(1, least_variance=1e-8)
        self._gamma = gamma

    def observe(self, returns: Tensor, steps: Tensor, mask: Tensor) -> None:
        """Updates the per-step reward statistics from n-step `returns`, where `mask` is True."""
        self.update((returns / self._horizon(steps))[..., None], mask)

    def standardise(self, returns: Tensor, steps: Tensor) -> Tensor:
        """Returns n-step reward sums as if each of their `steps` rewards had been standardised."""
        horizon = self._horizon(steps)
        return self.normalise((returns / horizon)[..., None])[..., 0] * horizon

    @property
    def constant(self) -> float:
        """The value that all rewards have had, if 1,000+ were all equal, else 0. For a warning."""
        count, total, squares = self.sums[:, 0].tolist()
        is_constant = count >= _MANY and math.isclose(squares * count, total**2, rel_tol=1e-9)
        return total / count if is_constant else 0.0

    def _horizon(self, steps: Tensor) -> Tensor:
        steps, gamma = steps.clamp(min=1).float(), self._gamma
        return steps if gamma == 1 else (1 - gamma ** steps.double()).float() / (1 - gamma)
