"""Lets `shapewright.probe` and `shapewright.report` be both packages and calls of the API."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        name = self.__name__.rpartition(".")[2]
        return getattr(import_module("shapewright.api"), name)(*arguments, **options)


def make_callable(package: str) -> None:
    """Has a call of the package go to the function of its name in `shapewright.api`."""
    sys.modules[package].__class__ = _CallablePackage
