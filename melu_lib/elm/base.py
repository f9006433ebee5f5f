"""What the four classifiers share. Each scores a row as basis(row) @ coef_."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from melu_lib.elm.checks import (
    check_choice,
    check_count,
    check_kernel_memory,
    check_positive,
)
from melu_lib.elm.kernels import ACTIVATIONS, KERNELS, hidden_layer, kernel_matrix
from melu_lib.elm.targets import class_scores
from melu_lib.support.memory import check_memory

BATCH = 1024  # rows scored at once, so that any number need little memory


class BaseELM(ClassifierMixin, BaseEstimator, ABC):
    C: Any
    # Accepted beside the positive numbers.
    _special_Cs: ClassVar[tuple[float | str, ...]] = ()

    @abstractmethod
    def _solve(
        self, X: np.ndarray, codes: np.ndarray, Cs: list[float]
    ) -> list[np.ndarray]:
        """Set up the basis, and return coef_ for each C. Code -1 is unlabelled."""

    @abstractmethod
    def _basis(self, X: np.ndarray) -> np.ndarray: ...

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y), dtype=bool)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve for the output weights."""
        (self.coef_,) = self._fit_each(X, y, [self.C])
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Near +1 for a row's class and -1 for others. Of two, only the second's."""
        check_is_fitted(self, "coef_")
        scores = self._scores(X, self.coef_)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score."""
        check_is_fitted(self, "coef_")
        return self._classify(self._scores(X, self.coef_))

    def sweep(
        self, X: ArrayLike, y: ArrayLike, X_new: ArrayLike, Cs: Iterable[float]
    ) -> np.ndarray:
        """The classes that a fit on (X, y) predicts for X_new: a row for each C.

        Whatever does not depend on C is computed once. This estimator is left as it is.
        """
        model = clone(self)
        coefs = model._fit_each(X, y, list(Cs))
        scores = model._scores(X_new, np.hstack(coefs))
        return np.stack(
            [model._classify(part) for part in np.hsplit(scores, len(coefs))]
        )

    def _fit_each(self, X: Any, y: Any, Cs: list[float]) -> list[np.ndarray]:
        if not Cs:
            raise ValueError("Cs is empty: give at least one value of C.")
        for C in Cs:
            check_positive("C", C, also=self._special_Cs)
        X, y = validate_data(self, X, y, dtype=np.float64)
        labelled = self._labelled(y)
        # Through a list, since labels beside -1 in an object array have no dtype.
        labels = y if labelled.all() else np.array(y[labelled].tolist())
        check_classification_targets(labels)
        codes = np.full(len(y), -1)
        self.classes_, codes[labelled] = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            found = f"one class, {self.classes_[0]}" if len(self.classes_) else "none"
            fault = f"Fitting needs labelled rows of at least two classes; got {found}."
            if not labelled.all():
                fault += " The label -1 marks an unlabelled row, never a class."
            raise ValueError(fault)

        coefs = self._solve(X, codes, Cs)
        if not np.isfinite(coefs).all():
            raise ValueError(
                "The fit overflowed. Scale the features, as StandardScaler does."
            )
        return coefs

    def _scores(self, X: Any, coef: np.ndarray) -> np.ndarray:
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return np.vstack(
            [self._basis(X[rows]) @ coef for rows in gen_batches(len(X), BATCH)]
        )

    def _classify(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[class_scores(scores).argmax(axis=1)]


class RandomUnitsELM(BaseELM):
    """The basis is a layer of random units that is never trained."""

    n_hidden: int
    activation: str
    gamma_: float
    random_state: int | np.random.RandomState | None

    def hidden_outputs(self, X: ArrayLike) -> np.ndarray:
        """H: a row for each row of X, and a column for each hidden unit."""
        check_is_fitted(self, "coef_")
        return self._basis(validate_data(self, X, dtype=np.float64, reset=False))

    def _draw_units(self, X: np.ndarray) -> None:
        check_count("n_hidden", self.n_hidden)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_memory(
            8 * self.n_hidden * (3 * len(X) + X.shape[1]),
            f"A layer of {self.n_hidden:,} units on {len(X):,} rows",
            "Use fewer units or fewer rows.",
        )
        random = check_random_state(self.random_state)
        self.input_weights_ = random.uniform(-1, 1, (self.n_hidden, X.shape[1]))
        self.biases_ = random.uniform(0, 1, self.n_hidden)

    def _training_outputs(self, X: np.ndarray) -> np.ndarray:
        H = self._basis(X)
        if not any(row.any() for row in H):
            raise ValueError(
                f"Every {self.activation} unit outputs 0 on every row, so there is "
                "nothing to learn from. Scale the features to about [-1, 1], or "
                "lower gamma."
            )
        return H

    def _basis(self, X: np.ndarray) -> np.ndarray:
        return hidden_layer(
            self.activation, X, self.input_weights_, self.biases_, self.gamma_
        )


class KernelELM(BaseELM):
    """The basis is a kernel centred on each training row."""

    kernel: str
    gamma_: float
    balanced: bool

    def _place_kernels(self, X: np.ndarray, n_matrices: int) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        advice = "Use fewer rows, or an ELM with hidden units."
        check_kernel_memory(X.shape, n_matrices, advice)
        self.X_fit_ = X.copy()

    def _basis(self, X: np.ndarray) -> np.ndarray:
        return kernel_matrix(self.kernel, X, self.X_fit_, self.gamma_)
