import pytest

from wandb_server import serving, variables_for


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A mock of W&B's server. The client is pointed at it, and `WANDB_MODE` is not set."""
    with serving() as mock:
        for name, value in variables_for(mock, tmp_path).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("WANDB_MODE")
        yield mock
