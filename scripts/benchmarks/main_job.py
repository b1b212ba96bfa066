"""From lists to weights to moses.ini, and reranking."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import rerank
from benchmarks import peers
from benchmarks.harness import RERANK, Bench, Run, print_table

TUNING_HEADER = "Tuner", "Seconds", "Times faster", "MB", "Dev", "Test", "Test length ratio"


def run(bench: Bench) -> None:
    _, model = bench.train(timed=False)  # Also compiles the kernels.
    print_table("From lists to weights", TUNING_HEADER, _training(bench))
    print_table(
        "Reranking the test lists",
        ("Program", "Seconds", "Times faster", "MB", "Test"),
        _applying(bench),
    )
    print_table("Other checks", ("Check", "Result"), _checks(bench, model))


def tuning_row(bench: Bench, name: str, tuned: tuple[Run, Path], peer: Run) -> tuple:
    own, model = tuned
    dev = bench.dev(model, ("--source", bench.deen / "dev.de"))
    test = bench.test(model, flags=("--source", bench.deen / "test.de"))
    return name, *speed_cells(own, peer), dev, test, f"{test.ratio:.3f}"


def speed_cells(own: Run, peer: Run) -> tuple[str, str, str]:
    return f"{own.seconds:.2f}", f"{peer.seconds / own.seconds:.1f}", f"{own.megabytes:.0f}"


def decoding_check(bench: Bench, model: Path, template: str) -> str:
    """Decode test with exported weights, and rerank the decoder's own lists with the model."""
    lists = bench.folder("decoded") / "nbest"
    decoded = bench.decode(
        bench.export(model, template), "-n-best-list", lists, 100, "distinct"
    ).lines
    same = sum(map(str.__eq__, decoded, bench.reranked(model, lists)))
    return (
        f"BLEU {bench.score(decoded)}; the model's pick on {same:,} of {len(decoded):,} sentences"
    )


def _training(bench: Bench) -> Iterator[tuple]:
    peer = peers.tune(bench, "kbmira", bench.runs, "moses.ini")
    yield tuning_row(bench, "`extractor` + `kbmira`", peer, peer[0])
    yield tuning_row(bench, "`rerank train`", bench.train(), peer[0])
    source = "--source", bench.deen / "dev.de"
    for name, flags in (
        ("--clusters auto", ("--clusters", "auto", *source)),
        ("--scorer mlp", ("--scorer", "mlp")),
        ("--search --source", ("--search", *source)),
    ):
        yield tuning_row(bench, f"`{name}`", bench.train(*flags), peer[0])


def _applying(bench: Bench) -> Iterator[tuple]:
    lists, ini = bench.folder("plain") / "test.nbest", bench.deen / "tuned.ini"
    lists.write_bytes(gzip.decompress((bench.deen / "test.best100.out.gz").read_bytes()))
    peer = peers.rescore(bench, lists)
    own = bench.timed(*RERANK, "apply", "--model", ini, "--nbest", lists)
    for name, result in (("`rescore.py`, `topbest.py`", peer), ("`rerank apply`", own)):
        yield name, *speed_cells(result, peer), bench.score(result.lines)


def _checks(bench: Bench, model: Path) -> Iterator[tuple]:
    yield "`rerank --help`", f"{bench.timed(*RERANK, '--help').seconds:.2f} s"
    yield "Moses decoding test with the exported ini", decoding_check(bench, model, "moses.ini")
    inis, refused = sorted((bench.data / "moses-regression/ini").iterdir()), 0
    for ini in inis:
        try:
            rerank.export(ini, template=ini)
        except rerank.RerankError:
            refused += 1
    yield (
        "Moses's regression ini files",
        f"{len(inis) - refused} rewritten, {refused} refused with the cause",
    )
