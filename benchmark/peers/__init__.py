"""The peers, each used through its public interface and in the fastest way that we know."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor


def bound(encode: Callable[[Any], Tensor], rows: Tensor) -> Callable[[], Tensor]:
    """A call with the rows in the first form that the peer takes. Converting them is not timed."""
    for form in (rows, rows.squeeze(1), rows.double()):
        try:
            encode(form)
        except (RuntimeError, TypeError, ValueError):
            continue
        return partial(encode, form)
    host = rows.cpu().numpy().astype(float if rows.is_floating_point() else int)
    return lambda: encode(host).to(rows.device)
