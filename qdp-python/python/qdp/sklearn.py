"""The fidelity kernel, and a read-out's values, as scikit-learn transformers."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qdp import _methods, readouts
from qdp._arguments import PRECISIONS, check_version, choice, optional_module, qubit_count
from qdp._circuit.circuit import Circuit
from qdp._circuit.measurements import Readout
from qdp._circuit.shots import shot_count, with_shots
from qdp._errors import InvalidInputError
from qdp._gram.call import fidelity_kernel
from qdp._gram.device import default_engine
from qdp._run.executable import executable_for
from qdp.encodings import EncodingMethod, _Encoding

optional_module("sklearn", "sklearn", "scikit-learn")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402

__all__ = ["QuantumFeatures", "QuantumKernel"]

#: None stands for the precision of the input.
_PRECISIONS: dict[str, str | None] = {"auto": None, **PRECISIONS}
_DTYPES = ["float64", "float32"]
_OPTION = "encoding_method__"
_PICKLE_VERSION = 2


class _Encoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """What the transformers share: an encoding with options, a scale and a precision."""

    encoding_method: EncodingMethod
    scale: ArrayLike
    precision: str
    #: For the pickles that lack them.
    shots: int | None = None
    random_state: Any = None

    def _options(self) -> dict[str, Any]:
        method = self.encoding_method
        fields = dataclasses.fields(method) if isinstance(method, _Encoding) else ()
        return {_OPTION + field.name: getattr(method, field.name) for field in fields}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **(self._options() if deep else {})}

    def set_params(self, **params: Any) -> Self:
        """An option such as `encoding_method__reps` gives the estimator a new encoding."""
        options = {name: params.pop(name) for name in [*params] if name.startswith(_OPTION)}
        super().set_params(**params)
        if unknown := options.keys() - self._options():
            raise InvalidInputError(
                f"{min(unknown)} is no parameter, since the encoding {self.encoding_method!r} has "
                f"{', '.join(self._options()) or 'no options'}"
            )
        if options and isinstance(self.encoding_method, _Encoding):
            changes = {name.removeprefix(_OPTION): value for name, value in options.items()}
            self.encoding_method = dataclasses.replace(self.encoding_method, **changes)
        return self

    def _fit(self, X: Any, copy: bool) -> NDArray[Any]:
        method = _methods.kept(self.encoding_method)
        self._circuit = method if isinstance(method, Circuit) else None
        choice("precision", self.precision, _PRECISIONS)
        shot_count(self.shots)
        rows: NDArray[Any] = validate_data(self, X, dtype=_DTYPES, copy=copy)
        self._factors(rows.shape[1])
        return rows

    def _factors(self, width: int) -> NDArray[Any]:
        try:
            scale = np.asarray(float(self.scale) if isinstance(self.scale, numbers.Real) else self.scale)
        except ValueError:
            scale = np.array(np.nan)
        if (
            scale.dtype.kind not in "biuf"
            or scale.shape not in ((), (width,))
            or not np.isfinite(scale).all()
        ):
            raise InvalidInputError(
                f"scale must be a finite number, or one for each of the {width} features, not "
                f"{self.scale!r:.200}"
            )
        return scale

    @property
    def _method(self) -> EncodingMethod:
        """A circuit is taken as it stood in `fit`."""
        return getattr(self, "_circuit", None) or _methods.checked(self.encoding_method)

    def _precision(self, x: NDArray[Any]) -> str:
        return choice("precision", self.precision, _PRECISIONS) or x.dtype.name

    def _seed(self) -> int | None:
        return self.shots and int(check_random_state(self.random_state).randint(2**31))

    def _scaled(self, x: NDArray[Any]) -> NDArray[Any]:
        rows: NDArray[Any] = np.multiply(x, self._factors(x.shape[1]), dtype=np.float64)
        if self._method == "amplitude" and (blank := ~rows.any(axis=1)).any():
            row = int(blank.argmax())
            raise InvalidInputError(
                f"row {row}: it is all zeros, and has no state; leave it out, or add a constant feature", row
            )
        return rows

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        super().__setstate__({name: value for name, value in state.items() if name != "version"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        fixed = PRECISIONS.get(str(self.precision).lower())
        tags.transformer_tags.preserves_dtype = [fixed] if fixed else _DTYPES
        tags.non_deterministic = self.shots is not None  # A row's draws depend on its place.
        return tags


class QuantumKernel(ClassNamePrefixFeaturesOutMixin, _Encoder):  # type: ignore[misc]
    """Turns rows into their fidelities with the training rows, for `SVC(kernel="precomputed")`.

    `scale` is one number or one for each feature. It multiplies the features, and is the kernel's bandwidth.
    In amplitude encoding a row of zeros is an error. The precision "auto" is float32 for float32 input, and
    else float64. With `shots`, each entry is a binomial estimate.
    """

    #: The training rows of zeros in a pickle of version 1, whose fidelities are 0.
    _blank: Sequence[int] = ()

    def __init__(
        self,
        encoding_method: EncodingMethod = "amplitude",
        num_qubits: int | None = None,
        scale: ArrayLike = 1.0,
        precision: str = "auto",
        *,
        shots: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.encoding_method = encoding_method
        self.num_qubits = num_qubits
        self.scale = scale
        self.precision = precision
        self.shots = shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps a copy of the training rows."""
        self.X_fit_: NDArray[Any] = self._fit(X, True)
        self._n_features_out, self._blank = len(self.X_fit_), ()
        return self

    def _kernel(self, x: NDArray[Any], y: NDArray[Any] | None) -> NDArray[Any]:
        if y is not None and self._blank:
            y = y.copy()
            y[self._blank] = 1
        matrix: NDArray[Any] = fidelity_kernel(
            self._scaled(x),
            None if y is None else self._scaled(y),
            self._method,
            num_qubits=self.num_qubits,
            precision=self._precision(x),
            shots=self.shots,
            seed=self._seed(),
        )
        matrix[:, [*self._blank]] = 0
        return matrix

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self._kernel(validate_data(self, X, dtype=_DTYPES, reset=False), self.X_fit_)

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[Any]:
        """The symmetric matrix of the training rows, at half the work of `transform`."""
        return self._kernel(self.fit(X).X_fit_, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("version", 0) < 2 and "X_fit_" in state and self._method == "amplitude":
            self._blank = np.flatnonzero(~(self.X_fit_ * np.asarray(self.scale)).any(axis=1)).tolist()


class QuantumFeatures(_Encoder):
    """Turns each row into a read-out of its state, flattened. By default that is each qubit's Bloch vector.

    An RBF model of those is the projected quantum kernel. A density matrix gives the real and the imaginary
    part of each entry. With `shots`, the values are drawn as in `QdpEngine.measure`. The other arguments are
    those of `QuantumKernel`.
    """

    def __init__(
        self,
        encoding_method: EncodingMethod = "amplitude",
        num_qubits: int | None = None,
        readout: Readout | None = None,
        scale: ArrayLike = 1.0,
        precision: str = "auto",
        *,
        shots: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.encoding_method = encoding_method
        self.num_qubits = num_qubits
        self.readout = readout
        self.scale = scale
        self.precision = precision
        self.shots = shots
        self.random_state = random_state

    @property
    def _readout(self) -> Readout:
        return readouts.BlochVectors() if self.readout is None else readouts._checked(self.readout)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Checks that the encoding and the read-out fit the rows. Nothing is learnt."""
        rows = self._fit(X, False)
        program, stated = _methods.program_of(self._method), qubit_count(self.num_qubits)
        executable_for(program, with_shots(self._readout, self.shots), rows.shape[1], stated).check_weights(
            None, len(rows)
        )
        self.num_qubits_: int = program.fitted(rows.shape[1], stated).fit_qubits(rows.shape[1], stated)
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=_DTYPES, reset=False)
        rows, engine = self._scaled(x), default_engine(self._precision(x))
        values = engine.measure(
            rows, self.num_qubits, self._method, readout=self._readout, shots=self.shots, seed=self._seed()
        )
        flat = values.reshape(len(rows), -1)
        features: NDArray[Any] = flat.view(engine.precision) if flat.dtype.kind == "c" else flat
        return features

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Such as "X0" for an expectation, "p_01" for a probability, and "rho_0_1_real"."""
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # It checks the names.
        if isinstance(self._readout, readouts.Samples):
            return np.array([f"shot{place}" for place in range(self.shots or 0)], object)
        return np.array(self._readout._names(self.num_qubits_), object)
