"""Weighted ridge regression by factorisation, for one C or for many."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dgemm, dsyrk

# An eigendecomposition costs about as much as this many Cholesky factorisations, and then serves every C.
EIGEN_FROM = 12


def singular(C: float) -> ValueError:
    return ValueError(
        f"The linear system is singular to working precision at C={C:g}. Lower C, or scale the features."
    )


def solve_shifted(
    gram: np.ndarray, rhs: np.ndarray, Cs: Sequence[float]
) -> list[np.ndarray]:
    """For each C, the x with (gram + I/C) x = rhs.

    `gram` is positive semi-definite. Only its lower triangle is read, and in Fortran order it is overwritten.
    """
    if len(Cs) >= EIGEN_FROM:
        values, vectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
        if values[0] + 1 / max(Cs) <= 0:
            raise singular(max(Cs))
        rotated = vectors.T @ rhs
        return [vectors @ (rotated / (values + 1 / C)[:, None]) for C in Cs]

    solutions = []
    for C in Cs:
        shifted = gram if len(Cs) == 1 else gram.copy(order="F")
        shifted[np.diag_indices_from(shifted)] += 1 / C
        try:
            factor = linalg.cho_factor(
                shifted, lower=True, overwrite_a=True, check_finite=False
            )
        except linalg.LinAlgError:
            raise singular(C) from None
        solutions.append(linalg.cho_solve(factor, rhs, check_finite=False))
    return solutions


def ridge(
    H: np.ndarray, T: np.ndarray, Cs: Sequence[float], weights: np.ndarray | None = None
) -> list[np.ndarray]:
    """For each C, the beta that minimises |beta|^2 / C + sum_i weights_i |H_i beta - T_i|^2."""
    if weights is not None:
        root = np.sqrt(weights)[:, None]
        H, T = root * H, root * T
    found = {}
    if finite := [C for C in Cs if np.isfinite(C)]:
        if len(H) >= H.shape[1]:
            betas = solve_shifted(
                dsyrk(1.0, H.T, lower=True), dgemm(1.0, H.T, T), finite
            )
        else:
            duals = solve_shifted(dsyrk(1.0, H.T, trans=True, lower=True), T, finite)
            betas = [dgemm(1.0, H.T, dual) for dual in duals]
        found = dict(zip(finite, betas, strict=True))
    if np.inf in Cs:  # pinv(H) T, from H itself: H'H would square its condition number
        found[np.inf] = np.linalg.lstsq(H, T)[0]
    return [found[C] for C in Cs]


def outlier_weights(T: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Weight 1 for a residual of up to 2.5 robust standard deviations, falling to 1e-4 at 3."""
    if T.shape[1] == 1:
        residuals = sample = (T - fitted)[:, 0]
    else:
        # A wrong label shows in its own class's output. Those residuals lean one way, so mirror them, as
        # the two classes of a single output do for each other.
        residuals = (T - fitted)[T > 0]
        sample = np.concatenate([residuals, -residuals])
    spread = np.ptp(np.percentile(sample, [25, 75])) / 1.349
    if spread < 1e-8:  # an exact fit: the residuals are round-off
        return np.ones(len(T))
    return np.interp(np.abs(residuals) / spread, [2.5, 3], [1, 1e-4])
