"""`route`, `split` and `merge`: getting each sentence to a decoder with its domain's weights."""

from collections import deque
from pathlib import Path

import numpy as np

from rerank.errors import RerankError, at_line, quoted
from rerank.formats.files import read_lines
from rerank.formats.moses.domains import safe_ids, tagged
from rerank.formats.outputs import FilePath, updating, write_lines
from rerank.formats.references import Lines, as_inputs, as_lines, name_of
from rerank.scorers import Model, ModelLike

ORDER_FILE = "order"


def route(model: ModelLike, source: Lines, *, domains: Lines | None = None) -> list[str]:
    """Each sentence's domain; for a soft mixture, the one with the largest share."""
    scorer, inputs = Model.of(model).domains, as_inputs(source, domains)
    ids = np.arange(len(inputs.source or ()))
    groups = scorer.shares(inputs, ids).argmax(axis=1) if len(ids) else ()
    return [scorer.names[group] for group in groups]


def tag(model: ModelLike, source: Lines, *, domains: Lines | None = None) -> list[str]:
    """The source in `<seg weight-setting=…>` tags, for the moses.ini that `export` writes."""
    return tagged(*_with_ids(model, source, domains), name_of(source, "source"))


def split(
    model: ModelLike, source: Lines, out: FilePath, *, domains: Lines | None = None
) -> list[str]:
    """Write each domain's sentences to `out/ID.in`, for `ID.ini`. Returns the ids used."""
    lines, ids = _with_ids(model, source, domains)
    if stale := [path for name in (ORDER_FILE, "*.out") for path in Path(out).glob(name)]:
        raise RerankError(
            f"{stale[0]} is from an earlier split; remove those files, or use another folder"
        )
    used = list(dict.fromkeys(ids))
    with updating(out, [], last=ORDER_FILE) as draft:
        for name in used:
            members = [line for line, id_ in zip(lines, ids, strict=True) if id_ == name]
            write_lines(draft / f"{name}.in", members)
        write_lines(draft / ORDER_FILE, ids)
    return used


def merge(folder: FilePath) -> list[str]:
    """The lines of each `folder/ID.out`, in the order of the source that was split."""
    ids = read_lines(Path(folder, ORDER_FILE))
    outputs = {}
    for name in dict.fromkeys(ids):
        if Path(name).name != name:
            raise at_line(
                Path(folder, ORDER_FILE), ids.index(name) + 1, f"{quoted(name)} is not a domain id"
            )
        path = Path(folder, f"{name}.out")
        outputs[name] = deque(read_lines(path))
        if len(outputs[name]) != ids.count(name):
            raise RerankError(
                f"{path} has {len(outputs[name])} lines for {ids.count(name)} sentences"
            )
    return [outputs[name].popleft() for name in ids]


def _with_ids(
    model: ModelLike, source: Lines, domains: Lines | None
) -> tuple[list[str], list[str]]:
    model, lines = Model.of(model), as_lines(source)
    ids = dict(zip(model.domains.names, safe_ids(model.domains.names), strict=True))
    return lines, [ids[name] for name in route(model, lines, domains=domains)]
