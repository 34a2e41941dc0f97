"""What a config names is found through modules, and then through attributes."""

import pytest

from experiments import written
from shapewright import Fault
from shapewright.targets import import_target, importing_from


@pytest.fixture(autouse=True)
def _a_package(tmp_path, _in_an_empty_folder):
    written("from . import inner as alias\n", "boxes/__init__.py")
    written("class Box:\n    @staticmethod\n    def make():\n        return 7\n", "boxes/inner.py")
    written("import not_installed\n", "boxes/needy.py")
    with importing_from([str(tmp_path)]):
        yield


@pytest.mark.parametrize("target", ["boxes.inner.Box.make", "boxes.alias.Box.make"])
def test_a_path_goes_on_through_attributes(target):
    assert import_target(target)() == 7


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("boxes.inner.Box.mak", r"(?s)`boxes.inner.Box` has nothing to call as `mak`.*`make`"),
        ("boxes.inner.Bx.make", r"(?s)`boxes.inner` has nothing to call as `Bx`.*`Box`"),
        ("boxes.outer.Box", "No module named 'boxes.outer'"),
        ("boxes.needy.Box", "No module named 'not_installed'"),
    ],
)
def test_the_part_that_is_not_there_is_named(target, text):
    with pytest.raises(Fault, match=text):
        import_target(target)
