"""The scripts' own logic: which extras a command needs, and the trial of a GPU."""

import runpy
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest

from experiments import ROOT, written
from pretend_cuda import pretend_cuda

EXTRAS = runpy.run_path(str(ROOT / "scripts/_extras.py"))


@pytest.mark.parametrize(
    ("words", "extras"),
    [
        ("env=kaz agents.archers=1", []),
        ("-m env=cartpole,navigation,smax hydra/sweeper=optuna", ["jaxmarl", "optuna", "vmas"]),
        ("experiment=harl_speaker_happo logger=tensorboard", ["mpe", "tensorboard"]),
        ("study published/foraging_mappo", ["lbf"]),
        ("study mine.yaml", ["optuna", "sisl"]),
        ("report out --baseline published/overcooked", []),
        ("env=cartpole logger.tensorboard=false", []),
        ("export out", ["onnx", "rware"]),
    ],
)
def test_a_command_gets_the_extras_of_its_presets_and_files(words, extras):
    written("# not vmas\nstudy:\n  tasks: {T: {env: pursuit}}\n  tune: {}", "mine.yaml")
    written("env: {id: rware-tiny-2ag-v2}\nlogger: {tensorboard: false}", "out/config.yaml")
    assert EXTRAS["extras_for"](words.split()) == extras


def test_every_preset_that_needs_a_package_gets_an_extra_that_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert EXTRAS["_SIGNS"].keys() == project["optional-dependencies"].keys() - {"dev"}
    for preset in (ROOT / "conf/env").iterdir():
        if "pip install" in preset.read_text():
            assert EXTRAS["extras_for"]([f"env={preset.stem}"]), preset


@pytest.mark.trains
def test_the_trial_of_a_gpu_passes_on_the_pretend_device(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    with pretend_cuda():
        assert runpy.run_path(str(ROOT / "benchmarks/gpu.py"))["main"](["ippo"], 8)
    assert "| ippo | " in capsys.readouterr().out


@pytest.mark.slow
def test_a_venv_without_pip_keeps_its_files():
    venv.create("env", with_pip=False, symlinks=True)
    written("mine", "env/kept.txt")
    script = 'root=$0; source "$root/scripts/_venv.sh"; ensure "$PWD/env" true'
    subprocess.run(["bash", "-ec", script, ROOT], check=True)
    subprocess.run(["env/bin/python", "-m", "pip", "--version"], check=True)
    assert Path("env/kept.txt").read_text() == "mine"
