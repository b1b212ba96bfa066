"""The ways in which a text marks its final answer. Each function gives that answer, or "".

Each finds the last marker, whose pattern has a bounded width, and reads on from there once. So the
time is linear in the text's length. A marker starts with a literal where it can, which `re` finds
far faster.
"""

import re
from collections.abc import Callable

LONGEST = 400  # Characters in an answer that is looked into


def _last(marker: str) -> Callable[[str], re.Match[str] | None]:
    return re.compile(f".*{marker}", re.DOTALL).match


def _balanced(depth: int) -> str:
    """What stands between two braces that match."""
    inner = rf"|\{{{_balanced(depth - 1)}\}}" if depth else ""
    return rf"(?:[^{{}}\\]++|\\.{inner})*+"


_BOX = rf"\\(?:boxed|fbox) ?\{{({_balanced(12)})\}}"
_LAST_BOX = _last(r"\\(?=(?:boxed|fbox)\b(?! ?\{\s{0,9}\}))")
_WHOLE_BOX = re.compile(rf"{_BOX}|\\boxed +([^\s${{]+)", re.DOTALL)
_BOX_BEFORE = re.compile(rf"{_BOX}(?:[$ ]|\\[()])*+(?:,|,? ?and|or)(?:[$ ]|\\[()])*+\Z")
_MOST_BOXES = 8


def boxed(text: str) -> str:
    """Boxes that only a comma, "and" or "or" parts are one answer."""
    marker = _LAST_BOX(text)
    box = marker and _WHOLE_BOX.match(text, marker.end() - 1)
    parts: list[str] = []
    while box and len(parts) < _MOST_BOXES:
        parts.insert(0, box[box.lastindex or 0].strip())
        box = _BOX_BEFORE.search(text, max(0, box.start() - LONGEST), box.start())
    return ", ".join(dict.fromkeys(parts))


_KEY = r"(?i:(?:final[ _]?)?answer)"
_LAST_KEYS = _last(rf'"{_KEY}"\s{{0,9}}:\s*'), _last(rf"'{_KEY}'\s{{0,9}}:\s*")
_VALUE = re.compile(
    r""""((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)'|(\[[^\n]*\]|[^"'{\s][^,}\n]*+)(?=[,}\s])""",
    re.DOTALL,
)
# Models often leave LaTeX's backslashes single, so `\frac` and `\times` hold no escapes.
_ESCAPE = re.compile(r"""\\(?:([\\"'/])|u([0-9a-fA-F]{4})|[nt](?![a-z]))""")


def json_field(text: str) -> str:
    """The rest of the JSON need not be valid, as it often is not."""
    key = _LAST_KEYS[0](text) or _LAST_KEYS[1](text)
    value = key and _VALUE.match(text, key.end())
    if not value or value[3] == "null":
        return ""
    return _stated(_ESCAPE.sub(_unescaped, value[value.lastindex or 0]))


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[2], 16)) if escape[2] else escape[1] or " "


_LAST_TAG = _last(rf"<(?:{_KEY}|\|begin_of_box\|)>")
_END_TAG = re.compile(r"</(?i:final|answer)|<\|end_of_box")


def tag(text: str) -> str:
    """The closing tag may be absent, since it often is the string that stops generation."""
    start = _LAST_TAG(text)
    if not start:
        return ""
    end = _END_TAG.search(text, start.end())
    inside = text[start.end() : end.start() if end else None]
    return _stated(inside) if end or "\n" not in inside.strip() else ""


# Markdown's headings and a list of choices start alike, but neither ends a text.
_ENDS = r"[^\n]{1,200}+\s{0,20}+(?:\Z|Q:|Question:)"
_LAST_HASHES = _last(rf"#(?<=####)(?= {{0,3}}-?\$?\d[\d,./]{{0,40}}+(?<!\.) ?\r?\n|{_ENDS})")
_LAST_A = _last(rf":(?<=A:)(?<![^\n.]A:)(?={_ENDS})")


def line(text: str) -> str:
    marker = _LAST_HASHES(text) or _LAST_A(text)
    return _stated(_sentence(text, marker.end())) if marker else ""


_LAST_PHRASE = _last(
    r"(?=[aAbBcC答])(?:(?i:"
    r"(?:answer|(?:correct|best) (?:option|choice))(?: to (?:the|this|your) [a-z]{1,12})?"
    r"(?:[*_}]{0,3} ?[:=\uff1a]|(?:\*\*)? (?:is|are|(?:would|should|must) be)\b"
    r"(?! (?:not|correct|right|wrong|incorrect)\b))"
    r"|(?<=final )answer\*{0,2} ?\r?\n)|答案[是为:\uff1a])"
)


def phrase(text: str) -> str:
    marker = _LAST_PHRASE(text)
    return _stated(_sentence(text, marker.end())) if marker else ""


_LEAD = re.compile(r"(?:[\s:\uff1a}]|[*_]+(?=[\s:]))*+(?:(?:therefore|thus|then|indeed),? )?")
_DISPLAY = re.compile(r"\\\[(.+?)\\\]|\$\$(.+?)\$\$", re.DOTALL)
_SENTENCE_END = re.compile(
    r"[\n。]|<\||</s>|(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))\.(?=\**(?:\s|$))|(?<=^[A-J])\.(?!\S| .\.)"
    r"|,? \(?(?:because|since|which)\b|, (?:as|so|but|and (?:it|this|that))\b"
    r"| as (?=s?he |it |they |there |we )|(?i:(?<=^yes)|(?<=^no)), (?!(?i:yes|no)\b)"
)


def _sentence(text: str, start: int) -> str:
    """What follows a marker, up to the end of its clause."""
    rest = text[start : start + LONGEST]
    rest = _LEAD.sub("", rest, count=1)
    if display := _DISPLAY.match(rest):
        return display[1] or display[2]
    return _SENTENCE_END.split(rest, maxsplit=1)[0]


_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−]\$?)?(?:\\[dt]?frac\{-?\d+\}\{\d+\}"
    r"|(?:\d{1,3}(?:(?:,|\{,\})\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?(?:e[-+]?\d+)?|(?<![\w.])\.\d+)"
)
_STRESSED = re.compile(r"\*\*(.+?)\*\*|\\\((.+?)\\\)|\$(?! )([^$]+)(?<! )\$(?!\d)")
_WORD = re.compile(r"[\u3040-\u9fff]{1,3}|(?<![\\\w{])[^\W\d_]{2,}+(?![({])")
_CLAUSE = re.compile(r"\b(?:is|are|was|were|has|have|had|be|will|[Hh]e|[Ss]he|[Tt]hey)\b")
_CONCLUSION = re.compile(rf"(?:\bis|\bare|=) \$?({_NUMBER.pattern})\$?\.?\Z")
_MOST_WORDS = 3


def _stated(statement: str) -> str:
    """The answer in what a marker marks, which may be a sentence such as "She has 18 eggs"."""
    statement = statement.strip()
    if not _WORD.search(statement) and "\\boxed" not in statement:
        return _unwrapped(statement)
    if inner := boxed(statement):
        return inner
    if marker := _LAST_PHRASE(statement):
        statement = _sentence(statement, marker.end())
    if _CHOICE.match(statement):
        return _unwrapped(statement)
    end = statement[-LONGEST:]
    stressed, numbers = list(_STRESSED.finditer(end)), _NUMBER.findall(end)
    is_clause, conclusion = _CLAUSE.search(end), _CONCLUSION.search(end)
    if len(stressed) == 1 and stressed[0].start() == 0:
        return _unwrapped(stressed[0][0])
    if is_clause and conclusion:
        return conclusion[1]
    if is_clause and len(stressed) == 1:
        return _unwrapped(stressed[0][0])
    if is_clause and len(numbers) == 1:
        return numbers[0]
    return _unwrapped(statement)


_WRAPPED = re.compile(r'\$+([^$]+)\$+|\\\(((?:(?!\\\)).)+)\\\)|<([^<>]+)>|\[?"([^"]+)"\]?')


def _unwrapped(answer: str) -> str:
    answer = answer.strip("*` ")
    wrapped = _WRAPPED.fullmatch(answer) if len(answer) <= LONGEST else None
    return wrapped[wrapped.lastindex or 0].strip() if wrapped else answer


_CHOICE = re.compile(r"\W{0,3}(?i:option |choice )?\(?([A-J])(?:[).:*]|$)")
_LAST_CHOICE = _last(r"(?:(?<!\w)\((?=[A-J]\))|(?i:option|choice) |\*\*(?=[A-J][).:*]))([A-J])\b")
# Before a word, "A" and "I" are words themselves.
_LAST_LETTER = _last(r"(?<![\w'\\°])([B-HJ]|[AI](?! (?!is\b)[a-z]))(?![\w'\u2019])")


def letter(text: str) -> str:
    """A choice's letter: a marked one, or else the last that is named as a choice, or the last."""
    marked = next(filter(None, (find(text) for find in MARKED.values())), "")
    found = _CHOICE.match(marked) or _LAST_CHOICE(text) or _LAST_LETTER(text)
    return found[1] if found else ""


_LAST_DIGIT = _last(r"[0-9](?<!\^[0-9])(?<!\^\{[0-9])")  # Not the exponent of a unit


def number(text: str) -> str:
    digit = _LAST_DIGIT(text)
    if not digit:
        return ""
    return _NUMBER.findall(text, max(0, digit.end() - LONGEST), digit.end() + 1)[-1]


def bare(text: str) -> str:
    """A text that is nothing but a number, a formula or a letter."""
    return text.strip() if is_short(text, words=0) else ""


def whole(text: str) -> str:
    return text.strip()


def is_short(text: str, words: int = _MOST_WORDS) -> bool:
    """Whether it could be an answer as it stands."""
    text = text.strip()
    return len(text) <= LONGEST // 4 and "\n" not in text and len(_WORD.findall(text)) <= words


# The surest first
MARKED = {"json": json_field, "tag": tag, "boxed": boxed, "line": line, "phrase": phrase}
CONVENTIONS = MARKED | {"bare": bare, "letter": letter, "number": number, "whole": whole}
