"""A circuit's weights, from any framework."""

from typing import Any

import numpy as np

from qdp._arguments import refuse_trainable
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._inputs.sequences import is_masked
from qdp._inputs.tensors import on_host


def host_weights(weights: Any) -> np.ndarray[Any, Any]:
    """A copy, as doubles. Those that all rows share must be finite."""
    refuse_trainable("the tensor of weights", weights)
    try:
        array = on_host(weights)
        if is_masked(weights):
            raise TypeError("some are masked")
        values = array.astype(np.float64, "C", "same_kind")
    except (TypeError, ValueError) as error:
        raise UnsupportedTypeError(f"weights must be an array of real numbers ({error})") from None
    if values.ndim == 1 and not (is_finite := np.isfinite(values)).all():
        raise InvalidInputError(
            f"weight {is_finite.argmin()} is {values[is_finite.argmin()]}; every weight must be finite"
        )
    return values
