"""Value normalisation, as in MAPPO (Yu et al. 2022)."""

import torch
from torch import Tensor, nn

_LEAST_VARIANCE = 1e-2


class ValueNorm(nn.Module):
    """The running mean and deviation of value targets, for one critic or for each agent's.

    Values are `[..., agent, 1]`. Before the first update it leaves them as they are.
    """

    sums: Tensor
    """`[3, critic]`: the count of all targets so far, their sum, and that of their squares."""

    def __init__(self, critics: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, critics, dtype=torch.float64))

    def update(self, targets: Tensor, alive: Tensor) -> None:
        """Adds the targets of the living, which `alive` flags as `[..., agent]`."""
        powers = torch.stack([targets[..., 0].double() ** power * alive for power in range(3)])
        self.sums += powers.reshape(3, -1, self.sums.shape[1]).sum(1)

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
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=_LEAST_VARIANCE)
        return mean.float(), torch.where(count > 0, variance.sqrt(), 1).float()
