"""Fitting a scorer: the linear weights, and then any network on top of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from rerank.data import Dataset, Shard, argmax
from rerank.errors import RerankError
from rerank.runtime.devices import device_for
from rerank.runtime.registry import REGISTRY, python_name
from rerank.scorers import Linear, Model, Neural, module_of, names_encoder
from rerank.settings import validated
from rerank.training.folds import hold_out
from rerank.training.job import Job
from rerank.training.length import length_corrector
from rerank.training.method import Epochs, MethodOptions, Objective, Rate, has_module
from rerank.training.state import State, at_unit_variance
from rerank.training.trainer import Choice, Trainer

_HELD_OUT, _FEWEST_HELD = 0.15, 10
_DENSE_RATE = 0.003
_GATING = 0.3  # With rows this faint, the context mostly picks among nearly linear scorers.
_FEWEST_SEEDS = 3  # Each MLP errs in its own way, so their mean is better than any.


class ModuleOptions(MethodOptions, kw_only=True, frozen=True):
    epochs: Epochs = 30
    learning_rate: Rate = None


def fit_scorer(trainer: Trainer, job: Job | None = None) -> Model:
    scaling = trainer.scaling
    state = linear = trainer.fit_linear() if scaling.deviation.any() else State(trainer.start)
    if has_module(trainer.settings):
        return Model(_fit_module(trainer, linear, job or Job()))
    if trainer.settings.scorer == "mlp" and (state := _fit_mlp(trainer, linear)) is linear:
        trainer.remarks.append("The MLP did not beat the linear scorer, so the model is linear.")
    if state is linear:
        return Model(Linear(*scaling.weights(linear.weights)))
    distilled = scaling.weights(_distilled(trainer, state))[0]
    return Model(Neural(*scaling.weights(state.weights), state.network.cpu(), distilled=distilled))


def _fit_module(trainer: Trainer, linear: State, job: Job) -> Neural:
    """By Adam, in place. Without validation lists, some lists are held out to stop by."""
    import torch

    from rerank.scorers.batch import batches_of
    from rerank.training.minibatch import adam_steps

    settings, dataset, validation = trainer.settings, trainer.dataset, trainer.validation
    given = {key: settings.method_options.get(key) for key in ("epochs", "learning_rate")}
    options = validated(
        ModuleOptions, {key: value for key, value in given.items() if value is not None}
    )
    options = structs.replace(
        options, seed=settings.seed, device=settings.device, loss=trainer.options.loss
    )
    if not validation and _HELD_OUT * len(dataset) >= _FEWEST_HELD:
        dataset, validation = hold_out(dataset, _HELD_OUT, settings.seed)
    trainer = replace(trainer, dataset=dataset, validation=validation)
    if names_encoder(settings.scorer):
        from rerank.training.finetune import fit_encoder

        return fit_encoder(trainer, linear, options, job)
    assert trainer.method.objective
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        module = module_of(settings.scorer).to(device := device_for(settings))
        # A first call gives lazy layers their sizes.
        first = next(batches_of(dataset.whole.load(), device, dataset.whole.original, most=1))
        with torch.no_grad():
            module.eval()(first)
        if not (size := sum(p.numel() for p in module.parameters() if p.requires_grad)):
            raise RerankError("the scorer has no parameter to train")
        # From 0.01 for a tiny module, to the usual 5e-5 for a pretrained encoder
        rates = _DENSE_RATE, options.learning_rate or min(0.01, 0.25 / size**0.5)
        start = State(at_unit_variance(linear.weights, dataset), module.train())
        objective = trainer.method.objective(dataset, trainer.options)
        states = adam_steps(dataset, start, options, objective, rates, 0)
        state = trainer.run("module", trainer.at_best_length(dataset, states), options)
    module.eval()
    if not (gains := trainer.score(state) > trainer.score(linear)):
        trainer.remarks.append("The module did not beat the linear scorer, so its score counts 0.")
    is_registered = isinstance(settings.scorer, str) and settings.scorer in REGISTRY["scorer"]
    name = settings.scorer if is_registered else f"python:{python_name(module)}"
    weights, distilled = (
        trainer.scaling.weights(s.weights) for s in (state if gains else linear, linear)
    )
    return Neural(*weights, module, name, float(gains), distilled[0])


def _fit_mlp(trainer: Trainer, linear: State) -> State:
    """By the method's own optimiser. It is kept only if held-out lists show a gain."""
    from rerank.scorers.mlp import Anchors, Mlp, anchor_rows

    dataset, settings, choice = trainer.dataset, trainer.settings, None
    weights = trainer.scaling.unscaled(linear.weights)[: dataset.width]
    rows = dataset.over_shards(lambda s: anchor_rows(s.original(), np.arange(s.count), weights))
    anchors = Anchors.of(np.concatenate(rows), weights, trainer.scaling.transform)
    short, whole = trainer.shortlist(linear.weights), trainer
    epochs = trainer.method.network_epochs
    if epochs and trainer.chooses_penalty and not settings.method_options.get("epochs"):
        trainer = replace(trainer, options=structs.replace(trainer.options, epochs=epochs))
    if trainer.chooses_penalty:  # Each fold starts from linear weights that have not seen it.
        starts, totals = [], []
        for kept, held, _ in trainer.short_folds("cross-validating"):
            starts.append(at_unit_variance(whole.refit(kept, whole.start), kept))
            totals.append(State(starts[-1]).list_statistics(held).sum(axis=0))

        def tried(phase: str, own: Anchors, penalties: Sequence[float]) -> tuple[Choice, Anchors]:
            def start(fold: int) -> State:
                return State(starts[fold], Mlp.random(own, settings.hidden, settings.seed + fold))

            return trainer.choose(phase, start, penalties), own

        trials = [tried("mlp", anchors, trainer.method.network_penalties)]
        if penalties := trainer.method.gating_penalties:
            gating = replace(anchors, transform=_GATING * anchors.transform)
            trials.append(tried("gating mlp", gating, penalties))
        choice, anchors = max(trials, key=lambda trial: trial[0].score)
        if choice.score <= dataset.metric.score(np.sum(totals, axis=0)):
            return linear
        trainer = replace(
            trainer, settings=structs.replace(settings, seeds=max(settings.seeds, _FEWEST_SEEDS))
        )
    trainer, states = replace(trainer, dataset=short), []
    for options in trainer.seeded(choice or trainer.choice):
        start = State(
            at_unit_variance(linear.weights, short),
            Mlp.random(anchors, settings.hidden, options.seed),
        )
        states.append(trainer.run("mlp", trainer.steps(short, start, options), options, choice))
    state = trainer.averaged(states)
    if short is not dataset:
        state = next(whole.at_best_length(dataset, iter([state])))
    return max(linear, state, key=whole.score)


def _distilled(trainer: Trainer, teacher: State) -> np.ndarray:
    """Maximise the likelihood of the rows that the MLP picks, then correct the length."""
    from rerank.losses import likelihood_loss
    from rerank.training.gradient import lbfgs_steps
    from rerank.training.methods.likelihood import Options

    def picked(_: Dataset, shard: Shard) -> np.ndarray:
        gains = np.zeros((lists := shard.load()).rows, np.float32)
        gains[argmax(teacher.scores(shard), lists.offsets)] = 1
        return gains

    options = Options(epochs=2, penalty=0.01, device=trainer.settings.device)
    *_, state = lbfgs_steps(
        trainer.shortlist(), State(teacher.weights), options, Objective(likelihood_loss, picked)
    )
    return length_corrector(trainer.dataset)(state).weights
