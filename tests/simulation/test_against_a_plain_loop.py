"""`scripts/soundness` tries 500 such envs."""

import pytest

from plain_loop import assert_agrees


@pytest.mark.trains
@pytest.mark.parametrize("rules", range(60))
def test_returns_lengths_and_observations_agree(rules):
    assert_agrees(rules)
