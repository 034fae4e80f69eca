"""How a checkpoint knows its source."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._inputs.csv.layout import FALSES, TRUES
from qdp._inputs.sources import Source, on_host
from qdp._loader.labels import taken

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Rows that tell one source from another.
_SAMPLED_ROWS = 8


def _former_labels(labels: NDArray[Any]) -> list[list[Any]]:
    """What version 0.1.0 may have made of these labels in a CSV file."""
    values = labels.tolist()
    if labels.dtype.kind in "iu":
        return [
            labels.astype(float).astype(object).tolist(),
            np.vectorize(int, "O")(labels.astype(float)).tolist(),
        ]
    if labels.dtype.kind != "U" or labels.ndim > 1:
        return []
    words = [value.lower() for value in values]
    truths = [[word in TRUES for word in words]] if {*words} <= {*TRUES, *FALSES} else []
    return [*truths, [f" {value}" for value in values]]


def fingerprints(source: Source, labels: Any) -> list[str]:
    """A hash of a few rows and their labels, and then those that older checkpoints may hold for them.

    They are the same at any path and on any device.
    """
    last = min(len(source), _SAMPLED_ROWS) - 1 if source.access == "sequential" else len(source) - 1
    rows = np.unique(np.linspace(0, last, _SAMPLED_ROWS).astype(np.int64))
    features, column = source.read(rows, [(row, row + 1) for row in rows.tolist()])
    values = on_host(features).astype("<c16").tobytes()
    if (sampled := column if labels is None else taken(labels, rows)) is None:
        return [hashlib.sha256(values).hexdigest()]
    may_be_csv = labels is None and source.access == "sequential"
    forms = [sampled.tolist(), *(_former_labels(sampled) if may_be_csv else [])]
    return [hashlib.sha256(values + repr(form).encode()).hexdigest() for form in forms]
