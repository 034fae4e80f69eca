"""An executable: a program at one row width, with any read-out. Every front end runs circuits through one."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp import _methods
from qdp._arguments import MAX_STATE_QUBITS
from qdp._cached import cached_property
from qdp._circuit import text
from qdp._circuit.channels import strengths
from qdp._circuit.data_maps import host_angles
from qdp._circuit.expressions import is_partial
from qdp._circuit.measurements import (
    Coefficients,
    Estimate,
    Marginal,
    Measurement,
    Outcomes,
    Readout,
    Sites,
    Sums,
)
from qdp._circuit.operations import CHANNELS, MAX_GATES
from qdp._circuit.program import Derivative, Program
from qdp._circuit.steps import Hadamards, Normalise, Zero
from qdp._errors import InvalidInputError, OutOfMemoryError, UnsupportedTypeError
from qdp._extension import host_bytes, native

if TYPE_CHECKING:
    from numpy.typing import NDArray


#: The most that a call keeps of its states for the backward pass.
KEPT_BYTES = 256 << 20
#: About so many gates make the phase of a pair of qubits.
_GATES_OF_A_PAIR = 5


def _compiled(program: Program, measurement: Measurement | None) -> native.Program:
    """The core's object refers to the program, so that must not be one that keeps the object."""
    is_alone = program.qubits is None

    def angles(raw: bytes, width: int) -> bytes:
        rows = np.frombuffer(raw).reshape(-1, width)
        return (
            host_angles(program, rows) if is_alone else np.hstack([rows, host_angles(program, rows)])
        ).tobytes()

    is_mapped = program.has_host_angles if is_alone else program.data_map is not None
    return native.Program(text.written(program, measurement), angles if is_mapped else None)


def for_any_width(program: Program) -> native.Program:
    """The core's form of one that `fits_any_width`, for rows that have not been opened yet."""
    found: native.Program | None = program.cache.get(None)
    return found or program.keep(None, _compiled(dataclasses.replace(program), None))


@dataclass(frozen=True, eq=False)
class Executable:
    """It is checked when it is made, and the core compiles it when it first runs there."""

    #: It has no qubit count if it is a built-in encoding that runs on kernels of its own.
    program: Program
    width: int
    #: A derivative has one more for each order.
    qubits: int
    #: Without one, the results are the states.
    measurement: Measurement | None = None
    readout: Readout | None = None
    #: The same executable without weights, and their values.
    bound: tuple[Executable, NDArray[Any]] | None = None

    @cached_property
    def core(self) -> native.Program:
        if self.bound is not None:
            return self.bound[0].core.bind(self.bound[1].tobytes())
        return _compiled(self.program, self.measurement)

    @cached_property
    def stated(self) -> int | None:
        """The qubit count that the core must be told."""
        return self.qubits if self.program.qubits is None else None

    @cached_property
    def options(self) -> tuple[native.Program, int | None, None]:
        """For an engine's call on plain rows."""
        return self.core, self.stated, None

    @cached_property
    def text(self) -> str:
        """What `from_text` reads. It cannot hold a data map."""
        return text.written(self.with_constants.program, self.measurement)

    @cached_property
    def with_constants(self) -> Executable:
        """The same with any bound weights as constants, so that a call uploads nothing."""
        program = self.program if self.bound is None else self.program.with_constants(self.bound[1])
        return dataclasses.replace(self, program=program, bound=None)

    @cached_property
    def without_data_map(self) -> Executable:
        """The same for rows that go on with the program's `host_angles`."""
        if self.bound is not None:
            unbound = self.bound[0].without_data_map
            return dataclasses.replace(unbound, bound=(unbound, self.bound[1]))
        program = text.read(native.Program.expanded(text.written(self.program), True))[0]
        return dataclasses.replace(self, program=program, width=program.features or 0)

    def derivative(self, by_features: bool, by_weights: bool) -> Executable:
        """The rows and the weights of this one go on with the direction, as far as it has one."""
        own, key = self.with_constants if self.bound else self, Derivative(by_features, by_weights)
        if key not in own._derivatives:
            if own.qubits == MAX_STATE_QUBITS and own.measurement is None:
                raise InvalidInputError(
                    f"each order of a derivative takes a qubit, and {MAX_STATE_QUBITS} are the most"
                )
            size = {} if own.stated is None else {"qubits": own.qubits, "features": own.width}
            program = dataclasses.replace(own.program, derivatives=(*own.program.derivatives, key), **size)  # type: ignore[arg-type]
            own._derivatives[key] = Executable(
                program, own.width << by_features, own.qubits + 1, own.measurement
            )
        return own._derivatives[key]

    @cached_property
    def _derivatives(self) -> dict[Derivative, Executable]:
        return {}

    @cached_property
    def on_amplitudes(self) -> tuple[Executable, int]:
        """Of one that starts from amplitudes, the same for rows that are its first state. So many of the
        features follow its weights, for the gates that read them."""
        own = self.with_constants.program if self.bound else self.program
        read = max((number + 1 for name, number, _ in own.entries if name == "feature"), default=0)
        entries = [
            ("weight", own.weight_count + each[1], 0) if each[0] == "feature" else each
            for each in own.entries
        ]
        qubits = self.qubits - len(own.derivatives)
        program = dataclasses.replace(
            own,
            start=Normalise(None, math.inf),
            qubits=qubits,
            features=1 << qubits,
            weight_count=own.weight_count + read,
            entries=tuple(entries),
        )
        return Executable(program, 1 << self.qubits, self.qubits, self.measurement), read

    @property
    def name(self) -> str:
        return self.program.name

    @cached_property
    def values(self) -> int:
        """In one row's result."""
        own = self.measurement
        if isinstance(own, Estimate) and isinstance(own.of, Outcomes) and not own.of.are_counted:
            return own.shots
        if isinstance(own := own.of if isinstance(own, Estimate) else own, Sums):
            return len(own.observables)
        if isinstance(own, Outcomes):
            return 1 << len(own.qubits)
        if isinstance(own, Sites):
            return 2 * own.bond**2 * self.qubits
        if isinstance(own, Coefficients):
            return 1 << 2 * (self.program.qubits or 0)
        return 1 << (self.qubits if own is None else len(own.qubits) << own.is_matrix)

    @cached_property
    def has_shots(self) -> bool:
        return isinstance(self.measurement, Estimate)

    @cached_property
    def is_whole(self) -> bool:
        """Whether its result is of int64, and has −1 for a bad row."""
        return isinstance(self.measurement, Estimate) and isinstance(self.measurement.of, Outcomes)

    @cached_property
    def without_shots(self) -> Executable:
        """Of one with shots, the one that gives its derivatives."""
        assert isinstance(self.measurement, Estimate)
        bound = self.bound and (self.bound[0].without_shots, self.bound[1])
        return dataclasses.replace(self, measurement=self.measurement.of, bound=bound)

    def seeded(self, seed: int, first_row: int = 0) -> tuple[native.Program, int | None, None]:
        """As `options`, for shots. A row's draws depend on the seed and on its number."""
        return self.core.seeded(seed, first_row), self.stated, None

    @cached_property
    def is_mixed(self) -> bool:
        """Whether it works on density matrices."""
        return self.program.is_noisy or self.measurement == Coefficients()

    @cached_property
    def state_bits(self) -> int:
        """A row's whole state has 2 to this power values."""
        return self.qubits + self.is_mixed * ((self.program.qubits or 0) + 2 * self.program.ancillas)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.values,) if self.readout is None else self.readout._shape(self.values)

    @cached_property
    def weights(self) -> int:
        """How many a call must give."""
        return (
            0
            if self.bound
            else self.program.weight_count << sum(each.by_weights for each in self.program.derivatives)
        )

    @cached_property
    def is_complex(self) -> bool:
        own = self.measurement
        return isinstance(own, Sites | None) or (isinstance(own, Marginal) and own.is_matrix)

    @cached_property
    def takes_complex(self) -> bool:
        own = self.program
        return isinstance(own.start, Normalise) and all(entry[0] != "feature" for entry in own.entries)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether its rows are indices or bits, which have no gradient."""
        return _methods.is_discrete(self.program)

    @cached_property
    def has_data_map(self) -> bool:
        return self.program.data_map is not None

    @cached_property
    def backward_needs_states(self) -> bool:
        return self.measurement is None and self.core.backward_needs_states

    @cached_property
    def is_product(self) -> bool:
        """Whether each gate acts on one qubit alone."""
        own = self.program
        return not (
            isinstance(own.start, Normalise)
            or own.derivatives
            or self.is_mixed
            or any(layer.scale and layer.pairs and layer.pairs.listed(self.qubits) for layer in own.layers)
            or any(len(each.qubits) > 1 or each.controls for each in own.operations)
        )

    @cached_property
    def gains_from_states(self) -> bool:
        """Whether it has a read-out whose backward pass saves a fifth of a step if its states are kept. Light
        cones and sweeps have none."""
        return (
            self.measurement is not None and not self.is_product and self.core.state_bits == self.state_bits
        )

    @cached_property
    def is_real(self) -> bool:
        """Whether real rows give real states."""
        own = self.program
        return (
            not (isinstance(own.start, Normalise) and own.start.pad and own.start.pad.imag)
            and all(step == Hadamards() or getattr(step, "axis", "") == "Y" for step in own.steps)
            and all(each.is_real for each in own.operations)
        )

    @cached_property
    def bond(self) -> int | None:
        """That of its states as matrix product states, unless a kernel matrix is less work on whole ones."""
        return native.Program.bond(text.written(self.program), self.has_data_map)

    @cached_property
    def may_lack_a_state(self) -> bool:
        """Whether a row of finite values can be bad, other than by an overflow in sums and products."""
        start, entries = self.program.start, self.program.entries
        takes_any = isinstance(start, Zero) or getattr(start, "tolerance", None) == math.inf
        channels = (each for each in self.program.operations if self.is_mixed and each.name in CHANNELS)
        return (
            not takes_any
            or any(is_partial(entries, entry) for entry in entries)
            or any(math.isnan(value) for each in channels for value in strengths(each, entries))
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


def check_samples(executable: Executable, rows: int) -> None:
    """Before any work, for a result on the host."""
    if executable.is_whole and (size := 8 * rows * executable.values) > 1 << 26 and size > host_bytes():
        raise OutOfMemoryError(
            f"the samples need {size} bytes of {host_bytes()}; give fewer shots or rows, or read "
            "Probabilities"
        )


def _held(executable: Executable) -> Executable:
    """Refuses one that no method can hold, before any framework makes room for its result."""
    own, name, qubits = executable.program, executable.name, executable.qubits
    if qubits > MAX_STATE_QUBITS and (own.takes_indices or isinstance(own.start, Normalise)):
        raise InvalidInputError(f"num_qubits must be from 1 to {MAX_STATE_QUBITS} for {name}, not {qubits}")
    if executable.state_bits > MAX_STATE_QUBITS:
        _ = executable.core
    return executable


def _fit_qubits(program: Program, width: int, stated: int | None, is_whole: bool) -> int:
    qubits, pairs = program.fit_qubits(width, stated, is_whole), 0
    for layer in program.layers:  # They refuse a qubit that there is not.
        layer.counts(qubits)
        pairs += len(layer.pairs.listed(qubits)) * program.steps.count(layer) if layer.pairs else 0
    if qubits > MAX_STATE_QUBITS and _GATES_OF_A_PAIR * pairs > MAX_GATES:  # Planning would take seconds.
        raise OutOfMemoryError(
            f"no exact method can hold {program.name}: it joins pairs {pairs:,} times, in more than "
            f"{MAX_GATES:,} gates, and a state of its {qubits} qubits needs 2^{qubits + 3} bytes or more; "
            "join only neighbours"
        )
    return qubits


def _made(program: Program, readout: Readout | None, width: int, stated: int | None) -> Executable:
    if program.bound is not None:
        unbound = executable_for(program.bound[0], readout, width, stated)
        return dataclasses.replace(unbound, bound=(unbound, program.bound[1]))
    if readout is None and program.is_noisy:
        raise InvalidInputError(
            f"{program.name} has noise, so it has no state vector; measure qdp.readouts.DensityMatrix or "
            "another read-out"
        )
    program = program.fitted(width, stated)
    qubits = _fit_qubits(program, width, stated, readout is None)
    # The kernels of a built-in encoding have no gradient for angles that Python works out.
    is_alone = readout is None and not program.has_gates and (program.data_map or not program.has_host_angles)
    # It is a copy, so that a program and the executables in its cache make no cycle.
    own = (
        dataclasses.replace(program)
        if is_alone
        else dataclasses.replace(program, qubits=qubits, features=width)
    )
    measurement = None if readout is None else readout._measurement(qubits)
    if isinstance(measurement, Outcomes):
        raise InvalidInputError("Samples are the outcomes of shots; give shots")
    return _held(Executable(own, width, qubits, measurement, readout))


def executable_for(program: Program, readout: Readout | None, width: int, stated: int | None) -> Executable:
    """Without a read-out it gives the states."""
    key = readout and readout._literal, width, stated
    found: Executable | None = program.kept(key)
    return found or program.keep(key, _made(program, readout, width, stated))


def outline_for(program: Program, width: int, stated: int | None) -> Executable:
    """One that tells what the states are like, and is never run. They need not fit anywhere."""
    program, key = program if program.bound is None else program.bound[0], ("outline", width, stated)
    if (found := program.kept(key)) is None:
        fitted = program.fitted(width, stated)
        qubits = _fit_qubits(fitted, width, stated, False)
        found = program.keep(
            key, Executable(dataclasses.replace(fitted, qubits=qubits, features=width), width, qubits)
        )
    return found  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def from_text(stored: str, width: int, qubits: int | None) -> Executable:
    """Graphs of version 1 hold a built-in encoding as its name or its arguments."""
    if not stored.startswith("{"):
        return executable_for(_methods.program_of(_methods.from_stamp(stored)), None, width, qubits)
    program, measurement = text.read(stored)
    if program.derivatives:
        return Executable(program, width, (program.qubits or 0) + len(program.derivatives), measurement)
    return Executable(program, width, program.fit_qubits(width, qubits), measurement)
