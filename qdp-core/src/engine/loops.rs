//! Each family's CPU loops against gate-by-gate arithmetic. These also run under an emulator, for other
//! processors' vectors.

use std::sync::Arc;

use bytemuck::cast_slice;
use num_complex::Complex64;

use super::Engine;
use super::request::{Request, Settings};
use crate::backend::{Backward, Features, Gram};
use crate::base::dtype::{Dtype, Precision};
use crate::circuit::Circuit;
use crate::circuit::encoding::{Pairs, Pauli, Start};
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::operation::{Gate, Operation};
use crate::io::data::Data;
use crate::memory::array::{Array, Device, row_major};
use crate::memory::state::State;
use crate::program::Program;
use crate::program::definition::{Definition, PairTerms, Phases, Step};
use crate::program::family::Terms;
use crate::program::gates::list::Matrix;

const ROWS: usize = 19;
const PRECISIONS: [(Precision, f64); 2] = [(Precision::F32, 1e-5), (Precision::F64, 1e-11)];

fn values(count: usize) -> Vec<f64> {
    (0..count).map(|at| f64::from((0.7 * (at * at % 1009) as f32 + 0.3).sin())).collect()
}

fn apply(state: &mut [Complex64], [a, b, c, d]: Matrix, target: usize, controls: usize) {
    for low in (0..state.len()).filter(|low| low >> target & 1 == 0 && low & controls == controls) {
        let (x, y) = (state[low], state[low | 1 << target]);
        (state[low], state[low | 1 << target]) = (a * x + b * y, c * x + d * y);
    }
}

fn rotation(axis: Pauli, half: f64) -> Matrix {
    let (sin, cos, zero) = (Complex64::from(half.sin()), Complex64::from(half.cos()), Complex64::ZERO);
    match axis {
        Pauli::X => [cos, -Complex64::I * sin, -Complex64::I * sin, cos],
        Pauli::Y => [cos, -sin, sin, cos],
        Pauli::Z => [Complex64::cis(-half), zero, zero, Complex64::cis(half)],
    }
}

fn oracle(steps: &[Step], row: &[f64]) -> Vec<Complex64> {
    if steps.is_empty() {
        let norm = row.iter().map(|x| x * x).sum::<f64>().sqrt();
        return row.iter().map(|x| (x / norm).into()).collect();
    }
    let mut state = vec![Complex64::ZERO; 1 << row.len()];
    state[0] = Complex64::ONE;
    let half = Complex64::from(0.5_f64.sqrt());
    for step in steps {
        match step {
            Step::Hadamards => {
                (0..row.len()).for_each(|k| apply(&mut state, [half, half, half, -half], k, 0))
            }
            Step::Rotations { axis, .. } => {
                for (k, angle) in row.iter().enumerate() {
                    apply(&mut state, rotation(*axis, angle / 2.0), k, 0);
                    if is_circuit(steps) {
                        apply(
                            &mut state,
                            [0.0, 1.0, 1.0, 0.0].map(Complex64::from),
                            (k + 1) % row.len(),
                            1 << k,
                        );
                    }
                }
            }
            Step::Phases(_) => {
                let phase = |angle| [Complex64::ONE, Complex64::ZERO, Complex64::ZERO, Complex64::cis(angle)];
                (0..row.len()).for_each(|k| apply(&mut state, phase(row[k]), k, 0));
                (1..row.len()).for_each(|k| apply(&mut state, phase(row[k - 1] * row[k]), k, 1 << (k - 1)));
            }
        }
    }
    state
}

/// The steps of each family, and its row width.
fn families(qubits: u32) -> [(Vec<Step>, usize); 4] {
    let terms = Terms::Derived { shift: 0.0, pairs: Pairs::Chain, option: String::new() };
    let pairs = Some(PairTerms { weights: [0, 0, 1], terms });
    let phases = Step::Phases(Phases { scale: 1.0, single: [0, 1], pairs, set: 0 });
    let rotations = |axis| Step::Rotations { axis, scale: 1.0 };
    [
        (Vec::new(), 1 << qubits),
        (vec![rotations(Pauli::Y)], qubits as usize),
        (vec![Step::Hadamards, phases.clone(), Step::Hadamards, phases], qubits as usize),
        ([Pauli::X, Pauli::Y, Pauli::X].map(rotations).into(), qubits as usize),
    ]
}

/// Several layers of rotations stand for a circuit, in which a CNOT to the next qubit follows each.
fn is_circuit(steps: &[Step]) -> bool {
    matches!(steps, [Step::Rotations { .. }, _, ..])
}

fn circuit(qubits: u32) -> Circuit {
    let both =
        |gate, k| [Operation::new(gate, &[k], &[k]), Operation::new(Gate::Cx, &[k, (k + 1) % qubits], &[])];
    Circuit {
        qubits: Some(qubits),
        features: Some(qubits as usize),
        expressions: (0..qubits).map(|k| Expression(Symbol::Feature, k.into(), 0)).collect(),
        operations: [Gate::Rx, Gate::Ry, Gate::Rx]
            .into_iter()
            .flat_map(|gate| (0..qubits).flat_map(move |k| both(gate, k)))
            .collect(),
        ..Circuit::encoding("test", Start::default(), Vec::new())
    }
}

fn request(steps: &[Step], width: usize) -> Request<'static> {
    if is_circuit(steps) {
        return Request::new(Arc::new(circuit(width as u32).compile(None).unwrap()));
    }
    let start = match steps.is_empty() {
        true => Start::Normalise { pad: None, tolerance: None },
        false => Start::Zero { may_be_short: false },
    };
    Request::new(Arc::new(
        Program::new(Definition { steps: steps.into(), ..Definition::new("test", start) }).unwrap(),
    ))
}

/// A writable array of these reals.
fn array(reals: &[f64], dtype: Dtype, rows: usize) -> Array {
    let shape = [rows, reals.len() * dtype.real().size() / dtype.size() / rows];
    let array = match dtype.real() {
        Dtype::F32 => Array::over(reals.iter().map(|&x| x as f32).collect(), dtype, row_major(&shape, dtype)),
        _ => Array::over(reals.to_vec(), dtype, row_major(&shape, dtype)),
    };
    State::of(array, Device::Cpu).unwrap().array
}

fn assert_near(array: &Array, expected: &[f64], tolerance: f64) {
    let found: Vec<f64> = match array.dtype().real() {
        Dtype::F32 => cast_slice::<_, f32>(array.bytes().unwrap()).iter().map(|&x| x.into()).collect(),
        _ => cast_slice(array.bytes().unwrap()).into(),
    };
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() < tolerance));
}

#[test]
fn states_and_their_fidelities() {
    for qubits in [2, 3, 5, 8, 11, 14] {
        for (steps, width) in families(qubits) {
            let rows = values(ROWS * width);
            let exact: Vec<_> = rows.chunks(width).map(|row| oracle(&steps, row)).collect();
            let overlap = |x: &[Complex64], y: &[Complex64]| {
                x.iter().zip(y).map(|(x, y)| x.conj() * y).sum::<Complex64>()
            };
            let fidelities: Vec<_> =
                exact.iter().flat_map(|x| exact.iter().map(|y| overlap(x, y).norm_sqr())).collect();
            for (precision, tolerance) in PRECISIONS {
                let engine = Engine::new(&Settings { precision, ..Settings::default() }).unwrap();
                let real = precision.dtype().real();
                let left = engine
                    .encode(Data::Array(array(&rows, real, ROWS)), &request(&steps, width))
                    .unwrap()
                    .array;
                assert_near(&left, cast_slice(&exact.concat()), tolerance);
                let out = array(&[0.0; ROWS * ROWS], real, ROWS);
                let gram = Gram { features: Features::Amplitudes, left, right: None, out, mirror: None };
                assert!(engine.fidelities(&gram, &|| Ok(())).unwrap());
                assert_near(&gram.out, &fidelities, tolerance);
            }
        }
    }
}

#[test]
fn gradients_are_the_finite_differences() {
    for (steps, width) in [2, 6].into_iter().flat_map(families) {
        let (rows, request) = (values(ROWS * width), request(&steps, width));
        let given = values(2 * oracle(&steps, &rows[..width]).len());
        let loss = |row: &[f64], at: usize, shift: f64| -> f64 {
            let moved: Vec<_> = (0..width).map(|k| row[k] + if k == at { shift } else { 0.0 }).collect();
            cast_slice::<_, f64>(&oracle(&steps, &moved)).iter().zip(&given).map(|(x, y)| x * y).sum()
        };
        let slope = |row, at| (loss(row, at, 1e-6) - loss(row, at, -1e-6)) / 2e-6;
        let slopes: Vec<_> =
            rows.chunks(width).flat_map(|row| (0..width).map(move |at| slope(row, at))).collect();
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::F64, 1e-7)] {
            let engine = Engine::new(&Settings { precision, ..Settings::default() }).unwrap();
            let [input, out] = [(); 2].map(|()| array(&rows, precision.dtype().real(), ROWS));
            let states = Some(engine.encode(Data::Array(input.clone()), &request).unwrap().array);
            let result_gradient = array(&given.repeat(ROWS), precision.dtype(), ROWS);
            let arrays =
                Backward { input, states, result_gradient, out: Some(out.clone()), weights_out: None };
            engine.backward(arrays, &request).unwrap();
            assert_near(&out, &slopes, tolerance);
        }
    }
}
