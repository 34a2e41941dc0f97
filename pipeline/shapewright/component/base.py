"""Options, and the base of every component."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
)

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
    def _keep_booleans_apart(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(given)
        if _lost_a_boolean(given, value):
            raise ValueError("should not be `true` or `false`")
        return value


def _lost_a_boolean(given: Any, value: Any) -> bool:
    if isinstance(given, list) and isinstance(value, tuple):
        return any(map(_lost_a_boolean, given, value))
    if isinstance(given, dict) and isinstance(value, dict):
        return any(map(_lost_a_boolean, given.values(), value.values()))
    return isinstance(given, bool) and not isinstance(value, bool)


class Component(Options):
    """Something that a config chooses by name. Its fields are its options."""

    name: ClassVar[str]
    """What a config calls it. A class without a name of its own is not offered."""

    examples: ClassVar[Sequence[Mapping[str, Any]]] = ({},)
    """Sets of options with which the conformance test compares its rule with the built thing."""
