"""The exception for a user's mistake, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class RerankError(ValueError):
    """Bad input or settings. The message is one line that says where and why."""


class NoSignal(RerankError):
    """The lists hold nothing to learn from."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"no signal to train on: {cause}")


def at_line(path: object, line: int, cause: str) -> RerankError:
    return RerankError(f"{path}:{line}: {cause}")


def quoted(text: str, limit: int = 60) -> str:
    """A user's text, made safe and short enough for a one-line message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def listed(names: Iterable[object], limit: int = 8) -> str:
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def nearest(name: str, valid: Iterable[str]) -> str:
    return get_close_matches(name, list(valid), n=1, cutoff=0)[0]
