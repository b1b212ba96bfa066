"""What each command does with its options."""

import json
import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec import structs

import rerank
from rerank.cli.moses_programs import write_programs
from rerank.cli.options import (
    Annotate,
    Apply,
    Evaluate,
    Export,
    Merge,
    Mertdir,
    Report,
    Route,
    Store,
    Train,
    Tune,
)
from rerank.cli.parsing import parse, with_absolute_paths
from rerank.errors import RerankError
from rerank.formats.outputs import claimed, replacing

log = logging.getLogger("rerank")


def train(options: Train) -> None:
    from dataclasses import replace

    from rerank.api.result import RUN_FILES
    from rerank.formats.runs import run_files
    from rerank.team import started_by_torchrun

    valid = [
        getattr(options, f"valid_{name}")
        for name in ("nbest", "ref", "source", "domains", "scores", "gains")
    ]
    valid[1] = _paths(options.valid_ref)
    if any(valid) and not options.valid_nbest:
        raise RerankError("the --valid options need --valid-nbest")
    distributed = started_by_torchrun()
    leads = not distributed or os.environ["RANK"] == "0"
    with ExitStack() as stack:
        if leads:
            run_files(stack.enter_context(claimed(options.out)), RUN_FILES, options.overwrite)
        result = rerank.train(
            options.nbest,
            _paths(options.ref),
            validation=rerank.Validation(*valid) if options.valid_nbest else None,
            distributed=distributed,
            settings=options,
            **_some(options, "init", "source", "domains", "corpora", "counts", "alignment"),
        )
        if not leads:
            return
        # The saved config names the files too, so that it repeats the run.
        resolved = with_absolute_paths(options, overwrite=False)
        replace(result, settings=resolved).save(options.out, overwrite=options.overwrite)
    print(result)
    log.info("saved the model in %s", options.out)


def store(options: Store) -> None:
    extras = _some(options, "out", "source", "overwrite")
    print(rerank.store(options.nbest, _paths(options.ref), settings=options, **extras))


def apply(options: Apply) -> None:
    nbest = options.nbest[0] if len(options.nbest) == 1 else options.nbest
    with replacing(options.out or "-") as file:
        rerank.write_reranked(
            options.model, nbest, file, settings=options, **_some(options, "source", "domains")
        )


def annotate(options: Annotate) -> None:
    with replacing(options.out or "-") as file:
        rerank.write_annotated(options.nbest, file, source=options.source, settings=options)


def export(options: Export) -> None:
    distilled = rerank.distil(options.model) if options.distil else None
    text = rerank.export(
        distilled.model if distilled else options.model,
        **_some(options, "template", "format", "out", "weight_file", "domain"),
    )
    if distilled:
        log.warning("%s", distilled)
    if not options.out or options.format == "moses-domains":
        sys.stdout.buffer.write(text.encode())


def evaluate(options: Evaluate) -> None:
    if options.json and options.latex:
        raise RerankError("give --json or --latex, not both")
    result = rerank.evaluate(
        options.nbest,
        _paths(options.ref),
        *options.model,
        settings=options,
        **_some(options, "source", "domains"),
    )
    if options.json:
        print(json.dumps(result.as_dict(), indent=2))
    else:
        print(result.as_latex() if options.latex else result)


def report(options: Report) -> None:
    options = options if options.nbest else _with_training_inputs(options)
    page = rerank.report(
        options.model,
        options.nbest,
        _paths(options.ref),
        settings=options,
        **_some(options, "source", "domains"),
    )
    _print_lines([page], options.out)


def route(options: Route) -> None:
    if options.output != "split":
        verb = rerank.tag if options.output == "tagged" else rerank.route
        _print_lines(verb(options.model, options.source, domains=options.domains), options.out)
    elif options.out:
        _print_lines(
            rerank.split(options.model, options.source, options.out, domains=options.domains), None
        )
    else:
        raise RerankError("--output split needs --out FOLDER")


def merge(options: Merge) -> None:
    _print_lines(rerank.merge(options.folder), options.out)


def tune(options: Tune) -> None:
    from rerank.api.tuning import split_arguments

    if (options.decoder is None) == (options.command is None):
        raise RerankError("tune needs either --decoder or --command")
    decoder = options.decoder or split_arguments(options.command or "")
    extras = _some(options, "init", "out", "domains", "overwrite")
    references = _paths(options.ref)
    print(rerank.tune(decoder, options.source, references, settings=options, **extras).path)


def mertdir(options: Mertdir) -> None:
    write_programs(Path(options.folder))


def _with_training_inputs(options: Report) -> Report:
    """Fill in the lists, references and metric of the run, where no flag says otherwise."""
    config = Path(options.model, "config.yaml")
    if not config.is_file():
        raise RerankError(f"report needs --nbest, as there is no {config} to name the lists")
    _, trained = parse(["train", "--config", str(config)])
    unset = (f.name for f in structs.fields(Report) if getattr(options, f.name) == f.default)
    shared = [name for name in unset if hasattr(trained, name) and name not in ("out", "seed")]
    return structs.replace(options, **_some(trained, *shared))


def _some(options: object, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _print_lines(lines: list[str], out: str | None) -> None:
    with replacing(out or "-") as file:
        file.write("".join(line + "\n" for line in lines).encode())


def _paths(names: tuple[str, ...]) -> list[Path]:
    """Plain strings could be taken for the references themselves."""
    return list(map(Path, names))
