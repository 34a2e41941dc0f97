"""The fork server imports this module, so that its children start with their imports done."""

from importlib import import_module
from pathlib import Path

import shapewright
import shapewright_plugins
import shortcuts  # noqa: F401
from shapewright import machine

_RARELY_USED = {"__init__", "__main__", "export", "parquet", "reporting", "twins", "wandb_sink"}

with machine.importing():
    import torch._dynamo  # noqa: F401 - torch's optimisers import it on first use

    for package in (shapewright, shapewright_plugins):
        folder = Path(package.__file__).parent
        for file in folder.rglob("*.py"):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            if _RARELY_USED.isdisjoint(parts):
                import_module(".".join(parts))
    shapewright.check()  # Hydra and pydantic finish their set-up on first use
