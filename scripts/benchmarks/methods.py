"""Every method on dense and on sparse lists, and the claims of their papers."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import Bench, print_table
from benchmarks.main_job import TUNING_HEADER, decoding_check, speed_cells, tuning_row
from rerank import Model

VARIANTS = (
    "expected-gain",
    "expected-gain --level sentence",
    "mira",
    "relative-margin",
    "pro",
    "adagrad",
    "likelihood",
    "perceptron",
    "ndcg",
    "ndcg --ndcg-loss approx",
)
SPARSE_TEST = "test.sparse.best50.gz"


def compare(bench: Bench) -> None:
    def rows(tuner: str, variants: tuple[str, ...]) -> Iterator[tuple]:
        peer = peers.tune(bench, tuner, bench.runs, "moses.ini")
        yield tuning_row(bench, f"`extractor` + `{tuner}`", peer, peer[0])
        for variant in variants:
            yield tuning_row(
                bench, f"`{variant}`", bench.train("--method", *variant.split()), peer[0]
            )

    print_table("Methods on dense features", TUNING_HEADER, rows("kbmira", VARIANTS))
    print_table("MERT, 20 restarts", TUNING_HEADER, rows("mert", ("mert",)))


def sparse(bench: Bench) -> None:
    dev, models = [bench.deen / "dev.sparse.best50.gz"], {}

    def rows() -> Iterator[tuple]:
        peer, weights = peers.tune(bench, "kbmira", dev, "tuned.ini")
        yield "`extractor` + `kbmira`", *speed_cells(peer, peer), bench.test(weights, SPARSE_TEST)
        for variant in ("expected-gain --penalty 0.7", *VARIANTS):
            own, models[variant] = bench.train(
                "--method", *variant.split(), nbest=dev, init="tuned.ini"
            )
            yield f"`{variant}`", *speed_cells(own, peer), bench.test(models[variant], SPARSE_TEST)

    print_table("Sparse features", ("Tuner", "Seconds", "Times faster", "MB", "Test"), rows())
    print(
        "\nMoses with the exported weights:",
        decoding_check(bench, models["expected-gain"], "sparse.ini"),
    )


def claims(bench: Bench) -> None:
    print_table("The papers' claims", ("Lists", "Options", "Test", "Also"), _claims(bench))


def _claims(bench: Bench) -> Iterator[tuple]:
    def trained(flags: str, lists: str | None = None) -> tuple[str, Path]:
        nbest, init = ([bench.deen / lists], "tuned.ini") if lists else ([], "moses.ini")
        own, model = bench.train("--method", *flags.split(), nbest=nbest, init=init, timed=False)
        return own.output, model

    for update in ("local", "hybrid", "bold"):
        output, model = trained(flags := f"perceptron --update {update}")
        reachable = next(line for line in output.split("\n") if "reachable" in line)
        yield "dense", f"`{flags}`", bench.test(model), reachable

    for derivations in ("sum", "single"):
        flags = f"likelihood --derivations {derivations} --no-shrink"
        _, model = bench.train(
            "--method", *flags.split(), nbest=[bench.deen / "dev.derivations.gz"], timed=False
        )
        summed = bench.test(model, "test.derivations.gz", ("--decode", "max-translation"))
        yield (
            "derivations",
            f"`{flags}`",
            bench.test(model, "test.derivations.gz"),
            f"max-translation {summed}",
        )

    for flags in ("likelihood", "likelihood --penalty 0"):
        yield (
            "sparse",
            f"`{flags}`",
            bench.test(trained(flags, "dev.sparse.best50.gz")[1], SPARSE_TEST),
            "",
        )

    for method in ("mira", "relative-margin"):
        _, model = trained(flags := f"{method} --penalty 100", "dev.sparse.best50.gz")
        last = json.loads((model / "history.jsonl").read_text().splitlines()[-1])
        yield "sparse", f"`{flags}`", bench.test(model, SPARSE_TEST), f"spread {last['spread']:.2f}"

    for penalty in (0, 0.01, 0.03, 0.1, 1):
        _, model = trained(flags := f"adagrad --penalty {penalty}", "dev.sparse.best50.gz")
        nonzero = sum(map(bool, Model.load(model).weights.sparse.values()))
        yield "sparse", f"`{flags}`", bench.test(model, SPARSE_TEST), f"{nonzero:,} nonzero weights"
