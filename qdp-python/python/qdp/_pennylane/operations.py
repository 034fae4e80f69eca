"""Which operations become our gates, and what tells one from another."""

from __future__ import annotations

import cmath
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml

from qdp._circuit.builder import Builder
from qdp._circuit.unitary import MAX_UNITARY_QUBITS
from qdp._pennylane.gates import add_evolution, add_operation, add_wrapped

#: Those that are traced with symbols, and the axes of each parameter without broadcasting. All that such an
#: operation does follows from its class, wires, hyperparameters and parameters.
_GATES: dict[type, tuple[int, ...]] = {
    **dict.fromkeys([qml.H, qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SX, qml.SWAP, qml.Identity], ()),
    **dict.fromkeys([qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.U1, qml.GlobalPhase], (0,)),
    **dict.fromkeys([qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.IsingXY, qml.MultiRZ, qml.PauliRot], (0,)),
    **dict.fromkeys([qml.SingleExcitation, qml.DoubleExcitation], (0,)),
    **dict.fromkeys([qml.Rot, qml.U3], (0, 0, 0)),
}
_TRACED: dict[type, tuple[int, ...]] = {
    **_GATES,
    qml.Barrier: (),
    **dict.fromkeys([qml.FermionicSingleExcitation, qml.FermionicDoubleExcitation], (0,)),
    **dict.fromkeys([qml.AngleEmbedding, qml.IQPEmbedding, qml.AllSinglesDoubles], (1,)),
    **dict.fromkeys(
        [qml.BasicEntanglerLayers, qml.RandomLayers, qml.kUpCCGSD, qml.ParticleConservingU2], (2,)
    ),
    **dict.fromkeys([qml.StronglyEntanglingLayers, qml.GateFabric], (3,)),
    qml.QAOAEmbedding: (1, 2),
    qml.SimplifiedTwoDesign: (1, 3),
}
#: Their first wires are the controls, which must be one.
_CONTROLLED: dict[type, tuple[int, ...]] = {
    **dict.fromkeys([qml.CNOT, qml.CY, qml.CZ, qml.CH, qml.Toffoli, qml.CCZ, qml.CSWAP], ()),
    **dict.fromkeys([qml.CRX, qml.CRY, qml.CRZ, qml.ControlledPhaseShift], (0,)),
}
#: What a template may be told to use.
_PARTS = {*_TRACED, *_CONTROLLED, qml.ISWAP}
#: Their matrices may be computed in a framework.
_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary)
#: A matrix that is further from a unitary one than the first is taken element by element. One that is further
#: than the second is left to PennyLane, since a gradient would have to undo it.
_UNITARY_TOLERANCE, _INVERTIBLE_TOLERANCE = 1e-12, 1e-2

#: Takes a circuit, a symbol or an array of them for each value, and controls.
Writer: TypeAlias = Callable[[Builder, list[Any], Sequence[Any]], object]


class Native(NamedTuple):
    #: Equal only for operations that do the same with the same values.
    key: Any
    wires: tuple[Hashable, ...]
    #: Real numbers or arrays of them, which are inputs of the circuit, and the axes of each without
    #: broadcasting.
    values: Sequence[Any]
    axes: tuple[int, ...]
    write: Writer


def is_constant(value: Any) -> bool:
    """Any other may be traced, or have a gradient."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype != object
    return isinstance(value, numbers.Number)


@functools.cache
def _is_real_type(dtype: Any) -> bool:
    return not ("complex" in str(dtype) or dtype in (object, list, tuple))


def is_real(value: Any) -> bool:
    """An array of objects is not: it comes from a list of a framework's own scalars."""
    return _is_real_type(value.dtype if hasattr(value, "dtype") else value.__class__)


def _frozen(option: Any) -> Hashable:
    """Raises `TypeError` for one that may hide what it does."""
    if (
        type(option) is int
        or isinstance(option, str | numbers.Number | None)
        or (isinstance(option, type) and option in _PARTS)
    ):
        return option
    if isinstance(option, np.ndarray):
        return _frozen(option.tolist())
    if isinstance(option, Iterable):
        return tuple(map(_frozen, option))
    raise TypeError


def _is_wrapper(operation: Any) -> bool:
    is_pennylanes = type(operation).__module__.startswith("pennylane.")
    return is_pennylanes and isinstance(operation, qml.ops.Controlled | qml.ops.Adjoint)


def _has_only_angles(operation: Any) -> bool:
    while _is_wrapper(operation):
        operation = operation.base
    if isinstance(operation, qml.ops.Prod):
        return True
    is_plain = (
        not isinstance(operation, qml.ops.SymbolicOp | qml.ops.CompositeOp) and type(operation) not in _GATES
    )
    return is_plain and all(map(is_real, operation.data)) and not any(operation.ndim_params)


def _write_traced(
    operation: Any, constants: Sequence[Any], circuit: Builder, symbols: list[Any], controls: Sequence[Any]
) -> None:
    bound = qml.ops.functions.bind_new_parameters(operation, [*constants, *symbols]) if symbols else operation
    add_operation(circuit, bound, controls)


def _traced(operation: Any, wires: Any, options: Hashable, axes: tuple[int, ...]) -> Native | None:
    """Its last parameters have these axes. Any others must be in the options."""
    data = operation.data
    constants, values = data[: len(data) - len(axes)], data[len(data) - len(axes) :]
    write = functools.partial(_write_traced, operation, constants)
    return (
        Native((type(operation), wires, options), wires, values, axes, write)
        if all(map(is_real, values))
        else None
    )


def _terms(operator: Any) -> tuple[Any, ...] | None:
    """Of a sum of Pauli words with constant, real coefficients, in their order."""
    sentence = operator.pauli_rep
    if sentence is None or not all(map(is_constant, itertools.chain(operator.data, sentence.values()))):
        return None
    if any(getattr(value, "ndim", 0) or complex(value).imag for value in sentence.values()):
        return None
    return tuple((word, complex(value).real) for word, value in sentence.items())


def _evolution(operation: Any) -> Native | None:
    """Of an operation whose last parameter is a time, and whose Hamiltonian is constant."""
    wires, time = operation.wires.labels, operation.data[-1]
    if type(operation) is qml.TrotterProduct:
        options = operation.hyperparameters
        parts = tuple(map(_terms, options["base"].operands))
        are_words = all(each is not None and len(each) == 1 for each in parts)
        return _traced(operation, wires, (parts, options["n"], options["order"]), (0,)) if are_words else None
    is_product = type(operation) is qml.ApproxTimeEvolution
    generator = operation.hyperparameters["hamiltonian"] if is_product else operation.base
    if (terms := _terms(generator)) is None or not is_real(time):
        return None
    if is_product:
        return _traced(operation, wires, (terms, operation.hyperparameters["n"]), (0,))
    # Terms that do not commute are diagonalised, which is worth it only if the time will need a gradient.
    if (len(wires) > MAX_UNITARY_QUBITS or is_constant(time)) and not _commute(
        tuple(word for word, _ in terms)
    ):
        return None
    return Native(
        (type(operation), wires, terms),
        wires,
        [time],
        (0,),
        lambda circuit, symbols, controls: add_evolution(circuit, generator, -symbols[0], controls),
    )


@functools.lru_cache(maxsize=256)
def _commute(words: tuple[Any, ...]) -> bool:
    return all(a.commutes_with(b) for a, b in itertools.combinations(words, 2))


def _write_euler(wires: Any, circuit: Builder, symbols: list[Any], controls: Sequence[Any]) -> None:
    circuit._add("u", symbols[:3], wires, controls)._add("global_phase", symbols[3:], (), controls)


def _euler_angles(matrix: Any) -> list[float]:
    """Those of `u`, and a global phase."""
    (a, b), (c, d) = matrix.tolist()
    half = cmath.phase(a * d - b * c) / 2
    top, bottom = cmath.phase(a) - half, cmath.phase(c) - half
    return [2 * math.atan2(abs(c), abs(a)), bottom - top, -bottom - top, half + top]


def _write_elements(wires: Any, circuit: Builder, symbols: list[Any], controls: Sequence[Any]) -> None:
    [own] = symbols
    parts = own if own.ndim == 3 else np.stack([own, np.zeros(own.shape)], -1)
    circuit._add("unitary", parts.ravel().tolist(), wires, controls)


def _with_matrix(operation: Any, wires: Any, most: int) -> Native | None:
    """The matrix is an input, unless the operation has no parameters. `most` is as for `native`."""
    matrix = operation.data[0] if type(operation) is qml.QubitUnitary else operation.matrix()
    is_plain = is_constant(matrix)
    if not is_plain and (
        isinstance(matrix, np.ndarray | list | tuple) or qml.math.get_interface(matrix) == "scipy"
    ):
        return None
    if is_plain or not qml.math.is_abstract(matrix):
        # A matrix that a framework differentiates may refuse to become a NumPy array.
        values = np.asarray(matrix, complex) if is_plain else qml.math.detach(matrix)
        identity = np.eye(values.shape[-1])
        identity = identity if is_constant(values) else qml.math.convert_like(identity, values)
        off = abs(values @ values.conj().mT - identity).max()
        if not off < _INVERTIBLE_TOLERANCE:
            return None
        if off < _UNITARY_TOLERANCE and is_plain and values.ndim == 2:
            if not operation.data or (most < MAX_UNITARY_QUBITS and len(wires) > 1):
                return Native(
                    (wires, values.tobytes()),
                    wires,
                    (),
                    (),
                    lambda circuit, _, own: circuit.unitary(values, wires, controls=own),
                )
            if len(wires) == 1:  # As angles, it fuses with its neighbours.
                return Native(
                    ("angles", wires),
                    wires,
                    _euler_angles(values),
                    (0,) * 4,
                    functools.partial(_write_euler, wires),
                )
    if len(wires) > most:
        return None
    if (axes := 3 - is_real(matrix)) == 3:
        if is_plain:
            matrix = np.ascontiguousarray(values)[..., None].view(float)
        else:
            matrix = qml.math.stack([qml.math.real(matrix), qml.math.imag(matrix)], axis=-1)
    return Native(("elements", wires), wires, [matrix], (axes,), functools.partial(_write_elements, wires))


def _wrapped(operation: Any, most: int) -> Native | None:
    is_barred = most < MAX_UNITARY_QUBITS and isinstance(operation, qml.ops.Controlled)
    if (base := native(operation.base, 0 if is_barred else most)) is None:
        return None
    wires, values = (
        tuple(getattr(operation, "control_wires", ())),
        tuple(getattr(operation, "control_values", ())),
    )

    def write(circuit: Builder, symbols: list[Any], controls: Sequence[Any]) -> None:
        add_wrapped(circuit, operation, controls, functools.partial(base.write, circuit, symbols))

    key = isinstance(operation, qml.ops.Adjoint), wires, values, base.key
    return Native(key, wires + base.wires, base.values, base.axes, write)


def native(operation: Any, most: int = MAX_UNITARY_QUBITS) -> Native | None:
    """A matrix that is an input can have `most` wires. Mixed states take fewer, and with no controls."""
    kind = type(operation)
    if (axes := _CONTROLLED.get(kind)) is not None:
        return _traced(operation, operation.control_wires.labels + operation.base.wires.labels, (), axes)
    if (axes := (operation.data[0].ndim,) if kind is qml.UCCSD else _TRACED.get(kind)) is not None:
        options = operation.hyperparameters
        try:
            frozen = tuple(map(_frozen, options.values())) if options else ()
        except TypeError:
            return None
        return (
            None
            if options.get("seed", 0) is None
            else _traced(operation, operation.wires.labels, frozen, axes)
        )
    if _is_wrapper(operation):
        return _wrapped(operation, most)
    if kind in (qml.ops.Evolution, qml.TrotterProduct, qml.ApproxTimeEvolution) and (
        own := _evolution(operation)
    ):
        return own
    # Angles are left to a decomposition, whose gates fuse.
    data, wires = operation.data, operation.wires.labels
    is_fixed = not data or (all(map(is_constant, data)) and not _has_only_angles(operation))
    if (is_fixed or kind in _MATRICES) and 0 < len(wires) <= MAX_UNITARY_QUBITS and operation.has_matrix:
        return _with_matrix(operation, wires, most)
    return None


def _decomposes(operation: Any) -> bool:
    """Some decompositions cannot take a broadcast parameter, although the matrix can."""
    try:
        with qml.QueuingManager.stop_recording():
            return bool(
                operation.has_decomposition and (not operation.batch_size or operation.decomposition())
            )
    except (ValueError, TypeError, RuntimeError):
        return False


def is_accepted(operation: Any, has_matrix_form: Any, most: int = MAX_UNITARY_QUBITS) -> bool:
    """Whether it needs no decomposition. `has_matrix_form` tells whether PennyLane could apply it to a
    state."""
    if isinstance(operation, qml.operation.Channel):
        return bool(has_matrix_form(operation))
    is_known = (
        type(operation) in _GATES or type(operation) in _CONTROLLED or type(operation) is qml.QubitUnitary
    )
    if is_known or native(operation, most) is not None or isinstance(operation, qml.Snapshot):
        return True
    return bool(has_matrix_form(operation)) and not (_has_only_angles(operation) and _decomposes(operation))
