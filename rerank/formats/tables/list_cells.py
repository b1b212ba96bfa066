"""Lists in the cells of a CSV file, as pandas writes them: in Python's spelling, or in JSON's."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rerank.formats.tables.names import is_within, tier_of

# NumPy writes no commas, and Python would join such strings into one.
_STRING = re.compile(r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')(\s*+(?=["']))?""")


def as_list(cell: str) -> Any:
    """None for an empty cell, and the cell itself if it spells no list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell or None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    text = _STRING.sub(lambda found: found[1] if found[2] is None else found[1] + ",", cell)
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        value = ast.literal_eval(text)
        return value if isinstance(value, list) else cell
    return cell


def holds_lists(name: str, cells: Sequence[str]) -> bool:
    """An answer may be spelt as a list too, so a column's name must not say that it holds one."""
    if not any(cells) or not all(cell[:1] in ("[", "") for cell in cells):
        return False
    lists = [as_list(cell) for cell in cells if cell]
    if not all(isinstance(items, list) for items in lists):
        return False
    is_single = not name.endswith("s") and not tier_of("candidates", (name,))
    if is_single and (tier_of("text", (name,)) or is_within("reference", (name,), 1)):
        return all(isinstance(x, dict) and "role" in x for items in lists for x in items)
    return True
