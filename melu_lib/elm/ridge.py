"""The linear systems of the ELMs, solved by factorisation for one C or for many."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dgemm, dsyrk

from melu_lib.elm.graph import Laplacian

# An eigendecomposition serves every C, and costs about this many Cholesky factors.
EIGEN_FROM = 12


def singular(C: float) -> ValueError:
    return ValueError(
        f"The linear system is singular to working precision at C={C:g}. "
        "Lower C, or scale the features."
    )


def solve_shifted(
    gram: np.ndarray, rhs: np.ndarray, Cs: Sequence[float]
) -> list[np.ndarray]:
    """For each C, the x with (gram + I/C) x = rhs.

    `gram` is positive semi-definite. Only its lower triangle is read, and in Fortran
    order it is overwritten.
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


def solve_kernel(
    K: np.ndarray, T: np.ndarray, weights: np.ndarray, Cs: Sequence[float]
) -> list[np.ndarray]:
    """Kernel ELM: for each C, alpha = (I/C + JK)^-1 JT. K is overwritten.

    J has the weights on its diagonal.
    """
    root = np.sqrt(weights)[:, None]
    if (root != 1).any():
        K *= root
        K *= root.T
    # K.T is K in Fortran order.
    return [root * alpha for alpha in solve_shifted(K.T, root * T, Cs)]


def solve_with_graph(
    K: np.ndarray,
    T: np.ndarray,
    weights: np.ndarray,
    L: Laplacian,
    lam: float,
    Cs: Sequence[float],
) -> list[np.ndarray]:
    """SK-ELM: for each C, alpha = (I/C + JK + lam LK)^-1 JT. K is overwritten.

    J has the weights on its diagonal, and an unlabelled row's is 0.
    """
    J = weights[:, None]
    system = L @ K
    system *= lam
    K *= J
    system += K
    return [_solve_general(system, J * T, C, scratch=K) for C in Cs]


def _solve_general(
    system: np.ndarray, rhs: np.ndarray, C: float, scratch: np.ndarray
) -> np.ndarray:
    """The x with (system + I/C) x = rhs, by LU factorisation in `scratch`."""
    scratch[:] = system
    scratch[np.diag_indices_from(scratch)] += 1 / C
    # LAPACK works in place on the transpose, so factorise that and solve transposed.
    factor = linalg.lu_factor(scratch.T, overwrite_a=True, check_finite=False)
    solution = linalg.lu_solve(factor, rhs, trans=1, check_finite=False)
    # LU returns something even when I/C is lost in round-off.
    if np.abs(system @ solution + solution / C - rhs).max() > 1e-2:
        raise singular(C)
    return solution


def ridge(
    H: np.ndarray, T: np.ndarray, Cs: Sequence[float], weights: np.ndarray | None = None
) -> list[np.ndarray]:
    """For each C, the beta that minimises |beta|^2 / C + sum_i w_i |H_i beta - T_i|^2.

    The w are the `weights`, or 1.
    """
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
    """1 for a residual of up to 2.5 robust standard deviations, and 1e-4 from 3."""
    if T.shape[1] == 1:
        residuals = sample = (T - fitted)[:, 0]
    else:
        # A wrong label shows in its own class's output. Those residuals lean one way,
        # so mirror them, as the two classes of a single output do for each other.
        residuals = (T - fitted)[T > 0]
        sample = np.concatenate([residuals, -residuals])
    spread = np.ptp(np.percentile(sample, [25, 75])) / 1.349
    if spread < 1e-8:  # an exact fit: the residuals are round-off
        return np.ones(len(T))
    return np.interp(np.abs(residuals) / spread, [2.5, 3], [1, 1e-4])
