"""The fidelity kernel as a scikit-learn transformer."""

import math
import numbers
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qdp import _methods
from qdp._arguments import PRECISIONS, choice, optional_module
from qdp._circuit.circuit import Circuit
from qdp._errors import InvalidInputError
from qdp._gram.matrix import default_engine, fidelity_kernel
from qdp.encodings import EncodingMethod

optional_module("sklearn", "sklearn", "scikit-learn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["QuantumKernel"]

#: None stands for the precision of the input.
_PRECISIONS: dict[str, str | None] = {"auto": None, **PRECISIONS}
_DTYPES = ["float64", "float32"]


class QuantumKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns rows into their fidelities with the training rows, for `SVC(kernel="precomputed")`.

    `scale` multiplies the features, and is the kernel's bandwidth. In amplitude encoding a row of zeros
    gives a warning and fidelities of 0, as its cosine similarities are in scikit-learn. The precision "auto"
    is float32 for float32 input, and else float64.
    """

    def __init__(
        self,
        encoding_method: EncodingMethod = "amplitude",
        num_qubits: int | None = None,
        scale: float = 1.0,
        precision: str = "auto",
    ) -> None:
        self.encoding_method = encoding_method
        self.num_qubits = num_qubits
        self.scale = scale
        self.precision = precision

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps a copy of the training rows."""
        method = _methods.kept(self.encoding_method)
        self._circuit = method if isinstance(method, Circuit) else None
        choice("precision", self.precision, _PRECISIONS)
        if not (isinstance(self.scale, numbers.Real) and math.isfinite(self.scale)):
            raise InvalidInputError(f"scale must be a finite number, not {self.scale!r}")
        self.X_fit_: NDArray[Any] = validate_data(self, X, dtype=_DTYPES, copy=True)
        self._n_features_out = len(self.X_fit_)
        return self

    @property
    def _method(self) -> EncodingMethod:
        """A circuit is taken as it stood in `fit`."""
        return getattr(self, "_circuit", None) or _methods.checked(self.encoding_method)

    def _scaled(self, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The rows to encode, and which of them only stand in for rows that have no state."""
        rows = np.multiply(x, self.scale, dtype=np.float64)
        blank = ~rows.any(axis=1) & (self._method == "amplitude")
        if blank.any():
            message = f"row {blank.argmax()} is all zeros and has no state, so its fidelities are taken as 0"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        rows[blank] = 1
        return rows, blank

    def _kernel(self, x: NDArray[Any], y: NDArray[Any] | None) -> NDArray[Any]:
        left, blank_rows = self._scaled(x)
        right, blank_columns = (None, blank_rows) if y is None else self._scaled(y)
        engine = default_engine(choice("precision", self.precision, _PRECISIONS) or x.dtype.name)
        matrix: NDArray[Any] = fidelity_kernel(
            left, right, self._method, num_qubits=self.num_qubits, engine=engine
        )
        matrix[blank_rows] = matrix[:, blank_columns] = 0
        return matrix

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self._kernel(validate_data(self, X, dtype=_DTYPES, reset=False), self.X_fit_)

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[Any]:
        """The symmetric matrix of the training rows, at half the work of `transform`."""
        return self._kernel(self.fit(X).X_fit_, None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        fixed = PRECISIONS.get(str(self.precision).lower())
        tags.transformer_tags.preserves_dtype = [fixed] if fixed else _DTYPES
        return tags
