import os

import pytest

from wandb_server import serving, variables_for


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A mock of W&B's server. The client is pointed at it, and has no other variable set."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with serving() as mock:
        for name, value in variables_for(mock, tmp_path).items():
            monkeypatch.setenv(name, value)
        yield mock
