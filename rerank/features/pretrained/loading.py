"""Which class scores a feature."""

import torch
from transformers import AutoConfig

from rerank.features.pretrained.cross_encoder import CrossEncoder
from rerank.features.pretrained.hub import silently
from rerank.features.pretrained.language_model import LanguageModel, PromptedLanguageModel
from rerank.features.pretrained.model import Pretrained
from rerank.features.pretrained.seq2seq import Seq2Seq
from rerank.features.spec import FeatureSpec


@silently()
def load(spec: FeatureSpec, device: torch.device, reduced: bool) -> Pretrained:
    name, options = spec.argument, spec.options
    model: Pretrained
    if spec.kind == "lm":
        model = LanguageModel(name, options)
    elif spec.kind == "cross-encoder":
        model = CrossEncoder(name, options)
    elif AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder:
        model = Seq2Seq(name, options, reverse=spec.kind == "reverse")
    else:
        model = PromptedLanguageModel(name, options)
    model.prepare(device, reduced)
    return model
