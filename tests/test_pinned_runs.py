"""Seeded runs give the metrics that are pinned, so no change alters what is learnt unnoticed."""

import json

import pytest

import pinned
from experiments import lines, untimed

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("trusted")]

PINS = json.loads(pinned.METRICS.read_text())


def close_to(metrics):
    return pytest.approx(metrics, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", pinned.RUNS)
def test_a_short_run_gives_its_pinned_metrics(name):
    pinned.copy_stored()
    assert pinned.trained(name) == [close_to(each) for each in PINS["trained"][name]]


@pytest.mark.parametrize("name", pinned.STORED_RUNS)
def test_a_stored_run_goes_on_with_its_pinned_metrics(name):
    pinned.copy_stored(name)
    stored = untimed(lines(f"{name}/metrics.jsonl"))
    assert pinned.resumed(name) == [*stored, close_to(PINS["resumed"][name])]
