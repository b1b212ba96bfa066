"""What added features gain, and what they cost."""

import json
import time
from collections.abc import Callable, Iterator
from itertools import product
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jiwer
import numpy as np
import yaml

import rerank
from benchmarks.harness import RERANK, Bench, execute, print_table
from rerank.data.ragged import argmax, owners
from rerank.features.spec import FeatureSpec
from rerank.formats.files import read_lines
from rerank.settings import validated

_CONFIGS = Path(__file__).parents[2] / "configs"
_SIMPLE = "length", "ratio", "copied", "repeats", "rank"
_TIMED = (
    "lm:distilbert/distilgpt2",
    "forward:google/flan-t5-small,prompt=Translate German to English:",
)
_PADDED_ROWS = 16, 64  # The baseline takes the quicker.


def ablation(bench: Bench) -> None:
    header = "Training", "Dev, cross-validated", "Test", "Gain", "p"
    print_table("Added features", header, _ablation(bench))


def speech(bench: Bench) -> None:
    print_table("Speech, with a language model", ("WER", "Dev", "Test"), _speech(bench))


def speed(bench: Bench) -> None:
    rates = "Padded rows/s", "Tree rows/s", "Times faster"
    header = "Feature", "Precision", *rates, "Largest error"
    print_table("Scoring with a pretrained model", header, _speeds(bench))
    test = "--nbest", bench.deen / "test.best100.out.gz", "--out", bench.folder("out") / "nbest"
    run = bench.timed(*RERANK, "annotate", *test, "--feature", "consensus")
    print(f"\n`annotate --feature consensus` on the test lists: {run.seconds:.2f} s")


def _ablation(bench: Bench) -> Iterator[tuple]:
    ngrams, lm, forward, *_ = yaml.safe_load((_CONFIGS / "best-lm.yaml").read_text())["feature"]
    clusters = "--clusters", "auto"
    trials = {
        "The decoder's features": (),
        "With the five simple columns": ("--feature", *_SIMPLE),
        "With consensus": ("--feature", "consensus"),
        "With the MLP": ("--scorer", "mlp"),
        "With n-grams": ("--feature", ngrams),
        "With clusters": clusters,
        "With n-grams and clusters": ("--feature", ngrams, *clusters),
        "With GPT-2, exact": ("--feature", lm.partition(",")[0]),
        "With GPT-2, merged": ("--feature", lm),
        "With Flan-T5, merged": ("--feature", forward),
        "With both": ("--feature", lm, forward),
        "With GPT-2, merged and then exact": ("--feature", lm, lm.partition(",")[0] + ",top=6"),
        "With both, and n-grams": ("--feature", ngrams, lm, forward),
        "`best-lm.yaml`: then both exact on the top 4": ("--config", _CONFIGS / "best-lm.yaml"),
    }
    for name, flags in trials.items():
        yield name, *_trial(bench, flags, bench.runs[-1:])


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
    models = [np.linspace(0, 1, 21)] * (dev.dense.shape[1] - 2)
    grid = np.array(list(product([1], np.linspace(-2, 2, 41), *models)))
    best = min(grid, key=lambda weights: errors[argmax(dev.dense @ weights, dev.offsets)].sum())
    model = rerank.train(dev, folders[0] / "ref.gz", **options, quiet=True).model
    yield "First-best", *error_rates(lambda lists: np.zeros(lists.rows))
    yield f"A grid of {len(grid)} points", *error_rates(lambda lists: lists.dense @ best)
    yield "`rerank train`", *error_rates(model.scores)


def _speeds(bench: Bench) -> Iterator[tuple]:
    """Loading is not timed. Errors are against the baseline's float32."""
    import torch

    from rerank.features.pretrained.column import PretrainedColumn
    from rerank.features.pretrained.natural import natural
    from rerank.runtime.devices import device_for

    nbest, source = bench.deen / "test.best100.out.gz", bench.deen / "test.de"
    lists = rerank.annotate(nbest, source=source, feature="length").select(np.arange(0, 2660, 133))
    texts = natural(lists.text.strings(), "en")
    sources = natural(lists.source().take(owners(lists.offsets)).strings(), "und")
    for name in _TIMED:
        recipe, exact = FeatureSpec.parse(name), None
        for precision in ("float32", "bfloat16"):
            options = {"device": bench.device, "precision": precision, "quiet": True}
            with TemporaryDirectory() as cache:
                settings = validated(rerank.Settings, options | {"cache": cache})
                column = PretrainedColumn(recipe, settings)
                column(lists.take(np.arange(1)))  # Loads the model
                seconds, scores = _timed(column, lists)
            baseline = _padded(recipe, getattr(torch, precision), device_for(settings))
            runs = (_timed(baseline, sources, texts, rows) for rows in _PADDED_ROWS)
            slower, padded = min(runs, key=itemgetter(0))
            exact = padded if exact is None else exact
            rates = (f"{lists.rows / taken:.0f}" for taken in (slower, seconds))
            error = np.abs(scores - exact).max()
            yield f"`{recipe.kind}`", precision, *rates, f"{slower / seconds:.1f}", f"{error:.1g}"


def _timed(function: Callable[..., np.ndarray], *arguments: Any) -> tuple[float, np.ndarray]:
    start, result = time.perf_counter(), function(*arguments)
    return time.perf_counter() - start, result


def _padded(recipe: FeatureSpec, dtype: Any, device: Any) -> Callable[..., np.ndarray]:
    """The usual way: transformers on padded batches of rows of similar length."""
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(recipe.argument)
    loader = AutoModelForCausalLM if recipe.kind == "lm" else AutoModelForSeq2SeqLM
    model = loader.from_pretrained(recipe.argument, dtype=dtype).to(device)
    end = [tokenizer.eos_token_id] * (recipe.kind == "lm")

    def logits(sources: list[str], targets: Any) -> Any:
        if recipe.kind == "lm":
            inputs = torch.nn.functional.pad(targets[:, :-1], (1, 0), value=end[0])
            return model(inputs.clamp(min=0), attention_mask=inputs >= 0, use_cache=False).logits
        prompts = [f"{recipe.options['prompt']} {source}" for source in sources]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
        shifted = model.prepare_decoder_input_ids_from_labels(targets)
        return model(**inputs, decoder_input_ids=shifted, use_cache=False).logits

    @torch.inference_mode()
    def scores(sources: list[str], texts: list[str], rows: int) -> np.ndarray:
        sequences = [torch.tensor(tokens + end) for tokens in tokenizer(texts).input_ids]
        order, result = np.argsort(list(map(len, sequences))), np.empty(len(texts))
        for batch in np.split(order, range(rows, len(order), rows)):
            targets = pad_sequence([sequences[i] for i in batch], True, -100).to(device)
            steps = logits([sources[i] for i in batch], targets).flatten(0, 1)
            losses = torch.nn.functional.cross_entropy(steps, targets.flatten(), reduction="none")
            result[batch] = -losses.view_as(targets).double().sum(1).numpy(force=True)
        return result

    return scores
