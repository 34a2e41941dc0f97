import os
import sys
from pathlib import Path

import matplotlib
import pytest
from PIL import Image

from experiments import clock, in_a_new_process, lines, written

FILES = ("report.html", "curves.png", "curves.pdf", "scores.csv", "curves.csv", "scores.tex")


@pytest.mark.trains
def test_a_real_sweep(cli, scores):
    sweep = ["algorithm=ippo,mappo", "seed=0,1", "collector.total_frames=30", "eval.episodes=1"]
    assert cli("-m", written(clock()), *sweep, "algorithm.epochs=1", "hydra.sweep.dir=runs")[0] == 0
    killed = Path("runs/3/metrics.jsonl")
    killed.write_bytes(killed.read_bytes()[:-9])
    ends = [lines(f"runs/{n}/metrics.jsonl")[-1]["eval/team/return"] for n in range(3)]

    rows = scores("config", "metric", "seeds", "left_out", "iqm")
    assert [row[:4] for row in rows] == [
        ("algorithm=ippo", "team/return", "2", "0"),
        ("algorithm=ippo", "eval/team/return", "2", "0"),
        ("algorithm=mappo", "team/return", "1", "1"),
        ("algorithm=mappo", "eval/team/return", "1", "1"),
    ]
    assert [float(row[4]) for row in rows[1::2]] == pytest.approx([sum(ends[:2]) / 2, ends[2]])
    traced = len(lines("runs/0/trace.jsonl"))
    page = Path("runs/report.html").read_text(encoding="utf-8")
    assert f"{traced} of {traced} tensors as predicted" in page
    assert cli("report", "runs/0")[1].startswith("1 run of 1 config: 1 finished\n")


def test_the_terminal_lists_the_runs_left_out_and_the_files(cli, job):
    job(0, "seed=0")
    job(1, "seed=1", None, status="failed", error="no memory\nTraceback")
    assert cli("report", "runs", "--out", "new/folder") == (
        0,
        "2 runs of 1 config: 1 finished, 1 left out:\n"
        "  1  failed  no memory\n" + "".join(f"new/folder/{name}\n" for name in FILES),
    )
    assert sorted(path.name for path in Path("runs").iterdir()) == ["0", "1"]


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_and_loads_only_what_it_needs(cli, job):
    for seed in range(9):
        job(seed, f"seed={seed}", [seed**0.5, seed**1.5])
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert cli("report", "runs", "--out", "here")[0] == 0
    code = """if True:
        import sys
        from shapewright.cli import main
        assert main(["check"]) == 0 and not {"numpy", "matplotlib", "jinja2"} & set(sys.modules)
        assert main(["report", "runs", "--out", "there"]) == 0 and "torch" not in sys.modules
    """
    done = in_a_new_process("-c", code, env={"PYTHONPATH": os.pathsep.join(sys.path)})
    assert done.returncode == 0, done.stderr
    for name in FILES:
        assert Path("here", name).read_bytes() == Path("there", name).read_bytes()


def test_each_config_s_curve_is_drawn_in_its_colour(cli, job):
    job(0, "a=1", [10, 10])
    job(1, "a=2", [0, 0])
    cli("report", "runs")
    with Image.open("runs/curves.png") as image:
        column = [image.getpixel((image.width * 3 // 4, y))[:3] for y in range(image.height)]
    blue, orange = column.index((0x00, 0x72, 0xB2)), column.index((0xE6, 0x9F, 0x00))
    assert orange - blue > len(column) / 2


@pytest.mark.filterwarnings("error")
def test_text_stays_text_and_numbers_stay_numbers(job, scores):
    values = ["-1.5e-3", "-1+2", "=1+1", " @SUM(A1)", "a;=1", r"$\nosuch{$", "\t=1", "弓\ud800"]
    for n, value in enumerate(values):
        metrics = [{"+team/return": -2}]
        job(n, [f"n={n}", f"@x={value}"], metrics, group="+team", config={"env": {"id": "$^$"}})
    rows = scores("'@x", "metric", "iqm")
    assert [row[0] for row in rows] == [
        *("-1.5e-3", "'-1+2", "'=1+1", "' @SUM(A1)", "a;'=1", r"$\nosuch{$", r"\t=1", r"弓\ud800")
    ]
    assert {row[1:] for row in rows} == {("'+team/return", "-2")}


def test_a_sweep_of_which_nothing_ran_still_gets_its_page(job, scores):
    job(0, metrics=None, status="failed", error="refused by the checker")
    assert scores("config", "note") == [("the run", "no run finished")]
    assert "refused by the checker" in Path("runs/report.html").read_text(encoding="utf-8")


def test_folders_that_cannot_be_used(cli, job):
    Path("empty").mkdir()
    status, printed = cli("report", "empty")
    assert (status, printed.splitlines()[0]) == (1, "error[S507]: `empty` holds no run")
    assert not list(Path("empty").iterdir())

    job(0)
    Path("file").touch()
    status, printed = cli("report", "runs", "--out", "file/out")
    message = "error[S507]: the report cannot be written to `file/out`: Not a directory"
    assert (status, printed.splitlines()[0]) == (1, message)

    assert [cli("report", *words)[0] for words in (["nowhere"], ["file"], [])] == [2, 2, 2]


def test_a_missing_package_is_named(cli, job, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("shapewright.reporting")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    status, printed = cli("report", job(0))
    assert status == 1
    assert printed.startswith("error[S506]: this needs the package `jinja2`")
