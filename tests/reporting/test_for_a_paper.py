"""Names, sizes and tables that can go into a paper as they are."""

import csv
from pathlib import Path

import pytest
from PIL import Image

import shapewright
from shapewright import Fault


def table(**options):
    shapewright.report("runs", **options)
    return [line for line in Path("runs/scores.tex").read_text().splitlines() if "&" in line]


@pytest.mark.usefixtures("without_figures")
@pytest.mark.parametrize(
    ("overrides", "titles"),
    [
        (["algorithm=ippo", "method=ours"], "ippo & ours"),
        (["algorithm.lr=0.1", "algorithm.lr=0.2"], "lr=0.1 & lr=0.2"),
        (["model.target=a.b.Net", "model={type:module,target:a.b.Big}"], "Net & Big"),
        (["model.target=a.Net", "model.target=b.Net"], "model.target=a.Net & model.target=b.Net"),
    ],
)
def test_methods_and_tasks_have_short_names_unless_those_collide(job, overrides, titles):
    for number, override in enumerate(overrides):
        job(number, override, config={"env": {"target": "my.envs.Maze"}})
    head, row = table()
    assert (head, row.partition(" &")[0]) == (rf"task & score & {titles} \\", "Maze")


@pytest.mark.usefixtures("without_figures")
def test_every_entry_whose_interval_overlaps_the_best_is_bold(job):
    for method, scores in {"a": (10, 12), "b": (7, 10.5), "c": (1, 9)}.items():
        for seed, score in enumerate(scores):
            job(f"{method}{seed}", f"algorithm={method} seed={seed}", [score])
    assert r"$\mathbf{11.0}$ & $\mathbf{8.8}$ & $5.0$" in table()[1]
    job("c2", "algorithm=c seed=2", status="failed")
    assert "$5.0^{(2/3)}$" in table()[1]


@pytest.mark.usefixtures("without_figures")
@pytest.mark.parametrize(
    ("scores", "cells"),
    [
        ((1234.5, -0.2), r"$\mathbf{1{,}234}$ & $0$"),
        ((1000.12, 1000.46), r"$1{,}000.1$ & $\mathbf{1{,}000.5}$"),
        ((0.5, 0.0004), r"$\mathbf{0.500}$ & $0.000$"),
        ((2e-6, 1e-6), r"$\mathbf{2.00{\times}10^{-6}}$"),
    ],
)
def test_a_row_has_the_digits_that_tell_its_entries_apart(job, scores, cells):
    for number, score in enumerate(scores):
        job(number, f"a={number}", [score])
    assert cells in table()[1]


@pytest.mark.usefixtures("without_figures")
def test_the_table_takes_any_metric_whatever_the_groups_are_called(job):
    for task, group in enumerate(["reds", "blues"]):
        for method in (1, 2):
            line = {f"{group}/return": 0, f"{group}/crashes": method}
            job(
                f"{task}{method}",
                f"a={method}",
                [line],
                group=group,
                config={"env": {"id": f"T{task}"}},
            )
    assert r"T1 & crashes & $1.00$ & $2.00$ \\" in table(metrics=["GROUP/crashes"])
    assert (
        table(score="GROUP/crashes", goal="min")[1] == r"T0 & crashes & $\mathbf{1.00}$ & $2.00$ \\"
    )
    with pytest.raises(Fault, match="add `--goal max` or"):
        table(score="GROUP/crashes")


@pytest.mark.usefixtures("without_figures")
def test_a_stated_range_normalises_a_task(job, cli):
    for task, score in (("A", 5), ("B", 30)):
        job(task, "", [score], config={"env": {"id": task}})
    assert cli("report", "runs", "--range", "A=0,10", "--range", "B=-10,90")[0] == 0
    with Path("runs/summary.csv").open() as file:
        assert float(next(csv.DictReader(file))["value"]) == pytest.approx(0.45)
    assert "no such task" in cli("report", "runs", "--range", "C=0,1")[1]


@pytest.mark.slow
def test_each_metric_has_a_figure_in_which_equal_curves_all_show(job):
    for method in range(3):
        job(method, f"a={method}", [{"team/return": n, "team/win_rate": 0} for n in range(9)])
    shapewright.report("runs")
    assert Path("runs/curves-win-rate.pdf").exists()
    with Image.open("runs/curves.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.25, abs=0.01)
        panel = image.convert("RGB").crop((0, 0, image.width, image.height * 2 // 3))
        colours = {colour: count for count, colour in panel.getcolors(10**6)}
    for colour in ((0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00), (0x00, 0x9E, 0x73)):
        assert colours[colour] > 100
