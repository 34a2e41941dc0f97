"""Where an exported file is written, and what it says about itself."""

import json
import sys
import zipfile
from pathlib import Path

import onnxruntime
import pytest
import torch

import shapewright
from experiments import ROOT, box, discrete, echo, two_groups
from shapewright.acting import export

pytestmark = pytest.mark.trains


@pytest.fixture
def _without_tracing(monkeypatch):
    """The file holds only its group's name, which is enough to tell files apart."""

    def exported(policy, group, suffix, **options):
        return group.encode(), export.Signature(
            {}, {"action": policy.plan.specs("env")["reds.action"]}
        )

    monkeypatch.setattr(export, "exported", exported)


@pytest.mark.usefixtures("_without_tracing")
def test_each_group_gets_a_file_of_its_own(cli):
    folder = shapewright.run(two_groups(discrete(2), box(1))).folder
    status, output = cli("export", folder)
    assert (status, "name `reds` or `blues`" in output) == (1, True)
    (folder / "policy-blues.onnx").write_text("mine")
    for group, name in [("reds", "policy.onnx"), ("blues", "policy-blues-2.onnx")] * 2:
        assert f"Wrote {folder / name}" in cli("export", folder, "--group", group)[1]
    assert {path.name: path.read_text() for path in folder.glob("*.onnx")} == {
        "policy.onnx": "reds",
        "policy-blues.onnx": "mine",
        "policy-blues-2.onnx": "blues",
    }


@pytest.mark.usefixtures("_without_tracing")
def test_a_name_that_cannot_be_used_is_refused_before_tracing(cli, monkeypatch):
    first, second = (shapewright.run(two_groups(discrete(2), box(1))).folder for _ in range(2))
    shapewright.export(first, "reds.pt2", group="reds")
    Path("mine.pt2").write_text("mine")
    monkeypatch.setattr(export, "exported", None)
    for folder, group, name, cause in [
        (first, "blues", "reds.pt2", "already exists"),
        (second, "reds", "reds.pt2", "already exists"),
        (first, "reds", "mine.pt2", "already exists"),
        (first, "reds", "p" * 300 + ".pt2", "File name too long"),
        (first, "reds", "p.txt", "end its name in"),
    ]:
        status, output = cli("export", folder, "--group", group, "--out", name)
        assert (status, cause in output) == (1, True), output
    assert (Path("reds.pt2").read_text(), Path("mine.pt2").read_text()) == ("reds", "mine")


def test_a_file_names_its_wrappers_and_holds_no_secret_or_path(cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.setenv("WRAPPER", "exports.Labelled")
    args = {"scale": 2, "token": "${oc.env:TOKEN}", "table": str(Path.cwd() / "my data" / "t.npy")}
    model = {"type": "module", "target": "user_modules.Flat"}
    config = echo({"observation": box(2), "action": discrete(2)}, model=model)
    config["env"]["wrappers"] = [
        {"target": "exports.Labelled", "args": args},
        {"target": "${oc.env:WRAPPER}"},
    ]
    folder = shapewright.run(config).folder

    status, output = cli("export", folder, "--out", "p.onnx", "--greedy")
    assert status == 0, output
    assert all(text in output for text in ("greedy actions", "exports.Labelled", '"scale": 2'))
    last = {"target": "${oc.env:WRAPPER}", "args": {}}
    written = shapewright.export(folder, "p.pt2", sample=False)
    assert written.wrappers == [{"target": "exports.Labelled", "args": args}, last]

    torch.export.load("p.pt2", extra_files=(extra := {"shapewright": ""}))
    in_onnx = onnxruntime.InferenceSession("p.onnx").get_modelmeta().custom_metadata_map
    wrappers = [{"target": "exports.Labelled", "args": args | {"table": ".../t.npy"}}, last]
    expected = {"group": "team", "samples": False, "wrappers": wrappers}
    assert json.loads(extra["shapewright"]) == json.loads(in_onnx["shapewright"]) == expected

    with zipfile.ZipFile("p.pt2") as archive:
        contents = [*map(archive.read, archive.namelist()), Path("p.onnx").read_bytes()]
    private = ["hunter2", str(ROOT), str(Path.cwd()), sys.prefix, "site-packages"]
    assert [text for text in private for content in contents if text.encode() in content] == []
    assert "hunter2" not in output
