"""ESPnet's decoding output: `Nbest_recog/{text,score,scores}`, perhaps in a folder for each job."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rerank.data import Lists, Texts, concatenate
from rerank.errors import RerankError
from rerank.formats.base import Format
from rerank.formats.columns import Column, find
from rerank.formats.files import read_lines
from rerank.formats.keyed import in_order_of, without_tensors
from rerank.formats.outputs import FilePath

_RANKED = re.compile(r"(\d+)best_recog")


def read_espnet(paths: Sequence[FilePath]) -> Lists:
    folders = [folder for path in map(Path, paths) for folder in _folders(path)]
    if not folders:
        raise RerankError(
            f"{paths[0]} has no 1best_recog/text; name the files in it, or their format"
        )
    keys, parts = zip(*map(_read_rank, sorted(folders, key=_order)), strict=True)
    names = Texts.from_lines(b"".join(column.text.data.tobytes() for column in keys))
    ids, distinct = Column(names, np.arange(len(names)), "").numbered()
    rows = concatenate(parts)
    if len(np.unique(ids << 20 | rows.extras["rank"])) < len(ids):
        raise RerankError(f"{paths[0]} has two decodings of one utterance; name one folder")
    lists = Lists.from_rows(
        ids,
        rows.text,
        dict(zip(rows.layout, rows.dense.T, strict=True)),
        keys=distinct,
        rank=rows.extras["rank"],
    )
    # sclite's references, as ESPnet's scoring leaves them
    found = [
        path
        for name in ("ref_wer.trn", "score_wer/ref.trn", "ref.trn")
        if (path := Path(paths[0], name)).is_file()
    ]
    lines = (
        in_order_of(distinct, read_lines(found[0]), str(found[0]))[: len(distinct)] if found else []
    )
    return replace(lists, inputs=replace(lists.inputs, targets=[[line] for line in lines]))


def _folders(path: Path) -> list[Path]:
    """Merged folders stand for any that they were merged from."""
    if _RANKED.fullmatch(path.name) or _RANKED.fullmatch(path.parent.name):
        return [path if path.is_dir() else path.parent]
    texts = list(path.glob("*best_recog/text")) or list(path.rglob("*best_recog/text"))
    return [text.parent for text in texts if _RANKED.fullmatch(text.parent.name)]


def _order(folder: Path) -> tuple[int, str]:
    """By rank, then by job: 2 comes before 10."""
    return _rank(folder), re.sub(r"\d+", lambda number: number[0].zfill(20), str(folder))


def _rank(folder: Path) -> int:
    return int(folder.name.removesuffix("best_recog"))


def _read_rank(folder: Path) -> tuple[Column, Lists]:
    keys, text = Column.read(folder / "text").filled().partition()
    keys.require_distinct()

    def values_in(name: str) -> Column:
        theirs, values = without_tensors(Column.read(folder / name).filled()).partition()
        keys.require(
            (places := find(keys.text, theirs.text)) >= 0, f"expected a key that {name} has too"
        )
        return values.take(places)

    features = {"score": values_in("score").numbers()} if (folder / "score").exists() else {}
    if (folder / "scores").exists() and len(components := values_in("scores")):
        # Each line is like {"decoder": -0.9, "ctc": -0.1}.
        names = re.findall(r"""["'](\w+)["']:""", components.text[0])
        line = (
            "".join(rf"""[{{,] ?["']{name}["']: ?["']?([^,"'}}]+)["']?""" for name in names) + "}"
        )
        bare = re.sub(
            line.encode(),
            " ".join(rf"\{n + 1}" for n in range(len(names))).encode(),
            components.text.data.tobytes(),
        )
        offsets, values = replace(components, text=Texts.from_lines(bare)).number_lists()
        components.require(np.diff(offsets) == len(names), "expected the first line's scores")
        features |= dict(zip(names, values.reshape(len(keys), -1).T, strict=True))
    rank = np.full(len(keys), _rank(folder))
    return keys, Lists.from_rows(np.zeros(len(keys), np.int64), text.text, features, rank=rank)


def _claims(path: FilePath) -> bool:
    return (Path(path).is_dir() and bool(_folders(Path(path)))) or (
        Path(path).name == "text" and bool(_RANKED.fullmatch(Path(path).parent.name))
    )


FORMAT = Format(
    lambda paths, *_: iter([partial(read_espnet, paths)]),
    joins=True,
    claims=_claims,
    takes_folders=True,
)
