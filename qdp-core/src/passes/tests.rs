//! Each pass by itself. The Python tests compare whole circuits with other simulators.

use std::f64::consts::PI;

use num_complex::Complex64;

use super::expand::expand;
use super::gather::gather;
use super::givens::rotations;
use super::pure;
use super::recognise::recognise;
use super::wide::planned;
use crate::circuit::encoding::{Layer, PairPhases, Pairs, Pauli, Phases, Start};
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::observable::Term;
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::circuit::{BitOrder, Circuit, Derivative, Measurement};
use crate::program::gates::fused::{Fused, Role};
use crate::program::gates::list::Kind;

/// Its expression k is its feature k.
fn circuit(qubits: u32, gates: &[(Gate, &[u32], &[u32])]) -> Circuit {
    Circuit {
        qubits: Some(qubits),
        features: Some(qubits as usize),
        expressions: (0..qubits).map(|k| Expression(Symbol::Feature, k.into(), 0)).collect(),
        operations: gates
            .iter()
            .map(|&(gate, qubits, angles)| Operation::new(gate, qubits, angles))
            .collect(),
        ..Circuit::encoding("the circuit", Start::default(), Vec::new())
    }
}

fn zz(which: Pairs) -> Vec<Layer> {
    let pairs = Some(PairPhases {
        which,
        weights: [0, 1, -2],
        shift: Some(PI),
        option: String::new(),
        is_flipped: false,
    });
    vec![Layer::Hadamards, Layer::Phases(Phases { scale: 2.0, weights: [0, 1], pairs, qubits: None })]
}

fn names(circuit: &Circuit) -> Vec<(Gate, &[u32])> {
    circuit.operations.iter().map(|each| (each.0, &each.1[..])).collect()
}

fn fused(qubits: u32, gates: &[(Gate, &[u32], &[u32])]) -> Fused {
    Fused::new(&gather(pure(&circuit(qubits, gates)), true), Start::default()).unwrap()
}

#[test]
fn a_circuit_comes_back_from_its_text() {
    let mut own =
        Circuit { layers: zz(Pairs::List(vec![(1, 0)])), ..circuit(2, &[(Gate::Crx, &[0, 1], &[1])]) };
    own.expressions.push(Expression(Symbol::Constant, 0.1 + 0.2, 0));
    own.readout = Some(Measurement::Expectations(vec![vec![Term(vec![(1, Pauli::Y)], -0.5, None)]]));
    assert_eq!(Circuit::parse(&own.text()).unwrap(), own);
}

#[test]
fn a_malformed_circuit_is_refused() {
    let good = circuit(2, &[(Gate::Crx, &[0, 1], &[1])]);
    for bad in [
        circuit(2, &[(Gate::Cx, &[0, 2], &[])]),
        circuit(2, &[(Gate::Cx, &[1, 1], &[])]),
        circuit(2, &[(Gate::Cx, &[1], &[])]),
        circuit(2, &[(Gate::Rx, &[0], &[])]),
        circuit(2, &[(Gate::Rx, &[0], &[2])]),
        circuit(2, &[(Gate::Unitary, &[0], &[])]),
        Circuit { features: Some(1), ..good.clone() },
        Circuit { qubits: None, ..good.clone() },
        Circuit { version: 3, ..good.clone() },
        Circuit { readout: Some(Measurement::Probabilities(vec![0, 0])), ..good.clone() },
        Circuit { expressions: vec![Expression(Symbol::Sin, 1.0, 1); 2], ..good.clone() },
    ] {
        assert!(bad.clone().compile(None).is_err(), "{bad:?}");
    }
    assert!(good.compile(None).is_ok());
}

#[test]
fn an_encoding_is_expanded_before_the_operations() {
    use Gate::*;
    let expanded = expand(Circuit { layers: zz(Pairs::Chain), ..circuit(2, &[(Ry, &[0], &[1])]) }, false);
    let expected: [(_, &[u32]); 8] =
        [(H, &[0]), (H, &[1]), (P, &[0]), (P, &[1]), (Cx, &[0, 1]), (P, &[1]), (Cx, &[0, 1]), (Ry, &[0])];
    assert_eq!(names(&expanded), expected);
    assert_eq!(
        expanded.expressions[expanded.operations[7].3[0] as usize],
        Expression(Symbol::Feature, 1.0, 0)
    );
    assert_eq!(expand(expanded.clone(), false), expanded);
}

#[test]
fn a_data_map_widens_the_rows_by_an_angle_for_each_qubit_and_pair() {
    let expanded = expand(Circuit { layers: zz(Pairs::Chain), ..circuit(3, &[]) }, true);
    assert_eq!(expanded.features, Some(3 + 3 + 3));
}

/// The qubits of each narrow circuit that a read-out of Z on these qubits is cut into.
fn widths(wide: Circuit, read: &[u32]) -> Vec<u32> {
    let sums = read.iter().map(|&qubit| vec![Term(vec![(qubit, Pauli::Z)], 1.0, None)]).collect();
    let parts =
        planned(&Circuit { readout: Some(Measurement::Expectations(sums)), ..wide }).unwrap().unwrap();
    parts.programs.iter().map(|own| own.state_bits().unwrap()).collect()
}

fn along_a_line(joint: &[(Gate, usize)]) -> Circuit {
    let mut wide = circuit(100, &[]);
    let turns = || (0..100).map(|qubit| Operation::new(Gate::Ry, &[qubit], &[0]));
    wide.operations.extend(turns());
    for first in 0..99 {
        let on = |&(gate, skipped): &(Gate, usize)| {
            Operation::new(gate, &[first, first + 1][skipped..], &[0][..skipped])
        };
        wide.operations.extend(joint.iter().map(on));
    }
    wide.operations.extend(turns());
    wide
}

#[test]
fn a_cone_sees_through_diagonal_gates_and_cones_of_one_shape_are_compiled_once() {
    assert_eq!(widths(along_a_line(&[(Gate::Cz, 0)]), &[10, 50, 90]), [3]);
    assert_eq!(widths(along_a_line(&[(Gate::Cx, 0), (Gate::Rz, 1), (Gate::Cx, 0)]), &[10, 50, 90]), [3]);
}

#[test]
fn a_small_product_state_is_made_only_on_the_qubits_that_are_read() {
    let readout = Some(Measurement::Probabilities(vec![2]));
    let mut own = Circuit { readout, ..circuit(6, &[(Gate::H, &[0], &[]), (Gate::Ry, &[2], &[2])]) };
    assert_eq!(planned(&own).unwrap().unwrap().signature.qubits, 1);
    own.operations.push(Operation::new(Gate::Cx, &[0, 2], &[]));
    assert!(planned(&own).unwrap().is_none());
}

#[test]
fn a_ladder_is_swept_with_few_shapes() {
    let found = widths(along_a_line(&[(Gate::Ch, 0)]), &Vec::from_iter(0..100));
    assert!(found.len() <= 3 && found.iter().all(|&bits| bits <= 6), "{found:?}");
}

#[test]
fn gates_are_decomposed_on_the_bits_of_an_index() {
    let own = circuit(3, &[(Gate::Crx, &[0, 1], &[2])]);
    for (bit_order, controls) in [(BitOrder::Little, 0b001), (BitOrder::Big, 0b100)] {
        let gates = pure(&Circuit { bit_order, ..own.clone() });
        let [only] = gates.instructions[..] else { panic!("{gates:?}") };
        assert_eq!((only.kind, only.target, only.controls, only.scale), (Kind::RotateX, 1, controls, 0.5));
    }
}

#[test]
fn expressions_that_no_gate_reads_are_dropped() {
    let mut own = circuit(3, &[(Gate::Rx, &[0], &[1])]);
    own.expressions.push(Expression(Symbol::Log, 2.0, 2));
    let kept = pure(&own).expressions;
    assert_eq!((kept.features, kept.nodes.len(), kept.constants.len()), (2, 0, 0));
}

#[test]
fn an_expanded_encoding_is_recognised_unless_a_gate_differs() {
    for which in [Pairs::All, Pairs::Chain, Pairs::Ring] {
        let mut expanded = expand(Circuit { layers: zz(which), ..circuit(4, &[]) }, false);
        assert_eq!(recognise("it", &pure(&expanded)).map(|found| found.layers.len()), Some(2));
        expanded.operations.push(Operation::new(Gate::T, &[0], &[]));
        assert_eq!(recognise("it", &pure(&expanded)), None);
    }
}

#[test]
fn givens_rotations_multiply_to_their_matrix() {
    let size = 8;
    let fourier = |at: usize| Complex64::cis(PI / 4.0 * (at / size * (at % size)) as f64) / 8_f64.sqrt();
    let matrix: Vec<_> = (0..size * size).map(fourier).collect();
    for column in 0..size {
        let mut state = vec![Complex64::ZERO; size];
        state[column] = Complex64::ONE;
        for ([a, b, c, d], bit, values) in rotations(&matrix) {
            let (zero, one) = (values & !(1 << bit), values | 1 << bit);
            (state[zero], state[one]) = (a * state[zero] + b * state[one], c * state[zero] + d * state[one]);
        }
        assert!((0..size).all(|row| (state[row] - matrix[row * size + column]).norm() < 1e-14));
    }
}

#[test]
fn leading_gates_are_fused_into_a_product_start() {
    let own = fused(2, &[(Gate::Rx, &[0], &[0]), (Gate::H, &[0], &[]), (Gate::Rz, &[1], &[1])]);
    assert!(own.is_product() && own.operations.is_empty());
    assert_eq!(own.factors(own.start[0].entry).len(), 2);
}

#[test]
fn cnots_vanish_and_neighbours_on_a_qubit_merge() {
    use Gate::*;
    let own = fused(
        2,
        &[(H, &[0], &[]), (Cx, &[0, 1], &[]), (Rx, &[1], &[0]), (Ry, &[1], &[1]), (Cx, &[1, 0], &[])],
    );
    let [only] = &own.operations[..] else { panic!("{:?}", own.operations) };
    assert!(!own.is_product() && only.role == Role::Gate && only.controls.is_empty());
    assert_eq!(own.factors(only.entry).len(), 2);
}

#[test]
fn diagonal_gates_on_a_pair_become_one_term() {
    let own = fused(2, &[(Gate::Rzz, &[0, 1], &[0]), (Gate::Rzz, &[1, 0], &[1])]);
    let [only] = &own.operations[..] else { panic!("{:?}", own.operations) };
    assert_eq!((only.role, only.qubits[0].mask, own.factors(only.entry).len()), (Role::Term, 0b11, 2));
}

fn roles(own: &Fused) -> Vec<Role> {
    own.operations.iter().map(|each| each.role).collect()
}

#[test]
fn rotations_on_a_pair_become_a_block_where_the_state_is_large_enough() {
    let gates: [(_, &[u32], &[u32]); 3] =
        [Gate::Rxx, Gate::Ryy, Gate::Rzx].map(|gate| (gate, &[0, 1][..], &[0][..]));
    assert_eq!(roles(&fused(12, &gates)), [Role::Block]);
    assert!(!roles(&fused(4, &gates)).contains(&Role::Block));
}

#[test]
fn controlled_turns_among_real_gates_stay_apart() {
    let has_block = |single| {
        let (first, second): ((_, &[u32], &[u32]), _) = ((single, &[0], &[0]), (single, &[1][..], &[1][..]));
        let gates = [(Gate::Cz, &[1, 2][..], &[][..]), second, (Gate::Crx, &[0, 1], &[0]), first, second];
        roles(&fused(12, &gates)).contains(&Role::Block)
    };
    assert!(has_block(Gate::Rx) && !has_block(Gate::Ry));
}

#[test]
fn a_controlled_z_is_a_sign_and_a_wide_rotation_is_one_gate() {
    assert_eq!(roles(&fused(2, &[(Gate::Cz, &[0, 1], &[])])), [Role::Sign]);
    let mut own = circuit(9, &[(Gate::Cz, &[0, 8], &[]), (Gate::PauliRotation, &[0, 2, 4, 6, 8], &[0])]);
    own.operations[1].4 = Some(Argument::Word(vec![Pauli::X, Pauli::Z, Pauli::Y, Pauli::Z, Pauli::X]));
    assert_eq!(
        roles(&Fused::new(&gather(pure(&own), true), Start::default()).unwrap()),
        [Role::Sign, Role::Gate]
    );
}

#[test]
fn the_shears_of_a_run_of_gates_join_in_front_of_it() {
    use Gate::*;
    let mut own = circuit(3, &[(Cz, &[0, 1], &[]), (Rz, &[0], &[0]), (Ry, &[0], &[1]), (Rz, &[0], &[2])]);
    own.derivatives = vec![Derivative { by_features: true, by_weights: false }];
    own.readout = Some(Measurement::Probabilities(vec![0]));
    let own = Fused::new(&pure(&own), Start::default()).unwrap();
    assert_eq!((own.qubits, own.parts, own.width), (4, 0b1000, 6));
    assert_eq!(roles(&own), [Role::Sign, Role::Shear, Role::Gate]);
}
