"""What the readers share: packed values, and the policy that a row names."""

from collections.abc import Mapping
from typing import Any

from shapewright.dataset import DataFile
from shapewright.dataset.rows import Place
from shapewright_plugins.datasets.packed_impl import PackingError, is_packed, unpack

POLICY = "policy_id"


def unpacked(file: DataFile, column: str, value: Any, place: Place) -> Any:
    """The value itself, unless it is packed, or is a mapping with packed parts."""
    if isinstance(value, Mapping):
        return {n: unpacked(file, f"{column}.{n}", item, place) for n, item in value.items()}
    if not is_packed(value) or column == "eps_id":
        return value
    try:
        return unpack(value, file.unpack_limit)
    except PackingError as error:
        raise file.fault(f"the packed column `{column}` {error}", *place) from None
