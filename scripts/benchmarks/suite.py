"""The default training on every set, with options only for reading and the metric."""

import gzip
import json
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import rerank
from benchmarks.harness import RERANK, Bench, execute, print_table
from rerank.formats.files import read_lines

_VOTE_FOLDS, _VOTE_DIVISIONS = 5, 8
Flags = Sequence[object]


@dataclass(frozen=True)
class Job:
    dev: Flags
    test: Flags
    options: Flags = ()  # For training; the model remembers them.
    plain: Flags = ("--no-search",)  # One plain run, to time the search against


def run(bench: Bench) -> None:
    scores = "First-best", "Rule", "Best system on dev", "Model"
    gains = "Held-out gain (95% interval)", "Test gain"
    header = "Set", "Metric", *scores, *gains, "Seconds", "Times a plain run"
    rows = (_row(bench, name, job) for name, job in _jobs(bench).items())
    print_table("The default on every set", header, rows)
    print_table("`votes`, over random folds", ("Vote", "Model"), [_votes(bench)])


def _jobs(bench: Bench) -> dict[str, Job]:
    data, wer = bench.data, ("--metric", "wer")
    without_scores = "--feature", "length"  # A plain run needs some feature.

    def files(pattern: str, *more: str) -> tuple[Flags, Flags]:
        """For dev, then test. `more` are flags, each followed by a pattern too."""
        flags = "--nbest", pattern, *more
        dev, test = (
            [x if x.startswith("--") else data / x.format(part) for x in flags]
            for part in ("dev", "test")
        )
        return dev, test

    def pair(dev: str, test: str) -> tuple[Flags, Flags]:
        return ("--nbest", data / dev), ("--nbest", data / test)

    def runs(year: int) -> Flags:
        folder = data / f"trecdl/{year}"
        return "--nbest", *sorted((folder / "runs").iterdir()), "--qrels", folder / "qrels.gz"

    with tarfile.open(data / "espnet/other.tar.xz") as archive:
        archive.extractall(espnet := bench.folder("espnet"), filter="data")
    rouge = "--metric", "0.5*rouge1+0.5*rouge2", "--stem"
    speech = "librispeech/{}/text.gz", "--ref", "librispeech/{}/ref.gz"
    crowd = "crowdspeech/{}-clean-crowd.tsv.gz", "--ref", "crowdspeech/{}-clean-gt.txt.gz"
    jobs = {
        "webnlg": Job(*files("webnlg/{}.jsonl.gz"), plain=without_scores),
        "humaneval": Job(*files("humaneval/{}.jsonl.gz")),
        "realsumm": Job(*files("realsumm/{}.jsonl.gz"), rouge),
        "tedlium": Job(*files("tedlium/{}.json.gz"), wer, without_scores),
        "ATIS": Job(*pair("hyporadise/train_atis.json.gz", "hyporadise/test_atis.json.gz"), wer),
        "espnet": Job(("--nbest", espnet / "dev_other"), ("--nbest", espnet / "test_other"), wer),
        "librispeech": Job(*files(*speech, "--scores", "librispeech/{}/score.gz"), wer),
        "crowdspeech": Job(*files(*crowd), (*wer, "--normalise"), without_scores),
    }
    for name in sorted(path.name for path in (data / "wmt").iterdir()):
        jobs[f"wmt/{name}"] = Job(
            *files(f"wmt/{name}/{{}}/systems", "--ref", f"wmt/{name}/{{}}/reference.gz")
        )
    return jobs | {
        "trecdl, 2019 to 2020": Job(runs(2019), runs(2020)),
        "trecdl, 2020 to 2019": Job(runs(2020), runs(2019)),
        "gsm8k, alternate lines": Job(
            *_halves(bench, data / "gsm8k/example_model_solutions.jsonl.gz")
        ),
        "zeroeval": Job(*files("zeroeval/{}")),
        "mslr, dev to test": Job(*pair("mslr/dev.txt.gz", "mslr/test.txt.gz")),
        "mslr, test to dev": Job(*pair("mslr/test.txt.gz", "mslr/dev.txt.gz")),
        "mq2008, fold 1": Job(*pair("mq2008/train.txt.gz", "mq2008/test.txt.gz")),
        "ltr": Job(*pair("ltr/rank.train.gz", "ltr/rank.test.gz")),
    }


def _halves(bench: Bench, path: Path) -> tuple[Flags, Flags]:
    lines, folder = gzip.decompress(path.read_bytes()).splitlines(True), bench.folder("halves")
    for first in (0, 1):
        (folder / f"{first}.jsonl").write_bytes(b"".join(lines[first::2]))
    return ("--nbest", folder / "0.jsonl"), ("--nbest", folder / "1.jsonl")


def _row(bench: Bench, name: str, job: Job) -> tuple:
    out, other = bench.folder("model"), bench.folder("plain")
    train = *RERANK, "train", *job.dev, *job.options, "--overwrite", "--out"
    searched, plain = bench.timed(*train, out), bench.timed(*train, other, *job.plain)
    about = rerank.Model.load(out).about
    evaluate = *RERANK, "evaluate", *job.test, "--model", out, "--samples", 0, "--json"
    found = json.loads(execute(*evaluate).output)
    scores = {system: own["score"] for system, own in found["systems"].items()}
    digits, verdict = found["digits"], about["verdict"]

    def shown(system: str | None) -> str:
        return f"{scores[system]:.{digits}f}" if system in scores else ""

    model = shown(str(out))
    if name.endswith("-ja") and find_spec("MeCab"):
        words = json.loads(execute(*evaluate, "--tokenize", "ja-mecab").output)["systems"]
        model += f" ({words[str(out)]['score']:.2f} by `ja-mecab`)"
    rule = next((n for n in ("vote", "mbr", "fusion") if n in scores and "rule" in about), None)
    baseline = scores.get(verdict["baseline"], scores.get("first-best"))
    gain = (scores[str(out)] - baseline) * (1 if found["higher_is_better"] else -1)
    held_out = "{:+.{n}f} ({:+.{n}f} to {:+.{n}f})".format(
        verdict["gain"], *verdict["interval"], n=digits
    )
    baselines = map(shown, ("first-best", rule, about.get("best_system")))
    times = f"{searched.seconds:.1f}", f"{searched.seconds / plain.seconds:.1f}"
    return name, found["metric"], *baselines, model, held_out, f"{gain:+.{digits}f}", *times


def _votes(bench: Bench) -> list[str]:
    records = list(map(json.loads, read_lines(bench.data / "votes/gpqa.jsonl.gz")))
    right = sum(_right_answers(records, seed) for seed in range(_VOTE_DIVISIONS))
    return [f"{score:.1f}" for score in np.divide(right, _VOTE_DIVISIONS * len(records))]


def _right_answers(records: list[dict], seed: int) -> np.ndarray:
    """A hundred times those of the vote, and of a model that never saw the question."""
    folds, right = np.random.default_rng(seed).permutation(len(records)) % _VOTE_FOLDS, np.zeros(2)
    for fold in range(_VOTE_FOLDS):
        kept, held = (
            [records[i] for i in np.flatnonzero(side)] for side in (folds != fold, folds == fold)
        )
        scores = rerank.evaluate(held, None, rerank.train(kept, quiet=True).model, samples=0)
        right += [len(held) * scores[name].score for name in ("vote", "model")]
    return right
