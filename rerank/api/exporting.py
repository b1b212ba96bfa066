"""`export`: a model's weights in a decoder's terms."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from rerank.api.inputs import ModelLike, as_model
from rerank.errors import RerankError
from rerank.formats.files import FilePath, write_text
from rerank.formats.moses_ini import MosesIni
from rerank.formats.weights_file import format_sparse_weights, format_vector, format_weights
from rerank.scorers.model import Model
from rerank.settings import ExportFormat


@dataclass(frozen=True)
class Distilled:
    """A linear stand-in for an MLP, with both their scores on the lists that selected the MLP."""

    model: Model
    score: float
    mlp_score: float
    signature: str

    def __str__(self) -> str:
        scores = f"{self.score:.2f} against the MLP's {self.mlp_score:.2f}"
        change = self.score - self.mlp_score
        return f"the distilled linear model scores {scores} ({change:+.2f}; {self.signature})"


def distil(model: ModelLike) -> Distilled:
    """The linear model that training fitted to imitate an MLP."""
    model = as_model(model)
    if model.distilled is None:
        raise RerankError("the model is linear, so there is nothing to distil")
    return Distilled(Model(model.distilled), **model.about["distilled"])


def export(
    model: ModelLike,
    *,
    template: FilePath | None = None,
    format: ExportFormat | None = None,
    out: FilePath | None = None,
    weight_file: FilePath | None = None,
) -> str:
    """Weights normalised as Moses's tuners leave them. Returns the text, and writes it to `out`.

    Args:
        template: a moses.ini to put the weights in; nothing else in it changes.
        format: "moses" (the default with a template), "weights" (named; the default without), or
            "vector" (bare numbers).
        weight_file: where a moses.ini's sparse weights go. By default this is a new file beside
            `out`, or else in the model's folder.
    """
    loaded = as_model(model)
    if loaded.network:
        raise RerankError(
            f"an MLP has no exact weight vector; {distil(loaded)}; export it with --distil"
        )
    format = format or ("moses" if template else "weights")
    if (format == "moses") != (template is not None):
        raise RerankError("a template is needed for the moses format, and of no use to the others")
    if template is None:
        text = (format_vector if format == "vector" else format_weights)(
            loaded.weights.normalised()
        )
    else:
        is_folder = isinstance(model, str | Path) and Path(model).is_dir()
        folder = Path(out).parent if out else Path(str(model)) if is_folder else Path()
        text = _moses_ini(loaded, MosesIni.read(template), folder, weight_file)
    if out is not None:
        write_text(out, text)
    return text


def _moses_ini(model: Model, ini: MosesIni, folder: Path, weight_file: FilePath | None) -> str:
    weights = ini.split(model.weights).normalised()
    if not weights.sparse:
        return ini.rewritten(weights, None)
    sparse = format_sparse_weights(weights.sparse)
    # Named by its content, the file never replaces one that another moses.ini needs.
    name = f"sparse-{sha256(sparse.encode()).hexdigest()[:10]}.weights"
    path = Path(weight_file or folder / name).absolute()
    text = ini.rewritten(weights, path)
    write_text(path, sparse)
    return text
