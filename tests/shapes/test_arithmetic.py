import pytest

from shapewright.shapes.arithmetic import FormulaError, evaluate


@pytest.mark.parametrize(("formula", "size"), [("1 + 2 * n", 7), ("(n + 4) // 2", 3), ("5 - n", 2)])
def test_a_formula_is_worked_out(formula, size):
    assert evaluate(formula, {"n": 3}.get) == size


@pytest.mark.parametrize(
    "formula",
    [
        "n / 2",
        "2 ** 3",
        "1.5",
        "5 + -3",
        "True",
        "n // 0",
        "open('x')",
        "n.real",
        "1 +",
        "1" + "+1" * 300,
    ],
)
def test_anything_else_is_refused(formula):
    with pytest.raises(FormulaError):
        evaluate(formula, {"n": 3}.get)
