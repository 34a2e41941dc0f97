"""A run that came from elsewhere, or was altered, executes nothing until the user trusts it."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import pinned
import shapewright
from experiments import in_a_new_process, only, written
from projects import RIGHT, project
from shapewright import Fault

pytestmark = pytest.mark.trains
RUN = "hydra.run.dir=run"
MARKS = "open('executed', 'w').close()\n"
CARTPOLE = [
    "env=cartpole",
    "logger=none",
    "collector={num_envs:1,frames_per_batch:8,total_frames:8}",
]


@pytest.fixture
def become_another_user(monkeypatch):
    return lambda: monkeypatch.setattr("shapewright.runs.signing.key_file", Path("key").absolute)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def assert_refused(path="run"):
    with pytest.raises(Fault) as refusal:
        shapewright.evaluate(path)
    assert (only(refusal.value).code, Path("executed").exists()) == ("S521", False)
    return str(refusal.value)


@pytest.mark.parametrize(
    "command",
    [
        "eval run",
        "eval run/checkpoints/000000008.pt code=current",
        "resume run collector.total_frames=16",
        "export run --out policy.pt2",
        "record run --episodes 1",
        "match run random --episodes 1",
        "mine/exp.yaml init.run=../run",
        "mine/exp.yaml policies.p_1={type:frozen,run:../run}",
    ],
)
def test_each_command_lists_what_another_users_run_would_execute(cli, become_another_user, command):
    shapewright.run(project(), RUN)
    project("mine")
    become_another_user()
    status, printed = cli(*command.split())
    assert status == 1
    assert all(text in printed for text in ("S521", "cues.Cues", "code/layers.py", "--trust"))
    assert cli(*command.split(), "--trust")[0] == 0
    assert_refused()


def test_a_trusted_opponent_becomes_part_of_the_users_own_run(become_another_user):
    shapewright.run(project(), RUN)
    become_another_user()
    frozen = "policies.p_1={type:frozen,run:run}"
    assert shapewright.check("exp.yaml", frozen).ok
    folder = shapewright.run("exp.yaml", frozen, trust=True).folder
    assert shapewright.evaluate(folder)["eval/p/fixed/return"] == 4
    (helper,) = folder.glob("borrowed/*/layers.py")
    written(MARKS + RIGHT, helper)
    assert "altered in `borrowed/" in assert_refused(folder)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("code/layers.py", "def ", f"{MARKS}def "),
        ("config.yaml", "cues.Cues", "evil.Cues"),
        (
            "plan.json",
            '"wrappers": [],\n   "shape',
            '"wrappers": [{"target": "evil.W"}],\n   "shape',
        ),
        ("outcome.json", '"folders": [', '"folders": ["run",'),
        ("provenance.json", '"signatures"', '"lost"'),
    ],
)
def test_the_users_own_run_is_refused_once_it_is_altered(file, old, new):
    shapewright.run(project(), RUN)
    written(MARKS, "evil.py")
    shutil.move("run", "moved")
    assert shapewright.evaluate("moved")["eval/p/return"] == 4
    edit(f"moved/{file}", old, new)
    assert_refused("moved")


def test_a_comment_alters_nothing_and_a_trusted_resume_signs_the_users_own_edit():
    shapewright.run(project(), RUN)
    edit("run/config.yaml", "seed: 0", "# my note\n\nseed: 0")
    assert shapewright.evaluate("run")["frames"] == 8
    edit("run/code/layers.py", "def ", "# mended\ndef ")
    assert_refused()
    shapewright.resume("run", "collector.total_frames=16", trust=True)
    assert shapewright.evaluate("run")["frames"] == 16


def test_resuming_with_the_current_code_does_not_sign_an_altered_copy():
    shapewright.run(project(), RUN)
    edit("run/code/layers.py", "def ", f"{MARKS}def ")
    shapewright.resume("run", "collector.total_frames=16", "code=current")
    shutil.rmtree("run/code")
    shutil.move("run/code-until-8", "run/code")
    assert_refused()


def test_a_run_of_presets_needs_no_flag_and_cannot_hide_a_library(become_another_user):
    shapewright.run(CARTPOLE, RUN)
    become_another_user()
    edit("run/provenance.json", '"key_id": "', '"key_id": "0')
    edit("run/outcome.json", '"folders": [', '"folders": ["run",')
    for optional in (
        "tabulate",
        "triton",
        "optree",
        "dill",
        "numpy",
    ):  # libraries try to import these
        written(MARKS, f"run/{optional}.py")
    resuming = ["resume", ".", "collector={total_frames:16,workers:1}"]
    with chdir("run"):
        assert in_a_new_process("-P", "-m", "shapewright", *resuming).returncode == 0
    assert shapewright.evaluate("run")["frames"] == 16
    assert not Path("run/executed").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"CartPole-v1"', '"evil:CartPole-v1"'),
        ("seed: 0", "hydra: {searchpath: ['pkg://evil']}"),
        ("seed: 0", "seed: 0\nalgorithm.learner: evil.Learner"),
        ("seed: 0", "seed: ${oc.env:SECRET,0}"),
        ("- _self_", "- _self_\n- more"),
    ],
)
def test_a_preset_that_names_anything_else_is_no_preset(old, new):
    shapewright.run(CARTPOLE, RUN)
    written(MARKS, "evil.py")
    edit("run/config.yaml", old, new)
    assert_refused()


def test_an_unsigned_run_is_trusted_only_where_it_was_made():
    pinned.copy_stored("masac")
    assert "arena.Arena" in assert_refused("masac")
    outcome = json.loads(Path("masac/outcome.json").read_text())
    place = {"place": str(Path("masac").absolute()), "folders": [str(Path.cwd())]}
    written(json.dumps(outcome | place), "masac/outcome.json")
    with pytest.warns(UserWarning, match="the buffer keeps"):
        score = shapewright.resume("masac", "collector.total_frames=48").score
    shutil.move("masac", "elsewhere")  # it has been given a copy and signatures
    Path("arena.py").unlink()
    assert shapewright.evaluate("elsewhere")["eval/team/return"] == score


def test_a_sweep_from_elsewhere_needs_the_flag(cli, become_another_user):
    assert cli("-m", project(), "seed=0,1", "hydra.sweep.dir=sweep")[0] == 0
    assert cli("resume", "sweep")[0] == 0
    become_another_user()
    status, printed = cli("resume", "sweep", "collector.total_frames=16")
    assert (status, "S521" in printed, "exp.yaml" in printed) == (1, True, True)
    assert cli("resume", "sweep", "collector.total_frames=16", "--trust")[0] == 0
    assert cli("resume", "sweep")[0] == 1
