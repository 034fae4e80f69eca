//! Writes operations as the one-qubit gates and blocks with controls that state vectors take, on the bits of an index.

use std::collections::HashMap;
use std::f64::consts::{FRAC_1_SQRT_2 as HALF, PI};

use num_complex::Complex64;

use crate::circuit::Circuit;
use crate::circuit::encoding::Pauli;
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::program::gates::list::{Body, GateList, Instruction, Kind, Matrix, bits};

/// Its operands are places among a circuit's own kind of expressions.
pub(super) type Draft = GateList<Vec<Expression>>;

const fn complex(re: f64, im: f64) -> Complex64 {
    Complex64::new(re, im)
}

pub(super) const HADAMARD: Matrix =
    [complex(HALF, 0.0), complex(HALF, 0.0), complex(HALF, 0.0), complex(-HALF, 0.0)];
const Y: Matrix = [Complex64::ZERO, complex(0.0, -1.0), Complex64::I, Complex64::ZERO];
const SX: Matrix = [complex(0.5, 0.5), complex(0.5, -0.5), complex(0.5, -0.5), complex(0.5, 0.5)];

fn adjoint([a, b, c, d]: Matrix) -> Matrix {
    [a, c, b, d].map(|entry| entry.conj())
}

/// The nearest unitary matrix to one that is almost so, by a step of Newton's method. A gate is undone by its adjoint.
fn polished(matrix: &[Complex64]) -> Vec<Complex64> {
    let size = matrix.len().isqrt();
    let product = |term: &dyn Fn(usize, usize, usize) -> Complex64| -> Vec<Complex64> {
        (0..size * size).map(|at| (0..size).map(|k| term(at / size, k, at % size)).sum()).collect()
    };
    let square = product(&|i, k, j| matrix[k * size + i].conj() * matrix[k * size + j]);
    let off = |k: usize, j: usize| f64::from(k == j) - square[k * size + j];
    let change = product(&|i, k, j| matrix[i * size + k] * off(k, j) / 2.0);
    let is_off = change.iter().any(|z| z.l1_norm() > 1e-15);
    matrix.iter().zip(change).map(|(z, change)| if is_off { z + change } else { *z }).collect()
}

struct Writer {
    /// It has the circuit's expressions, and then π.
    list: Draft,
    places: HashMap<[u64; 8], u32>,
}

impl Writer {
    fn plain(&mut self, kind: Kind, target: u32, controls: u64) {
        self.list.instructions.push(Instruction::new(kind, target, controls));
    }

    fn fixed(&mut self, matrix: Matrix, target: u32, controls: u64) {
        let argument = *self.places.entry(bytemuck::cast(matrix)).or_insert_with(|| {
            self.list.matrices.push(matrix);
            self.list.matrices.len() as u32 - 1
        });
        self.list
            .instructions
            .push(Instruction { argument, ..Instruction::new(Kind::Fixed, target, controls) });
    }

    /// A constant factor of the angle joins the scale, as long as that stays within one and so cannot overflow.
    fn rotate(&mut self, kind: Kind, mut angle: u32, mut scale: f64, target: u32, controls: u64) {
        while let Expression(Symbol::Multiply, left, right) = self.list.expressions[angle as usize] {
            let factor = |(own, other): (u32, u32)| match self.list.expressions[own as usize] {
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
        self.list.instructions.push(Instruction {
            argument: angle,
            scale,
            ..Instruction::new(kind, target, controls)
        });
    }

    /// Where all of these bits are one.
    fn phase(&mut self, angle: u32, scale: f64, ones: u64) {
        match ones.checked_ilog2() {
            Some(target) => self.rotate(Kind::Phase, angle, scale, target, ones ^ 1 << target),
            None => self.rotate(Kind::GlobalPhase, angle, scale, 0, 0),
        }
    }

    /// CNOTs, which cost nothing, leave one rotation on one qubit. For X times Z on another, it is between two signs.
    fn pauli_rotation(&mut self, angle: u32, word: &[Pauli], own: &[u32], controls: u64) {
        let without =
            |left_out| word.iter().zip(own).filter(move |each| *each.0 != left_out).map(|each| *each.1);
        let mask = |left_out| without(left_out).map(|bit| 1 << bit).sum::<u64>();
        let (flips, signs) = (mask(Pauli::Z), mask(Pauli::X));
        let Some(target) = without(Pauli::Z).next_back().or(own.last().copied()) else {
            return self.phase(angle, -0.5, controls);
        };
        let (others, ys, first) =
            (signs & !(1 << target), (flips & signs).count_ones(), self.list.instructions.len());
        let kind = if flips == 0 { Kind::RotateZ } else { [Kind::RotateX, Kind::RotateY][ys as usize % 2] };
        bits(flips & !(1 << target)).for_each(|bit| self.plain(Kind::Not, bit as u32, 1 << target));
        let holder = others.checked_ilog2().filter(|_| kind == Kind::RotateX).unwrap_or(target);
        bits(others & !(1 << holder)).for_each(|bit| self.plain(Kind::Not, holder, 1 << bit));
        if holder != target {
            self.plain(Kind::Sign, target, 1 << holder);
        }
        let before = self.list.instructions[first..].to_vec();
        self.rotate(kind, angle, if ys & 2 == 0 { 0.5 } else { -0.5 }, target, controls);
        self.list.instructions.extend(before.into_iter().rev());
    }

    fn block(&mut self, bits: Vec<u32>, body: Body, controls: u64) {
        match body {
            Body::Constant(own) if bits.len() == 1 => {
                self.fixed([own[0], own[1], own[2], own[3]], bits[0], controls)
            }
            _ => {
                let instruction = self.list.add_block(bits, body, controls);
                self.list.instructions.push(instruction);
            }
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
            _ if gate.is_channel() => {}
            (_, Some(Argument::Word(word))) => self.pauli_rotation(angles[0], word, &bits, controls),
            (_, Some(Argument::Matrix(entries))) => {
                self.block(circuit.bits(targets), Body::Constant(polished(&polished(entries))), controls)
            }
            (Unitary, _) => self.block(circuit.bits(targets), Body::Given(angles.clone()), controls),
            (H, _) => self.fixed(HADAMARD, bits[0], controls),
            (X, _) => self.plain(Kind::Not, bits[0], controls),
            (Y, _) => self.fixed(self::Y, bits[0], controls),
            (Sx, _) => self.fixed(SX, bits[0], controls),
            (Sxdg, _) => self.fixed(adjoint(SX), bits[0], controls),
            (Z, _) => self.plain(Kind::Sign, bits[0], controls),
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
                self.plain(Kind::Not, bits[1], 1 << bits[0]);
                self.plain(Kind::Not, bits[0], 1 << bits[1] | controls);
                self.plain(Kind::Not, bits[1], 1 << bits[0]);
            }
            (Rxx, _) => self.pauli_rotation(angles[0], &[Letter::X; 2], &bits, controls),
            (Ryy, _) => self.pauli_rotation(angles[0], &[Letter::Y; 2], &bits, controls),
            (Rzz, _) => self.pauli_rotation(angles[0], &[Letter::Z; 2], &bits, controls),
            (Rzx, _) => self.pauli_rotation(angles[0], &[Letter::Z, Letter::X], &bits, controls),
            (GlobalPhase, _) => self.phase(angles[0], 1.0, controls),
            _ => unreachable!("the others have an argument, or are one of these with controls"),
        }
    }
}

/// The circuit must have been expanded. With the list comes the count of each operation's instructions. A channel has none.
pub(super) fn decompose(circuit: &Circuit) -> (Draft, Vec<usize>) {
    let expressions = [&circuit.expressions[..], &[Expression(Symbol::Constant, PI, 0)]].concat();
    let (qubits, width) = circuit.size();
    let mut writer =
        Writer { list: Draft { qubits, width, expressions, ..Draft::default() }, places: HashMap::new() };
    let count = |operation| {
        let before = writer.list.instructions.len();
        writer.write(circuit, operation);
        writer.list.instructions.len() - before
    };
    let counts = circuit.operations.iter().map(count).collect();
    (writer.list, counts)
}
