"""`export`: a model's weights in a decoder's terms."""

import logging
from dataclasses import dataclass
from pathlib import Path

from rerank.errors import RerankError, listed, option, refuse
from rerank.formats.moses.ini import MosesIni
from rerank.formats.other_weights import format_cdec, format_joshua, format_json, format_marian
from rerank.formats.outputs import (
    FilePath,
    is_same,
    is_stream,
    protecting_inputs,
    require_replaceable,
    write_all,
)
from rerank.formats.runs import is_ours
from rerank.formats.weights_file import format_vector, format_weights
from rerank.scorers import Model, ModelLike
from rerank.scorers.to_moses import DOMAIN_MARK, domain_inis, moses_ini
from rerank.settings import ExportFormat

log = logging.getLogger("rerank")

_MOST_LOST, _NEGLIGIBLE = 0.1, 0.002  # Shares of the gain from training, and of the score
_WRITERS = {"weights": format_weights, "vector": format_vector, "json": format_json}
_WRITERS |= {"cdec": format_cdec, "joshua": format_joshua, "marian": format_marian}


@dataclass(frozen=True)
class Distilled:
    """A linear stand-in for a network, with both their scores on the lists that selected it."""

    model: Model
    score: float
    mlp_score: float
    signature: str

    def __str__(self) -> str:
        scores = f"{self.score:#.4g} against the network's {self.mlp_score:#.4g}"
        change = self.score - self.mlp_score
        return f"the distilled linear model scores {scores} ({change:+.2g}; {self.signature})"


def distil(model: ModelLike) -> Distilled:
    """The linear model that training fitted to stand in for a network."""
    model = Model.of(model)
    if not model.scorer.stand_in():
        raise RerankError(
            "the model has no network with a linear stand-in, so there is nothing to distil"
        )
    return Distilled(Model.of(model.linear_weights()), **model.about["distilled"])


@protecting_inputs()
def export(
    model: ModelLike,
    *,
    template: FilePath | None = None,
    format: ExportFormat | None = None,
    out: FilePath | None = None,
    weight_file: FilePath | None = None,
    domain: str | None = None,
) -> str:
    """Weights normalised as Moses's tuners leave them. Returns the text, and writes it to `out`.

    Args:
        template: a moses.ini to put the weights in; nothing else in it changes.
        format: "moses" (the default with a template), "weights" (named; the default without),
            "vector" (bare numbers), "json", "cdec", "joshua", "marian", or "moses-domains": an ini
            for each domain in the folder `out`, whose paths are returned.
        weight_file: where a moses.ini's sparse weights go. By default this is a new file beside
            `out`, or else in the model's folder.
        domain: export only this domain's weights; "" for the global ones.
    """
    loaded = Model.of(model)
    if loaded.plain:
        scores = (
            f", which score {loaded.plain.about['scores']}"
            if "scores" in loaded.plain.about
            else ""
        )
        log.warning(
            "a decoder cannot compute the whole model; these are its plain weights%s", scores
        )
    loaded = loaded.plain or loaded
    loaded = loaded if domain is None else loaded.of_domain(domain)
    format = format or ("moses" if template else "weights")
    _require_exportable(loaded, format, template is not None)
    if weight_file and (format != "moses" or not loaded.weights.sparse):
        raise RerankError(f"{option('weight_file')} is for the sparse weights of one moses.ini")
    _report_rounding(loaded)
    files: dict[Path, str] = {}
    if template is None:
        text = _WRITERS[format](loaded.weights.normalised())
    elif format == "moses-domains":
        if out is None or str(out) == "-":
            raise RerankError(f"the moses-domains format needs a folder as {option('out')}")
        files = domain_inis(loaded, MosesIni.read(template), Path(out))
        inis = [path for path in files if path.suffix == ".ini"]
        ours = [path for path in inis if is_ours(path, DOMAIN_MARK)]
        require_replaceable(Path(out), (path.name for path in inis), ours)
        write_all(files)
        return "".join(f"{path}\n" for path in files)
    else:
        folder = Path()
        if out and not is_stream(out):
            folder = Path(out).parent
        elif isinstance(model, str | Path) and Path(model).is_dir():
            folder = Path(model)
        text, files = moses_ini(loaded, MosesIni.read(template), folder, weight_file)
        if weight_file and any(is_same(weight_file, path) for path in (template, out) if path):
            raise RerankError(f"{weight_file} cannot hold both the sparse weights and an ini")
    write_all(files | ({Path(out): text} if out else {}), may_replace=template)
    return text


def _report_rounding(model: Model) -> None:
    """Weights are written exactly, but decoders keep single precision, as training scored."""
    if scores := model.about.get("exported"):
        change = f"{scores['score']:#.4g} as exported, and {scores['model_score']:#.4g} as trained"
        allowed = max(_MOST_LOST * scores["gain"], _NEGLIGIBLE * abs(scores["model_score"]))
        if scores["lost"] > allowed:
            cause = f"rounding would harm these weights, which score {change}"
            raise RerankError(f"{cause}; rescale the extreme features")
        log.info("the weights score %s", change)


def _require_exportable(model: Model, format: str, has_template: bool) -> None:
    by_domain, is_for_moses = model.domains.by_name, format.startswith("moses")
    obstacle = model.scorer.export_obstacle()
    if model.scorer.stand_in() and not model.added:
        raise RerankError(f"{obstacle}; {distil(model)}; export that, from {option('distil')}")
    refusals = {
        f"a decoder cannot compute {listed(model.added, 20)}; rerank its lists with apply, or "
        "train without added features": model.added and (format != "json" or obstacle),
        "only the moses formats take a template, and they need one": is_for_moses != has_template,
        str(obstacle): obstacle,
        "corpus weights need the ini with the count tables as template": model.corpus
        and not has_template,
        f"the model has weights for each domain; choose one with {option('domain')}, or give a "
        "template": by_domain and not has_template,
        "Moses cannot switch corpus weights by sentence; use "
        f"{option('format', 'moses-domains')}": by_domain and model.corpus and format == "moses",
    }
    refuse(refusals)
