"""The routes, and the limits that keep one request from harming others."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from rerank.errors import RerankError, as_flags
from rerank.server.access import bears
from rerank.server.batching import Batcher
from rerank.server.documents import Documents
from rerank.server.records import Records
from rerank.server.refusals import Refusal, too_many
from rerank.server.served import Served

log = logging.getLogger("rerank.server")

_UPLOAD_SECONDS = 30
# Handing a request to a thread costs more than scoring a small one. Features that compare rows
# take time in proportion to rows × bytes, and at these limits a few milliseconds.
_QUICK_BYTES, _QUICK_WORK = 64 << 10, 4 << 20
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Service:
    def __init__(self, served: Served, key: bytes | None) -> None:
        self.served, self.settings, self.key = served, served.settings, key
        self.documents, self.records = Documents(served), Records(served)
        self.reader, self.scorer = _worker(), _worker()
        self.quick_documents = Batcher(self.documents.answers)
        self.slow_documents = Batcher(self.documents.answers, self.scorer)
        self.slow_records = Batcher(self.records.answers, self.scorer)
        self.in_flight = self.queued = self.uploaded_bytes = 0
        self.is_stopping = False

    def application(self) -> web.Application:
        application = web.Application()
        application.router.add_get("/health", self._health)
        routes = {
            "/v1/rerank": self._rerank,
            "/v2/rerank": self._rerank,
            "/v1/records": self._records,
        }
        for path, answer in routes.items():
            application.router.add_post(path, partial(self._respond, answer))
        return application

    async def _health(self, request: web.Request) -> web.Response:
        if self.is_stopping:
            return web.json_response({"status": "stopping"}, status=503)
        return web.json_response({"status": "ok"})

    async def _respond(
        self, answer: Callable[[bytes], Awaitable[bytes]], request: web.Request
    ) -> web.Response:
        self.in_flight += 1
        try:
            if self.key and not bears(request.headers.get("Authorization", ""), self.key):
                raise Refusal(401, "send the API key, as in Authorization: Bearer KEY")
            body = await answer(await self._body(request))
            response = web.Response(body=body, content_type="application/json")
        except Refusal as refusal:
            response = _error(refusal.status, str(refusal))
        except RerankError as error:
            response = _error(400, str(error))
        except Exception:
            log.exception("a request to %s failed", request.path)
            response = _error(500, "the server failed; its log says why")
        finally:
            self.in_flight -= 1
        if self.is_stopping:
            response.force_close()
        return response

    async def _rerank(self, body: bytes) -> bytes:
        query, size = self.documents.read(body), len(body)
        is_small = size <= _QUICK_BYTES and size * len(query.texts) <= _QUICK_WORK
        if is_small and self.served.is_light:
            return await self.quick_documents.result(query, size)
        with self._place_in_queue():
            return await self.slow_documents.result(query, size)

    async def _records(self, body: bytes) -> bytes:
        with self._place_in_queue():  # Read apart, so that a refusal need not wait for the model.
            lists = await asyncio.wrap_future(self.reader.submit(self.records.read, body))
            return await self.slow_records.result(lists, len(body))

    @contextmanager
    def _place_in_queue(self) -> Iterator[None]:
        if self.queued >= self.settings.max_queue:
            raise Refusal(503, f"the queue is full, at {self.queued:,} requests; try again")
        self.queued += 1
        try:
            yield
        finally:
            self.queued -= 1

    async def _body(self, request: web.Request) -> bytes:
        """An upload takes no place in the queue, so those that stall keep nobody out."""
        most, stream = self.settings.max_bytes, request.content
        if stream.is_eof() and stream.total_bytes <= most:
            return stream.read_nowait()
        if (request.content_length or 0) > most:
            raise too_many("bytes", most)
        body = bytearray()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in stream.iter_any():
                    body += chunk
                    self.uploaded_bytes += len(chunk)
                    if len(body) > most:
                        raise too_many("bytes", most)
                    if self.uploaded_bytes > most * (self.settings.max_queue + 1):
                        raise Refusal(503, "too much is being sent at once; try again")
        except TimeoutError:
            raise Refusal(408, f"the body took over {_UPLOAD_SECONDS} s to arrive") from None
        except (web.RequestPayloadError, ConnectionError):
            raise Refusal(400, "the body is broken") from None
        finally:
            self.uploaded_bytes -= len(body)
        return bytes(body)


def _worker() -> ThreadPoolExecutor:
    """One thread, whose messages spell options as this one's do."""
    return ThreadPoolExecutor(1, initializer=as_flags.set, initargs=(as_flags.get(),))


def _error(status: int, message: str) -> web.Response:
    body = {"message": message, "detail": message}  # For Cohere's clients, and for Jina's
    return web.json_response(body, status=status, headers=_HEADERS.get(status))
