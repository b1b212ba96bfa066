"""Training configs/best-lm.yaml from an empty cache, and the model's score on test."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import RERANK, ROOT, Bench, Run, execute, table

TITLE = "Translation with pretrained models"
_PRECISION = "--precision", "float32"


def run(bench: Bench) -> Iterator[str]:
    yield """
        `configs/best-lm.yaml`, trained on `deen`'s last round from `tuned.ini`. A time is one whole
        process, from an empty cache, with `--precision float32`; the config itself asks for 8-bit
        weights, which gain less without VNNI. Its settings were chosen on dev, but it was revised
        three times with test scores in view. Differences under about 0.2 are noise. Flan-T5 learnt
        from public translation data, which may overlap this test set.
    """
    trained, model = _train(bench, RERANK, ROOT)
    held_out = json.loads((model / "model.json").read_text())["about"]["verdict"]["scores"]
    flags = "--source", bench.deen / "test.de", "--cache", bench.kept / "best-lm-cache", *_PRECISION
    scores = f"{held_out['trained']:.2f}", bench.test(model, flags=flags)
    rows = [
        ("`tuned.ini`", "", f"{held_out['start']:.2f}", bench.test(bench.deen / "tuned.ini")),
        ("`best-lm.yaml`", f"{trained.seconds:.0f}", *scores),
    ]
    yield table(("", "Seconds to train", "Dev BLEU, held out", "Test BLEU"), rows)
    if bench.earlier:
        kept = bench.kept / "best-lm-earlier-seconds"  # It takes long, so later runs use it again.
        when = " That is from a separate run on this machine." if kept.exists() else ""
        if not kept.exists():
            kept.write_text(str(_train(bench, bench.rerank_earlier(), bench.earlier)[0].seconds))
        seconds = float(kept.read_text())
        yield f"""
            With its own config, {bench.earlier_name} takes {seconds:.0f} s, which is
            {seconds / trained.seconds:.1f} times as long.{when}
        """


def _train(bench: Bench, rerank: Sequence[object], checkout: Path) -> tuple[Run, Path]:
    model = bench.folder("model")
    options = {
        "--config": checkout / "configs/best-lm.yaml",
        "--nbest": bench.runs[-1],
        "--ref": bench.deen / "dev.en",
        "--source": bench.deen / "dev.de",
        "--init": bench.deen / "tuned.ini",
        "--device": bench.device,
        "--cache": bench.folder("cache"),
        "--out": model,
    }
    flags = (part for option in options.items() for part in option)
    return execute(*rerank, "train", *flags, *_PRECISION, "--quiet"), model
