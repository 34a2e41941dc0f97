"""Envs as a TorchRL user writes them."""

import pettingzoo
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, OneHot, Unbounded
from torchrl.envs import EnvBase, PettingZooWrapper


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


def wrapped_game():
    game = pettingzoo.make("aec", "classic/connect_four-v3")
    return PettingZooWrapper(game, use_mask=True, group_map={"player": game.possible_agents})


class Crowd(EnvBase):
    """Two agents in each env, with a reward each and one done flag. Env `i` lasts `2 + i` steps."""

    def __init__(self, batch=(), one_hot=True):
        super().__init__(batch_size=batch)
        shape = (*batch, 2)

        def group(**leaves):
            return Composite(crowd=Composite(leaves, shape=shape), shape=batch)

        self.observation_spec = group(observation=Unbounded((*shape, 1)))
        self.observation_spec["state"] = Unbounded((*batch, 1))
        self.action_spec = group(
            action=OneHot(3, (*shape, 3)) if one_hot else Categorical(3, shape)
        )
        self.reward_spec = group(reward=Unbounded((*shape, 1)))
        self.lengths = 2 + torch.arange(self.batch_size.numel()).view(*batch, 1)
        self.steps = torch.zeros(*batch, 1)

    def _set_seed(self, seed):
        pass

    def _seen(self):
        crowd = TensorDict(
            {"observation": self.steps[..., None, :].repeat_interleave(2, -2)},
            (*self.batch_size, 2),
        )
        return TensorDict({"crowd": crowd, "state": self.steps}, self.batch_size)

    def _reset(self, tensordict=None):
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        self.steps = self.steps * (0 if chosen is None else ~chosen)
        return self._seen()

    def _step(self, tensordict):
        action = tensordict["crowd", "action"]
        assert self.full_action_spec["crowd", "action"].is_in(action)
        self.steps = self.steps + 1
        index = action.long().argmax(-1) if action.dtype == torch.bool else action
        after = self._seen().set("done", self.steps >= self.lengths)
        after["info", "steps"], after["crowd", "info", "index"] = self.steps, index
        return after.set(("crowd", "reward"), index[..., None].float())


class UnevenCrowd(Crowd):
    """The first agent's action runs from -1 to 1, and the second agent's from -5 to 5."""

    def __init__(self, batch=()):
        super().__init__(batch)
        high = torch.tensor([[1.0], [5.0]]).expand(*batch, 2, 1)
        crowd = Composite(action=Bounded(-high, high, high.shape), shape=(*batch, 2))
        self.action_spec = Composite(crowd=crowd, shape=batch)

    def _step(self, tensordict):
        self.steps = self.steps + 1
        after = self._seen().set("done", self.steps >= self.lengths)
        return after.set(("crowd", "reward"), tensordict["crowd", "action"])
