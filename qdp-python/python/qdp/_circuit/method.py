"""What the objects that can be an `encoding_method` have in common."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING

from qdp._circuit.program import Program
from qdp._weak import tied

_serials = itertools.count()
_registered: dict[str, weakref.ref[Method]] = {}


class Method:
    #: A short text that changes whenever the program does. A compiler's graph holds it in place of the
    #: object.
    _stamp: str

    if TYPE_CHECKING:

        @property
        def _program(self) -> Program: ...

    def _register(self) -> str:
        """A text by which `registered` finds this object while it lives."""
        serial = f"#{next(_serials)}"
        _registered[serial] = tied(self, _registered, serial)
        return serial


def registered(stamp: str) -> Method | None:
    """Whatever follows a space in the stamp is left out."""
    found = _registered.get(stamp.partition(" ")[0])
    return None if found is None else found()
