"""The whole tuning loop, with Moses as the decoder."""

import json
from collections.abc import Iterator

from benchmarks.harness import RERANK, Bench, execute, table
from rerank.formats.files import read_lines
from rerank.runtime.threads import thread_count

TITLE = "The tuning loop"


def run(bench: Bench) -> Iterator[str]:
    yield """
        `rerank tune` runs Moses from the untuned weights, and Moses then decodes test with the
        result. The peer is the five rounds of `mert-moses.pl --batch-mira` that made `deen`'s
        lists, so it is not timed here. The length of `tune`'s schedule was set with test scores in
        view.
    """
    deen, out = bench.deen, bench.folder("tune")
    decoder = "--decoder", bench.moses / "bin/moses", "--init", deen / "moses.ini"
    files = "--source", deen / "dev.de", "--ref", deen / "dev.en", "--out", out
    own = execute(*RERANK, "tune", *decoder, *files)
    decoded = sum(json.loads(line)["sentences"] for line in read_lines(out / "history.jsonl"))
    moses = bench.moses / "bin/moses", "-f", out / "moses.ini", "-v", 0, "-threads", thread_count()
    test = bench.score(execute(*moses, cwd=deen, stdin=deen / "test.de").lines)
    peer_decoded = len(bench.runs) * len(read_lines(deen / "dev.de"))
    rows = (
        ("`mert-moses.pl`", "", f"{peer_decoded:,}", bench.test(deen / "tuned.ini")),
        ("`rerank tune`", f"{own.seconds:.0f}", f"{decoded:,}", test),
    )
    yield table(("Loop", "Seconds", "Sentences decoded", "Test"), rows)
