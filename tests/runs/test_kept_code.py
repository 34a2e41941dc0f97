"""A run keeps a copy of the user's modules and its provenance, and uses that copy."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shapewright
import user_modules
from experiments import clock, contents, in_a_new_process, only, written
from projects import ENV, RIGHT, WRONG, project
from shapewright import Fault
from shapewright.usercode import discovery

pytestmark = [pytest.mark.trains, pytest.mark.filterwarnings("ignore:.*uses its own copy")]
RUN, LONGER = "hydra.run.dir=run", "collector.total_frames=16"


def score(path, *overrides):
    return shapewright.evaluate(path, *overrides)["eval/p/return"]


def provenance(folder="run"):
    return json.loads(Path(folder, "provenance.json").read_text())


def copied(folder="run/code"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.py"))


def test_an_edit_changes_no_stored_run_unless_the_current_code_is_asked_for():
    shapewright.run(project(), RUN)
    written(WRONG, "layers.py")
    with pytest.warns(UserWarning, match=r"uses its own copy of .*layers\.py"):
        assert (score("run"), score("run", "code=current"), score("run")) == (4, 0, 4)
    assert shapewright.resume("run", LONGER).score == 4
    first = provenance()["code_digest"]
    assert shapewright.resume("run", "collector.total_frames=24", "code=current").score == 0
    written(RIGHT, "layers.py")
    assert score("run") == 0
    assert Path("run/code-until-16/layers.py").read_text() == RIGHT
    later = [(each["frames"], each["code"]) for each in provenance()["resumed"]]
    assert later == [(8, "copy"), (16, "current")]
    assert provenance()["code_digest"] != first


def test_a_second_run_in_one_process_trains_the_edited_code():
    assert shapewright.run(project()).score == 4
    assert shapewright.run(project(layers=WRONG)).score == 0


def test_a_folder_copied_alone_into_another_project_scores_the_same_and_resumes():
    shapewright.run(project("first"), "hydra.run.dir=first/run")
    project("second", WRONG)
    shutil.copytree("first/run", "second/run")
    shutil.rmtree("first")
    code = "import shapewright as s; print(s.resume('second/run', '%s').score)"
    assert in_a_new_process("-c", code % LONGER).stdout == "4.0\n"
    assert score("second/run") == 4


def test_runs_whose_modules_have_the_same_names_are_kept_apart():
    for name, layers in (("a", RIGHT), ("b", WRONG)):
        shapewright.run(project(name, layers), f"hydra.run.dir={name}/run")
    pairings = shapewright.match("a/run", "b/run", episodes=2).pairings
    assert {(each.player, each.mean_return) for each in pairings} == {("a/run", 4), ("b/run", 0)}
    frozen = "policies.p_1={type:frozen,run:../a/run}"
    against = shapewright.run("b/exp.yaml", frozen, "hydra.run.dir=b/against").metrics[-1]
    assert (against["eval/p/return"], against["eval/p/fixed/return"]) == (0, 4)
    shutil.rmtree("a")
    assert shapewright.evaluate("b/against")["eval/p/fixed/return"] == 4


def test_check_build_tries_each_experiment_with_its_own_helper():
    files = project("a"), project("b", "def answer(cue):\n    raise ValueError('from b')\n")
    assert "from b" in only(shapewright.check(*files, build=True)).message


def test_only_the_users_imported_modules_are_copied_and_they_find_their_data():
    file = project()
    written("5", "pay.txt")
    written("TOKEN = 'hunter2'", "my_secrets.py")
    written("", "unused.py")
    written("", "rules/__init__.py")
    written("from . import base", "rules/easy.py")
    written("", "rules/base.py")
    written("", "rules/hard.py")
    header = (
        "import importlib, pathlib, my_secrets\nimportlib.import_module('rules.' + 'easy')\n"
        "PAY = pathlib.Path(__file__).with_name('pay.txt').read_text()\n"
        "if __name__ == '__main__':\n    import unused\n"
    )
    written(header + ENV.replace("pay=1", "pay=PAY"), "cues.py")
    assert shapewright.run(file, RUN).score == score("run") == 20
    rules = ["rules/__init__.py", "rules/base.py", "rules/easy.py"]
    assert copied() == ["cues.py", "layers.py", "net.py", *rules]
    assert not any(b"hunter2" in content for content in contents("run").values())


def test_workers_and_transforms_use_the_copy():
    env = "import toy_envs, limit\ndef make(): return toy_envs.Clock(length=limit.LENGTH)"
    written(env, "short.py")
    written("LENGTH = 3", "limit.py")
    written("from torchrl.envs import Transform\nclass Nothing(Transform): pass", "extra.py")
    nothing = {"type": "torchrl", "target": "extra.Nothing", "output": {}}
    config = clock(sections={"transforms": [nothing]})
    config["env"] |= {"target": "short.make", "args": {}}
    shapewright.run(written(config), RUN)
    written("LENGTH = 4", "limit.py")
    Path("extra.py").unlink()
    sys.modules.pop("extra", None)
    result = shapewright.resume("run", "collector={total_frames:20,workers:1}")
    assert result.metrics[-1]["team/episode_length"] == 3


def test_a_class_that_the_program_has_imported_is_the_one_in_the_policy():
    model = {"type": "module", "target": user_modules.Flat}
    folder = shapewright.run(clock(sections={"model": model})).folder
    assert type(shapewright.load(folder).network()) is user_modules.Flat


def test_code_past_the_limit_is_refused_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(discovery, "MOST_BYTES", 100)
    with pytest.raises(Fault, match="code=current") as refusal:
        shapewright.run(project(), RUN)
    assert (only(refusal.value).code, Path("run/outcome.json").exists()) == ("S520", False)
    assert shapewright.run("exp.yaml", RUN, "code=current").score == score("run") == 4
    assert copied() == []


def test_a_lost_copy_is_not_replaced_by_todays_files_unasked():
    shapewright.run(project(), RUN)
    shutil.rmtree("run/code")
    with pytest.raises(Fault, match="code=current"):
        score("run")
    assert score("run", "code=current") == 4


def test_the_provenance_has_the_command_the_versions_and_the_state_of_git():
    file = project()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    shapewright.run(file, RUN, "seed=3")
    written(f"# a comment\n{RIGHT}", "layers.py")
    shapewright.run(file, "hydra.run.dir=edited")
    clean, edited = provenance(), provenance("edited")
    assert clean["command"] == ["shapewright", "exp.yaml", RUN, "seed=3"]
    assert clean["versions"].keys() >= {"python", "shapewright", "torch", "torchrl"}
    assert (clean["git"], edited["git"]["dirty"]) == ({"commit": commit, "dirty": False}, True)
    assert clean["code_digest"] == edited["code_digest"]


def test_another_value_of_a_variable_is_noticed_and_never_stored(monkeypatch):
    monkeypatch.setenv("PAY", "1.03125")
    shapewright.run(project(), RUN, "env.args.pay=${oc.env:PAY,1}")
    assert score("run") == 4.125
    assert not any(
        b"1.03125" in Path("run", n).read_bytes() for n in ("provenance.json", "plan.json")
    )
    monkeypatch.delenv("PAY")
    for command in (score, lambda run: shapewright.resume(run, LONGER)):
        with pytest.raises(Fault, match="`PAY`, which had another value"):
            command("run")
    assert score("run", "free_variables=[PAY]") == score("run", "env.args.pay=1") == 4


def test_a_policy_whose_variable_has_changed_plays_in_no_other_run(monkeypatch):
    shapewright.run(project(), "hydra.run.dir=plain")
    shapewright.run("exp.yaml", RUN, "algorithm.gamma=${oc.env:GAMMA,0.9}")
    monkeypatch.setenv("GAMMA", "0.5")
    with pytest.raises(Fault, match="`GAMMA`, which had another value"):
        shapewright.match("plain", "run")


def test_an_env_that_imports_by_name_and_pickles_as_it_steps_uses_the_copy():
    file = project()
    written("PAY = 2", "level.py")
    step = "pickle.dumps(Cues)\n        rewards = importlib.import_module('lev' + 'el').PAY *"
    written("import importlib, pickle\n" + ENV.replace("rewards = self.pay *", step), "cues.py")
    assert shapewright.run(file, RUN).score == 8
    written("PAY = 70", "level.py")
    sys.modules.pop("level", None)
    assert shapewright.run(file, "hydra.run.dir=edited").score == 280
    assert provenance()["code_digest"] != provenance("edited")["code_digest"]
    written("", "cues.py")
    assert score("run") == shapewright.resume("run", LONGER).score == 8


def test_a_script_that_a_resume_names_is_copied_but_one_in_a_match_is_todays():
    shapewright.run(project(), RUN)
    written("from cues import right as play", "bot.py")
    shapewright.resume("run", LONGER, "eval.policies.p_1={type:scripted,target:bot.play}")
    written("from cues import wrong as play", "bot.py")
    assert shapewright.evaluate("run")["eval/p/fixed/return"] == 4
    pairings = shapewright.match("run", "bot.play", episodes=1, snapshots=1).pairings
    assert {each.mean_return for each in pairings if each.player == "bot.play"} == {0}


def test_a_target_is_copied_whatever_its_name():
    file = project()
    Path("cues.py").rename("guess_password.py")
    shapewright.run(file, RUN, "env.target=guess_password.Cues")
    assert "guess_password.py" in copied()


def test_an_edit_reaches_no_later_job_of_a_sweep(cli):
    edits = f"import pathlib\npathlib.Path('layers.py').write_text({WRONG!r})\n"
    sweep = {"mode": "MULTIRUN", "sweep": {"dir": "out"}, "sweeper": {"params": {"seed": "0,1"}}}
    file = project(hydra=sweep)
    written(edits + ENV, "cues.py")
    assert cli(file)[0] == 0
    file.write_text(file.read_text().replace("0,1", "0,1,2"))
    assert cli("resume", "out")[0] == 0
    assert [score(f"out/{job}") for job in range(3)] == [4, 4, 4]
