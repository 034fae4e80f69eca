"""How a checkpoint knows its source."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp._inputs.sources import Source, on_host

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: Rows that tell one source from another.
_SAMPLED_ROWS = 8


def fingerprint(source: Source, labels: NDArray[Any] | None) -> str:
    """A hash of a few rows and their labels. It is the same at any path and on any device."""
    last = min(len(source), _SAMPLED_ROWS) - 1 if source.access == "sequential" else len(source) - 1
    rows = np.unique(np.linspace(0, last, _SAMPLED_ROWS).astype(np.int64))
    features, column = source.read(rows, [(row, row + 1) for row in rows.tolist()])
    digest = hashlib.sha256(on_host(features).astype("<c16").tobytes())
    if (sampled := column if labels is None else labels[rows]) is not None:
        digest.update(repr(sampled.tolist()).encode())
    return digest.hexdigest()
