"""Online tuning (Green et al. 2013): workers decode mini-batches under the newest weights, and one
updater learns from their lists as they arrive, however stale."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import local

import numpy as np

from rerank.lists import Lists, pool
from rerank.parallel import thread_count
from rerank.scorers.model import Model
from rerank.settings import Plan, TuneSettings
from rerank.training.length import length_corrector
from rerank.training.problem import LearnerType, Method, Problem
from rerank.training.scaling import Scaling
from rerank.training.sentinels import without_sentinels
from rerank.tuning.decoders import Decoder
from rerank.tuning.rounds import Round, Rounds
from rerank.tuning.task import Task
from rerank.tuning.trust import within_reach
from rerank.weights import Weights

log = logging.getLogger("rerank")

_REPORTS_PER_PASS = 5
_START_SIZE = 0.3  # Small enough for a few hundred updates to outweigh a poor start


class Updater:
    """A learner, with features scaled as the first lists suggest."""

    def __init__(self, task: Task, start: Weights, make: LearnerType, plan: Plan) -> None:
        self.task, self.make, self.plan = task, make, plan
        self.newest, self.random = Model(start), np.random.default_rng(plan.seed)
        self.scaling: Scaling | None = None

    def learn(self, lists: Lists) -> None:
        first, lists = self.scaling is None, without_sentinels(lists)
        if self.scaling is None:
            self.scaling = Scaling.for_streams(*_matched(lists, self.newest.weights))
        self.scaling = self.scaling.including(lists.sparse.names)
        problem, start = self.problem(lists), self.scaling.scaled(self.scaling.start_vector)
        if first:
            self.unit = float(np.linalg.norm(start[: problem.width])) / _START_SIZE or 1.0
            self.learner = self.make(problem, start / self.unit, self.plan)
        self.learner.widen(start / self.unit)
        self.learner.learn(problem, self.random)
        self.newest = Model(*self.scaling.weights(self.learner.newest()))

    def problem(self, lists: Lists) -> Problem:
        assert self.scaling
        return Problem.of(
            self.task.judge(lists.in_layout(self.scaling.layout, "the first lists")), self.scaling
        )

    def result(self, lists: Lists) -> Model:
        """A pass's result, for most learners an average, at the best length for `lists`."""
        assert self.scaling
        problem, step = self.problem(lists), self.learner.step()
        self.learner.forget()
        if self.plan.fit_length:
            step = length_corrector(problem)(step)
        return Model(*self.scaling.weights(step.weights))


def _matched(lists: Lists, start: Weights) -> tuple[Lists, Weights]:
    start = start.named_for(lists.layout)
    return lists.matching(start.layout, "the start weights"), start


def tune_online(
    task: Task,
    decoder: Decoder,
    model: Model,
    method: Method,
    store: Rounds,
    settings: TuneSettings,
) -> tuple[Model, list[Round], list[dict[str, float]]]:
    """Each pass over the sentences is a round. Also returns the score by sentences decoded."""
    assert method.learner
    finished = store.load()
    rounds, model = [done for done, _, _ in finished], finished[-1][2] if finished else model
    penalty = method.penalty if settings.penalty is None else settings.penalty
    updater, curve = Updater(task, model.weights, method.learner, Plan.of(settings, 1, penalty)), []
    workers = Workers(task, decoder, updater)
    try:
        for number in range(len(rounds) + 1, settings.passes + 1):
            began, parts = time.monotonic(), []
            order = np.random.default_rng([settings.seed, number]).permutation(len(task))
            batches = np.array_split(order, -(-len(task) // settings.batch))
            arriving = workers.decode([np.sort(batch) for batch in batches])
            while stretch := [
                _learnt(updater, lists)
                for lists in islice(arriving, -(-len(batches) // _REPORTS_PER_PASS))
            ]:
                parts += stretch
                done = (number - 1) * len(task) + sum(map(len, parts))
                score = task.first_best(pool(stretch))
                curve.append({"sentences": done, "decoded": score})
                log.info(
                    "%s sentences: the latest decoded at %s %.2f",
                    f"{done:,}",
                    task.metric.name,
                    score,
                )

            lists = pool(parts)
            if settings.check_references and number == settings.passes:
                task.check_references(lists)
            model, step = within_reach(model.weights, updater.result(lists), lists, 180)
            decoded = task.first_best(lists)
            trained = task.metric.shown(task.judge(lists).score(model.row_scores(lists)))
            rounds.append(
                Round(
                    number,
                    len(task),
                    decoded,
                    trained,
                    lists.rows,
                    step,
                    False,
                    time.monotonic() - began,
                )
            )
            store.save(rounds[-1], lists, model)
            log.info("%s", rounds[-1].line(task.metric.name))
    finally:
        workers.close()
    return model, rounds, curve


def _learnt(updater: Updater, lists: Lists) -> Lists:
    updater.learn(lists)
    return lists


class Workers:
    def __init__(self, task: Task, decoder: Decoder, updater: Updater) -> None:
        self.task, self.decoder, self.updater = task, decoder, updater
        self.count, self.own = thread_count(), local()
        self.pool = ThreadPoolExecutor(self.count)

    def decode(self, batches: Sequence[np.ndarray]) -> Iterator[Lists]:
        """Each batch's lists, as they arrive. A worker reads the weights when it starts a batch."""
        waiting = iter(batches)
        # One batch more than workers, so that none idles while the updater learns.
        running: set[Future[Lists]] = {
            self.pool.submit(self._work, b) for b in islice(waiting, self.count + 1)
        }
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield future.result()
                running |= {self.pool.submit(self._work, batch) for batch in islice(waiting, 1)}

    def close(self) -> None:
        self.decoder.close()
        self.pool.shutdown(cancel_futures=True)

    def _work(self, ids: np.ndarray) -> Lists:
        if not hasattr(self.own, "decode"):
            self.own.decode = self.decoder.worker()
        return self.task.decode(self.own.decode, ids, self.updater.newest)
