"""A sparse feature for each n-gram of the rows' words: a language model that training learns."""

from unicodedata import category

import numpy as np

from rerank.data import Sparse, Texts, paste, positions
from rerank.features.spec import escaped
from rerank.metrics.words import find_words
from rerank.runtime.hashing import number_keys


def target_ngrams(text: Texts, orders: int, label: str) -> Sparse:
    """Counts, named as in `label_a~b`, with `<s>` and `</s>` around each row."""
    text = paste("<s> ", text, " </s>")
    offsets, (starts, ends, hashes) = find_words(text.data, text.offsets)
    words, firsts = number_keys(np.ascontiguousarray(hashes))
    spellings = Texts.from_spans(text.data, starts[firsts], ends[firsts]).strings()
    vocabulary = Texts.of(map(escaped, spellings))
    before = positions(offsets)

    names, ngrams, shorter = [], words.astype(np.int64), vocabulary
    entries = np.full((len(words), orders), -1, np.int32)
    entries[:, 0] = np.where((before > 0) & (np.roll(before, -1) > 0), words, -1)
    names += paste(f"{label}_", vocabulary).strings()
    for order in range(1, orders):  # Extend the n-gram that ends at the word before.
        lasts = np.flatnonzero(before >= order)
        numbers, firsts = number_keys(ngrams[lasts - 1] << 32 | words[lasts])
        samples = lasts[firsts]
        shorter = paste(shorter.take(ngrams[samples - 1]), "~", vocabulary.take(words[samples]))
        ngrams[lasts] = numbers
        entries[lasts, order] = numbers + len(names)
        names += paste(f"{label}_", shorter).strings()
    return Sparse.counted(offsets * orders, entries.ravel(), names)


def punctuation(text: Texts, label: str) -> Sparse:
    """Counts of each mark or symbol, by which a model learns the references' typography."""
    codes = np.frombuffer(str(text.hidden().data, "utf-8", "ignore").encode("utf-32-le"), np.uint32)
    present = np.flatnonzero(np.bincount(codes)).tolist()
    kept = codes[np.isin(codes, [c for c in present if category(chr(c))[0] in "PS" or c == 10])]
    spaced = np.column_stack([np.full(len(kept), ord(" "), np.uint32), kept])
    return target_ngrams(Texts.from_lines(spaced.tobytes().decode("utf-32-le").encode()), 1, label)
