"""sacreBLEU's tokenisers, called once for each distinct word where that gives the same result."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from rerank.data import NEWLINE, Texts, copy_runs, offsets_of
from rerank.errors import RerankError
from rerank.metrics.words import find_words
from rerank.runtime.hashing import number_keys
from rerank.runtime.threads import threaded_map

# These see of a word's surroundings only whether it starts or ends the line.
_WORD_BY_WORD = ("13a", "intl", "char", "zh", "jiwer")
_BLOCK_LINES = 20_000
# What `--remove` deletes, in this order.
_MARKUP = {
    "markers": rb"(?<![^ \n])\|\d+-\d+(,[^|\n]*)?\| ?",
    "factors": rb"(?<=[^ \n])\|[^ \n\xff]*",
    "bpe": rb"@@( |(?=\n))",
}
_WORD_START = "▁".encode()


def without_markup(text: Texts, kinds: Sequence[str]) -> Texts:
    if not kinds:
        return text
    data = text.hidden().tobytes()
    for kind, pattern in _MARKUP.items():
        if kind in kinds:
            data = re.sub(pattern, b"", data)
    if "sentencepiece" in kinds and _WORD_START in data:  # Plain references have no pieces to join.
        spaced = b"\n" + data.replace(b" ", b"").replace(_WORD_START, b" ")
        data = spaced.replace(b"\n ", b"\n")[1:]
    return Texts.from_hidden(data)


def is_tokenized(lines: Sequence[str]) -> bool:
    """Whether punctuation stands apart from words; without any, whether all is in one case."""
    text = "\n".join(lines)
    apart, attached = (
        len(re.findall(rf"{before}[.,?!](?!\S)", text)) for before in (" ", r"[^\s.]")
    )
    return apart > attached if apart or attached else text in (text.lower(), text.upper())


def tokenized(text: Texts, name: str, lowercase: bool) -> Texts:
    if lowercase:
        text = Texts.of(map(str.lower, text.strings()))
    if name == "none":
        return text
    tokenizer = _tokenizer(name)
    if name not in _WORD_BY_WORD or text.has_line_breaks():
        numbers, firsts = number_keys(text.hashes())
        lines = map(str.rstrip, text.take(firsts).strings())
        return Texts.of(map(tokenizer, lines)).take(numbers.astype(np.int64))

    @cache
    def in_context(word: str, edges: int) -> str:
        before, after = "x " * (not edges & 1), " x" * (not edges & 2)
        result = tokenizer(before + word + after)
        return result[len(before) : len(result) - len(after)]

    blocks = (text.offsets[i : i + _BLOCK_LINES + 1] for i in range(0, len(text), _BLOCK_LINES))
    return Texts.from_lines(
        b"".join(threaded_map(lambda block: _by_word(text.data, block, in_context), blocks))
    )


def _by_word(data: np.ndarray, offsets: np.ndarray, tokenizer: Callable[[str, int], str]) -> bytes:
    word_offsets, (starts, ends, hashes) = find_words(data, offsets)
    edges = np.zeros(len(hashes), np.int64)  # 1 for the start of a line, 2 for its end
    filled = np.flatnonzero(np.diff(word_offsets))
    edges[word_offsets[filled]] += starts[word_offsets[filled]] == offsets[filled]
    edges[word_offsets[filled + 1] - 1] += 2
    numbers, firsts = number_keys(hashes + edges)
    words = Texts.from_spans(data, starts[firsts], ends[firsts]).strings()
    vocabulary = Texts.of(map(tokenizer, words, edges[firsts].tolist()))
    # Each word brings the newline that ends it in the vocabulary, as a space.
    spaced = np.where(vocabulary.data == NEWLINE, np.uint8(ord(" ")), vocabulary.data)
    lengths = np.diff(vocabulary.offsets)[numbers]
    places = offsets_of(lengths)
    joined = np.empty(places[-1], np.uint8)
    copy_runs(spaced, vocabulary.offsets[numbers], lengths, joined, places)
    lines = places[word_offsets]
    return Texts.from_spans(joined, lines[:-1], lines[1:]).data.tobytes()


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    if name == "jiwer":
        import jiwer

        marks = dict.fromkeys(map(ord, jiwer.RemovePunctuation().tokens_to_remove))
        return lambda text: text.translate(marks)
    from sacrebleu.metrics import BLEU

    if name not in BLEU.TOKENIZERS:
        raise RerankError(f"unknown tokeniser {name!r}; choose from {', '.join(BLEU.TOKENIZERS)}")
    try:
        return BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError, OSError) as error:  # Some need an extra package or a model.
        raise RerankError(f"tokeniser {name}: {' '.join(str(error).split())}") from error
