"""`scripts/soundness` tries 500 such envs."""

import pytest

from plain_loop import assert_agrees, assert_teams_agree


@pytest.mark.trains
@pytest.mark.parametrize("rules", range(60))
def test_returns_lengths_and_observations_agree(rules):
    assert_agrees(rules)


@pytest.mark.parametrize("rules", range(24))
def test_team_metrics_and_win_rates_agree(rules):
    assert_teams_agree(rules)
