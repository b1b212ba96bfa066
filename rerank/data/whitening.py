"""Decorrelating features."""

import numpy as np

_FEW_COLUMNS = 256
_RIDGE = 1e-3  # Keeps nearly duplicated columns from magnifying rounding noise.
_SAFE_COLUMNS_PER_LIST, _SCARCITY = 0.2, 10
_REDUNDANT = 1e-10  # Along a direction this flat, weights could grow large only to cancel.


def whitening(sample: np.ndarray, deviation: np.ndarray, lists: int) -> np.ndarray:
    """T such that the columns of `sample @ T` are uncorrelated, of variance 1, and as close to the
    originals as that allows (ZCA). The sample is centred. Columns of no `deviation` map to 0.

    With many columns for each list, correlations are noise, and T is diagonal: a vector.
    """
    if len(deviation) > max(_FEW_COLUMNS, 2 * lists):
        sizes = deviation * np.sqrt(1 + _ridge(int(np.count_nonzero(deviation)), lists))
        return np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)
    varying = np.flatnonzero(deviation)
    standard = sample[:, varying] / deviation[varying]
    products = standard.T @ standard
    norms = np.sqrt(products.diagonal()).clip(min=1e-30)
    correlation = products / np.outer(norms, norms)
    np.fill_diagonal(correlation, 1)  # Also for a column that happens not to vary in the sample.
    variances, axes = np.linalg.eigh(correlation)
    transform = np.zeros((len(deviation), len(deviation)))
    ridge = _ridge(len(varying), lists)
    decorrelate = (axes * (variances > _REDUNDANT) / np.sqrt(variances + ridge)) @ axes.T
    transform[np.ix_(varying, varying)] = decorrelate / deviation[varying, None]
    return transform


def _ridge(columns: int, lists: int) -> float:
    """With few lists for each column, the faint directions hold mostly noise, and stay faint."""
    return _RIDGE + _SCARCITY * max(0, columns / lists - _SAFE_COLUMNS_PER_LIST)


def transformed(rows: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return rows * transform if transform.ndim == 1 else rows @ transform
