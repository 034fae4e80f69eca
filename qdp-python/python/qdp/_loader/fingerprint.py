"""How a checkpoint knows its source."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._inputs.csv.layout import FALSES, TRUES
from qdp._inputs.sources import Source
from qdp._inputs.tensors import on_host
from qdp._loader.labels import taken

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Rows that tell one source from another.
_SAMPLED_ROWS = 8
#: A random flip leaves them all as they were in one read of 256.
_REREADS = 3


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
    blocks = [(row, row + 1) for row in rows.tolist()]
    features, column = source.read(rows, blocks)
    values = on_host(features).astype("<c16").tobytes()
    sampled = column if labels is None else taken(labels, rows)
    if source.may_vary:  # Rows that do are known only by their width and their labels.
        labelled = b"" if sampled is None else repr(sampled.tolist()).encode()
        steady, varying = (
            hashlib.sha256(part + labelled).hexdigest() for part in (values, repr(features.shape).encode())
        )
        again = (source.read(rows, blocks)[0] for _ in range(_REREADS))
        return [steady, varying] if all(np.array_equal(features, own, True) for own in again) else [varying]
    if sampled is None:
        return [hashlib.sha256(values).hexdigest()]
    may_be_csv = labels is None and source.access == "sequential"
    forms = [sampled.tolist(), *(_former_labels(sampled) if may_be_csv else [])]
    return [hashlib.sha256(values + repr(form).encode()).hexdigest() for form in forms]
