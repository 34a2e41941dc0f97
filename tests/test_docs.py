"""The manual's examples run, and its links lead somewhere."""

import csv
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torchrl.data
import yaml

import shapewright
from datasets import thirteen_states
from experiments import ROOT, clock, training, untimed, written
from processes import in_a_forked_process
from shapewright.acting.torchrl_adapter import ParentEnv

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


EXAMPLES = blocks("docs/configuration.md", "yaml") + blocks("docs/algorithms.md", "yaml")


@pytest.mark.trains
@pytest.mark.parametrize(
    ("declaration", "code"),
    list(zip(blocks("docs/shapes.md", "yaml"), blocks("docs/shapes.md", "python"), strict=True)),
    ids=lambda text: text.splitlines()[0],
)
def test_each_declaration_of_the_tutorial_becomes_the_composite_beside_it(declaration, code):
    config = yaml.safe_load(declaration)
    sized = yaml.safe_load(re.sub(r"\[row, col, piece\]", "[8, 8, 13]", declaration))["specs"]
    groups = {name: {"agents": count, **sized[name]} for name, count in config["agents"].items()}
    config["env"] = {
        "library": "pettingzoo",
        "target": "toy_envs.Echo",
        "args": {"groups": groups, "state": sized.get("state")},
        "groups": {name: f"{name}_*" for name in groups},
    }
    expected = eval(code, {**vars(torchrl.data), "torch": torch})
    with training(config, "collector.frames_per_batch=2") as run:
        plan = run.learners.plan
        env = ParentEnv(
            plan.specs(plan.transforms[-1].stage if plan.transforms else "env"), None, None
        )
        live = env.full_observation_spec.clone().update(env.full_action_spec)
        assert expected.is_in(
            run.source.collector.collect()[:, 0].select(*expected.keys(True, True))
        )
    for name in groups:
        del live[name, "mask"]
    assert live == expected


@pytest.mark.trains
@pytest.mark.parametrize(
    "declaration",
    [each for each in EXAMPLES if not each.startswith("algorithms:")],
    ids=range(7),
)
def test_the_configuration_examples_train(declaration):
    short = ["collector.num_envs=1", "collector.frames_per_batch=4", "collector.total_frames=4"]
    with training(declaration, *short, "buffer.batch_size=4", "eval.episodes=0") as run:
        assert len(list(run.train())) == 1


@pytest.mark.parametrize(
    "example",
    blocks("docs/studies.md", "yaml") + blocks("docs/generalisation.md", "yaml"),
    ids=range(4),
)
def test_the_examples_of_studies_and_generalisation_pass(cli, example):
    written(clock(), "maze.yaml")
    status, printed = cli("check", "--strict", written(example))
    assert status == 0, printed


def test_the_tuning_example_passes(cli):
    (example,) = [each for each in EXAMPLES if each.startswith("algorithms:")]
    assert cli("check", written(example, "conf/tuned/kaz.yaml")) == (
        0,
        "3 configs checked: no faults\n",
    )


@pytest.mark.trains
@pytest.mark.parametrize("page", ["docs/running.md", "docs/buffer.md", "docs/debugging.md"])
@pytest.mark.filterwarnings("ignore:The env passed to Collector")
def test_the_python_examples_run(page):
    code = blocks(page, "python")[-1]
    assert "assert" in code
    exec(code, {})


@pytest.mark.trains
def test_the_learner_that_catches_a_nan_saves_its_minibatch(cli):
    written(blocks("docs/debugging.md", "python")[0], "catch.py")
    sizes = "collector={num_envs:2,frames_per_batch:32,total_frames:320} buffer.batch_size=8"
    words = f"env=cartpole {sizes} algorithm={{lr:1e30,learner:catch.Catch}} logger=none"
    status, output = cli(*words.split())
    assert status == 1
    assert "S505" in output
    assert torch.load("minibatch.pt")["agent.observation"].shape == (8, 1, 4)


def test_the_example_with_continuous_actions_is_what_the_env_has(cli):
    (example,) = [text for text in blocks("docs/envs.md", "yaml") if "continuous_actions" in text]
    assert cli("check", "--strict", written(example), "algorithm=maddpg")[0] == 0
    assert not shapewright.probe(written(example)).diagnostics


@pytest.mark.trains
def test_from_ten_lines_to_a_training_run(cli):
    written(blocks("docs/envs.md", "python")[0], "walk.py")
    probing, running = (
        line.split()[2:] for line in blocks("docs/envs.md", "console")[0].splitlines()
    )
    status, preset = cli(*probing[:-2])
    assert (status, preset) == (0, blocks("docs/envs.md", "yaml")[0])
    written(preset, probing[-1])
    assert "eval/agent/return: 1.00" in cli(*running)[1]
    written(preset, "conf/env/walk.yaml")
    assert (
        cli("--config-dir", "conf", "env=walk", "collector.total_frames=1", "eval.episodes=0")[0]
        == 0
    )


@pytest.mark.trains
def test_from_a_slow_env_to_numpy_and_numba():
    written("\n".join(blocks("docs/fast_envs.md", "python")[1:]), "walkers.py")
    written(blocks("docs/fast_envs.md", "yaml")[0], "walkers.yaml")
    words = blocks("docs/fast_envs.md", "console")[1].split()[2:]
    plain, compiled = (
        shapewright.run(words, "logger=none", f"env.target=walkers.{name}")
        for name in ("Walkers", "Compiled")
    )
    assert plain.score == 1
    assert untimed(plain.metrics) == untimed(compiled.metrics)


@pytest.mark.trains
def test_the_offline_example_trains_on_rllibs_one_hot_lines():
    thirteen_states(200)
    (declaration,) = blocks("docs/offline.md", "yaml")
    with training(declaration, "dataset.updates=2") as run:
        assert [each["dataset/steps"] for each in run.train()] == [200]


@pytest.mark.trains
def test_the_offline_example_reads_the_line_shown():
    written(blocks("docs/offline.md", "json")[0], "data.json")
    (declaration,) = blocks("docs/offline.md", "yaml")
    with training(declaration, "dataset.updates=2", "dataset.held_out=0") as run:
        assert [each["dataset/reward_sum"] for each in run.train()] == [1]


@pytest.mark.trains
def test_the_tutorial_leads_to_a_report_and_shows_a_real_diagnostic(cli):
    (code,), (config,) = (blocks("docs/tutorial.md", each) for each in ("python", "yaml"))
    assert len(code.splitlines()) < 60
    written(code, "talk.py")
    written(config, "talk.yaml")
    commands = [shlex.split(c)[2:] for c in blocks("docs/tutorial.md", "console")[0].splitlines()]
    brief = ["collector={num_envs:2,frames_per_batch:50,total_frames:50}", "logger=none"]
    brief.append("eval.episodes=4")
    for words in commands:
        status, output = cli(*words, *brief * ("-m" in words))
        assert status == 0, output
    with Path("paper/scores.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "eval/pair/arrived"]
    assert {row["method"]: row["seeds"] for row in rows} == {"Talk": "3", "MAPPO": "3"}
    assert all(name in Path("paper/scores.tex").read_text() for name in ("Talk", "MAPPO"))

    written(
        code.replace("messages.sum(1,", "messages.sum(0,") + "\n", "talk.py"
    )  # or its bytecode holds
    checking = in_a_forked_process(*commands[0])
    assert blocks("docs/tutorial.md", "text")[0] in checking.stdout


@pytest.mark.trains
def test_the_commands_of_the_page_on_opponents_run(cli):
    written(blocks("docs/opponents.md", "python")[0], "prey.py")
    written(blocks("docs/opponents.md", "yaml")[0], "chase.yaml")
    brief = ["collector={num_envs:2,frames_per_batch:4,total_frames:4}", "eval.episodes=0"]
    for line in "".join(blocks("docs/opponents.md", "console")).splitlines():
        words = shlex.split(line)[2:]
        words += ["--episodes", 1] if words[0] in ("match", "record") else [*brief, "logger=none"]
        status, output = cli(*words, *["dataset.updates=1"] * ("algorithm=bc" in words))
        assert status == 0, output
    assert "second,first,agents,1" in Path("matches.csv").read_text()


@pytest.mark.trains
@pytest.mark.usefixtures("without_figures")
def test_a_study_of_ones_own_is_drawn_beside_a_published_one(cli):
    written(blocks("docs/published.md", "yaml")[0], "mine.yaml")
    words = shlex.split(blocks("docs/published.md", "console")[1])[2:]
    brief = ["collector={num_envs:2,frames_per_batch:64,total_frames:64}", "eval.episodes=1"]
    brief += ["buffer.batch_size=64", "logger=none", "hydra/launcher=basic"]
    status, output = cli(*words, *brief)
    assert status == 0, output
    with Path("mine/scores.csv").open() as file:
        assert {row["method"] for row in csv.DictReader(file)} == {"Mine", "MAPPO (rware)"}


def test_the_readme_shows_a_real_diagnostic(cli):
    _, showing, checking = blocks("README.md", "console")[1].split("$ ")
    written(showing.split("\n", 1)[1], "solo.yaml")
    command, shown = checking.split("\n", 1)
    status, output = cli(*command.split()[1:])
    assert status == 1
    assert shown in output


def test_the_plugin_page_shows_the_example_package():
    code = blocks("docs/plugins.md", "python")[0]
    assert code in (ROOT / "examples/plugin/shapewright_example/__init__.py").read_text()


def imported_plugin(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_plugin", raising=False)
    return import_module("my_plugin")


@pytest.mark.trains
def test_the_plugin_pages_transform_gives_each_envs_changes(install, monkeypatch):
    component, code = blocks("docs/plugins.md", "python")[4:]
    written(component, "my_plugin/__init__.py")
    written(code, "my_plugin/delta_impl.py")
    install(delta := imported_plugin(monkeypatch).Delta)
    config = clock(length=3, sections={"transforms": [{"type": "delta"}]})
    with training(config) as run:
        run.source.collector.env.simulators[0].env.length = 2
        changes = run.source.collector.collect()["team", "observation"][:, :, 0, 1]
    assert changes.tolist() == [[0, 1, 0, 1, 0], [0, 1, 1, 0, 1]]

    monkeypatch.setattr(delta, "stateless", True)
    with pytest.raises(shapewright.Fault, match="overrides `step`"), training(config):
        pass
    monkeypatch.setattr(delta, "stateless", False)
    monkeypatch.setattr("my_plugin.delta_impl.Delta.freeze", print, raising=False)
    with pytest.raises(shapewright.Fault, match="no statistics"), training(config):
        pass


@pytest.mark.trains
def test_the_plugin_pages_env_adapter_reaches_the_best_return(install, monkeypatch):
    game, adapter, simulator = blocks("docs/plugins.md", "python")[1:4]
    written(game, "relay.py")
    written(adapter, "my_plugin/__init__.py")
    written(simulator, "my_plugin/relay_impl.py")
    install(imported_plugin(monkeypatch).Relays)
    config = written(blocks("docs/plugins.md", "yaml")[0], "relay.yaml")
    assert shapewright.run(config, "logger=none").metrics[-1]["eval/runners/return"] == 4


@pytest.mark.parametrize(
    "package",
    [
        "component",
        "shapes",
        "diagnostics",
        "simulation",
        "dataset",
        "runtime",
        "runtime.distributed",
    ],
)
def test_the_plugin_page_lists_the_public_names_of_a_package(package):
    table = (ROOT / "docs/plugins.md").read_text().partition("## The public interface")[2]
    rows = re.search(rf"^\| `{package}` .*\n(\| \| .*\n)*", table, re.M)[0]
    listed = set(re.findall(r"`(\w+)`", rows)) - {package, "run_codes"}
    assert listed == set(import_module(f"shapewright.{package}").__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.trains
@pytest.mark.parametrize(
    "words",
    [
        "model={type:module,target:my_code.Net,args:{width:8}}",
        "model={type:module,target:my_code.Recurrent,memory:64} transforms=[{type:last_action}]",
        "algorithm={learner:my_code.CalmPpo,args:{penalty:0.01}}",
        "algorithm.learner=my_code.WithPredictor model=gru",
        "algorithm.learner=my_code.Restless",
        "algorithm=qmix algorithm.mixer={target:my_code.Mixer,args:{width:32}}",
    ],
)
def test_the_classes_of_the_page_on_own_methods_pass_and_train(words):
    written("\n".join(blocks("docs/own_code.md", "python")), "my_code.py")
    assert shapewright.check(written(clock()), words.split(), build=True).diagnostics == ()
    with training(clock(), *words.split()) as run:
        assert len(list(run.train())) == 1
