"""Minimum-WER training on LibriSpeech 10-best lists: DATA/{dev,test}/{text,score,ref}.gz.

The recogniser gives one score, so this adds columns that need no other model. LibriSpeech is by
Panayotov and others (CC BY 4.0), and the lists are from saagar-parikh/ASR_LLM_Rescoring (MIT).
"""

from collections import Counter, defaultdict
from pathlib import Path

import rerank
from common import config, folders
from rerank.formats.files import read_lines
from rerank.formats.outputs import write_lines


def prepare(data: Path, out: Path) -> list[str]:
    """Write keyed score files, and return them as `scores` takes them."""
    rows = {key: words for key, *words in map(str.split, read_lines(data / "text.gz"))}
    # In how many rows of its list each word is, and in how many lists.
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for key, words in rows.items():
        votes[key.rpartition("-")[0]].update(set(words))
    lists = Counter(word for own in votes.values() for word in own)
    columns = {
        "words": lambda key, words: len(words),
        "letters": lambda key, words: sum(map(len, words)),
        "doubt": lambda key, words: sum(1 / votes[key.rpartition("-")[0]][word] for word in words),
        "unique": lambda key, words: sum(lists[word] == 1 for word in words),
        "rarity": lambda key, words: sum(lists[word] ** -0.25 for word in words),
    }
    for name, column in columns.items():
        write_lines(out / name, (f"{key} {column(key, words):.4f}" for key, words in rows.items()))
    return [str(data / "score.gz"), *(str(out / name) for name in columns)]


def main() -> None:
    data, out = folders(__doc__)
    inputs = {part: (data / part / "text.gz", data / part / "ref.gz") for part in ("dev", "test")}
    options = {part: config("speech", scores=prepare(data / part, out / part)) for part in inputs}
    model = rerank.train(*inputs["dev"], **options["dev"]).model
    for part in inputs:
        print(part, rerank.evaluate(*inputs[part], model, **options[part]), sep="\n")


if __name__ == "__main__":
    main()
