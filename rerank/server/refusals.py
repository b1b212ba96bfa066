"""Why a request is turned away, other than for what it says."""

from rerank.errors import RerankError


class Refusal(RerankError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def too_many(what: str, limit: int) -> Refusal:
    return Refusal(413, f"a request may hold at most {limit:,} {what}")
