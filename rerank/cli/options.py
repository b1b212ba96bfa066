"""Each command's options. A field is both a flag and a config key."""

from typing import Annotated

from msgspec import Meta

from rerank.settings import (
    ApplySettings,
    Common,
    Decode,
    ExportFormat,
    MetricSettings,
    Settings,
    doc,
)

# In a config file, these are relative to the file.
File = Annotated[str, Meta(min_length=1, title="FILE")]
Folder = Annotated[str, Meta(min_length=1, title="DIR")]
ModelPath = Annotated[str, Meta(min_length=1, title="MODEL")]
PATH_TITLES = ("FILE", "DIR", "MODEL")

Nbests = Annotated[
    tuple[File, ...], doc("n-best files, pooled by sentence id; - is standard input")
]
Refs = Annotated[tuple[File, ...], doc("reference files, with a line for each sentence id")]
ModelOption = Annotated[ModelPath, doc("a folder that train wrote, a moses.ini or a weights file")]


class Train(Settings, kw_only=True, frozen=True):
    """Fit a scorer to n-best lists and their references."""

    nbest: Nbests
    ref: Refs
    out: Annotated[Folder, doc("where to save the model, config and history")]
    init: Annotated[ModelPath | None, doc("start weights: a moses.ini, weights file or model")] = (
        None
    )
    valid_nbest: Annotated[tuple[File, ...], doc("validation lists, to stop early by")] = ()
    valid_ref: Annotated[tuple[File, ...], doc("their references")] = ()
    overwrite: Annotated[bool, doc("replace an earlier run in the folder")] = False


class Apply(ApplySettings, kw_only=True, frozen=True):
    """Rerank n-best lists, and print the best text for each sentence id."""

    model: ModelOption
    nbest: Nbests
    source: Annotated[File | None, doc("the decoder's input, which gives the number of lines")] = (
        None
    )
    out: Annotated[File | None, doc("write here instead of to standard output")] = None


class Export(Common, kw_only=True, frozen=True):
    """Print a model's weights, plain or in a moses.ini."""

    model: ModelOption
    template: Annotated[File | None, doc("the moses.ini to put the weights in")] = None
    format: Annotated[ExportFormat | None, doc("moses with a template, weights without")] = None
    out: Annotated[File | None, doc("write here instead of to standard output")] = None
    weight_file: Annotated[File | None, doc("where a moses.ini's sparse weights go")] = None
    distil: Annotated[bool, doc("export an MLP's linear stand-in")] = False


class Evaluate(MetricSettings, kw_only=True, frozen=True):
    """Score the first-best, any models, and the oracle."""

    nbest: Nbests
    ref: Refs
    model: Annotated[tuple[ModelPath, ...], doc("models to compare")] = ()
    decode: Annotated[Decode, doc("pick the best row, or the most probable text")] = (
        "max-derivation"
    )
    json: Annotated[bool, doc("print JSON instead of a table")] = False


COMMANDS: dict[str, type[Common]] = {
    "train": Train,
    "apply": Apply,
    "export": Export,
    "evaluate": Evaluate,
}
