"""A program that was written against the first release still finds its names and arguments."""

import json

import pytest

from experiments import ROOT
from interface import exported

RELEASED = json.loads((ROOT / "tests/fixtures/released_interface.json").read_text())


def takes(parameters, released):
    """Whether every call that fitted the released parameters fits these."""
    positional, earlier = (
        [name.rstrip("=") for name in each[: [*each, "*"].index("*")]]
        for each in (parameters, released)
    )
    is_kept = all(name in parameters or f"{name}=" in parameters for name in released)
    is_optional = all(name in released or name[-1] in "=*" for name in parameters)
    return positional[: len(earlier)] == earlier and is_kept and is_optional


@pytest.mark.parametrize("package", RELEASED)
def test_every_name_is_there_and_takes_what_it_took(package):
    found = exported(package)
    assert RELEASED[package].keys() - found.keys() == set()
    assert [n for n, old in RELEASED[package].items() if old and not takes(found[n], old)] == []
