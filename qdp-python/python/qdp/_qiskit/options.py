"""What the drop-ins have beyond their namesakes."""

import warnings
from typing import Any

from qdp._arguments import PRECISIONS, check_version, choice
from qdp._numpy_passes import checked_backend

_PICKLE_VERSION = 1


class Options:
    def _choose(self, precision: str, backend: str, primitive: tuple[str, object]) -> None:
        self._precision, self._backend = choice("precision", precision, PRECISIONS), checked_backend(backend)
        if primitive[1] is not None:
            warnings.warn(
                f"{primitive[0]} is not used: qdp simulates the circuit itself, without that one's shots or "
                "noise",
                UserWarning,
                stacklevel=3,
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        vars(self).update({name: value for name, value in state.items() if name != "version"})
