"""Standardises advantages and value targets, with statistics that cover all processes."""

import torch
from torch import Tensor, nn

from shapewright.backend.collectives import sum_over_processes


def standardise(values: Tensor, mask: Tensor) -> Tensor:
    """Standardises all values by the mean and standard deviation of those where `mask` is True."""
    counted = values[mask].double()
    count, total, squares = sum_over_processes(torch.stack([(counted**n).sum() for n in range(3)]))
    deviation = ((squares - total**2 / count).clamp(min=0) / (count - 1)).sqrt().float()
    return (values - (total / count).float()) / (deviation + 1e-8) if count > 1 else values


class RunningMoments(nn.Module):
    """Normalises `[..., agent, 1]` values by a running mean and variance, shared or per agent.

    `columns` is 1 or the number of agents. Before the first `update` it leaves values unchanged.
    """

    sums: Tensor
    """`[3, columns]`: the count of all values so far, their sum, and the sum of their squares."""

    def __init__(self, columns: int, least_variance: float = 1e-2) -> None:
        super().__init__()
        self._least_variance = least_variance
        self.register_buffer("sums", torch.zeros(3, columns, dtype=torch.float64))

    def update(self, values: Tensor, mask: Tensor) -> None:
        """Adds the values where the `[..., agent]` mask is True. All processes must call it."""
        powers = torch.stack([values[..., 0].double() ** power * mask for power in range(3)])
        self.sums += sum_over_processes(powers.reshape(3, -1, self.sums.shape[1]).sum(1))

    def normalise(self, values: Tensor) -> Tensor:
        mean, deviation = self._moments()
        return (values - mean) / deviation

    def denormalise(self, values: Tensor) -> Tensor:
        mean, deviation = self._moments()
        return values * deviation + mean

    def _moments(self) -> tuple[Tensor, Tensor]:
        count, total, squares = self.sums[..., None]
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=self._least_variance)
        return mean.float(), torch.where(count > 0, variance.sqrt(), 1).float()
