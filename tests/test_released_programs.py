"""The programs in the docs of release 0.2 still run, unedited, and its names can be imported.

`test_outside_plugin.py` runs that release's example package.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest

import shapewright
from experiments import ROOT, clock, lines, untimed

PROGRAMS = ROOT / "tests/fixtures/released_programs"
TINY = ["collector={num_envs:2,frames_per_batch:8,total_frames:8}", "logger=none"]
NAMES = {
    "shapewright": """Fault ShapeSafeBuffer ShapeSafeBuffer.from_env check evaluate export load
        match probe report resume run""",
    "shapewright.component": """Algorithm DatasetFormat EnvAdapter EnvSource KeywiseTransform
        Model Network Transform""",
    "shapewright.component.recipe": "deferred",
    "shapewright.component.transform": "UnfitError",
    "shapewright.dataset": "Block",
    "shapewright.runtime": "BatchSampler Learner LearnerContext Optimiser",
    "shapewright.runtime.distributed": """max_over_processes mean_over_processes rank
        sum_over_processes world_size""",
    "shapewright.shapes": "Axis Spec Specs is_float",
    "shapewright.simulation": "BatchSimulator Registry Simulator TimeStep make_env",
    "shapewright_plugins.algorithms": """BcLearner ContinuousCql CrrLearner DdpgLearner DiscreteCql
        HappoLearner MixedQLearner PpoLearner QLearner SacLearner masked_mean""",
}


def unless_still_in(page, *names):
    """Skips a program that today's page shows unchanged, since `test_docs.py` runs that one."""
    path = ROOT / "docs" / page
    blocks = re.findall(r"^```\w+\n(.*?)^```", path.read_text(), re.M | re.S)
    is_shown = all((PROGRAMS / name).read_text() in "\n".join(blocks) for name in names)
    return pytest.mark.skipif(is_shown, reason=f"docs/{page} has the same program")


def commands(name):
    return [shlex.split(line)[2:] for line in (PROGRAMS / name).read_text().splitlines()]


def succeed(cli, *words):
    status, output = cli(*words)
    assert status == 0, output
    return output


@pytest.fixture(autouse=True)
def _programs_at_hand(_in_an_empty_folder):
    for pattern in ("*.py", "*.yaml"):
        for file in PROGRAMS.glob(pattern):
            shutil.copy(file, file.name)


@pytest.mark.parametrize("module", NAMES)
def test_each_documented_name_can_be_imported(module):
    for name in NAMES[module].split():
        assert callable(resolve_name(f"{module}:{name}")), name


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore:The env passed to Collector")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(f"{page}.py", marks=unless_still_in(f"{page}.md", f"{page}.py"))
        for page in ("buffer", "running")
    ],
)
def test_a_script_passes_its_own_assertions(name):
    runpy.run_path(name)


@pytest.mark.trains
def test_the_onnx_script_plays_an_exported_policy():
    result = shapewright.run("env=simple_spread", "model=gru", *TINY, "eval.episodes=0")
    shapewright.export(result.folder, "policy.onnx")
    variables = runpy.run_path("export.py")
    assert (variables["action"].shape, variables["hidden"].shape) == ((1, 3), (1, 3, 64))


@pytest.mark.trains
def test_the_wrapper_scales_rewards():
    config = clock(steps=10)
    plain = shapewright.run(config)
    config["env"]["wrappers"] = [{"target": "my_code.Scaled", "args": {"factor": 0.1}}]
    scaled = shapewright.run(config)
    assert plain.metrics[-1]["team/return"] > 0
    assert scaled.metrics[-1]["team/return"] == pytest.approx(plain.metrics[-1]["team/return"] / 10)


@pytest.mark.trains
@unless_still_in("envs.md", "walk.py", "walk.txt")
def test_the_gymnasium_env_is_probed_and_trains(cli):
    (*probing, _, preset), training = commands("walk.txt")
    Path(preset).write_text(succeed(cli, *probing))
    assert "eval/agent/return" in succeed(cli, *training[:-1], *TINY)


@pytest.mark.trains
@unless_still_in("fast_envs.md", "walkers.py", "walkers.yaml")
@pytest.mark.filterwarnings("ignore:.*S116")
def test_the_array_env_trains_alike_with_numpy_and_numba():
    plain, compiled = (
        shapewright.run("walkers.yaml", *TINY, f"env.target=walkers.{name}")
        for name in ("Walkers", "Compiled")
    )
    assert untimed(plain.metrics) == untimed(compiled.metrics)


@pytest.mark.trains
@unless_still_in("opponents.md", "prey.py", "chase.yaml", "chase.txt")
def test_the_scripted_prey_leads_to_a_match(cli):
    *trainings, match = commands("chase.txt")
    for words in trainings:
        succeed(cli, *words, *TINY, "eval.episodes=0")
    succeed(cli, *match, "--episodes", 1)
    assert "second,first,agents,1" in Path("matches.csv").read_text()


@pytest.mark.trains
@unless_still_in("tutorial.md", "talk.py", "talk.yaml", "talk.txt")
def test_the_tutorial_leads_to_a_report(cli):
    check, *sweeps, report = commands("talk.txt")
    succeed(cli, *check)
    for words in sweeps:
        succeed(cli, *words, *TINY, "eval.episodes=2")
    succeed(cli, *report)
    assert "pair/loss_calm" in lines("paper/talk/0/metrics.jsonl")[-1]
    assert all(name in Path("paper/scores.tex").read_text() for name in ("Talk", "MAPPO"))
