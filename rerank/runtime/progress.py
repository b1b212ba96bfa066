"""Progress bars, on standard error."""

from typing import Any

from rerank.settings import Common


def progress(settings: Common, description: str, **options: Any) -> Any:
    from tqdm import tqdm

    return tqdm(desc=description, disable=settings.quiet, leave=False, **options)
