"""A decoder's output as the kind of text that pretrained models learnt from."""

import re
from collections.abc import Sequence

from sacremoses import MosesDetokenizer

_SENTENCE_START = re.compile(r"""(?:^|[.?!]["')]? )["'(]?\w""")
_ENGLISH_I = re.compile(r"\bi\b(?!\.e)")
_PLAIN_WORDS = re.compile(r"(?<![^ ])[A-Za-z]+(?: [A-Za-z]+)+(?![^ ])")
_GLUE = "\ue000"  # A private-use character
# NLLB's names of the languages that have rules of their own
_CODES = {"ces": "cs", "eng": "en", "fin": "fi", "fra": "fr", "gle": "ga", "ita": "it", "kor": "ko"}


def natural(lines: Sequence[str], language: str) -> list[str]:
    """Unescaped and detokenised. A line that is all in one case gets sentence case."""
    code, tagged, _ = language.partition("_")
    language = _CODES.get(code, code) if tagged else code
    detokenizer = MosesDetokenizer(language)

    def restored(line: str) -> str:
        if language == "en" and _GLUE not in line:
            # sacremoses is slow for each token, and treats a run of plain words as it does one.
            glued = _PLAIN_WORDS.sub(lambda found: found[0].replace(" ", _GLUE), line)
            text = detokenizer.detokenize(glued.split()).replace(_GLUE, " ")
        else:
            text = detokenizer.detokenize(line.split())
        if not (text.isupper() or text.islower()):
            return text
        text = _SENTENCE_START.sub(lambda found: found[0].upper(), text.lower())
        return _ENGLISH_I.sub("I", text) if language == "en" else text

    return list(map(restored, lines))
