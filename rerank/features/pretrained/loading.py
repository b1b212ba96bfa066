"""Which class scores a feature, and the models that are loaded."""

from threading import Lock
from weakref import WeakValueDictionary

import torch
from transformers import AutoConfig

from rerank.features.pretrained.cross_encoder import CrossEncoder
from rerank.features.pretrained.hub import silently
from rerank.features.pretrained.language_model import LanguageModel, PromptedLanguageModel
from rerank.features.pretrained.model import Pretrained
from rerank.features.pretrained.origin import Origin
from rerank.features.pretrained.seq2seq import Seq2Seq
from rerank.features.spec import FeatureSpec
from rerank.runtime.devices import isolated, seeded
from rerank.runtime.threads import thread_count

_loaded: WeakValueDictionary[tuple, Pretrained] = WeakValueDictionary()
_kept: list[Pretrained] = []
_loading = Lock()


def shared(
    spec: FeatureSpec, revision: str | None, device: torch.device, reduced: bool
) -> Pretrained:
    """A model stays loaded for later calls, until another needs the room and nothing uses it."""
    key = str(spec), revision, device.type, reduced
    with _loading:
        if (model := _loaded.get(key)) is None:
            release()
            with isolated(thread_count()), seeded(0, torch.device("cpu")):
                model = _loaded[key] = load(spec, device, reduced, revision)
            _kept[:] = _loaded.values()
        return model


def release() -> None:
    """Free the models that nothing uses."""
    _kept.clear()


@silently()
def load(
    spec: FeatureSpec, device: torch.device, reduced: bool, revision: str | None = None
) -> Pretrained:
    name, options = spec.argument, spec.options | ({"revision": revision} if revision else {})
    model: Pretrained
    if spec.kind == "lm":
        model = LanguageModel(name, options)
    elif spec.kind == "cross-encoder":
        model = CrossEncoder(name, options)
    elif AutoConfig.from_pretrained(name, **Origin(name, revision).how).is_encoder_decoder:
        model = Seq2Seq(name, options, reverse=spec.kind == "reverse")
    else:
        model = PromptedLanguageModel(name, options)
    model.prepare(device, reduced)
    return model
