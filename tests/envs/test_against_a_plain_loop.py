"""`scripts/soundness` tries 500 such envs."""

import pytest

from plain_loop import assert_agrees, assert_teams_agree


@pytest.mark.trains
@pytest.mark.parametrize("rules", range(20))
def test_returns_lengths_and_observations_agree(rules):
    assert_agrees(rules)


@pytest.mark.parametrize("rules", range(12))
def test_team_metrics_and_win_rates_agree(rules):
    assert_teams_agree(rules)
