"""The suites, by name. Each lists its cases for a set-up."""

from collections.abc import Callable, Iterator

from benchmark.model import Case, Setup
from benchmark.suites import (
    circuits,
    derivatives,
    drop_ins,
    first_steps,
    kernels,
    loading,
    noise,
    pages,
    resident,
    shapes,
    shots,
    training,
    wide,
)

SUITES: dict[str, Callable[[Setup], Iterator[Case]]] = {
    "complex64": resident.single,
    "complex128": resident.double,
    "feature-maps": resident.feature_maps,
    "small-batches": resident.small_batches,
    "tensor-cores": resident.tensor_cores,
    "pages": pages.whole_states,
    "loading": loading.sources,
    "end-to-end": loading.end_to_end,
    "loader": training.loaders,
    "gradients": training.gradients,
    "circuits": circuits.forward,
    "spelled-out": circuits.spelled_out,
    "steps": circuits.steps,
    "shapes": shapes.steps,
    "first-steps": first_steps.cases,
    "derivatives": derivatives.cases,
    "noise": noise.cases,
    "shots": shots.cases,
    "wide": wide.cases,
    "kernels": kernels.gram_matrices,
    "pennylane": drop_ins.for_pennylane,
    "programs": drop_ins.real_programs,
    "qiskit": drop_ins.for_qiskit,
}
