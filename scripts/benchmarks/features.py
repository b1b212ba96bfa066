"""What added features gain, and what they cost."""

import json
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import yaml

import rerank
from benchmarks.harness import RERANK, Bench, execute, print_table
from rerank.data.ragged import argmax, owners
from rerank.formats.files import read_lines
from rerank.settings import validated

_CONFIGS = Path(__file__).parents[2] / "configs"
_SIMPLE = "length", "ratio", "copied", "repeats", "rank"
_SMALL_MODEL = "distilbert/distilgpt2"
_PADDED_ROWS = 16, 64  # The baseline takes the quicker.


def ablation(bench: Bench) -> None:
    header = "Training", "Dev, cross-validated", "Test", "Gain", "p"
    print_table("Added features", header, _ablation(bench))


def speech(bench: Bench) -> None:
    print_table("Speech, with a language model", ("WER", "Dev", "Test"), _speech(bench))


def speed(bench: Bench) -> None:
    header = "Precision", "Padded rows/s", "Tree rows/s", "Times faster", "Largest error"
    print_table("Scoring with a language model", header, _language_model(bench))
    test = "--nbest", bench.deen / "test.best100.out.gz", "--out", bench.folder("out") / "nbest"
    run = bench.timed(*RERANK, "annotate", *test, "--feature", "consensus")
    print(f"\n`annotate --feature consensus` on the test lists: {run.seconds:.2f} s")


def _ablation(bench: Bench) -> Iterator[tuple]:
    ngrams, model = yaml.safe_load((_CONFIGS / "best-lm.yaml").read_text())["feature"]
    clusters, best = ("--clusters", "auto"), ("--config", _CONFIGS / "best.yaml")
    trials = {
        "The decoder's features": (),
        "With the five simple columns": ("--feature", *_SIMPLE),
        "With consensus": ("--feature", "consensus"),
        "With the MLP": ("--scorer", "mlp"),
        "With n-grams": ("--feature", ngrams),
        "With clusters": clusters,
        "`best.yaml`: n-grams and clusters": best,
        "With GPT-2": ("--feature", model),
        "With it and the MLP": ("--feature", model, "--scorer", "mlp"),
        "With it and n-grams": ("--feature", ngrams, model),
        "With it and clusters": ("--feature", model, *clusters),
        "`best-lm.yaml`: all three": ("--config", _CONFIGS / "best-lm.yaml"),
    }
    for name, flags in trials.items():
        yield name, *_trial(bench, flags, bench.runs[-1:])
        if flags == best:
            yield "`best.yaml` on all five rounds", *_trial(bench, flags, bench.runs)


def _trial(bench: Bench, flags: tuple, rounds: tuple[Path, ...]) -> tuple:
    dev = "--source", bench.deen / "dev.de", "--cross-validate", 4
    run, out = bench.train(*dev, *flags, nbest=rounds, init="tuned.ini", timed=False)
    estimate = run.output.partition("Cross-validated")[2].partition("trained")[2].split()[0]
    nbest, source = bench.deen / "test.best100.out.gz", ("--source", bench.deen / "test.de")
    files = "--nbest", nbest, "--ref", bench.deen / "test.en", *source, "--model", out
    systems = json.loads(execute(*RERANK, "evaluate", *files, "--json").output)["systems"]
    test, p = bench.test(out, flags=source), systems[str(out)]["p_value"]
    return estimate, test, f"{test.bleu - systems['first-best']['score']:+.2f}", f"{p:.3f}"


def _speech(bench: Bench) -> Iterator[tuple]:
    """Scored by jiwer. In the grid, the recogniser's weight is 1."""
    options = yaml.safe_load((_CONFIGS / "recipes/speech-lm.yaml").read_text())
    folders = [bench.data / "librispeech" / part for part in ("dev", "test")]
    reading = {"feature": options["feature"], "device": bench.device}
    parts = [rerank.annotate(f / "text.gz", scores=[f / "score.gz"], **reading) for f in folders]
    references = [
        dict(line.split(maxsplit=1) for line in read_lines(folder / "ref.gz")) for folder in folders
    ]

    def error_rates(score: Any) -> Iterator[str]:
        for lists, own in zip(parts, references, strict=True):
            best = lists.text.take(argmax(score(lists), lists.offsets)).strings()
            yield f"{100 * jiwer.wer([own[key] for key in lists.keys().strings()], best):.2f}"

    dev = parts[0]
    pairs = zip(dev.keys().take(owners(dev.offsets)).strings(), dev.text.strings(), strict=True)
    counts = (jiwer.process_words(references[0][key], text) for key, text in pairs)
    errors = np.array([own.substitutions + own.deletions + own.insertions for own in counts])
    grid = np.array(list(product([1], np.linspace(-2, 2, 41), np.linspace(0, 1, 21))))
    best = min(grid, key=lambda weights: errors[argmax(dev.dense @ weights, dev.offsets)].sum())
    model = rerank.train(dev, folders[0] / "ref.gz", **options, quiet=True).model
    yield "First-best", *error_rates(lambda lists: np.zeros(lists.rows))
    yield f"A grid of {len(grid)} points", *error_rates(lambda lists: lists.dense @ best)
    yield "`rerank train`", *error_rates(model.scores)


def _language_model(bench: Bench) -> Iterator[tuple]:
    import torch

    from rerank.features.language_model import LanguageModel
    from rerank.features.natural import natural
    from rerank.runtime.devices import device_for

    lists = rerank.read_lists(bench.deen / "test.best100.out.gz").select(np.arange(0, 2660, 133))
    texts, exact = natural(lists.text.strings(), "en"), None
    device = device_for(validated(rerank.Settings, {"device": bench.device}))
    for dtype in (torch.float32, torch.bfloat16):
        seconds, padded = min(
            (_padded(texts, rows, dtype, device) for rows in _PADDED_ROWS), key=lambda own: own[0]
        )
        exact = padded if exact is None else exact
        model = LanguageModel(_SMALL_MODEL, device)
        if dtype == torch.bfloat16:
            model.reduce_precision()
        start = time.perf_counter()
        error = np.abs(model.scores(texts) - exact).max()
        own = time.perf_counter() - start
        rates = (f"{len(texts) / taken:.0f}" for taken in (seconds, own))
        yield str(dtype).removeprefix("torch."), *rates, f"{seconds / own:.1f}", f"{error:.1g}"


def _padded(texts: list[str], rows: int, dtype: Any, device: Any) -> tuple[float, np.ndarray]:
    """The usual way: transformers on padded batches of rows of similar length."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(_SMALL_MODEL)
    model = AutoModelForCausalLM.from_pretrained(_SMALL_MODEL, dtype=dtype).to(device)
    start, end, scores = time.perf_counter(), tokenizer.eos_token_id, np.empty(len(texts))
    sequences = [torch.tensor([end, *own, end]) for own in tokenizer(texts).input_ids]
    order = np.argsort(list(map(len, sequences)))
    with torch.inference_mode():
        for batch in np.split(order, range(rows, len(order), rows)):
            tokens = torch.nn.utils.rnn.pad_sequence([sequences[i] for i in batch], True, -100)
            inputs, targets = tokens[:, :-1].to(device), tokens[:, 1:].to(device)
            logits = model(inputs.clamp(min=0), attention_mask=inputs >= 0, use_cache=False).logits
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="none"
            )
            scores[batch] = -losses.view_as(targets).double().sum(1).numpy(force=True)
    return time.perf_counter() - start, scores
