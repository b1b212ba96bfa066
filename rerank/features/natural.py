"""A decoder's output as the kind of text that pretrained models learnt from."""

import re
from collections.abc import Sequence

from sacremoses import MosesDetokenizer

_SENTENCE_START = re.compile(r"""(?:^|[.?!]["')]? )["'(]?\w""")
_ENGLISH_I = re.compile(r"\bi\b(?!\.e)")


def natural(lines: Sequence[str], language: str) -> list[str]:
    """Unescaped and detokenised. A line that is all in one case gets sentence case."""
    detokenizer = MosesDetokenizer(language)

    def restored(line: str) -> str:
        text = detokenizer.detokenize(line.split())
        if not (text.isupper() or text.islower()):
            return text
        text = _SENTENCE_START.sub(lambda found: found[0].upper(), text.lower())
        return _ENGLISH_I.sub("I", text) if language == "en" else text

    return list(map(restored, lines))
