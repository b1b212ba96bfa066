"""Numbers in small text files."""

import math
import re

import numpy as np

from rerank.errors import at_line, quoted

# Stricter than `float`, which also takes nan, 1_000 and the digits of other scripts.
NUMBER = r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def parse_number(token: str, path: object, line: int) -> float:
    if not re.fullmatch(NUMBER, token) or not math.isfinite(float(token)):
        raise at_line(path, line, f"expected a finite number, but found {quoted(token)}")
    return float(token)


def plain_decimal(value: float) -> str:
    """The shortest spelling that reads back exactly. Moses's scripts misread exponents."""
    return np.format_float_positional(value + 0.0, trim="-")
