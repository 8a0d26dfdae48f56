"""Fits a ridge regression for each fold, with the penalty that the data favour, and as large as it has earned."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Float32s, Floats
from kernels.cpu.gemm import one_blas_thread
from strategies.learning.sample import Fold, earned

# How large a weight may be, in deviations a bar. Real edges are near 0.01; other sizes need evidence.
_USUAL_SIZE, _FACTORS = 0.01, 2.0 ** np.arange(-3, 5.5, 0.5)


@one_blas_thread()
def fit_ridge(
    columns: Float32s, weighed: Float32s, doubts: Sequence[float], folds: Sequence[Fold], horizon: float
) -> Floats:
    """Return weights as (folds, inputs, labels). Each fold's never saw its validation rows.

    `columns` holds the inputs and then the labels, and `weighed` is the same after decorrelation.
    `doubts` has, for each label, the standard errors up to which validation earns nothing; 0 trusts the fit.
    """
    inputs = columns.shape[1] - len(doubts)

    def products(rows: slice) -> Floats:
        return (columns[rows].T @ weighed[rows]).astype(float)

    whole = products(slice(None))
    training, validation = np.array([(whole - products(out), products(held)) for held, out in folds]).swapaxes(0, 1)
    values, vectors = np.linalg.eigh(whole[:inputs, :inputs])
    weights = np.zeros((len(folds), inputs, len(doubts)))
    for label, doubt in enumerate(doubts, inputs):
        noise = whole[label, label] / len(columns)
        if not noise > 0:
            continue
        # Each move is counted in `horizon` labels, which cancels against a weight's size growing with its root.
        penalty = (
            noise / _likeliest_size(values.clip(0) / noise, vectors.T @ whole[:inputs, label] / noise, horizon) ** 2
        )
        systems = training[:, :inputs, :inputs] + penalty * np.eye(inputs)
        found = np.linalg.solve(systems, training[:, :inputs, label, None])[..., 0]
        gain = np.einsum("fi,fi->", found, validation[:, :inputs, label])
        variance = horizon * noise * np.einsum("fi,fij,fj->", found, validation[:, :inputs, :inputs], found)
        weights[..., label - inputs] = (earned(gain, doubt**2 * variance) if doubt else 1) * found
    return weights


def _likeliest_size(values: Floats, projections: Floats, horizon: float) -> float:
    """Return the prior deviation of the weights under which the labels are most likely (empirical Bayes)."""
    variances = (_USUAL_SIZE * _FACTORS[:, None]) ** 2
    fit = projections**2 / horizon / (values + 1 / variances) - np.log1p(variances * values)
    return float(_USUAL_SIZE * _FACTORS[np.argmax(fit.sum(axis=1) - np.log(_FACTORS) ** 2)])
