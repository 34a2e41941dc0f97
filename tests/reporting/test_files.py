"""A report replaces and removes only its own files, and writes all of them or none."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from shapewright.reporting import writing
from shapewright.reporting.matches import as_csv, pairing

pytestmark = pytest.mark.usefixtures("without_figures")


def files(folder="runs"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_a_users_files_are_named_and_nothing_is_written(cli, job):
    job(0)
    for name in ("scores.csv", "curves.pdf"):
        Path("runs", name).write_text("mine")
    status, printed = cli("report", "runs")
    assert (status, "would replace `curves.pdf` and `scores.csv`" in printed) == (1, True)
    assert files() == {"scores.csv": b"mine", "curves.pdf": b"mine"}


@pytest.mark.parametrize("listing", ["scandir", "listdir"])
def test_a_folder_that_is_moved_during_the_search_is_left_out(cli, job, monkeypatch, listing):
    job(0)
    Path("runs/trial-7").mkdir()
    original = getattr(os, listing)

    def after_the_move(path="."):
        if str(path).endswith("trial-7") and Path(path).is_dir():
            Path(path).rmdir()
        return original(path)

    monkeypatch.setattr(os, listing, after_the_move)
    status, printed = cli("report", "runs")
    assert (status, "trial-7" in printed) == (0, False)
    assert "trial-7" not in Path("runs/report.html").read_text()


def test_an_edited_file_is_the_users(cli, job):
    job(0)
    assert cli("report", "runs")[0] == 0
    Path("runs/scores.tex").write_text("edited")
    before = files()
    job(1, "seed=1")
    assert "would replace `scores.tex`" in cli("report", "runs")[1]
    assert files() == before


def test_stale_files_are_removed_unless_they_are_the_users(cli, job):
    for task in "ab":
        job(task, config={"env": {"id": task}})
    assert cli("report", "runs")[0] == 0
    Path("runs/summary.pdf").write_text("edited")
    shutil.rmtree("runs/b")
    assert cli("report", "runs")[0] == 0
    assert [name for name in files() if name.startswith("summary")] == ["summary.pdf"]


def test_a_report_belongs_to_its_runs_and_moves_with_them(cli, job):
    job("a"), job("b")
    assert cli("report", "runs/a", "--out", "runs/out")[0] == 0
    assert cli("report", "runs/b", "--out", "runs/out")[0] == 1
    Path("runs").rename("moved")
    assert cli("report", "moved/a", "--out", "moved/out")[0] == 0


def test_a_failed_write_leaves_the_earlier_report(cli, job, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    job(0)
    assert cli("report", "runs")[0] == 0
    before = files()
    job(1, "seed=1")
    monkeypatch.setattr(os, "fsync", disk_full)
    assert "No space left on device" in cli("report", "runs")[1]
    assert files() == before


def test_a_name_that_is_too_long_is_said_to_be(cli, job):
    job(0)
    status, printed = cli("report", "runs", "--out", "x" * 300)
    assert (status, "File name too long" in printed) == (1, True)


def test_every_numbered_match_is_drawn(cli, job, monkeypatch):
    job(0)
    game = pairing("a", "b", "first", [np.ones((1, 3))], [np.eye(3)[:1]])
    for name in ("matches-10.csv", "matches.csv", "matches-2.csv", "matches-notes.csv"):
        Path("runs", name).write_text(as_csv([game]))
    shown = []
    monkeypatch.setattr(writing, "curves_figure", lambda *args: None)
    monkeypatch.setattr(writing, "heat_maps", shown.extend)
    monkeypatch.setattr(writing, "render", lambda plot: plot() or {"png": b""})
    assert cli("report", "runs")[0] == 0
    assert shown == ["matches.csv", "matches-2.csv", "matches-10.csv"]
