"""`rerank serve` with a linear model, beside an empty route in the same framework."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from aiohttp import web

import rerank
from benchmarks.harness import RERANK, ROOT, Bench, execute, table, with_version
from rerank.formats.files import read_lines
from rerank.server.running import runner_of

TITLE = "The server"
_CLIENTS, _COLUMNS = 8, ("lexical", "dense", "clicks")
_EMPTY = "env", f"PYTHONPATH={ROOT}:{ROOT / 'scripts'}", sys.executable, "-m", "benchmarks.server"
# Every response is looked at, by the empty route's client too.
_SCRIPT = """
wrk.method, wrk.body = "POST", io.open([[{body}]]):read("*a")
wrk.headers["Content-Type"] = "application/json"
function response(status, headers, body)
  if status ~= 200 or not body:find([==[{expected}]==], 1, true) then print("wrong") end
end
"""


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def megabytes(self) -> float:
        return int(execute("ps", "-o", "rss=", "-p", self.pid).output) / 1024


def run(bench: Bench) -> Iterator[str]:
    if not shutil.which("wrk"):
        yield "Not measured: wrk is not installed."
        return
    random, model = np.random.default_rng(0), bench.folder("model")
    _trained(random).save(model)
    lines = read_lines(bench.deen / "test.en")
    yield f"""
        A linear model of three scores ranks sentences at `/v1/rerank`, for {_CLIENTS} connections
        of wrk on the same cores. An empty route in {with_version("aiohttp")} gets the same
        requests, before and after. Each response is checked.
    """
    rows = []
    with (
        _started(*RERANK, "serve", "--model", model, "--port", 0) as ours,
        _started(*_EMPTY) as empty,
    ):
        for count, full_seconds in (20, 60), (5, 6), (100, 6):
            seconds, body = bench.scaled(full_seconds), bench.folder("request") / "body.json"
            documents = [
                {"text": line, **dict(zip(_COLUMNS, random.normal(size=3).round(4), strict=True))}
                for line in lines[:count]
            ]
            body.write_text(json.dumps({"query": lines[-1], "documents": documents}))
            expected = _confirmed(ours, body, model, documents)
            _load(ours, body, expected, 1)
            before, _ = _load(empty, body, "", max(1, seconds // 4))
            memory = ours.megabytes()
            rate, errors = _load(ours, body, expected, seconds)
            growth = ours.megabytes() - memory
            peer = (before + _load(empty, body, "", max(1, seconds // 4))[0]) / 2
            rates = f"{rate:,.0f}", f"{peer:,.0f}", f"{rate / peer:.2f}"
            rows.append((count, seconds, *rates, errors, f"{growth:+.1f}"))
    header = "Documents", "Seconds", "Requests/s", "Empty route's", "Share", "Errors", "MB gained"
    yield table(header, rows)


def _trained(random: np.random.Generator) -> rerank.Model:
    features = random.normal(size=(200, 20, len(_COLUMNS)))
    gains = features.sum(axis=2) + random.normal(size=features.shape[:2]) > 2
    texts = [[f"document {row}" for row in range(20)]] * len(features)
    lists = rerank.Lists.from_candidates(texts, list(features), _COLUMNS, gains=list(1.0 * gains))
    return rerank.train(lists, search=False, quiet=True).model


def _confirmed(server: Server, body: Path, model: Path, documents: list[dict]) -> str:
    """The server's results as it writes them, once they agree with the weights."""
    with urlopen(f"{server.url}/v1/rerank", body.read_bytes()) as response:
        text = response.read().decode()
    weights = rerank.Model.load(model).weights.dense
    scores = [sum(own[name] * weight for name, [weight] in weights.items()) for own in documents]
    if [row["index"] for row in json.loads(text)["results"]] != np.argsort(scores)[::-1].tolist():
        sys.exit("the server's ranking is wrong")
    return text[text.index('"results"') :]


def _load(server: Server, body: Path, expected: str, seconds: int) -> tuple[float, int]:
    """Requests per second, and how many failed."""
    script = body.with_name("script.lua")
    script.write_text(_SCRIPT.format(body=body, expected=expected))
    flags = "--threads", 1, "--connections", _CLIENTS, "--duration", seconds, "--script", script
    output = execute("wrk", *flags, f"{server.url}/v1/rerank").output
    failures = re.findall(r"\d+", "".join(re.findall("Socket errors.*", output)))
    [rate] = re.findall(r"Requests/sec:\s*(\S+)", output)
    return float(rate), output.count("wrong") + sum(map(int, failures))


@contextmanager
def _started(*command: object) -> Iterator[Server]:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if "listening on" not in (line := process.stderr.readline()):
                sys.exit(line + process.stderr.read())
            yield Server(line.split()[-1], process.pid)
        finally:
            process.terminate()


async def _serve_nothing() -> None:
    async def empty(request: web.Request) -> web.Response:
        return web.Response()

    application = web.Application()
    application.router.add_post("/v1/rerank", empty)
    runner = runner_of(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"listening on http://127.0.0.1:{runner.addresses[0][1]}", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve_nothing())
