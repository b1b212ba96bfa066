"""From what the user names to the fitter of that kind of scorer."""

from rerank.runtime.job import Job
from rerank.runtime.registry import lookup
from rerank.scorers import Scorer, names_encoder
from rerank.settings import Settings
from rerank.settings.training import AUTO
from rerank.training.fitters import encoder, linear, mlp, module, own
from rerank.training.fitters.fitter import Fitter

_BY_NAME = {AUTO: linear.FITTER, "linear": linear.FITTER, "mlp": mlp.FITTER}


def fitter_of(settings: Settings, job: Job) -> Fitter:
    given = settings.scorer
    if isinstance(given, str) and given in _BY_NAME:
        return _BY_NAME[given]
    if names_encoder(given):
        return encoder.fitter(settings, job)
    found = lookup("scorer", given)
    if isinstance(found, type) and issubclass(found, Scorer):
        return own.fitter(found)
    return module.fitter(settings)
