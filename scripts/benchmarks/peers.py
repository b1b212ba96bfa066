"""Moses's own tuners, called as mert-moses.pl calls them."""

import gzip
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Bench, Run, execute
from rerank import Model
from rerank.runtime.threads import thread_count


def tune(bench: Bench, tuner: str, nbest: Sequence[Path], init: str) -> tuple[Run, Path]:
    """Extract, then run `kbmira` or `mert`. Returns their total, and a file of the weights."""
    key = tuner, tuple(nbest), init
    if key not in bench.peers:
        bench.peers[key] = _tune(bench, tuner, nbest, init)
    return bench.peers[key]


def rescore(bench: Bench, nbest: Path) -> Run:
    """Rerank with `tuned.ini`."""
    scripts, ini = bench.moses / "scripts/nbest-rescore", bench.deen / "tuned.ini"
    stages = (sys.executable, scripts / "rescore.py", ini), (sys.executable, scripts / "topbest.py")
    pipeline = " | ".join(shlex.join(map(str, stage)) for stage in stages)
    return bench.timed("sh", "-c", pipeline, stdin=nbest)


def _tune(bench: Bench, tuner: str, nbest: Sequence[Path], init: str) -> tuple[Run, Path]:
    folder, programs = bench.folder(tuner), bench.moses / "bin"
    scorer = "--sctype", "BLEU", "--scconfig", "case:true"
    total, numbers = Run(0, 0, ""), range(len(nbest))
    for number, path in enumerate(nbest):
        files = (
            "--scfile",
            f"s{number}",
            "--ffile",
            f"f{number}",
            "-r",
            bench.deen / "dev.en",
            "-n",
            path,
        )
        total += bench.timed(programs / "extractor", *scorer, *files, cwd=folder)

    # The tuners know dense features only by their position in the lists.
    with gzip.open(nbest[0], "rt") as lists:
        labels = re.findall(r" ([A-Za-z0-9]+)=", lists.readline())
    dense = Model.load(bench.deen / init).weights.dense
    start = [(label, value) for label in labels for value in dense[label]]
    if tuner == "kbmira":
        (folder / "init").write_text("".join(f"{label}= {value}\n" for label, value in start))
        flags = [f"--{kind}file={kind[0]}{number}" for number in numbers for kind in ("f", "sc")]
        total += bench.timed(
            programs / tuner, "--dense-init=init", "-r", 1, *flags, "-o", "out", cwd=folder
        )
        pairs = [line.split() for line in (folder / "out").read_text().splitlines()]
        values, sparse = [value for _, value in pairs[: len(start)]], pairs[len(start) :]
    else:
        rows = " ".join(str(value) for _, value in start), "0 " * len(start), "1 " * len(start)
        (folder / "init").write_text("\n".join(rows) + "\n")
        flags = [
            f"--{kind}file=" + ",".join(f"{kind[0]}{n}" for n in numbers) for kind in ("f", "sc")
        ]
        search = "-d", len(start), "-n", 20, "-r", 1, "--threads", thread_count()
        total += execute(programs / tuner, *scorer, *flags, "--ifile", "init", *search, cwd=folder)
        values, sparse = (folder / "weights.txt").read_text().split(), []
    named = [*zip((label for label, _ in start), values, strict=True), *sparse]
    (folder / "tuned").write_text("".join(f"{name}= {value}\n" for name, value in named))
    return total, folder / "tuned"
