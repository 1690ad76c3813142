"""Arithmetic on a table's columns, such as `WEIGHT_SYSTOT * (WEIGHT_CP + WEIGHT_NOZ - 1)`. It is never run as code."""

import ast
from collections.abc import Mapping

import numpy as np

from hpclss.core import Array

_LONGEST = 500  # characters
_BINARY = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}


def _tree(expression: str) -> ast.expr:
    return ast.parse(expression.strip(), mode="eval").body


def _value(node: ast.expr, columns: Mapping[str, Array]) -> Array:
    match node:
        case ast.Name(name):
            return columns[name]
        case ast.Constant(int() | float() as number):
            return np.array(float(number))
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, columns)
        case ast.BinOp(left, operator, right) if type(operator) in _BINARY:
            return _BINARY[type(operator)](_value(left, columns), _value(right, columns))
    raise SyntaxError


def names_in(expression: str) -> list[str]:
    """Return the columns that an expression names."""
    return sorted({node.id for node in ast.walk(_tree(expression)) if isinstance(node, ast.Name)})


def evaluate(expression: str, columns: Mapping[str, Array]) -> Array:
    """Return the expression's value in each row of `columns`. A division by zero gives infinity or NaN."""
    with np.errstate(all="ignore"):
        return _value(_tree(expression), columns)


def checked_expression(expression: str) -> str:
    """Return `expression`, or raise ValueError if it holds anything but arithmetic."""
    if len(expression) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    try:
        evaluate(expression, dict.fromkeys(names_in(expression), np.ones(1)))
    except (SyntaxError, OverflowError):
        raise ValueError(f"{expression!r} may hold only names of columns, numbers, + - * / and brackets") from None
    return expression
