import os

import pytest

from shapewright import machine

with machine.importing():
    import torch
    import torchrl.envs  # noqa: F401 - the garbage collector then passes over all of it

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
pytest.register_assert_rewrite("experiments", "soundness")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Experiment files and runs' folders go there, and diagnostics name files relative to it."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its status and all that it printed."""
    from shapewright.cli import main

    def call(*words):
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call
