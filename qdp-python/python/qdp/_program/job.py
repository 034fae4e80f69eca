"""A job: a program at one row width, with any read-out. It is all that a back end needs besides rows and
weights."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from qdp._arguments import check_version
from qdp._cached import cached_property
from qdp._errors import InvalidInputError, UnsupportedTypeError
from qdp._program.expansion import expanded
from qdp._program.expressions import Graph, is_partial
from qdp._program.gates import GLOBAL_PHASE, WITHOUT_ANGLE, Gates, GateWriter
from qdp._program.program import Normalise, OneHot, Program, Zero
from qdp._program.readings import Marginal, Reading, Readout, Sums
from qdp._program.recognition import recognised

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TEXT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    width: int
    qubits: int
    #: Of one row's result.
    shape: tuple[int, ...]
    #: A program that has kernels of its own and gives the result, if there is one. Otherwise the gates are
    #: run.
    tuned: Program | None = None
    #: They act on |0…0⟩, unless the row is `given`.
    gates: Gates | None = None
    given: Normalise | None = None
    reading: Reading | None = None
    #: The program whose `host_angles` follow a row's own values, for the gates to read.
    mapped: Program | None = None
    #: Its rows are indices or bits, which have no gradient.
    is_discrete: bool = False
    #: The same job without weights, and their values.
    bound: tuple[Job, NDArray[Any]] | None = None
    #: What back ends have made of it.
    cache: dict[object, Any] = field(default_factory=dict, init=False)

    @cached_property
    def values(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_complex(self) -> bool:
        return self.reading is None or (isinstance(self.reading, Marginal) and self.reading.is_matrix)

    @cached_property
    def takes_complex(self) -> bool:
        if self.gates is None:
            return self.tuned is not None and isinstance(self.tuned.start, Normalise)
        return self.given is not None and not self.gates.features

    @cached_property
    def weights(self) -> int:
        """How many a call must give."""
        return 0 if self.gates is None or self.bound else self.gates.weights

    @cached_property
    def has_data_map(self) -> bool:
        return self.mapped is not None or (self.tuned is not None and self.tuned.data_map is not None)

    @cached_property
    def backward_needs_states(self) -> bool:
        return self.tuned is not None and self.tuned.backward_needs_states

    @cached_property
    def reads_whole_states(self) -> bool:
        return self.reading is not None and not self.has_product_gates

    @cached_property
    def has_product_gates(self) -> bool:
        return self.given is None and self.gates is not None and self.gates.is_product

    @cached_property
    def may_lack_a_state(self) -> bool:
        """Whether a row of finite values can be bad, other than by an overflow in sums and products."""
        if self.gates is None:
            return self.tuned is not None and not isinstance(self.tuned.start, Zero)
        checks_norm = self.given is not None and self.given.tolerance != math.inf
        return checks_norm or any(is_partial(self.gates.entries, entry) for entry in self.gates.entries)

    @cached_property
    def has_real_gates(self) -> bool:
        """Whether real rows give real states."""
        return (
            self.gates is not None
            and self.gates.is_real
            and not (self.given and self.given.pad and self.given.pad.imag)
        )

    def check_values(self, are_rows_complex: bool, are_weights_complex: bool = False) -> None:
        if are_rows_complex and not self.takes_complex:
            raise UnsupportedTypeError(
                f"{self.name} takes real values; only amplitude encoding takes complex ones, and gates after "
                "it may then use no features"
            )
        if are_weights_complex:
            raise UnsupportedTypeError("weights must be real, not complex")

    def check_weights(self, shape: tuple[int, ...] | None, rows: int) -> None:
        if shape is None and self.weights:
            raise InvalidInputError(
                f"the circuit has {self.weights} weights with no values; give circuit.bind(weights), or "
                "weights= where a call takes it"
            )
        if shape is not None and shape != (self.weights,) and shape != (rows, self.weights):
            raise InvalidInputError(
                f"{self.name} has {self.weights} weights, so weights must have the shape ({self.weights},) "
                f"or ({rows}, {self.weights}), not {tuple(shape)}"
            )

    @cached_property
    def unmapped(self) -> Job:
        """The job for rows that have the data map's angles already."""
        if self.mapped is None:
            return self
        bound = self.bound and (self.bound[0].unmapped, self.bound[1])
        return dataclasses.replace(
            self, width=self.width + self.mapped.host_angle_count(self.width), mapped=None, bound=bound
        )

    @cached_property
    def baked(self) -> Job:
        """The job with any bound weights as constants, so that a call uploads nothing."""
        if self.bound is None or self.gates is None:
            return dataclasses.replace(self)
        values = self.bound[1].tolist()
        entries = tuple(
            ("constant", values[entry[1]], 0) if entry[0] == "weight" else entry
            for entry in self.gates.entries
        )
        return dataclasses.replace(
            self, gates=dataclasses.replace(self.gates, weights=0, entries=entries), bound=None
        )

    @cached_property
    def text(self) -> str:
        """A built-in encoding's literal, or what `from_text` reads. It has no data map."""
        if self.tuned is not None and self.gates is None:
            return self.tuned.literal
        own = {
            name: getattr(self.baked, name)
            for name in ("name", "width", "shape", "gates", "given", "reading", "is_discrete")
        }
        return json.dumps({"version": _TEXT_VERSION, **own}, default=_as_plain, separators=(",", ":"))


def _as_plain(value: object) -> object:
    return {"complex": [value.real, value.imag]} if isinstance(value, complex) else vars(value)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _from_plain(fields: dict[str, Any]) -> object:
    if "complex" in fields:
        return complex(*fields["complex"])
    return {name: _tuples(value) for name, value in fields.items()}


def from_text(text: str) -> Job:
    own = json.loads(text, object_hook=_from_plain)
    check_version("circuit", own, _TEXT_VERSION)
    gates, given, reading = Gates(**own["gates"]), own["given"] and Normalise(**own["given"]), own["reading"]
    reading = reading and (Marginal if "bits" in reading else Sums)(**reading)
    tuned = None if given or reading else recognised(own["name"], gates, own["width"])
    return Job(
        own["name"],
        own["width"],
        gates.qubits,
        own["shape"],
        tuned,
        gates,
        given,
        reading,
        is_discrete=own["is_discrete"],
    )


def _restricted(gates: Gates, bits: tuple[int, ...]) -> Gates:
    """Those on some qubits of a product state. The others' angles stay as phases of zero, and so are
    checked."""
    writer, places = (
        GateWriter(Graph(gates.entries), gates.matrices),
        {bit: place for place, bit in enumerate(bits)},
    )
    for *same, argument, kind, target in gates.instructions:
        if target in places and kind != GLOBAL_PHASE:
            writer.instructions.append((0, 0, same[2], argument, kind, places[target]))
        elif kind not in WITHOUT_ANGLE:
            writer.phase(argument, 0.0, 0)
    return writer.finish(len(bits), gates.weights)


def _made(program: Program, readout: Readout | None, width: int, stated: int | None) -> Job:
    if program.bound is not None:
        unbound = job_for(program.bound[0], readout, width, stated)
        return dataclasses.replace(unbound, bound=(unbound, program.bound[1]))
    program = program.fitted(width, stated)
    name, qubits, is_discrete = (
        program.name,
        program.fit_qubits(width, stated),
        isinstance(program.start, OneHot),
    )
    # The copies keep a program and the jobs in its cache from making a cycle.
    if readout is None and program.gates is None and (program.data_map or not program.has_host_angles):
        return Job(name, width, qubits, (1 << qubits,), dataclasses.replace(program), is_discrete=is_discrete)
    gates, given = (
        expanded(program, qubits, width),
        program.start if isinstance(program.start, Normalise) else None,
    )
    mapped = dataclasses.replace(program, gates=None) if program.data_map else None
    if readout is None:
        tuned = None if given or mapped else recognised(name, gates, width)
        return Job(name, width, qubits, (1 << qubits,), tuned, gates, given, None, mapped, is_discrete)
    reading = readout._reading(program.bits(qubits))
    if isinstance(reading, Sums):
        shape = readout._shape(len(reading.observables))
    else:
        shape = readout._shape(1 << (len(reading.bits) << reading.is_matrix))
        if given is None and len(reading.bits) < qubits and gates.is_product:
            gates, reading = (
                _restricted(gates, reading.bits),
                Marginal(tuple(range(len(reading.bits))), reading.is_matrix),
            )
    return Job(name, width, gates.qubits, shape, None, gates, given, reading, mapped, is_discrete)


def job_for(program: Program, readout: Readout | None, width: int, stated: int | None) -> Job:
    """Without a read-out it gives the states."""
    key = readout and readout._literal, width, stated
    found: Job | None = program.kept(key)
    return found or program.keep(key, _made(program, readout, width, stated))
