"""Canonical forms: one string for all the ways to write an answer.

A formula becomes its value, a set its sorted members, and anything else its words in lower case.
"""

import re
from functools import lru_cache

from rerank.answers.arithmetic import add, divide, shown
from rerank.answers.expressions import Unreadable, values_of
from rerank.answers.markers import LONGEST
from rerank.answers.spelling import respelt

_INTEGER = re.compile(r"-?[1-9][0-9]*|0")
_CHOICE = re.compile(
    r"(?i:(?:option|choice) )?(?:\(?([A-Za-z])\)?|\( ?([A-J]) ?\):? .*|([A-J])[):] .*"
    r"|([A-E])\. (?!.\.).*|\(?([a-j])\) \w.*)"
)
_NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = re.compile(rf"(?<=\d) ({'|'.join(_SCALES)})\b")
_HEDGE = re.compile(r"^(?:(?i:about|approximately|exactly) |\\approx|[=~] ?)(?=[-\d\\ ])")
_REMARK = re.compile(r"(?<=[\d}]) \( ?(?:[=~]|\\approx|[a-z]{2,} [a-z\d]|[a-z]{4})[^()]*\)$")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)|^[1-9]\d{0,2}(?: \d{3})+\b")
_BASE = re.compile(r"(\d+) ?_(?:\d+|\{ ?\d+ ?\})")
# Dates, ranges, scores and telephone numbers are not sums.
_CODE = re.compile(r"\d+(?:-\d+)+|\d+(?:/\d+){2,}")
# Words after a number that change what it means
_NOT_UNITS = (
    r"(?:or|and|to|not|than|more|less|fewer|plus|minus|over|times|squared|cubed|factorial|root"
    r"|halves|thirds?|quarters|fourths?|fifths?|dozen|am|pm|bc|north|south|east|west)\b"
)
_UNIT_WORD = rf"(?!{_NOT_UNITS})[a-z]+\.?(?: ?\^ ?(?:-?\d|\{{-?\d\}}))?"
_UNIT = re.compile(
    r"(?<=[\d})i])(?:"
    rf" (?=[a-z]{{2}}|[mgsh]\b(?! [-+])){_UNIT_WORD}(?:(?: ?/ ?| ){_UNIT_WORD}){{0,4}}"
    r"| ?(?:[ckm]m|[km]g|m[lL]|ft|mph|st|nd|rd|th|[kM]?Hz|k[JW]|USD)(?:\^\{?\d\}?)?"
    r"| [CFJKLNVW]|(?<=\d)[a-z]{4,}|(?<=\})[a-z]{4,}| ?[\u4e00-\u9fff](?<![万亿千百十年月]))$"
)
_HAS_MATHS = re.compile(r"[\d\\+*^=<>|]|\b[a-z] ?[-/] ?[a-z]\b|^-[a-z]$|[(\[][a-z], ?[a-z]\b")
_PROSE = re.compile(r"(?<![\\A-Za-z])(?:[A-Za-z]{4}|[A-Z][a-z]{2}|[A-Za-z]{2,3} [A-Za-z\d])")
_LABEL = re.compile(r"[A-Z]+\d[A-Z\d]*|\d+[A-Z]{2,}|[A-Za-z]+\d+")  # Such as B12, H2O or e4
_BRACKET = r"(?P<open>[(\[{])|(?P<close>[)\]}])"
_ITEMS = re.compile(rf"{_BRACKET}|,? (?:and|or) |[,;]")
_UNION = re.compile(rf"{_BRACKET}|\\cup|(?<=[)\]]) ?U ?(?=[(\[])")
_EQUALS = re.compile(rf"{_BRACKET}|(?<![<>!])=|\\in(?![ft])")
_APPROXIMATELY = re.compile(rf"{_BRACKET}|\\approx")
_ORDER = re.compile(r"([<>]=?)")
_VARIABLE = re.compile(r"[A-Za-z](?:_\{?\w+\}?)?|\\(?:theta|alpha|beta|lambda)")
_COORDINATE = re.compile(r"(?<![A-Za-z\\])[xyz]{1,3}(?![A-Za-z])")
_OPERATION = re.compile(r"[-+^]|\d ?[xyz]|[xyz]{2}")
_CALL = re.compile(r"[A-Za-z](?:\^\{-1\}|')?\([^()]*\)")
_ARTICLE = re.compile(r"^(?:the|an?) (?=[^\W\d_]{2})")
_STOP = re.compile(r"(?<=\b[a-z])\.")  # As in p.m.
_LONE_GROUP = re.compile(r"\{(\w)\}(?!\w)")
_SPACE_BY_SIGN = re.compile(r" (?=\W)|(?<=\W) ")
_ROUND = str.maketrans("[]", "()")
_MOST_DEPTH = 6


@lru_cache(maxsize=1 << 16)
def _form(answer: str) -> str:
    text = respelt(answer)
    if choice := _CHOICE.fullmatch(text):
        text = choice[choice.lastindex or 0].lower()
        if text in ("e", "i"):  # Also a constant, so it must equal that.
            return _formula(text)
    if not any(map(str.isalnum, text)):  # "..." and "___" are blanks, but "." and "]]" are not.
        if len(answer.strip()) == 1:
            return answer.strip()
        return text if text.strip("._? ") else ""
    try:
        return _collection(_without_separators(_REMARK.sub("", _HEDGE.sub("", text))), 0)
    except ArithmeticError:
        return _words(text)


def canonical(answer: str) -> str:
    """Empty if it holds no answer."""
    if _INTEGER.fullmatch(answer):
        return answer
    return _form(answer) if len(answer) <= LONGEST else " ".join(answer.casefold().split())


def _words(text: str) -> str:
    text = _STOP.sub("", text.casefold().strip("\"'!*_ .").replace("\\", ""))
    text = _ARTICLE.sub("", _LONE_GROUP.sub(r"\1", text))
    if text in _NUMBER_WORDS:
        return str(_NUMBER_WORDS.index(text))
    return '"' + _SPACE_BY_SIGN.sub("", text)


def _without_separators(text: str) -> str:
    """In brackets, as in (1,200), a comma parts two numbers unless other commas have a space."""
    if text.startswith(("(", "[", r"\{")) and ", " not in text:
        return text
    return _THOUSANDS.sub(lambda number: re.sub("[, ]", "", number[0]), text)


def _split(text: str, pattern: re.Pattern[str]) -> list[str]:
    """At the separators that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for found in pattern.finditer(text):
        if found.lastgroup:
            depth += 1 if found.lastgroup == "open" else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def _collection(text: str, depth: int) -> str:
    """Items without brackets have no order, unless each names its own variable."""
    items = _split(text, _ITEMS)
    names = [item.partition("=")[0].strip() for item in items if "=" in item]
    if len(set(names)) == len(items) > 1:
        return _tuple([item for _, item in sorted(zip(names, items, strict=True))], "()", depth)
    forms = sorted(_item(case, depth) for item in items for case in _both_signs(item))
    if len(forms) == 1:
        return forms[0]
    if all(_is_range(item) for item in items):
        return f"U({';'.join(forms)})"
    return f"{{{';'.join(forms)}}}"


def _is_range(item: str) -> bool:
    return _ORDER.search(item) is not None


def _both_signs(item: str) -> list[str]:
    if r"\pm" not in item or r"\{" in item:
        return [item]
    return [item.replace(r"\pm", a).replace(r"\mp", b) for a, b in ("+-", "-+")]


def _tuple(items: list[str], brackets: str, depth: int) -> str:
    """Brackets matter only where it may be an interval."""
    inside = ";".join(_item(item, depth + 1) for item in items)
    if inside.count(";") > 1:
        return "(" + inside.translate(_ROUND) + ")"
    return brackets[0] + inside + brackets[1]


def _item(text: str, depth: int) -> str:
    text, *rounded = _split(text, _APPROXIMATELY)
    if rounded and _VARIABLE.fullmatch(text):
        text = rounded[0]
    if depth > _MOST_DEPTH or not text:
        raise Unreadable
    *left, right = _split(text, _EQUALS)
    if len(left) == 1 and _is_curve(left[0], right):
        return _equation(left[0], right)
    if left:
        return _collection(right, depth + 1)
    if len(parts := _split(text, _UNION)) > 1:
        return f"U({';'.join(sorted(_item(part, depth + 1) for part in parts))})"
    if text.startswith(r"\{") and text.endswith(r"\}"):
        return _collection(text[2:-2], depth + 1)
    if _is_range(text):
        return _interval(text, depth)
    if text[0] in "([{" and text[-1] in ")]}" and len(items := _split(text[1:-1], _ITEMS)) > 1:
        if text[0] == "{":
            return _collection(text[1:-1], depth + 1)
        return _tuple(items, text[0] + text[-1], depth)
    if text.startswith("((") and _split(text[1:-1] + ",", _ITEMS)[1:] == [""] and "," in text:
        return _item(text[1:-1], depth + 1)  # A matrix of one row, or in brackets of its own
    return _formula(text)


def _is_curve(left: str, right: str) -> bool:
    """Whether the left side is part of the answer, as in x + 2y = 3, or only names it."""
    has_operation = _COORDINATE.search(left) and _OPERATION.search(left)
    return bool(has_operation and not _CALL.fullmatch(left) and not _PROSE.search(left))


def _equation(left: str, right: str) -> str:
    """The ratio of two values of left − right, which no scaling or moving of terms changes."""
    values = values_of(f"{left}-({right})")
    if len(values) == 1:
        raise Unreadable
    return "=" + shown(divide(add(*values), values[0]))


def _interval(text: str, depth: int) -> str:
    """From an inequality in one variable."""
    parts = [part.strip() for part in _ORDER.split(text)]
    if parts[1].startswith(">"):
        parts = [part.replace(">", "<") for part in reversed(parts)]
    if len(parts) == 3:
        is_below = _VARIABLE.fullmatch(parts[0])
        parts = [r"-\infty", "<", *parts] if is_below else [*parts, "<", r"\infty"]
    if len(parts) != 5 or not _VARIABLE.fullmatch(parts[2]) or ">" in parts[3]:
        raise Unreadable
    brackets = ("[" if "=" in parts[1] else "(") + ("]" if "=" in parts[3] else ")")
    return _tuple([parts[0], parts[4]], brackets, depth)


def _formula(text: str) -> str:
    if text.lstrip("+- ") == r"\infty":
        return "-∞" if text.startswith("-") else "∞"
    text = _UNIT.sub("", _SCALE.sub(lambda word: f"*10^{_SCALES[word[1]]}", text))
    if base := _BASE.fullmatch(text):
        text = base[1]
    is_maths = _HAS_MATHS.search(text) or len(text) == 1
    if not is_maths or _PROSE.search(text) or _CODE.fullmatch(text) or _LABEL.fullmatch(text):
        raise Unreadable
    return "~".join(dict.fromkeys(map(shown, values_of(text))))
