"""From a decoder's lists to weights, and reranking, beside Moses's programs."""

import gzip
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import RERANK, Bench, Run, execute, median_run, table

TITLE = "Tuning Moses"
_PAIRS = 5


def run(bench: Bench) -> Iterator[str]:
    yield """
        Training is on `deen`'s five rounds, from the untuned weights. Dev is BLEU on the pooled
        lists, and test is that of reranking the test lists, without further tokenisation. The
        methods' defaults were chosen by cross-validation on dev. Low test scores prompted the
        search's blend with the MLP, so its score may flatter it. The last three rows are one run
        each.
    """
    yield table(("Tuner", "Seconds", "Times faster", "MB", "Dev", "Test"), _training(bench))
    if bench.earlier:
        yield _against_earlier(bench)
    yield "Reranking the uncompressed test lists with `tuned.ini` gives the decoder's first-best:"
    yield table(("Program", "Seconds", "Times faster", "MB", "Test"), _reranking(bench))


def _training(bench: Bench) -> Iterator[tuple]:
    def row(name: str, run: Run, model: Path) -> tuple:
        dev = bench.dev(model, ("--source", bench.deen / "dev.de"))
        test = bench.test(model, flags=("--source", bench.deen / "test.de"))
        return name, *_speed(run, peer), dev, test

    peer, weights = peers.kbmira(bench, peers.extract(bench, bench.runs, "moses.ini"))
    yield row("`extractor` + `kbmira`", peer, weights)
    yield row("`rerank train`", *bench.train())
    source = "--source", bench.deen / "dev.de"
    yield row("`--clusters auto`", *bench.train("--clusters", "auto", *source, timed=False))
    yield row("`--scorer mlp`", *bench.train("--scorer", "mlp", timed=False))
    yield row("`--search --source`", *bench.train("--search", *source, timed=False))


def _against_earlier(bench: Bench) -> str:
    lists = "--nbest", *bench.runs, "--ref", bench.deen / "dev.en"

    def train(program: tuple) -> Run:
        files = "--init", bench.deen / "moses.ini", "--out", bench.folder("model")
        return execute(*program, "train", *lists, *files, "--device", bench.device)

    train(bench.rerank_earlier())  # Compiles its kernels.
    count = bench.scaled(_PAIRS)
    pairs = [(train(RERANK), train(bench.rerank_earlier())) for _ in range(count)]
    own, earlier = (median_run(runs).seconds for runs in zip(*pairs, strict=True))
    return f"""
        Taking turns with {bench.earlier_name} for {count} runs, `rerank train` has a median of
        {own:.2f} s against {earlier:.2f} s, which is {own / earlier:.0%} of the time.
    """


def _reranking(bench: Bench) -> Iterator[tuple]:
    lists = bench.folder("plain") / "test.nbest"
    lists.write_bytes(gzip.decompress((bench.deen / "test.best100.out.gz").read_bytes()))
    peer = peers.rescore(bench, lists)
    own = bench.timed(*RERANK, "apply", "--model", bench.deen / "tuned.ini", "--nbest", lists)
    for name, result in (("`rescore.py`, `topbest.py`", peer), ("`rerank apply`", own)):
        yield name, *_speed(result, peer), bench.score(result.lines)


def _speed(own: Run, peer: Run) -> tuple[str, str, str]:
    return f"{own.seconds:.2f}", f"{peer.seconds / own.seconds:.1f}", f"{own.megabytes:.0f}"
