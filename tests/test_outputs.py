import signal
from pathlib import Path

import pytest

from experiments import contents, in_a_new_process
from shapewright import Fault
from shapewright.outputs import Output, write_all


def test_only_an_unedited_output_of_the_same_subject_is_replaced_or_removed():
    path = Path("new/a.csv")
    for content in (b"first", b"second"):
        Output(path, "a").write(content)
    assert Output(path, "b").or_numbered().path == Path("new/a-2.csv")
    with pytest.raises(Fault, match="already exists"):
        Output(path, "b").write(b"")
    path.write_bytes(b"edited")
    Output(path, "a").remove()
    assert (path.read_bytes(), Output(path, "a").is_free()) == (b"edited", False)
    path.write_bytes(b"second")
    Output(path, "a").remove()
    assert contents("new") == {}


def test_one_file_that_is_taken_keeps_all_from_being_written():
    Path("b").symlink_to("nowhere")
    with pytest.raises(Fault, match="`b` already exists"):
        write_all({Output(Path(name), ""): b"" for name in "ab"})
    assert [path.name for path in Path().iterdir()] == ["b"]


def test_a_signal_leaves_the_earlier_file_and_no_partial_one():
    Output(Path("a"), "").write(b"whole")
    before = contents(".")
    script = """
import pathlib, signal
from shapewright.outputs import Output
with Output(pathlib.Path("a"), "").open() as file:
    file.write(b"half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert in_a_new_process("-c", script).returncode == -signal.SIGTERM
    assert contents(".") == before
