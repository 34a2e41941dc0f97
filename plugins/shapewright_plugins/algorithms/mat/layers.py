"""MAT's transformer. Its sequence is a team's agents, and tensors are `[..., agent, width]`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapewright_plugins.models.encoded.layers import initialised
from shapewright_plugins.models.team.layers import attend


class Transformer(nn.Module):
    """Gives each agent a value, and a policy that depends on the actions of the agents before it.

    `embed` is the config's model. Its first `width` outputs are an agent's embedding. Any others,
    such as its next state, are passed on after the policy's outputs and the value.
    """

    def __init__(
        self,
        embed: nn.Module,
        embeds_team: bool,
        flatten_action: nn.Module,
        action_width: int,
        outputs: int,
        width: int,
        heads: int,
        blocks: int,
    ) -> None:
        super().__init__()
        self.embed, self._embeds_team, self._width = embed, embeds_team, width
        self.flatten_action, self.norm = flatten_action, nn.LayerNorm(width)
        self.embed_action = _dense(action_width + 1, width)  # one more for the start token
        self.encoder, self.over_actions, self.decoder = (
            nn.ModuleList(_Block(width, heads, has_mlp=has_mlp) for _ in range(blocks))
            for has_mlp in (True, False, True)
        )
        self.value, self.policy = (
            nn.Sequential(_dense(width, width), initialised(nn.Linear(width, size), gain=0.01))
            for size in (1, outputs)
        )

    def forward(self, actions: Tensor, *inputs: Tensor, alive: Tensor) -> Tensor:
        embedded = self.embed(*inputs, **{"alive": alive} if self._embeds_team else {})
        index = torch.arange(alive.shape[-1], device=alive.device)
        is_self = index[:, None] == index
        encoded = self.norm(embedded[..., : self._width])
        for block in self.encoder:
            encoded = block(encoded, encoded, alive[..., None, :] | is_self)

        # Token 0 is the start token, and token i + 1 is the action of agent i, unless it is dead.
        taken = functional.pad(self.flatten_action(actions) * alive[..., None], (1, 0))
        start = functional.pad(torch.ones_like(taken[..., :1, :1]), (0, taken.shape[-1] - 1))
        tokens = self.embed_action(torch.cat([start, taken[..., :-1, :]], -2))
        exists = torch.cat([torch.ones_like(alive[..., :1]), alive[..., :-1]], -1)
        is_visible = exists[..., None, :] & (index[:, None] >= index)
        earlier = (alive[..., None, :] & (index[:, None] > index)) | is_self
        for over_actions, block in zip(self.over_actions, self.decoder, strict=True):
            tokens = block(encoded, over_actions(tokens, tokens, is_visible), is_visible)
            is_visible = earlier  # each token now has its own agent's observation too
        rest = embedded[..., self._width :]
        return torch.cat([self.policy(tokens), self.value(encoded), rest], -1)


class _Block(nn.Module):
    """Attention and then an MLP, each with a residual connection and a layer norm after it."""

    def __init__(self, width: int, heads: int, *, has_mlp: bool) -> None:
        super().__init__()
        self._heads = heads
        self.query, self.key, self.value, self.merge = (
            initialised(nn.Linear(width, width), gain=0.01) for _ in range(4)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(1 + has_mlp))
        self.mlp = None
        if has_mlp:
            last = initialised(nn.Linear(width, width), gain=0.01)
            self.mlp = nn.Sequential(initialised(nn.Linear(width, width)), nn.GELU(), last)

    def forward(self, queries: Tensor, tokens: Tensor, is_visible: Tensor) -> Tensor:
        """`queries` are also the residual. `is_visible` is `[..., query, token]`."""
        projected = self.query(queries), self.key(tokens), self.value(tokens)
        attended = attend(*projected, is_visible, self._heads)
        result: Tensor = self.norms[0](queries + self.merge(attended))
        return self.norms[1](result + self.mlp(result)) if self.mlp else result


def _dense(fan_in: int, width: int) -> nn.Module:
    return nn.Sequential(initialised(nn.Linear(fan_in, width)), nn.GELU(), nn.LayerNorm(width))
