"""What `check` and `explain` say of a run on several processes."""

import pytest

from experiments import checked, clock, only, plan_of, written
from generator import Generator
from soundness import shared_by_two

SLICES = "buffer={sampler:slice,slice_len:5,batch_size:15}"


@pytest.mark.parametrize(
    ("words", "key", "said", "fix"),
    [
        (["distributed.processes=4"], "collector.num_envs", "6 envs", "to `4` or `8`"),
        (["buffer.batch_size=9"], "buffer.batch_size", "9 rows", "to `8` or `10`"),
        ([SLICES], "buffer.batch_size", "3 slices", "to `10` or `20`"),
    ],
)
def test_counts_that_do_not_divide_are_refused(words, key, said, fix):
    config = clock(envs=6) | {"distributed": {"processes": 2}, "buffer": {"batch_size": 12}}
    found = only(checked(config, *words))
    assert found.code == "S401"
    assert key in found.keys
    assert found.message.startswith(said)
    assert found.help.endswith(fix)


@pytest.mark.parametrize(("processes", "offered"), [(5, "`4` or `6`"), (24, "`12`")])
def test_the_help_offers_processes_that_divide_every_count(processes, offered):
    config = clock(envs=12) | {"buffer": {"batch_size": 36}}
    found = checked(config, f"distributed.processes={processes}").diagnostics
    assert [each.help.partition(" processes")[0] for each in found] == [f"use {offered}"] * 2


def test_a_process_has_the_shapes_and_bytes_of_a_run_of_its_share():
    own = plan_of(clock(envs=6), "buffer.batch_size=12", "distributed.processes=3").per_process()
    small = plan_of(clock(envs=2), "buffer.batch_size=4")
    assert [stage.keys for stage in own.stages] == [stage.keys for stage in small.stages]
    assert own.buffer_bytes == small.buffer_bytes


def test_explain_shows_one_process(cli):
    words = ["buffer.batch_size=12", "distributed.processes=3"]
    _, text = cli("explain", written(clock(envs=6)), *words)
    assert "3 processes" in text
    assert "env=2" in text
    assert "env=6" not in text


@pytest.mark.trains
@pytest.mark.parametrize("seed", range(2))
def test_a_generated_config_runs_on_two_processes(seed):
    shared_by_two(Generator(seed).case())
