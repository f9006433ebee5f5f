"""The extreme learning machine and its kernel form."""

import numpy as np

from melu_lib.elm.base import KernelELM, RandomUnitsELM
from melu_lib.elm.checks import resolve
from melu_lib.elm.kernels import mean_distance
from melu_lib.elm.ridge import outlier_weights, ridge, solve_kernel
from melu_lib.elm.targets import encode, row_weights


class ELMClassifier(RandomUnitsELM):
    """A random hidden layer H that is never trained, and ridge regression on it.

    The output weights minimise |beta|^2 / C + |H beta - T|^2. Each unit draws a from
    U(-1, 1) and b from U(0, 1), so scale the features to about [-1, 1].

    Parameters
    ----------
    n_hidden : the number of hidden units.
    activation : "sigmoid" is 1 / (1 + exp(-gamma (a.x + b))), "rbf" is
        exp(-gamma b |x - a|^2), and "raf", our reconstruction, is
        exp(-gamma b (1 - cos(a, x))).
    C : larger values fit the training rows more closely; ``numpy.inf`` gives the
        pseudo-inverse.
    gamma : the steepness of every unit.
    robust : fit again with rows of large residual weighted down, against wrong labels.
    random_state : the seed of the hidden layer.

    Attributes
    ----------
    classes_ : the class labels.
    coef_ : beta, with a column for each class, or one column for two classes.
    input_weights_, biases_ : a and b of each unit.

    Examples
    --------
    >>> X, y = [[-1, 0], [-1, 1], [1, 0], [1, 1]], list("aabb")
    >>> model = ELMClassifier(50, random_state=0).fit(X, y)
    >>> model.predict([[-0.9, 0.5], [0.9, 0.5]]).tolist()
    ['a', 'b']
    """

    _special_Cs = (np.inf,)

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        activation: str = "sigmoid",
        C: float = 1.0,
        gamma: float = 1.0,
        robust: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.C = C
        self.gamma = gamma
        self.robust = robust
        self.random_state = random_state

    def _solve(
        self, X: np.ndarray, codes: np.ndarray, Cs: list[float]
    ) -> list[np.ndarray]:
        self._draw_units(X)
        self.gamma_ = resolve("gamma", self.gamma)
        H, T = self._training_outputs(X), encode(codes, len(self.classes_))
        betas = ridge(H, T, Cs)
        if not self.robust:
            return betas
        return [
            ridge(H, T, [C], outlier_weights(T, H @ beta))[0]
            for C, beta in zip(Cs, betas, strict=True)
        ]


class KernelELMClassifier(KernelELM):
    """Kernel ELM: alpha = (K + I/C)^-1 T, or kernel ridge on targets of +1 and -1.

    Parameters
    ----------
    kernel : "rbf" is exp(-gamma |x - y|^2), "raf", our reconstruction, is
        exp(-gamma (1 - cos(x, y))), and "linear" is x.y.
    C : larger values fit the training rows more closely.
    gamma : a number, or "scale" for 2 over the mean of the kernel's distance between
        training rows.
    balanced : give every class the same total weight.

    Attributes
    ----------
    classes_ : the class labels.
    coef_ : alpha, with a column for each class, or one column for two classes.
    X_fit_ : the training rows.
    gamma_ : the gamma in use.

    Examples
    --------
    >>> X, y = [[-1, 0], [-1, 1], [1, 0], [1, 1]], list("aabb")
    >>> model = KernelELMClassifier("raf").fit(X, y)
    >>> model.predict([[-0.9, 0.5], [0.9, 0.5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        C: float = 10.0,
        gamma: float | str = "scale",
        balanced: bool = False,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.balanced = balanced

    def _solve(
        self, X: np.ndarray, codes: np.ndarray, Cs: list[float]
    ) -> list[np.ndarray]:
        self._place_kernels(X, n_matrices=1 if len(Cs) == 1 else 3)
        self.gamma_ = resolve(
            "gamma", self.gamma, scale=2 / mean_distance(self.kernel, X)
        )
        K, T = self._basis(X), encode(codes, len(self.classes_))
        return solve_kernel(K, T, row_weights(codes, self.balanced), Cs)
