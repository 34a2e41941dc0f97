"""Evaluates sizes that are written as formulas: whole numbers and names with `+ - * // ( )`."""

import ast
import operator
from collections.abc import Callable

LARGEST = 2**40
LONGEST = 500

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class FormulaError(ValueError):
    """Raised for a bad formula. The message completes the sentence "the formula ..."."""


def evaluate(formula: str, size_of: Callable[[str], int]) -> int:
    """Returns a formula's value, without calling `eval`. `size_of` returns the value of a name."""
    if len(formula) > LONGEST:
        raise FormulaError(f"is longer than {LONGEST} characters")
    try:
        tree = ast.parse(" ".join(formula.split()), mode="eval")
    except (SyntaxError, ValueError, MemoryError):
        raise FormulaError("is not a formula") from None

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)) if not isinstance(number, bool):
                result = number
            case ast.Name(id=name):
                result = size_of(name)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                try:
                    result = _OPERATORS[type(op)](value(left), value(right))
                except ZeroDivisionError:
                    raise FormulaError("divides by zero") from None
            case _:
                raise FormulaError("is not a formula of whole numbers of 0 or more")
        if abs(result) > LARGEST:
            raise FormulaError(f"exceeds the limit of {LARGEST:,}")
        return result

    return value(tree.body)
