"""Envs as a TorchRL user writes them."""

import torch
from tensordict import TensorDict
from torchrl.data import Composite, OneHot, Unbounded
from torchrl.envs import EnvBase


class Board(EnvBase):
    """A flat env of one step. It pays for naming the piece in the corner, which is 0 or 1."""

    def __init__(self):
        super().__init__()
        self.observation_spec = Composite(board=OneHot(13, (8, 8, 13), dtype=torch.float32))
        self.action_spec = OneHot(10)
        self.reward_spec = Unbounded((1,))

    def _set_seed(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def _reset(self, tensordict=None):
        self.pieces = torch.arange(64).view(8, 8) % 13
        self.pieces[0, 0] = torch.randint(2, (), generator=self.generator)
        return TensorDict(board=torch.eye(13)[self.pieces])

    def _step(self, tensordict):
        assert self.action_spec.is_in(tensordict["action"])
        reward = tensordict["action"][self.pieces[0, 0]].float()
        return TensorDict(
            board=torch.eye(13)[self.pieces], reward=reward[None], done=torch.tensor([True])
        )
