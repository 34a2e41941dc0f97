"""A package that is installed on its own adds components and presets."""

import json
import re
import shutil

import pytest

from experiments import ROOT, in_a_new_process, lines, written

RELEASED = ROOT / "tests/fixtures/format_1_plugin"
"""The first release's example package, unedited, and a run that it trained."""
RENAMED = {"Setup": "LearnerContext", "Feed": "BatchSampler", "Outcome": "TimeStep"}


def installed(package, folder):
    shutil.copytree(package, folder / "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    done = in_a_new_process("-m", "pip", "install", *flags, folder / "source")
    assert done.returncode == 0, done.stderr
    return {"PYTHONPATH": str(folder / "site")}


def sources(package):
    files = (file for pattern in ("*.py", "*.toml", "*.yaml") for file in package.rglob(pattern))
    return frozenset((file.relative_to(package), file.read_text()) for file in files)


EXAMPLES = {
    sources(ROOT / folder): folder
    for folder in ("tests/fixtures/released_programs/plugin", "examples/plugin")
}
"""Today's example package, and that of release 0.2 if it differs."""


@pytest.fixture(scope="module", params=EXAMPLES.values())
def site(request, tmp_path_factory):
    return installed(ROOT / request.param, tmp_path_factory.mktemp("plugin"))


@pytest.mark.trains
def test_the_first_releases_package_goes_on_with_its_run(tmp_path):
    """The changelog's upgrade step renames three classes."""
    package = shutil.copytree(RELEASED / "package", tmp_path / "upgraded")
    for path in package.rglob("*.py"):
        text = path.read_text()
        for old, new in RENAMED.items():
            text = re.sub(rf"\b{old}\b", new, text)
        path.write_text(text)
    site = installed(package, tmp_path)
    shutil.copytree(RELEASED / "run", "run")
    words = ["resume", "run", "collector.total_frames=768"]
    done = in_a_new_process("-m", "shapewright", *words, env=site)
    assert done.returncode == 0, done.stderr
    *kept, added = lines("run/metrics.jsonl")
    assert kept == lines(RELEASED / "run/metrics.jsonl")
    assert (added["eval/callers/return"], added["callers/loss"] < kept[0]["callers/loss"]) == (1, 1)


@pytest.mark.trains
def test_its_preset_adapter_transform_model_and_algorithm_train_together(site):
    parts = ["env=coin", "transforms=[{type:squash}]", "model.type=linear", "algorithm.type=bandit"]
    rest = [
        "buffer.batch_size=32",
        "collector.total_frames=2048",
        "logger=none",
        "hydra.run.dir=out",
    ]
    done = in_a_new_process("-m", "shapewright", *parts, *rest, env=site)
    assert done.returncode == 0, done.stderr
    assert lines("out/metrics.jsonl")[-1]["eval/callers/return"] == 1


def test_its_rules_are_checked_without_its_torch_code(site):
    words = ["check", "env=pendulum", "algorithm.type=bandit", "--format=json"]
    done = in_a_new_process("-X", "importtime", "-m", "shapewright", *words, env=site)
    (diagnostic,) = json.loads(done.stdout)["diagnostics"]
    assert diagnostic["message"] == "bandit cannot learn the continuous action of `agent`"
    assert "torch" not in done.stderr


def test_a_broken_plugin_is_named():
    written("Name: bad\nVersion: 1\n", "site/bad-1.dist-info/METADATA")
    written("[shapewright.plugins]\nbad = not_there\n", "site/bad-1.dist-info/entry_points.txt")
    done = in_a_new_process("-m", "shapewright", "check", env={"PYTHONPATH": "site"})
    assert done.returncode == 1
    assert "error[S112]: the plugin `not_there` cannot be imported" in done.stdout
