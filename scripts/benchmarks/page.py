"""The results page. Each part is written whole from one run, and leaves the others as they are."""

import platform
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import rerank
from benchmarks.harness import ROOT, with_version
from rerank.formats.outputs import write_text
from rerank.runtime.threads import thread_count

_OPENING = """\
# Results

`scripts/benchmark.py` writes this page; [the last section](#running-the-benchmark) says how.
Unless a table says otherwise, a time is that of a whole process with its kernels compiled, as the
median of three runs, or one run if that takes over 8 s. BLEU is sacreBLEU's. Differences under
about 0.2 BLEU are noise: processors round differently, which can change a close choice in
cross-validation."""

_CLOSING = """\
## Running the benchmark

```sh
python scripts/benchmark.py main --data DATA --moses MOSES --work WORK
python scripts/benchmark.py pretrained --data DATA --work WORK
python scripts/benchmark.py gpu
```"""

_UNMEASURED = {
    "main": "## Training and ranking\n\nNot measured yet.",
    "pretrained": "## Pretrained models\n\nNot measured yet.",
    "gpu": "## GPU\n\n**CUDA is unmeasured.** This part has not been run on a GPU.",
}


@dataclass(frozen=True)
class Result:
    title: str
    text: str
    date: str
    setup: str  # The commit, the machine and the versions


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def setup() -> str:
    commit = _git("rev-parse", "--short", "HEAD") or "unknown"
    if _git("status", "--porcelain", "rerank", "scripts", "configs"):
        commit += " with uncommitted changes"
    versions = ", ".join(map(with_version, ("torch", "numba", "numpy")))
    return (
        f"rerank {rerank.__version__} at commit {commit}, on {thread_count()} cores of "
        f"{_processor()}, with Python {platform.python_version()}, {versions}"
    )


def write_part(page: Path, part: str, results: Sequence[Result]) -> None:
    before = page.read_text() if page.exists() else ""
    held = re.findall(r"<!--(\w+)-->\n\n(.*?)\n\n<!--/\1-->", before, re.DOTALL)
    texts = _UNMEASURED | dict(held) | {part: _part(part, results)}
    parts = (f"<!--{name}-->\n\n{text}\n\n<!--/{name}-->" for name, text in texts.items())
    write_text(page, "\n\n".join((_OPENING, *parts, _CLOSING)) + "\n")


def _part(part: str, results: Sequence[Result]) -> str:
    """A section that was measured under other conditions than most of its part says so."""
    conditions = [f"Measured on {result.date}: {result.setup}." for result in results]
    usual = max(conditions, key=conditions.count)
    blocks = [_UNMEASURED[part].partition("\n")[0], usual]
    for result, own in zip(results, conditions, strict=True):
        blocks += [f"### {result.title}", *([] if own == usual else [own]), result.text]
    return "\n\n".join(blocks)


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    return done.stdout.strip()


def _processor() -> str:
    """A virtual machine's processor has a vague name, which its family and model make exact."""
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.*)", info.read_text())) if info.exists() else {}
    if {"model name", "cpu family", "model"} <= fields.keys():
        return "{model name} (family {cpu family}, model {model})".format_map(fields)
    return platform.machine()
