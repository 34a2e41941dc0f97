"""Deeply immutable records that can be saved as JSON."""

from typing import Any, NoReturn, Self

from pydantic import BaseModel, ConfigDict, field_validator


class FrozenDict(dict[Any, Any]):
    """An immutable mapping. It subclasses dict so that pydantic and json accept it."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is part of a frozen record")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if type(value) in (list, tuple):
        return tuple(freeze(item) for item in value)
    return value


def thaw(value: Any) -> Any:
    """Returns a deep copy made of plain dicts and lists."""
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [thaw(item) for item in value]
    return value


class Frozen(BaseModel):
    """A pydantic model that is immutable, including its dicts and lists."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    @field_validator("*")
    @classmethod
    def _freeze(cls, value: Any) -> Any:
        return freeze(value)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=freeze(changes))
