"""Which class scores a feature."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import AutoConfig, logging

from rerank.features.pretrained.cross_encoder import CrossEncoder
from rerank.features.pretrained.language_model import LanguageModel, PromptedLanguageModel
from rerank.features.pretrained.model import Pretrained
from rerank.features.pretrained.seq2seq import Seq2Seq
from rerank.features.recipe import Recipe


@contextmanager
def _silently() -> Iterator[None]:
    """transformers reports at length on what is either harmless or becomes an error of ours."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@_silently()
def load(recipe: Recipe, device: torch.device, reduced: bool) -> Pretrained:
    name, options = recipe.argument, recipe.options
    model: Pretrained
    if recipe.kind == "lm":
        model = LanguageModel(name, options)
    elif recipe.kind == "cross-encoder":
        model = CrossEncoder(name, options)
    elif AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder:
        model = Seq2Seq(name, options, reverse=recipe.kind == "reverse")
    else:
        model = PromptedLanguageModel(name, options)
    model.prepare(device, reduced)
    return model
