"""Weights for each domain, and corpus weights."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

import rerank
from benchmarks.harness import RERANK, Bench, Quality, execute, print_table, quality
from rerank import Model
from rerank.formats.files import read_lines
from rerank.formats.outputs import write_lines

CAPTIONS = 1000  # The first sentences of dev and of test


def run(bench: Bench) -> None:
    print_table("Domains", ("Options", "Seconds", "Domains", "Test"), _reranking(bench))
    print_table("Captions alone", ("Options", "Domains", "Test"), _captions(bench))


def corpus_weights(bench: Bench) -> None:
    deen = bench.deen
    perplexities: list[str] = []
    inputs = (
        "--source",
        deen / "dev.de",
        "--domains",
        deen / "dev.domain",
        "--counts",
        deen / "counts.ini",
    )

    nbest = [deen / "dev.derivations.gz"]
    _, first = bench.train(
        *inputs, "--corpus-weights", "uniform", nbest=nbest, init="tuned.ini", timed=False
    )
    nbest += _redecoded(bench, first)

    def rows() -> Iterator[tuple]:
        for how in ("uniform", "perplexity", "bleu"):
            flags = *inputs, "--alignment", deen / "dev.align", "--corpus-weights", how
            own, model = bench.train(*flags, nbest=nbest, init="tuned.ini", timed=False)
            perplexities[:] = [line for line in own.lines if line.startswith("Perplexity")]
            routing = "--source", deen / "test.de", "--domains", deen / "test.domain"
            reranked = bench.test(model, "test.derivations.gz", routing)
            yield (how, reranked, decode_by_domain(bench, model, "counts.ini", routing))

    print_table("Corpus weights", ("λ", "Test, reranked", "Test, decoded by Moses"), rows())
    print("", *perplexities, sep="\n")


def _redecoded(bench: Bench, model: Path) -> list[Path]:
    """A third of dev, decoded with the count tables. The given lists come from another phrase
    table, and weights fitted to them alone lead Moses astray."""
    folder, paths = bench.folder("redecoded"), []
    rerank.export(model, template=bench.deen / "counts.ini", format="moses-domains", out=folder)
    source, labels = (read_lines(bench.deen / f"dev.{side}") for side in ("de", "domain"))
    for name in sorted(set(labels)):
        ids = [i for i, label in enumerate(labels) if label == name][::3]
        write_lines(folder / "source", [source[i] for i in ids])
        paths.append(folder / f"{name}.nbest")
        flags = (
            "-n-best-list",
            paths[-1],
            100,
            "distinct",
            "-include-segmentation-in-n-best",
            "true",
        )
        bench.decode(folder / f"{name}.ini", *flags, source=folder / "source")
        rows = (line.split(" ", 1) for line in read_lines(paths[-1]))
        write_lines(paths[-1], [f"{ids[int(number)]} {rest}" for number, rest in rows])
    return paths


def decode_by_domain(
    bench: Bench, model: Path, template: str, routing: Sequence[object]
) -> Quality:
    folder, common = bench.folder("split"), ("--model", model, "--out")
    execute(
        *RERANK,
        "export",
        *common,
        folder,
        "--template",
        bench.deen / template,
        "--format",
        "moses-domains",
    )
    for name in execute(*RERANK, "route", *common, folder, "--output", "split", *routing).lines:
        write_lines(
            folder / f"{name}.out",
            bench.decode(folder / f"{name}.ini", source=folder / f"{name}.in").lines,
        )
    return bench.score(execute(*RERANK, "merge", "--folder", folder).lines)


def _reranking(bench: Bench) -> Iterator[tuple]:
    deen = bench.deen
    source, test_source = ("--source", deen / "dev.de"), ("--source", deen / "test.de")
    corpora = sorted(deen.glob("counts/*/train.de.gz"))
    for name, flags, routing in (
        ("--domains", ("--domains", deen / "dev.domain"), ("--domains", deen / "test.domain")),
        (
            "--clusters auto --corpora …",
            (*source, "--clusters", "auto", "--corpora", *corpora),
            test_source,
        ),
        ("--clusters 3 --mixture", (*source, "--clusters", 3, "--mixture"), test_source),
        ("--clusters auto", (*source, "--clusters", "auto"), test_source),
    ):
        own, model = bench.train(*flags, timed=False)
        yield f"`{name}`", f"{own.seconds:.1f}", _count(model), bench.test(model, flags=routing)
    yield (
        "The last, decoded by Moses",
        "",
        _count(model),
        decode_by_domain(bench, model, "moses.ini", test_source),
    )


def _captions(bench: Bench) -> Iterator[tuple]:
    folder = bench.folder("captions")
    for part, paths in (("dev", bench.runs), ("test", [bench.deen / "test.best100.out.gz"])):
        with (folder / f"{part}.nbest").open("wb") as out:
            for path in paths:
                with gzip.open(path) as rows:
                    out.writelines(row for row in rows if int(row.split(maxsplit=1)[0]) < CAPTIONS)
        for side in ("de", "en"):
            write_lines(
                folder / f"{part}.{side}", read_lines(bench.deen / f"{part}.{side}")[:CAPTIONS]
            )
    for clusters in ("1", "auto"):
        model = folder / clusters
        inputs = (
            "--nbest",
            "dev.nbest",
            "--ref",
            "dev.en",
            "--source",
            "dev.de",
            "--init",
            bench.deen / "moses.ini",
        )
        execute(*RERANK, "train", *inputs, "--clusters", clusters, "--out", model, cwd=folder)
        lines = bench.reranked(model, folder / "test.nbest", flags=("--source", folder / "test.de"))
        yield (
            f"`--clusters {clusters}`",
            _count(model),
            quality(lines, read_lines(folder / "test.en")),
        )


def _count(model: Path) -> int:
    return len(Model.load(model).domains.by_name) or 1
