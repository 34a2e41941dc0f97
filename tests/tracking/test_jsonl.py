"""A run's JSON files, when writing fails for a while."""

import errno
import json
from pathlib import Path

import pytest

import shapewright
from experiments import clock, lines, plan_of, written
from shapewright.tracking import Comparison, JsonlSink, Sink, Tracker
from shapewright.tracking.run_files import METRICS, PLAN, TRACE

ROW = Comparison("env", "team.reward", ("env",), (2,), (2,), "float32", "float32", ok=True)


class Disk:
    """Fails the writes to files of some `names`. An append first leaves half a line."""

    def __init__(self, monkeypatch):
        self.names, opening = set(), Path.open

        def failing(path, mode="r", *args, **kwargs):
            if mode[0] == "r" or not any(name in path.name for name in self.names):
                return opening(path, mode, *args, **kwargs)
            with opening(path, mode[0]) as file:
                file.write('{"fra')
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Path, "open", failing)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


@pytest.mark.parametrize("names", [{METRICS}, {TRACE}, {PLAN}, {METRICS, TRACE, PLAN}])
@pytest.mark.parametrize("outage", [range(2), range(1, 4), range(5)], ids=str)
def test_every_file_is_whole_once_writing_works_again(disk, names, outage):
    plan, warnings, rows = plan_of(clock()), [], [{"frames": n} for n in range(4)]
    tracker = Tracker([JsonlSink(Path())], warnings.append)
    calls = [
        lambda: tracker.open(plan, rows[:1]),
        lambda: tracker.trace([ROW]),
        *(lambda row=row: tracker.metrics(row) for row in rows[1:]),
        lambda: tracker.close(failed=False),
    ]
    for number, call in enumerate(calls):
        disk.names = names if number in outage else set()
        call()
    assert lines(METRICS) == rows
    assert [row["key"] for row in lines(TRACE)] == [ROW.key]
    assert json.loads(Path(PLAN).read_text())["seed"] == 0
    assert len(warnings) == (names != {PLAN} or 0 in outage)
    assert not list(Path().glob(".*.partial"))


def test_a_file_that_cannot_be_written_holds_up_no_other_and_the_run_still_ends(disk, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    disk.names, warnings = {PLAN}, []
    tracker = Tracker([JsonlSink(Path())], warnings.append)
    tracker.open(plan_of(clock()))
    tracker.metrics({"frames": 1})
    assert lines(METRICS) == [{"frames": 1}]
    tracker.close(failed=False)
    assert len(warnings) == 1


def test_the_end_of_a_run_waits_for_the_disk(disk, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: disk.names.clear())
    tracker = Tracker([JsonlSink(Path())], lambda warning: None)
    tracker.open(plan_of(clock()))
    disk.names = {METRICS}
    tracker.metrics({"frames": 1})
    tracker.close(failed=False)
    assert lines(METRICS) == [{"frames": 1}]


def test_a_sink_that_cannot_recover_is_only_closed_after_it_has_failed():
    told, warnings = [], []

    class Failing(Sink):
        def metrics(self, metrics):
            told.append("metrics")
            raise OSError

        def close(self, *, failed):
            told.append("close")

    tracker = Tracker([Failing()], warnings.append)
    tracker.metrics({})
    tracker.metrics({})
    tracker.close(failed=False)
    assert (told, len(warnings), len(tracker.broken)) == (["metrics", "close"], 1, 1)


@pytest.mark.trains
def test_a_run_outlasts_a_full_disk_and_its_report_finds_no_damage(disk, monkeypatch, cli):
    append = JsonlSink.metrics

    def appending(sink, metrics):
        disk.names = {METRICS} if 70 <= metrics["frames"] <= 100 else set()
        append(sink, metrics)

    monkeypatch.setattr(JsonlSink, "metrics", appending)
    with pytest.warns(UserWarning, match="will be tried again") as warned:
        result = shapewright.run(
            written(clock()), "collector.total_frames=200", "hydra.run.dir=out"
        )
    assert len([each for each in warned if "S508" in str(each.message)]) == 1
    assert lines("out/metrics.jsonl") == list(result.metrics)
    assert len(result.metrics) == 20
    status, printed = cli("report", "out")
    assert status == 0
    assert "damage" not in printed
