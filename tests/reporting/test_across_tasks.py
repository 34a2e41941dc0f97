"""Tasks and methods, the figures across tasks, and the files for a paper."""

import csv
from pathlib import Path

import numpy as np
import pytest

import shapewright
from experiments import plan_of
from shapewright import Fault
from shapewright.reporting import statistics

# By run and task. The expected figures are those of rliable 1.2.0.
OURS = np.array(
    [[0.1, 0.9, 0.55], [0.3, 0.7, 0.5], [0.2, 1, 0.35], [0.45, 0.8, 0.6], [0, 0.65, 0.5]]
)
THEIRS = np.array([[0.5, 0.2, 0.5], [0.6, 0.75, 0], [0.25, 0.4, 1], [1, 0.3, 0.15], [0.7, 0, 0.45]])


def rows(name):
    with Path("runs", name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def sweep(job):
    """Those scores as returns, on another scale in each task."""

    def write():
        for method, scores in (("ours", OURS), ("theirs", THEIRS)):
            for (seed, task), score in np.ndenumerate(scores):
                config = {
                    "env": {"id": f"Task{task}"},
                    "algorithm": {"lr": len(method) + task, "gamma": 1},
                }
                value = float(score * 10**task - 3)
                words = f"env=t{task} algorithm={method} seed={seed}"
                job(
                    f"{method}{task}{seed}",
                    words,
                    [0, {"team/return": 1, "eval/team/return": value}],
                    config=config,
                )

    return write


def test_the_figures_and_their_intervals_are_rliables():
    ours, theirs = list(OURS.T), list(THEIRS.T)
    found = [
        statistics.stratified_iqm(ours),
        statistics.stratified_iqm(theirs),
        *statistics.profile(ours, np.array([0.25, 0.5, 0.75])),
        statistics.improvement(ours, theirs),
    ]
    expected = np.array(
        [
            [0.51111, 0.45, 0.57222],
            [0.43333, 0.27778, 0.61667],
            [0.8, 0.66667, 0.93333],
            [0.46667, 0.33333, 0.6],
            [0.2, 0.06667, 0.33333],
            [0.56, 0.4, 0.7],
        ]
    )
    np.testing.assert_allclose(np.array(found)[:, 0], expected[:, 0], atol=1e-5)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_scores_are_normalised_within_each_task(sweep):
    sweep()
    shapewright.report("runs")
    found = {
        (r["figure"], r["method"], r["against"]): float(r["value"]) for r in rows("summary.csv")
    }
    assert found["iqm", "algorithm=ours", ""] == pytest.approx(0.51111, abs=1e-5)
    assert found["improvement", "algorithm=ours", "algorithm=theirs"] == pytest.approx(0.56)
    for name in ("summary.pdf", "curves.pdf"):
        content = Path("runs", name).read_bytes()
        assert content.startswith(b"%PDF")
        assert b"/Subtype /Image" not in content
        assert b"/Type3" not in content


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_a_method_that_lacks_a_task_is_left_out_and_said_to_be(sweep, job):
    sweep()
    job(
        "late", "env=t0 algorithm=late", [{"eval/team/return": -3}], config={"env": {"id": "Task0"}}
    )
    shapewright.report("runs")
    assert "algorithm=late" not in {row["method"] for row in rows("summary.csv")}
    assert "algorithm=late lacks a score in some task" in Path("runs/report.html").read_text()


def test_a_task_with_more_seeds_weighs_no_more():
    tasks = [np.zeros(2), np.ones(6)]
    assert statistics.stratified_iqm(tasks) == pytest.approx((0.5, 0.5, 0.5))
    assert statistics.profile(tasks, np.array([0.5]))[0] == pytest.approx((0.5, 0.5, 0.5))


@pytest.mark.usefixtures("without_figures")
def test_a_task_without_a_score_is_said_to_be_left_out(job, cli):
    for task, status in enumerate(("finished", "finished", "failed")):
        job(task, f"env=t{task}", config={"env": {"id": f"Task{task}"}}, status=status)
    assert "Task2 is left out of the summary" in cli("report", "runs")[1]


@pytest.mark.usefixtures("without_figures")
def test_a_lower_loss_is_better_in_a_run_that_records_no_goal(job):
    score = {"score": "team/loss_bc"}
    for loss in (1, 2):
        job(loss, f"a={loss}", [{"team/loss_bc": loss}], config={"eval": score}, evaluation=score)
    shapewright.report("runs")
    assert r"$\mathbf{1.00}$ & $2.00$" in Path("runs/scores.tex").read_text()


@pytest.mark.usefixtures("without_figures")
def test_the_page_and_the_terminal_say_why_there_is_no_summary(job, cli):
    for task, method in enumerate(("ours", "theirs")):
        config = {"env": {"id": f"Task{task}"}}
        job(method, f"env=t{task} algorithm={method}", [{"eval/team/return": 1}], config=config)
    assert "No method has a score in every task" in cli("report", "runs")[1]
    assert not Path("runs/summary.csv").exists()
    assert "No method has a score in every task" in Path("runs/report.html").read_text()


@pytest.mark.usefixtures("without_figures")
def test_the_same_env_with_other_agents_or_arguments_is_another_task(job):
    for agents, size in ((1, 5), (2, 5), (2, 7)):
        config = {"agents": {"team": agents}, "env": {"id": "Grid", "args": {"size": size}}}
        job(f"{agents}{size}", f"agents.team={agents} env.args.size={size}", config=config)
    job(
        "slow",
        "agents.team=1 env.args.size=5 env.compiled=false",
        config=config
        | {"agents": {"team": 1}, "env": {"id": "Grid", "args": {"size": 5}, "compiled": False}},
    )
    shapewright.report("runs")
    assert [(row["environment"], row["method"]) for row in rows("curves.csv")[::2]] == [
        ("Grid agents.team=1 env.args.size=5", "defaults"),
        ("Grid agents.team=1 env.args.size=5", "env.compiled=false"),
        ("Grid agents.team=2 env.args.size=5", "defaults"),
        ("Grid agents.team=2 env.args.size=7", "defaults"),
    ]


def test_the_curves_are_in_the_csv_as_they_are_drawn(job):
    job(0, "seed=0", [0, 4])
    job(1, "seed=1", [2, 8])
    shapewright.report("runs")
    found = [
        [row[name] for name in ("unit", "step", "iqm", "low", "high")] for row in rows("curves.csv")
    ]
    assert found == [["frames", "10", "1", "0", "2"], ["frames", "20", "6", "4", "8"]]


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_the_table_has_the_users_names_escaped_and_the_best_in_bold(sweep, cli):
    sweep()
    names = [
        "algorithm=ours=A_b & 5% {x}",
        "env=t1=[$1\\n]",
        "Task2=#2~^",
        "evaluation return=return",
    ]
    assert cli("report", "runs", *(word for name in names for word in ("--name", name)))[0] == 0
    table = Path("runs/scores.tex").read_text().splitlines()
    assert r"task & score & A\_b \& 5\% \{x\} & theirs \\" in table
    assert r"Task0 & return & $\mathbf{-2.80}$ & $\mathbf{-2.40}$ \\" in table
    assert r"{[}\$1\textbackslash{}n{]} & return & $\mathbf{5.00}$ & $0.00$ \\" in table
    assert table[-7].startswith(r"\#2\textasciitilde{}\textasciicircum{} & ")
    assert r"all tasks & normalised & $\mathbf{0.511}$ & $\mathbf{0.433}$ \\" in table


@pytest.mark.slow
def test_a_new_name_may_have_an_equals_sign_and_greek_letters(sweep, cli):
    sweep()
    assert cli("report", "runs", "--name", "algorithm=ours=PPO (λ=0.9)")[0] == 0
    assert r"& PPO (\ensuremath{\lambda}=0.9) &" in Path("runs/scores.tex").read_text()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ({"algorithm=our": "x"}, "did you mean `algorithm=ours`"),
        ({"Task0": "Task1"}, "two tasks the same"),
    ],
)
def test_a_name_for_nothing_or_for_two_things_is_refused(sweep, names, text):
    sweep()
    with pytest.raises(Fault, match=text):
        shapewright.report("runs", names=names)


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures")
def test_what_tuning_has_set_apart_is_shown(sweep, cli):
    sweep()
    assert "the compared configs also differ in algorithm.lr\n" in cli("report", "runs")[1]
    page = Path("runs/report.html").read_text().partition('id="tuning"')[2]
    assert "<code>algorithm.lr</code></td><td><code>6</code></td><td><code>8</code>" in page
    assert "algorithm.gamma" not in page


@pytest.fixture
def beside_baselines(job):
    """Writes one run as `runs`, and each baseline's runs into a folder of its name."""

    def write(own, **baselines):
        for name, runs in {**baselines, "runs": [own]}.items():
            for index, (env, value) in enumerate(runs):
                line = {"eval/team/return": value, "eval/team/win_rate": value / 10}
                job(str(index), f"env=e{index}", [0, line], config=env)
            if name != "runs":
                Path(name).parent.mkdir(exist_ok=True)
                Path("runs").rename(name)
        return shapewright.report("runs", baselines=list(baselines))

    return write


@pytest.mark.usefixtures("without_figures")
def test_a_baseline_joins_only_the_task_with_its_env_arguments_and_version(beside_baselines):
    env = {"id": "A", "args": {"n": 1}, "requires": {"a": "2"}}
    others = [env | {"args": {"n": 2}}, env | {"requires": {"a": "1"}}, env | {"id": "B"}]
    old = [({"env": e}, value) for value, e in enumerate([*others, env | {"time_limit": 5}], 1)]
    own = {"env": env, "eval": {"score": "eval/team/win_rate"}}
    report = beside_baselines((own, 9), **{"a/old": old, "b/old": [({"env": env}, 7)]})
    assert [[run.name for run in c.runs] for c in report.configs] == [
        ["0"],
        ["a/old/3"],
        ["b/old/0"],
    ]
    assert len({config.method_title for config in report.configs}) == 3
    assert {config.task_title for config in report.configs} == {"A"}
    (row,) = [line for line in Path("runs/scores.tex").read_text().splitlines() if "0.9" in line]
    assert all(value in row for value in ("0.400", "0.700"))


def test_a_baseline_without_a_shared_task_or_inside_the_report_is_refused(beside_baselines):
    with pytest.raises(Fault, match="none of this report's tasks"):
        beside_baselines(({"env": {"id": "A"}}, 1), old=[({"env": {"id": "B"}}, 1)])
    with pytest.raises(Fault, match="shares runs"):
        shapewright.report("runs", baselines="runs/0")


@pytest.mark.usefixtures("without_figures")
def test_the_table_keeps_a_method_that_always_failed_and_the_digits_of_a_small_score(job):
    for name, value in (("big", 125), ("small", 1.26), ("dead", 0)):
        job(
            name, f"algorithm={name}", [0, {"eval/team/return": value}], config={"env": {"id": "A"}}
        )
    Path("runs/dead/outcome.json").write_text('{"status": "failed"}')
    shapewright.report("runs")
    assert r"--$^{(0/1)}$ & $\mathbf{125.0}$ & $1.3$" in Path("runs/scores.tex").read_text()


@pytest.mark.usefixtures("without_figures")
def test_a_published_baseline_joins_a_run_of_its_preset(job):
    config = plan_of(None, "env=overcooked").model_dump(mode="json")["config"]
    job("0", "env=overcooked", [0, {"eval/team/return": 1}], config=config)
    _, baseline = shapewright.report("runs", baselines="published/overcooked").configs
    assert baseline.method_title == "IPPO (overcooked)"
    assert baseline.finished[0].lines[-1]["eval/cooks/return"] > 200
