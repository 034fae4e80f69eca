//! A circuit after [`fusion`](super::fusion).
//!
//! In a frame, a qubit's value is the parity of some bits of an amplitude's index (its mask), and flipping it flips
//! some bits (its direction). A CNOT only changes those. The first frame is chosen so that the last is the plain one.

use num_complex::Complex64;
use qdp_kernels::gates::{Block, Factor, SLOTS, factor};

use super::expressions::Expressions;
use super::list::Matrix;
use crate::program::family::Normalise;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Qubit {
    pub mask: u64,
    pub direction: u64,
}

/// The first four have the kernels' numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A matrix on one qubit.
    Gate,
    /// A matrix on one qubit, whose product with the state is added to a derivative.
    Shear,
    /// A dense matrix on up to [`SLOTS`] qubits.
    Block,
    /// e^(±iθ), where the sign is its qubit's value. The qubit has no direction.
    Term,
    /// −1 where its controls are met. It has no qubit and no entry.
    Sign,
    /// A real factor wherever its controls are not all met. It has no qubit. Its entry is a gate's, with the factor and
    /// its reciprocal on the diagonal.
    Shrink,
}

#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub role: Role,
    pub qubits: Box<[Qubit]>,
    /// Masks, and the parity that each must have.
    pub controls: Box<[(u64, bool)]>,
    /// The bits that lead from the state to a shear's derivative. No frame changes them.
    pub parts: u64,
    /// Its place among the matrices and then the terms.
    pub entry: u32,
    /// The logarithm of how much undoing it may magnify errors. It is infinite for one that is never undone.
    pub growth: f64,
}

impl Operation {
    /// The parities that it depends on.
    pub fn masks(&self) -> impl Iterator<Item = u64> + Clone {
        self.controls.iter().map(|control| control.0).chain(self.qubits.iter().map(|qubit| qubit.mask))
    }

    pub fn directions(&self) -> impl Iterator<Item = u64> + Clone {
        self.qubits.iter().map(|qubit| qubit.direction)
    }

    pub fn is_diagonal(&self) -> bool {
        matches!(self.role, Role::Term | Role::Sign | Role::Shrink)
    }

    pub fn is_global_phase(&self) -> bool {
        self.role == Role::Term && self.qubits[0].mask == 0
    }
}

pub(crate) struct Fused {
    pub qubits: u32,
    /// The highest of them, which tell the state from its derivatives.
    pub parts: u64,
    /// As in a list of gates.
    pub mixed_qubits: Option<u32>,
    pub width: usize,
    /// The gates act on the row's own amplitudes, and not on |0…0⟩.
    pub given: Option<Normalise>,
    /// It is a link of a sweep, so a row begins with Pauli coefficients, and not with amplitudes.
    pub is_link: bool,
    pub expressions: Expressions,
    /// Each qubit's first gate, in the first frame. Idle qubits fill up a thread's slots.
    pub start: Vec<Operation>,
    pub operations: Vec<Operation>,
    /// Of each entry, in the order in which they act.
    pub factors: Vec<Factor>,
    pub factor_starts: Vec<u32>,
    /// Of each entry. A block takes one for each four elements of its matrices.
    pub roles: Vec<Role>,
    /// By their number of qubits less one, and then by entry.
    pub blocks: [Vec<Block>; SLOTS],
    pub matrices: Vec<Matrix>,
    /// The matrices are sorted. These are the ends of the constant ones, of those that only have weights, and of all.
    pub gate_ends: [u32; 3],
    /// The weights and nodes that are angles.
    pub checked: Vec<u32>,
}

impl Fused {
    pub fn gate_count(&self) -> u32 {
        self.gate_ends[2]
    }

    pub fn entry_count(&self) -> u32 {
        self.factor_starts.len() as u32 - 1
    }

    pub fn factors(&self, entry: u32) -> &[Factor] {
        &self.factors
            [self.factor_starts[entry as usize] as usize..self.factor_starts[entry as usize + 1] as usize]
    }

    /// The elements of a fixed factor of so many qubits.
    pub fn fixed(&self, own: &Factor, qubits: usize) -> &[Complex64] {
        &self.matrices.as_flattened()[4 * own.argument as usize..][..1 << (2 * qubits)]
    }

    /// Whether it is a block whose elements are operands.
    pub fn is_given(&self, entry: u32) -> bool {
        self.factors(entry).first().is_some_and(|own| own.kind == factor::NUMBER)
    }

    /// Whether a second matrix undoes a block.
    pub fn has_undoing(&self, entry: u32) -> bool {
        self.factors(entry).iter().any(Factor::needs_undoing)
    }

    /// The qubits of the amplitudes that a row gives for a start.
    pub fn given_qubits(&self) -> u32 {
        self.mixed_qubits.map_or(self.qubits, |own| own + self.parts.count_ones())
    }

    /// A link is given 2 to this power coefficients for each part of a derivative.
    pub fn carried_bits(&self) -> Option<u32> {
        self.mixed_qubits.filter(|_| self.is_link).map(|qubits| 2 * qubits)
    }

    /// Whether a block can share a stage with another. A GPU then needs 16 threads for a row, to add up their sums.
    pub fn can_pair(&self, block: &Operation) -> bool {
        block.qubits.len() == 2 && block.controls.is_empty() && self.qubits as usize >= 2 * SLOTS
    }

    /// Its angles, or the numbers of its matrix.
    pub fn operands(&self, operation: &Operation) -> impl Iterator<Item = u32> {
        let factors = if operation.role == Role::Sign { &[] } else { self.factors(operation.entry) };
        factors.iter().filter(|each| each.kind != factor::FIXED).map(|each| each.argument)
    }

    /// Whether it depends on a row or on the weights.
    pub fn varies(&self, operation: &Operation) -> bool {
        self.operands(operation).any(|id| self.expressions.constant(id).is_none())
    }

    /// Whether its matrix is real for all rows and weights.
    pub fn is_real(&self, operation: &Operation) -> bool {
        let is_real = |(at, own): (usize, &Factor)| match own.kind {
            factor::FIXED => self.fixed(own, operation.qubits.len()).iter().all(|z| z.im == 0.0),
            factor::NUMBER => at % 2 == 0 || self.expressions.constant(own.argument) == Some(0.0),
            kind => kind == factor::Y,
        };
        operation.role == Role::Sign || self.factors(operation.entry).iter().enumerate().all(is_real)
    }

    /// Whether the start gates make the state, up to a phase.
    pub fn is_product(&self) -> bool {
        self.given.is_none()
            && self.start.iter().enumerate().all(|(bit, gate)| gate.qubits[0].mask == 1 << bit)
            && self.operations.iter().all(Operation::is_global_phase)
    }

    /// The qubits of a state as back ends hold it.
    pub fn held_qubits(&self) -> u32 {
        self.start.len() as u32
    }
}
