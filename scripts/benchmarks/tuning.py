"""Whole tuning loops with real Moses, from the untuned weights."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import RERANK, Bench, Run, execute, print_table
from rerank.formats.files import read_lines
from rerank.formats.outputs import write_lines
from rerank.runtime.threads import thread_count

# Notes when the decoder starts and ends.
_TIMED_MOSES = (
    '#!/bin/sh\ndate +%s.%N >> "$0.times"\n"$0.real" "$@" || exit\ndate +%s.%N >> "$0.times"\n'
)


def online(bench: Bench) -> None:
    own, out = _tune(bench, "--online", "--method", "adagrad")
    points = [json.loads(line) for line in read_lines(out / "history.jsonl")]
    rows = [(f"{p['sentences']:,}", f"{p['decoded']:.2f}") for p in points if "number" not in p]
    print_table("Online adagrad", ("Sentences decoded", "BLEU of the latest"), rows)
    print(
        f"\n{own.seconds:.0f} s; test {bench.score(bench.decode(out / 'moses.ini').lines)}",
        flush=True,
    )


def loops(bench: Bench) -> None:
    header = "Loop", "Seconds", "Outside the decoder", "Sentences decoded", "Test"
    print_table("Tuning loops", header, _loops(bench))
    print("\nKilled and resumed, the weights are", "the same" if _resumes(bench) else "DIFFERENT")


def _loops(bench: Bench) -> Iterator[tuple]:
    for seed in range(3):
        own, out = _tune(bench, "--seed", seed)
        decoded = sum(json.loads(line)["sentences"] for line in read_lines(out / "history.jsonl"))
        test = bench.score(bench.decode(out / "moses.ini").lines)
        yield f"`rerank tune --seed {seed}`", f"{own.seconds:.0f}", "", f"{decoded:,}", test
    ours = bench.folder("programs")
    execute(*RERANK, "mertdir", ours)
    yield "`mert-moses.pl --batch-mira`", *_mert_moses(bench, bench.moses / "bin", "--batch-mira")
    yield "The same with our programs", *_mert_moses(bench, ours, "--batch-mira")
    yield "`mert-moses.pl` with our programs", *_mert_moses(bench, ours)


def _command(bench: Bench, data: Path, out: Path) -> tuple:
    decoder = "--decoder", bench.moses / "bin/moses", "--init", bench.deen / "moses.ini"
    return (
        *RERANK,
        "tune",
        *decoder,
        "--source",
        data / "dev.de",
        "--ref",
        data / "dev.en",
        "--out",
        out,
    )


def _tune(bench: Bench, *flags: object) -> tuple[Run, Path]:
    out = bench.folder("tune")
    return execute(*_command(bench, bench.deen, out), *flags), out


def _mert_moses(bench: Bench, programs: Path, *flags: object) -> tuple:
    folder, deen = bench.folder("mert-moses"), bench.deen
    (folder / "moses.real").symlink_to(bench.moses / "bin/moses")
    (folder / "moses").write_text(_TIMED_MOSES)
    (folder / "moses").chmod(0o755)
    (folder / "in.ini").write_text(
        (deen / "moses.ini").read_text().replace("path=", f"path={deen}/")
    )
    script = (
        "perl",
        bench.moses / "scripts/training/mert-moses.pl",
        deen / "dev.de",
        deen / "dev.en",
        folder / "moses",
        "in.ini",
    )
    options = (
        "--no-filter-phrase-table",
        "--maximum-iterations",
        5,
        "--decoder-flags",
        f"-threads {thread_count()} -v 0",
    )
    own = execute(
        *script, *options, "--mertdir", programs, "--predictable-seeds", *flags, cwd=folder
    )
    times = [float(line) for line in read_lines(folder / "moses.times")]
    outside = own.seconds - (sum(times[1::2]) - sum(times[::2]))
    decoded = (len(times) // 2 - 1) * len(
        read_lines(deen / "dev.de")
    )  # The first call shows the weights.
    test = bench.score(bench.decode(folder / "mert-work/moses.ini").lines)
    return f"{own.seconds:.0f}", f"{outside:.0f}", f"{decoded:,}", test


def _resumes(bench: Bench) -> bool:
    folder = bench.folder("resume")
    for side in ("de", "en"):
        write_lines(folder / f"dev.{side}", read_lines(bench.deen / f"dev.{side}")[::10])
    unbroken, broken = (_command(bench, folder, folder / name) for name in ("unbroken", "broken"))
    execute(*unbroken)
    with subprocess.Popen([str(argument) for argument in (*broken, "--quiet")]) as process:
        while process.poll() is None and not (folder / "broken/rounds/1/round.json").exists():
            time.sleep(0.1)
        time.sleep(1)
        process.kill()
    execute(*broken)
    return (folder / "broken/moses.ini").read_text() == (folder / "unbroken/moses.ini").read_text()
