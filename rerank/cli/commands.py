"""What each command does with its options."""

import json
import logging
import sys

import rerank
from rerank.cli.options import Apply, Evaluate, Export, Train
from rerank.cli.parsing import with_absolute_paths
from rerank.errors import RerankError

log = logging.getLogger("rerank")


def train(options: Train) -> None:
    from dataclasses import replace

    from rerank.api.result import require_free

    if bool(options.valid_nbest) != bool(options.valid_ref):
        raise RerankError("--valid-nbest and --valid-ref go together")
    require_free(options.out, options.overwrite)
    validation = (options.valid_nbest, options.valid_ref) if options.valid_nbest else None
    result = rerank.train(
        options.nbest, options.ref, init=options.init, validation=validation, settings=options
    )
    # The saved config names the files too, so that it repeats the run.
    resolved = with_absolute_paths(options, overwrite=False)
    replace(result, settings=resolved).save(options.out, overwrite=options.overwrite)
    print(result)
    log.info("saved the model in %s", options.out)


def apply(options: Apply) -> None:
    from contextlib import nullcontext

    from rerank.formats.files import replacing

    nbest = options.nbest[0] if len(options.nbest) == 1 else options.nbest
    with replacing(options.out) if options.out else nullcontext(sys.stdout.buffer) as file:
        rerank.write_reranked(options.model, nbest, file, source=options.source, settings=options)


def export(options: Export) -> None:
    distilled = rerank.distil(options.model) if options.distil else None
    text = rerank.export(
        distilled.model if distilled else options.model,
        template=options.template,
        format=options.format,
        out=options.out,
        weight_file=options.weight_file,
    )
    if distilled:
        log.warning("%s", distilled)
    if not options.out:
        sys.stdout.buffer.write(text.encode())


def evaluate(options: Evaluate) -> None:
    result = rerank.evaluate(
        options.nbest, options.ref, *options.model, decode=options.decode, settings=options
    )
    print(json.dumps(result.as_dict(), indent=2) if options.json else result)
