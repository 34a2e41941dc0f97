"""OpenSpiel's games through Shimmy, beside OpenSpiel itself."""

import pytest

from experiments import first_batch
from shapewright.component import EnvSource
from shapewright.probing.audit import episode
from shapewright_plugins.envs.pettingzoo.simulators import simulator

SMALL = "collector={num_envs:2,frames_per_batch:200,total_frames:200}", "buffer.batch_size=100"


@pytest.mark.trains
@pytest.mark.parametrize(
    ("game", "stakes"), [("kuhn_poker", {1, 2}), ("liars_dice", {1}), ("leduc_poker", None)]
)
def test_a_hand_is_played_to_its_end_and_paid_once(game, stakes):
    after = first_batch(None, "env=openspiel", f"env.args.game_name={game}", "~self_play", *SMALL)
    rewards, done = after["next", "players", "reward"][..., 0], after["next", "done"][..., 0]
    assert not after["next", "truncated"].any()
    assert not rewards.sum(-1).any()
    assert not rewards[~done].any()
    assert set(rewards[done].abs().unique().tolist()) <= (stakes or {0, 1, 3, 5, 7, 9, 11, 13})
    assert rewards.any()


@pytest.mark.slow
@pytest.mark.parametrize("game", ["kuhn_poker", "coop_box_pushing", "matrix_pd"])
def test_the_rewards_add_up_to_openspiels_returns(game):
    target = "shimmy.OpenSpielCompatibilityV0"
    env = simulator(EnvSource(id=None, target=target, args={"game_name": game}, turn_based=True))
    steps = list(episode(env, 0, 1000))
    totals = [sum(step.rewards.get(agent, 0) for step in steps) for agent in env.agents]
    assert env.env.game_state.is_terminal()
    assert totals == pytest.approx(env.env.game_state.returns())
