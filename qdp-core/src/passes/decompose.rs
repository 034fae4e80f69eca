//! Writes operations as the one-qubit gates with controls that state vectors take, on the bits of an index.

use std::collections::HashMap;
use std::f64::consts::{FRAC_1_SQRT_2 as HALF, PI};

use num_complex::Complex64;
use qdp_kernels::gates::Node;

use super::givens;
use crate::circuit::Circuit;
use crate::circuit::encoding::Pauli;
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::program::gates::expressions::Expressions;
use crate::program::gates::list::{GateList, Instruction, Kind, Matrix};

const fn complex(re: f64, im: f64) -> Complex64 {
    Complex64::new(re, im)
}

pub(super) const HADAMARD: Matrix =
    [complex(HALF, 0.0), complex(HALF, 0.0), complex(HALF, 0.0), complex(-HALF, 0.0)];
const Y: Matrix = [Complex64::ZERO, complex(0.0, -1.0), Complex64::I, Complex64::ZERO];
const SX: Matrix = [complex(0.5, 0.5), complex(0.5, -0.5), complex(0.5, -0.5), complex(0.5, 0.5)];
const Y_TO_Z: Matrix = [complex(HALF, 0.0), complex(0.0, -HALF), complex(HALF, 0.0), complex(0.0, HALF)];

fn adjoint([a, b, c, d]: Matrix) -> Matrix {
    [a, c, b, d].map(|entry| entry.conj())
}

/// Until the end, an instruction's angle is a place among `expressions`.
struct Writer {
    /// The circuit's, and then π.
    expressions: Vec<Expression>,
    matrices: Vec<Matrix>,
    places: HashMap<[u64; 8], u32>,
    instructions: Vec<Instruction>,
}

impl Writer {
    fn push(&mut self, kind: Kind, argument: u32, scale: f64, target: u32, [controls, zeros]: [u64; 2]) {
        self.instructions.push(Instruction {
            controls,
            zeros,
            scale,
            argument,
            kind: kind as u16,
            target: target as u16,
        });
    }

    fn fixed(&mut self, matrix: Matrix, target: u32, controls: [u64; 2]) {
        let place = *self.places.entry(bytemuck::cast(matrix)).or_insert_with(|| {
            self.matrices.push(matrix);
            self.matrices.len() as u32 - 1
        });
        self.push(Kind::Fixed, place, 0.0, target, controls);
    }

    fn flip(&mut self, target: u32, controls: u64) {
        self.push(Kind::Not, 0, 0.0, target, [controls, 0]);
    }

    /// A constant factor of the angle joins the scale, as long as that stays within one and so cannot overflow.
    fn rotate(&mut self, kind: Kind, mut angle: u32, mut scale: f64, target: u32, controls: u64) {
        while let Expression(Symbol::Multiply, left, right) = self.expressions[angle as usize] {
            let factor = |(own, other): (u32, u32)| match self.expressions[own as usize] {
                Expression(Symbol::Constant, value, _) if (value * scale).abs() <= 1.0 => {
                    Some((value, other))
                }
                _ => None,
            };
            let Some((value, rest)) =
                [(left as u32, right), (right, left as u32)].into_iter().find_map(factor)
            else {
                break;
            };
            (angle, scale) = (rest, scale * value);
        }
        self.push(kind, angle, scale, target, [controls, 0]);
    }

    /// Where all of these bits are one.
    fn phase(&mut self, angle: u32, scale: f64, ones: u64) {
        match ones.checked_ilog2() {
            Some(target) => self.rotate(Kind::Phase, angle, scale, target, ones ^ 1 << target),
            None => self.rotate(Kind::GlobalPhase, angle, scale, 0, 0),
        }
    }

    fn pauli_rotation(&mut self, angle: u32, word: &[Pauli], bits: &[u32], controls: u64) {
        let Some((&last, others)) = bits.split_last() else { return self.phase(angle, -0.5, controls) };
        let turned = word.iter().zip(bits).filter(|(letter, _)| **letter != Pauli::Z);
        let turned = turned.map(|(&letter, &bit)| (if letter == Pauli::X { HADAMARD } else { Y_TO_Z }, bit));
        turned.clone().for_each(|(matrix, bit)| self.fixed(matrix, bit, [0, 0]));
        others.iter().for_each(|bit| self.flip(last, 1 << bit));
        self.rotate(Kind::RotateZ, angle, 0.5, last, controls);
        others.iter().for_each(|bit| self.flip(last, 1 << bit));
        turned.for_each(|(matrix, bit)| self.fixed(adjoint(matrix), bit, [0, 0]));
    }

    fn unitary(&mut self, entries: &[Complex64], bits: &[u32], controls: u64) {
        for (matrix, target, values) in givens::rotations(entries) {
            let others = bits.iter().enumerate().filter(|(at, _)| *at != target);
            let zeros = others.clone().filter(|(at, _)| values >> at & 1 == 0).map(|(_, bit)| 1 << bit).sum();
            self.fixed(
                matrix,
                bits[target],
                [controls | others.map(|(_, bit)| 1 << bit).sum::<u64>(), zeros],
            );
        }
    }

    fn write(&mut self, circuit: &Circuit, operation: &Operation) {
        use {Gate::*, Pauli as Letter};
        let ((gate, targets, controls), angles) = (operation.parts(), &operation.3);
        let controls = controls.map(|qubit| 1 << circuit.bit(qubit)).sum();
        let bits: Vec<_> = targets.iter().map(|&qubit| circuit.bit(qubit)).collect();
        let pi = circuit.expressions.len() as u32;
        let mut rotate = |kind, angle, scale| self.rotate(kind, angle, scale, bits[0], controls);
        match (gate, &operation.4) {
            (_, Some(Argument::Word(word))) => self.pauli_rotation(angles[0], word, &bits, controls),
            (_, Some(Argument::Matrix(entries))) => self.unitary(entries, &circuit.bits(targets), controls),
            (H, _) => self.fixed(HADAMARD, bits[0], [controls, 0]),
            (X, _) => self.flip(bits[0], controls),
            (Y, _) => self.fixed(self::Y, bits[0], [controls, 0]),
            (Sx, _) => self.fixed(SX, bits[0], [controls, 0]),
            (Sxdg, _) => self.fixed(adjoint(SX), bits[0], [controls, 0]),
            (Z, _) => rotate(Kind::Phase, pi, 1.0),
            (S, _) => rotate(Kind::Phase, pi, 0.5),
            (Sdg, _) => rotate(Kind::Phase, pi, -0.5),
            (T, _) => rotate(Kind::Phase, pi, 0.25),
            (Tdg, _) => rotate(Kind::Phase, pi, -0.25),
            (Rx, _) => rotate(Kind::RotateX, angles[0], 0.5),
            (Ry, _) => rotate(Kind::RotateY, angles[0], 0.5),
            (Rz, _) => rotate(Kind::RotateZ, angles[0], 0.5),
            (P, _) => rotate(Kind::Phase, angles[0], 1.0),
            (U, _) => {
                rotate(Kind::Phase, angles[2], 1.0);
                rotate(Kind::RotateY, angles[0], 0.5);
                rotate(Kind::Phase, angles[1], 1.0);
            }
            (Swap, _) => {
                self.flip(bits[1], 1 << bits[0]);
                self.flip(bits[0], 1 << bits[1] | controls);
                self.flip(bits[1], 1 << bits[0]);
            }
            (Rxx, _) => self.pauli_rotation(angles[0], &[Letter::X; 2], &bits, controls),
            (Ryy, _) => self.pauli_rotation(angles[0], &[Letter::Y; 2], &bits, controls),
            (Rzz, _) => self.pauli_rotation(angles[0], &[Letter::Z; 2], &bits, controls),
            (Rzx, _) => self.pauli_rotation(angles[0], &[Letter::Z, Letter::X], &bits, controls),
            (GlobalPhase, _) => self.phase(angles[0], 1.0, controls),
            _ => unreachable!("the others have an argument, or are one of these with controls"),
        }
    }

    /// Keeps the expressions that the instructions need, and numbers them as operands.
    fn prune(&mut self, weights: u32) -> Expressions {
        let has_angle = |each: &&mut Instruction| !matches!(each.kind(), Kind::Fixed | Kind::Not);
        let mut is_needed = vec![false; self.expressions.len()];
        self.instructions
            .iter_mut()
            .filter(has_angle)
            .for_each(|each| is_needed[each.argument as usize] = true);
        for (place, expression) in self.expressions.iter().enumerate().rev() {
            let operands = expression.operands().filter(|_| is_needed[place]);
            operands.into_iter().flatten().for_each(|operand| is_needed[operand as usize] = true);
        }
        let needed = || self.expressions.iter().enumerate().filter(|(place, _)| is_needed[*place]);
        let leaves = |symbol| needed().filter(move |(_, each)| each.0 == symbol).map(|(_, each)| each.1);
        let mut read_weights: Vec<_> = leaves(Symbol::Weight).map(|number| number as u32).collect();
        read_weights.sort_unstable();
        read_weights.dedup();
        let features = leaves(Symbol::Feature).map(|number| number as u32 + 1).max().unwrap_or(0);
        let constants = leaves(Symbol::Constant).collect();
        let mut kept = Expressions { features, weights, read_weights, constants, nodes: Vec::new() };
        let (mut operands, mut constants) = (vec![0; is_needed.len()], kept.first_constant()..);
        for (at, &Expression(symbol, left, right)) in needed() {
            operands[at] = match symbol {
                Symbol::Feature => left as u32,
                Symbol::Weight => {
                    features + kept.read_weights.partition_point(|&own| own < left as u32) as u32
                }
                Symbol::Constant => constants.next().expect("the range has no end"),
                _ => {
                    let (left, right) = (operands[left as usize], operands[right as usize]);
                    let place = kept.nodes.len() as u32;
                    kept.nodes.push(Node { function: symbol as u32, left, right, place });
                    kept.first_node() + place
                }
            };
        }
        self.instructions
            .iter_mut()
            .filter(has_angle)
            .for_each(|each| each.argument = operands[each.argument as usize]);
        kept
    }
}

/// The circuit must have been expanded.
pub(super) fn decompose(circuit: &Circuit) -> GateList {
    let expressions = [&circuit.expressions[..], &[Expression(Symbol::Constant, PI, 0)]].concat();
    let mut writer =
        Writer { expressions, matrices: Vec::new(), places: HashMap::new(), instructions: Vec::new() };
    circuit.operations.iter().for_each(|operation| writer.write(circuit, operation));
    let ((qubits, width), expressions) = (circuit.size(), writer.prune(circuit.weights));
    GateList { qubits, width, expressions, matrices: writer.matrices, instructions: writer.instructions }
}
