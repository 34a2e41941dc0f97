"""The base classes of config sections and of components."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, field_validator

from shapewright.shapes.arithmetic import LARGEST

Count = Annotated[int, Field(ge=1, le=LARGEST)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Schedule = Literal["constant", "linear", "cosine"]


class Options(BaseModel):
    """A section of a config. The text under each field is its documentation."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_coerced_booleans(cls, raw: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(raw)
        if _is_coerced_boolean(raw, value):
            raise ValueError("should not be `true` or `false`")
        return value


def _is_coerced_boolean(raw: Any, value: Any) -> bool:
    if isinstance(raw, list) and isinstance(value, tuple):
        return any(map(_is_coerced_boolean, raw, value))
    if isinstance(raw, dict) and isinstance(value, dict):
        return any(map(_is_coerced_boolean, raw.values(), value.values()))
    return isinstance(raw, bool) and not isinstance(value, bool)


class Component(Options):
    """A class that a config selects by name. Its fields are its options."""

    name: ClassVar[str]
    """The value that selects the class in a config, as in `type: NAME`. Each class sets its own."""

    examples: ClassVar[Sequence[Mapping[str, Any]]] = ({},)
    """Example option values, with which the tests compare its predicted and its real shapes."""
