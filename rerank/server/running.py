"""A server's life: it takes its address, loads, listens, and finishes its requests."""

import asyncio
import gc
import json
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from rerank.errors import RerankError
from rerank.scorers import ModelLike
from rerank.server.access import api_key, permitted_address
from rerank.server.app import Service
from rerank.server.documents import Documents
from rerank.server.records import Records
from rerank.server.served import Served
from rerank.settings.serving import ServeSettings

log = logging.getLogger("rerank.server")

_SIGNALS = signal.SIGINT, signal.SIGTERM
_IDLE_SECONDS = 620  # Longer than load balancers keep a connection, so that they close it first
_BACKLOG = 2048


def serve(model: ModelLike | None, settings: ServeSettings) -> None:
    """Until SIGTERM or Ctrl-C."""
    key = api_key(settings)
    family, address = permitted_address(settings, has_key=bool(key))
    with socket.socket(family) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:  # A port in use shows before the model has loaded.
            listener.bind(address)
        except OSError as error:
            raise RerankError(f"cannot listen on {_url(address)}: {error.strerror}") from None
        served = Served.loaded(model, settings)
        log.setLevel(log.getEffectiveLevel())
        logging.getLogger("rerank").setLevel(logging.ERROR)  # No remarks on each request
        _warm_up(served)
        gc.freeze()  # Collections then skip all that has been loaded, and can be frequent.
        gc.set_threshold(2000, 10, 10)
        asyncio.run(_until_signal(served, key, listener))


async def _until_signal(served: Served, key: bytes | None, listener: socket.socket) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in _SIGNALS:
        loop.add_signal_handler(number, stop.set)
    async with listening(Service(served, key), listener):
        log.info("listening on %s", _url(listener.getsockname()))
        await stop.wait()
        for number in _SIGNALS:  # A second one ends the process at once.
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)


@asynccontextmanager
async def listening(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    """On leaving, it takes no new connection, and waits for the requests in flight."""
    runner = runner_of(service.application())
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=_BACKLOG)
    await site.start()
    try:
        yield
    finally:
        service.is_stopping = True
        await site.stop()
        # aiohttp's own shutdown stops reading, which would strand a body that is still arriving.
        await asyncio.sleep(0.1)
        while service.in_flight:
            await asyncio.sleep(0.05)
        await runner.cleanup()


def runner_of(application: web.Application) -> web.AppRunner:
    return web.AppRunner(
        application,
        handler_cancellation=True,  # A client that leaves gives up its place in the queue.
        auto_decompress=False,
        keepalive_timeout=_IDLE_SECONDS,
        access_log=None,
        # It would log a traceback for each client that does not speak HTTP.
        logger=logging.Logger("aiohttp", logging.CRITICAL),
    )


def _warm_up(served: Served) -> None:
    """So that the first request does not wait for imports and kernels. A model may refuse it."""
    rows = [
        {"text": text, **dict.fromkeys(served.ranker.columns, score)}
        for score, text in enumerate(["The answer is 1.", "The answer is 2."], 1)
    ]
    body = json.dumps({"query": "What is the answer?", "documents": rows}).encode()
    documents, records = Documents(served), Records(served)
    with suppress(RerankError):
        documents.answers([documents.read(body)])
    with suppress(RerankError):
        records.answers([records.read(body)])


def _url(address: tuple) -> str:
    host, port = address[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
