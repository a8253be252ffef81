"""Arithmetic over a whitelist of syntax. Nothing is ever passed to `eval`."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from bash_agent.tools.registry import ToolError

_MAX_CHARS = 1000
_MAX_BITS = 10_000


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise OverflowError
    return base**exponent


def _round(number: float, digits: int | None = None) -> float:
    # Rounding computes ten to the power of `digits`.
    if abs(digits or 0) > 1000:
        raise OverflowError
    return round(number, digits)


def _factorial(number: int) -> int:
    if number > 1000:
        raise OverflowError
    return math.factorial(number)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil gcd degrees radians"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "pow": _power,
    "factorial": _factorial,
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def calculate(expression: str) -> float:
    if len(expression) > _MAX_CHARS:
        raise ToolError(f"The expression is longer than {_MAX_CHARS} characters.")
    try:
        return _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except OverflowError:
        raise ToolError("The result is too large.") from None
    except (SyntaxError, ArithmeticError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ToolError(f"Cannot calculate that: {error}.") from None


def _value(node: ast.expr) -> float:
    result: object
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            result = value
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ToolError(
                f"Only numbers, + - * / // % **, pi, e and these are allowed: {', '.join(_FUNCTIONS)}."
            )
    if not isinstance(result, int | float):
        raise ValueError("the result is not a real number")
    if result.bit_length() > _MAX_BITS if isinstance(result, int) else not math.isfinite(result):
        raise OverflowError
    return result
