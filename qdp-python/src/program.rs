//! The core's programs, and data maps written in Python.

use std::sync::Arc;

use bytemuck::pod_collect_to_vec;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use qdp_core::{
    Complex64, DataMap, Definition, Error, Expressions, GateList, Method, Observables, PairTerms, Pairs,
    Pauli, Phases, Readout, Terms, Word,
};

use crate::callback;
use crate::errors::{detached, to_python};
use crate::fork::Held;

/// `map(features, width)` takes and gives the bytes of row-major doubles.
struct PythonMap(Held<Py<PyAny>>);

impl DataMap for PythonMap {
    fn angles(&self, features: &[f64], width: usize) -> qdp_core::Result<Vec<f64>> {
        callback::python(|py| {
            let angles = self.0.bind(py).call1((PyBytes::new(py, bytemuck::cast_slice(features)), width))?;
            Ok(pod_collect_to_vec(angles.cast::<PyBytes>()?.as_bytes()))
        })
    }
}

/// `"all"`, `"chain"`, `"ring"`, or a list of pairs.
fn pairs_of(pairs: &Bound<PyAny>) -> PyResult<Pairs> {
    Ok(match pairs.extract::<&str>() {
        Ok("all") => Pairs::All,
        Ok("chain") => Pairs::Chain,
        Ok("ring") => Pairs::Ring,
        _ => Pairs::List(pairs.extract()?),
    })
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Start(qdp_core::Start);

#[pymethods]
impl Start {
    #[staticmethod]
    fn zero(may_be_short: bool) -> Self {
        Self(qdp_core::Start::Zero { may_be_short })
    }

    #[staticmethod]
    fn one_hot(bits: bool) -> Self {
        Self(qdp_core::Start::OneHot { bits })
    }

    #[staticmethod]
    fn normalise(pad: Option<(f64, f64)>, tolerance: Option<f64>) -> Self {
        Self(qdp_core::Start::Normalise { pad: pad.map(|(re, im)| Complex64::new(re, im)), tolerance })
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Step(qdp_core::Step);

fn phase_step(scale: f64, single: [i32; 2], pairs: Option<PairTerms>, set: u32) -> Step {
    Step(qdp_core::Step::Phases(Phases { scale, single, pairs, set }))
}

#[pymethods]
impl Step {
    #[staticmethod]
    fn hadamards() -> Self {
        Self(qdp_core::Step::Hadamards)
    }

    #[staticmethod]
    fn rotations(axis: &str, scale: f64) -> PyResult<Self> {
        let axis = match axis {
            "X" => Pauli::X,
            "Y" => Pauli::Y,
            "Z" => Pauli::Z,
            _ => return Err(to_python(Error::invalid(format_args!("{axis:?} is no axis")))),
        };
        Ok(Self(qdp_core::Step::Rotations { axis, scale }))
    }

    #[staticmethod]
    fn phases(scale: f64, single: [i32; 2]) -> Self {
        phase_step(scale, single, None, 0)
    }

    /// `tables` are the bytes of the constants, the nodes, the matrices and the instructions.
    #[staticmethod]
    fn gates(qubits: u32, width: usize, features: u32, weights: u32, tables: [Bound<PyBytes>; 5]) -> Self {
        let [read_weights, constants, nodes, matrices, instructions] =
            tables.each_ref().map(|table| table.as_bytes());
        let (constants, nodes) = (pod_collect_to_vec(constants), pod_collect_to_vec(nodes));
        let (matrices, instructions) = (pod_collect_to_vec(matrices), pod_collect_to_vec(instructions));
        let expressions = Expressions {
            features,
            weights,
            read_weights: pod_collect_to_vec(read_weights),
            constants,
            nodes,
        };
        Self(qdp_core::Step::Gates(Arc::new(GateList { qubits, width, expressions, matrices, instructions })))
    }

    #[staticmethod]
    fn listed_phases(scale: f64, single: [i32; 2], pair: [i32; 3], set: u32) -> Self {
        phase_step(scale, single, Some(PairTerms { weights: pair, terms: Terms::Listed }), set)
    }

    #[staticmethod]
    fn derived_phases(
        scale: f64,
        single: [i32; 2],
        pair: [i32; 3],
        shift: f64,
        pairs: &Bound<PyAny>,
        option: String,
    ) -> PyResult<Self> {
        let terms = Terms::Derived { shift, pairs: pairs_of(pairs)?, option };
        Ok(phase_step(scale, single, Some(PairTerms { weights: pair, terms }), 0))
    }
}

#[pyclass(frozen, module = "qdp._native")]
pub struct Program(pub Method);

impl Program {
    fn changed(
        &self,
        change: impl FnOnce(&qdp_core::Program) -> qdp_core::Result<qdp_core::Program>,
    ) -> PyResult<Self> {
        let changed = match &self.0 {
            Method::Program(program) => change(program),
            Method::ByWidth(_) => Err(Error::invalid("the program has no width yet")),
        };
        changed.map(|program| Self(Arc::new(program).into())).map_err(to_python)
    }
}

#[pymethods]
impl Program {
    #[new]
    fn new(
        py: Python,
        name: String,
        start: &Start,
        steps: Vec<Bound<Step>>,
        is_big_endian: bool,
        features: Option<usize>,
        data_map: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let steps = steps.iter().map(|step| step.get().0.clone()).collect();
        let map = data_map.map(|map| Arc::new(PythonMap(Held::new(map))) as _);
        let definition = Definition { name, start: start.0, steps, is_big_endian, features, map };
        detached(py, || qdp_core::Program::new(definition)).map(|program| Self(Arc::new(program).into()))
    }

    /// Stands for the program that `fit(width, qubits)` gives.
    #[staticmethod]
    fn by_width(name: String, fit: Py<PyAny>) -> Self {
        let fit = Held::new(fit);
        let fit = move |width, qubits| {
            callback::python(|py| Ok(fit.bind(py).call1((width, qubits))?.cast::<Self>()?.get().0.clone()))
        };
        Self(Method::by_width(name, Box::new(fit)))
    }

    /// `weights` are the bytes of doubles.
    fn bind(&self, weights: &[u8]) -> PyResult<Self> {
        self.changed(|own| own.bind(pod_collect_to_vec(weights).into()))
    }

    /// Each term is the bits that its word flips, those that give its sign, and its coefficient.
    fn with_observables(&self, observables: Vec<Vec<(u64, u64, f64)>>) -> PyResult<Self> {
        let term = |&(flips, signs, coefficient): &_| (Word { flips, signs }, coefficient);
        let observables: Vec<_> = observables.iter().map(|terms| terms.iter().map(term).collect()).collect();
        self.changed(|own| own.with_readout(Readout::Expectations(Observables::new(&observables))))
    }

    fn with_marginal(&self, bits: Vec<u32>, is_matrix: bool) -> PyResult<Self> {
        self.changed(|own| own.with_readout(Readout::Reduced { bits, is_matrix }))
    }
}
