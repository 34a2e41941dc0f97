import gc
import os
import tempfile
from importlib import import_module
from types import SimpleNamespace

import pytest
from absl.logging import get_absl_handler

import shortcuts  # noqa: F401
from shapewright import machine, registry
from shapewright.runs.trust import trusting

with machine.importing():
    import torch
    import torchrl.envs  # noqa: F401 - the garbage collector then passes over all of it

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]  # a developer's own would take effect
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
# The key that signs runs is made there, and not in the developer's own config folder.
_CONFIG_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = _CONFIG_HOME.name
os.environ["SHAPEWRIGHT_CACHE"] = _CONFIG_HOME.name
for backend in (torch.cuda, torch.mtia, torch.xpu):
    # `torch.manual_seed` has each record a stack trace, which is long under pytest.
    backend.traceback = SimpleNamespace(format_stack=list)
# JAX's log handler would close pytest's capture file whenever Hydra sets up logging under `capsys`.
get_absl_handler().python_handler.close = lambda: None
pytest.register_assert_rewrite("experiments", "graphs", "plain_loop", "soundness")


def pytest_addoption(parser):
    parser.addoption(
        "--cases",
        choices=("all", "first", "rest"),
        default="all",
        help="`first` runs only one case of each test that is marked `trains` or `slow`, "
        "and `rest` runs what that leaves out",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (wanted := config.getoption("cases")) == "all":
        return
    cases, seen = {"first": [], "rest": []}, set()
    for item in items:
        function = item.nodeid.partition("[")[0]
        is_costly = item.get_closest_marker("trains") or item.get_closest_marker("slow")
        cases["rest" if is_costly and function in seen else "first"].append(item)
        seen.add(function)
    items[:] = cases.pop(wanted)
    config.hook.pytest_deselected(items=cases.popitem()[1])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA device")


def pytest_collection_finish():
    gc.freeze()  # the test modules and their imports stay to the end


@pytest.fixture(autouse=True)
def _training_only_if_marked(request, monkeypatch):
    """`scripts/test --quick` goes by the mark."""

    def refuse(trainer):
        pytest.fail("a test that builds a run needs `@pytest.mark.trains`")

    if not request.node.get_closest_marker("trains"):
        monkeypatch.setattr("shapewright.learning.trainer.Trainer.__enter__", refuse)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Experiment files and runs' folders go there, and diagnostics name files relative to it."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _seeded():
    torch.default_generator.manual_seed(0)  # `torch.manual_seed` records stack traces, slowly


@pytest.fixture
def trusted():
    """For stored fixtures, which come from elsewhere."""
    with trusting():
        yield


@pytest.fixture
def without_figures(monkeypatch):
    """Reports get stand-ins for their figures, which take seconds to draw."""
    writing = import_module("shapewright.reporting.writing")
    monkeypatch.setattr(writing, "render", lambda plot: {"png": b"png", "pdf": b"pdf"})


@pytest.fixture
def install(monkeypatch):
    """Offers a component as a plugin would, in the place of any that has its name."""

    def add(component):
        others = [each for each in registry._installed() if each.name != component.name]
        monkeypatch.setattr(registry, "_installed", lambda: (*others, component))

    return add


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its status and all that it printed."""
    from shapewright.cli import main

    def call(*words):
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call
