"""Domains as Moses and the file system see them."""

import re
from collections.abc import Sequence

from rerank.errors import at_line

DEFAULT_ID = "default"  # What Moses calls its main weights


def safe_ids(names: Sequence[str]) -> list[str]:
    """A distinct id for each name, the first being the global weights'. Moses lower-cases the ids
    in its input, and a label must not become a path or markup."""
    ids = [DEFAULT_ID]
    for name in names[1:]:
        id_ = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40] or "domain"
        while id_ in ids:
            id_ += "_"
        ids.append(id_)
    return ids


def tagged(source: Sequence[str], ids: Sequence[str], path: object) -> list[str]:
    for number, line in enumerate(source, start=1):
        if re.search("^<seg|</seg>", line, re.IGNORECASE):
            raise at_line(path, number, "the line already has a <seg> tag")
    return [
        f'<seg weight-setting="{id_}">{line}</seg>' for id_, line in zip(ids, source, strict=True)
    ]
