"""Running statistics of value targets, as in MAPPO (Yu et al. 2022), and of rewards."""

import math

import torch
from torch import Tensor, nn

from shapewright.runtime.distributed import sum_over_processes

_MANY = 1000


class ValueNorm(nn.Module):
    """The running mean and deviation of value targets, for one critic or for each agent's.

    Values are `[..., agent, 1]`. Before the first update it leaves them as they are.
    """

    sums: Tensor
    """`[3, critic]`: the count of all targets so far, their sum, and that of their squares."""

    def __init__(self, critics: int, least_variance: float = 1e-2) -> None:
        super().__init__()
        self._least_variance = least_variance
        self.register_buffer("sums", torch.zeros(3, critics, dtype=torch.float64))

    def update(self, targets: Tensor, alive: Tensor) -> None:
        """Adds the targets of the living, which `alive` flags as `[..., agent]`."""
        powers = torch.stack([targets[..., 0].double() ** power * alive for power in range(3)])
        self.sums += sum_over_processes(powers.reshape(3, -1, self.sums.shape[1]).sum(1))

    def normalised(self, values: Tensor) -> Tensor:
        mean, deviation = self._moments()
        return (values - mean) / deviation

    def restored(self, values: Tensor) -> Tensor:
        """Returns normalised values in the rewards' units."""
        mean, deviation = self._moments()
        return values * deviation + mean

    def _moments(self) -> tuple[Tensor, Tensor]:
        count, total, squares = self.sums[..., None]
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=self._least_variance)
        return mean.float(), torch.where(count > 0, variance.sqrt(), 1).float()


class RewardNorm(ValueNorm):
    """The running mean and deviation of a window's mean reward, over all of a group's agents."""

    def __init__(self, gamma: float) -> None:
        super().__init__(1, least_variance=1e-8)
        self._gamma = gamma

    def observe(self, returns: Tensor, steps: Tensor, alive: Tensor) -> None:
        """Adds discounted sums of `steps` rewards."""
        self.update(returns / self._horizon(steps), alive)

    def standardised(self, returns: Tensor, steps: Tensor) -> Tensor:
        """Returns what such sums would be, with each of their rewards shifted and scaled."""
        horizon = self._horizon(steps)
        return self.normalised(returns / horizon) * horizon

    @property
    def constant(self) -> float:
        """The reward, if many have all been the same, and otherwise 0."""
        count, total, squares = self.sums[:, 0].tolist()
        is_constant = count >= _MANY and math.isclose(squares * count, total**2, rel_tol=1e-9)
        return total / count if is_constant else 0.0

    def _horizon(self, steps: Tensor) -> Tensor:
        steps, gamma = steps.clamp(min=1).float(), self._gamma
        return steps if gamma == 1 else (1 - gamma ** steps.double()).float() / (1 - gamma)
