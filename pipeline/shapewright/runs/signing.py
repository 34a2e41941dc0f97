"""A secret key in the user's config folder, used to sign their runs and to hash secret values."""

import hmac
import os
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_config_path

from shapewright.outputs import atomic_write


def key_file() -> Path:
    return user_config_path("shapewright") / "key"


def keyed_digest(*parts: str | bytes) -> str | None:
    """Returns an HMAC of the parts, or None on a machine where no key can be kept."""
    if (key := _key(key_file())) is None:
        return None
    message = repr([os.fsencode(part) for part in parts]).encode()
    return hmac.digest(key, message, "sha256").hex()[:32]


def key_id() -> str | None:
    """Returns a fingerprint of the user's secret key, to tell who signed a run. None if no key."""
    return keyed_digest("key id")


@cache
def _key(path: Path) -> bytes | None:
    with suppress(OSError):
        if not path.exists():
            from filelock import FileLock

            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # a sweep's jobs start together
                if not path.exists():
                    with atomic_write(path) as file:
                        Path(file.name).chmod(0o600)
                        file.write(secrets.token_hex().encode())
        return path.read_bytes().strip() or None
    return None
