"""What fine-tuning an encoder gains."""

from collections.abc import Iterator

import rerank
from benchmarks.harness import RERANK, Bench, execute, table

TITLE = "Fine-tuning an encoder"
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def run(bench: Bench) -> Iterator[str]:
    yield f"""
        `--scorer encoder:{_ENCODER}` trains on ATIS with its defaults, in bfloat16 where the
        processor has it. The scores are test WER, and the time is one run.
    """
    train, test = (bench.data / f"hyporadise/{part}_atis.json.gz" for part in ("train", "test"))
    out = bench.folder("encoder") / "model"
    flags = "--metric", "wer", "--scorer", f"encoder:{_ENCODER}", "--device", bench.device
    files = "--nbest", train, "--out", out, "--cache", bench.folder("cache")
    own = execute(*RERANK, "train", *files, *flags)
    found = rerank.evaluate(test, None, rerank.Model.load(out), device=bench.device, samples=0)
    scores = (f"{found[name].score:.2f}" for name in ("first-best", "model", "oracle"))
    yield table(("First-best", "Model", "Oracle", "Seconds"), [(*scores, f"{own.seconds:.0f}")])
