"""The entry point: exit codes, and one line for a user's mistake."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from rerank.cli import commands
from rerank.cli.moses_programs import PREFIX, PROGRAMS
from rerank.cli.parsing import parse
from rerank.errors import RerankError, as_flags
from rerank.formats.outputs import protecting_inputs

log = logging.getLogger("rerank")


@protecting_inputs()
def main(arguments: Sequence[str]) -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("rerank: %(message)s"))
    log.addHandler(handler)
    spelling = as_flags.set(True)
    try:
        if program := {PREFIX + name: function for name, function in PROGRAMS.items()}.get(
            "".join(arguments[:1])
        ):
            program(arguments[1:])
        else:
            name, options = parse(arguments)
            log.setLevel(logging.WARNING if options.quiet else logging.INFO)
            getattr(commands, name)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has all that it wants, as `head` does.
        return 0
    except RerankError as error:
        log.error("error: %s", error)
        return 1
    except OSError as error:
        log.error(
            "error: %s%s", f"{error.filename}: " if error.filename else "", error.strerror or error
        )
        return 1
    except MemoryError:
        log.error("error: out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        as_flags.reset(spelling)
    return 0


def run(arguments: Sequence[str] | None = None) -> NoReturn:
    """`main` as a whole process, without the costs that a short run would notice."""
    # NumPy's matrices here are tiny, and its idle threads would spin on cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing torch and Numba makes a million objects that will never be garbage.
    gc.set_threshold(200_000, 100, 100)
    # Readers take the GIL briefly between kernels; they must not queue behind torch's import.
    sys.setswitchinterval(0.0005)
    # Unwind as for Ctrl-C, so that no decoder or unfinished file is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = main(sys.argv[1:] if arguments is None else arguments)
    sys.stderr.flush()
    os._exit(code)  # Every file is closed. Unloading torch would take a fifth of a second.
