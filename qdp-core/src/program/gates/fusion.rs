//! Fusion of a list of gates. Neighbours on a qubit merge, leading ones make a product start, diagonal ones
//! become phase terms, and CNOTs vanish into a frame.
//!
//! In a frame, a qubit's value is the parity of some bits of an amplitude's index (its mask), and flipping it flips
//! some bits (its direction). A CNOT only changes those. The first frame is chosen so that the last is the plain one.

use std::collections::HashMap;

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, SLOTS, factor};

use super::expressions::Expressions;
use super::list::{GateList, Instruction, Kind, Matrix, bits, is_odd};
use super::readout::grouped;
use crate::program::family::Normalise;

/// A diagonal gate with more controls has too many phase terms, and stays a gate.
const MAX_TERM_CONTROLS: u32 = 2;
/// A tile of a large state works a gate's matrix out for itself, so that must not take long.
const MAX_FACTORS: usize = 64;

const IDENTITY: Matrix = [Complex64::ONE, Complex64::ZERO, Complex64::ZERO, Complex64::ONE];
const NOT: Matrix = [Complex64::ZERO, Complex64::ONE, Complex64::ONE, Complex64::ZERO];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Qubit {
    pub mask: u64,
    pub direction: u64,
}

/// A fused gate or, if its direction is zero, a phase term e^(±iθ) whose sign is its mask's parity.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub qubit: Qubit,
    /// Masks, and the parity that each must have.
    pub controls: Box<[(u64, bool)]>,
    /// Its place among the gates and then the terms.
    pub entry: u32,
}

impl Operation {
    pub fn is_term(&self) -> bool {
        self.qubit.direction == 0
    }
}

pub(crate) struct Fused {
    pub qubits: u32,
    pub width: usize,
    /// The gates act on the row's own amplitudes, and not on |0…0⟩.
    pub given: Option<Normalise>,
    pub expressions: Expressions,
    /// Each qubit's first gate, in the first frame. Idle qubits fill up a thread's slots.
    pub start: Vec<Operation>,
    pub operations: Vec<Operation>,
    /// Of each entry, in the order in which they act.
    pub factors: Vec<Factor>,
    pub factor_starts: Vec<u32>,
    pub matrices: Vec<Matrix>,
    /// The gates are sorted. These are the ends of the constant ones, of those that only have weights, and of all.
    pub gate_ends: [u32; 3],
    /// The weights and nodes that are angles.
    pub checked: Vec<u32>,
}

impl Fused {
    pub fn new(list: &GateList, given: Option<Normalise>) -> Self {
        let mut builder = Builder::new(list, given.is_none());
        list.instructions.iter().for_each(|instruction| builder.add(instruction));
        builder.finish(given)
    }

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

    /// Whether it depends on a row or on the weights.
    pub fn varies(&self, entry: u32) -> bool {
        let is_constant =
            |each: &Factor| each.kind == factor::FIXED || self.expressions.constant(each.argument).is_some();
        !self.factors(entry).iter().all(is_constant)
    }

    /// Whether the start gates make the state, up to a phase.
    pub fn is_product(&self) -> bool {
        self.given.is_none()
            && self.start.iter().enumerate().all(|(bit, gate)| gate.qubit.mask == 1 << bit)
            && self.operations.iter().all(|operation| operation.qubit.mask == 0)
    }

    /// The qubits of a state as back ends hold it.
    pub fn held_qubits(&self) -> u32 {
        self.start.len() as u32
    }
}

/// What a qubit's next gate can join.
#[derive(Clone, Default)]
struct Line {
    /// Its last gate, while the qubit keeps the mask that it had there.
    last: Option<usize>,
    /// Nothing has depended on the qubit's value since.
    is_untouched: bool,
    /// Diagonal factors that wait for a gate, and else become terms.
    waiting: Vec<Factor>,
}

struct Builder<'a> {
    list: &'a GateList,
    frame: Vec<Qubit>,
    lines: Vec<Line>,
    operations: Vec<(Operation, Vec<Factor>)>,
    matrices: Vec<Matrix>,
    /// The terms since the last gate, by mask.
    terms: HashMap<u64, usize>,
}

/// The control and the target, if it is a plain CNOT.
fn cnot(each: &Instruction) -> Option<(usize, usize)> {
    (each.kind() == Kind::Not && each.controls.is_power_of_two() && each.zeros == 0)
        .then(|| (each.controls.trailing_zeros() as usize, each.target.into()))
}

fn turn(frame: &mut [Qubit], (control, target): (usize, usize)) {
    frame[target].mask ^= frame[control].mask;
    frame[control].direction ^= frame[target].direction;
}

fn rotation(kind: u32, angle: f64) -> Matrix {
    let (sine, cosine) = angle.sin_cos();
    let (z, zero) = (Complex64::new, Complex64::ZERO);
    match kind {
        factor::X => [z(cosine, 0.0), z(0.0, -sine), z(0.0, -sine), z(cosine, 0.0)],
        factor::Y => [z(cosine, 0.0), z(-sine, 0.0), z(sine, 0.0), z(cosine, 0.0)],
        factor::Z => [z(cosine, -sine), zero, zero, z(cosine, sine)],
        _ => [Complex64::ONE, zero, zero, z(cosine, sine)],
    }
}

impl<'a> Builder<'a> {
    fn new(list: &'a GateList, from_zero: bool) -> Self {
        let count = SLOTS.max(list.qubits as usize);
        let mut frame: Vec<_> = (0..count).map(|bit| Qubit { mask: 1 << bit, direction: 1 << bit }).collect();
        list.instructions.iter().rev().filter_map(cnot).for_each(|pair| turn(&mut frame, pair));
        let line = |bit| Line { last: from_zero.then_some(bit), is_untouched: true, waiting: Vec::new() };
        let start = |&qubit| (Operation { qubit, controls: Box::default(), entry: 0 }, Vec::new());
        let (lines, operations) = ((0..count).map(line).collect(), frame.iter().map(start).collect());
        Self { list, frame, lines, operations, matrices: Vec::new(), terms: HashMap::new() }
    }

    fn add(&mut self, each: &Instruction) {
        let (kind, target) = (each.kind(), usize::from(each.target));
        let own = Factor { scale: each.scale, kind: each.kind.into(), argument: each.argument };
        let is_diagonal = matches!(kind, Kind::RotateZ | Kind::Phase);
        if let Some(pair) = cnot(each) {
            self.touch(each.controls);
            self.close(target);
            turn(&mut self.frame, pair);
        } else if kind == Kind::GlobalPhase {
            self.add_term(0, own);
        } else if is_diagonal && each.controls == 0 {
            match self.lines[target].last.filter(|&gate| self.has_room(gate)) {
                Some(gate) => self.add_factor(gate, own),
                None => self.lines[target].waiting.push(own),
            }
        } else if is_diagonal && each.controls.count_ones() <= MAX_TERM_CONTROLS {
            self.touch(each.controls | 1 << target);
            self.add_terms(target, each.controls, each.zeros, own);
        } else {
            let gate = self.gate_for(target, each.controls, each.zeros);
            match kind {
                Kind::Not => self.add_matrix(gate, NOT),
                Kind::Fixed => self.add_matrix(gate, self.list.matrices[each.argument as usize]),
                _ => self.add_factor(gate, own),
            }
        }
    }

    fn has_room(&self, gate: usize) -> bool {
        gate < self.frame.len() || self.operations[gate].1.len() < MAX_FACTORS
    }

    fn touch(&mut self, qubits: u64) {
        bits(qubits).for_each(|qubit| self.lines[qubit].is_untouched = false);
    }

    /// The qubit is about to change in a way that no later factor can pass.
    fn close(&mut self, qubit: usize) {
        for waiting in std::mem::take(&mut self.lines[qubit]).waiting {
            self.add_terms(qubit, 0, 0, waiting);
        }
    }

    /// The gate that the next factor on `target` belongs to.
    fn gate_for(&mut self, target: usize, controls: u64, zeros: u64) -> usize {
        let line = &self.lines[target];
        if let Some(gate) =
            line.last.filter(|&gate| controls == 0 && line.is_untouched && self.has_room(gate))
        {
            return gate;
        }
        let control = |qubit: usize| (self.frame[qubit].mask, zeros >> qubit & 1 == 0);
        let operation = Operation {
            qubit: self.frame[target],
            controls: bits(controls).map(control).collect(),
            entry: 0,
        };
        let is_last = matches!(self.operations[self.frame.len()..].last(), Some((last, factors))
            if controls != 0 && line.waiting.is_empty() && factors.len() < MAX_FACTORS
                && (last.qubit, &last.controls) == (operation.qubit, &operation.controls));
        if is_last {
            return self.operations.len() - 1;
        }
        if controls != 0 || line.waiting.len() > MAX_FACTORS {
            self.touch(controls);
            self.close(target);
        }
        let gate = self.operations.len();
        self.operations.push((operation, Vec::new()));
        self.terms.clear();
        let fresh = Line { last: (controls == 0).then_some(gate), is_untouched: true, waiting: Vec::new() };
        for waiting in std::mem::replace(&mut self.lines[target], fresh).waiting {
            self.add_factor(gate, waiting);
        }
        gate
    }

    fn add_factor(&mut self, gate: usize, own: Factor) {
        match self.list.expressions.constant(own.argument) {
            Some(value) => self.add_matrix(gate, rotation(own.kind, own.scale * value)),
            None => self.operations[gate].1.push(own),
        }
    }

    fn add_matrix(&mut self, gate: usize, [a, b, c, d]: Matrix) {
        let factors = &mut self.operations[gate].1;
        let place = factors
            .pop_if(|last| last.kind == factor::FIXED)
            .map_or(self.matrices.len(), |last| last.argument as usize);
        self.matrices.resize(self.matrices.len().max(place + 1), IDENTITY);
        let [e, f, g, h] = self.matrices[place];
        self.matrices[place] = [a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h];
        if self.matrices[place].iter().zip(IDENTITY).any(|(entry, same)| (entry - same).l1_norm() > 5e-16) {
            factors.push(Factor { scale: 0.0, kind: factor::FIXED, argument: place as u32 });
        }
    }

    /// A control lets a phase act where (1 ∓ Z) / 2 is one, so each subset of the controls gives a term.
    fn add_terms(&mut self, target: usize, controls: u64, zeros: u64, own: Factor) {
        let (controls, always, scale) = match own.kind {
            factor::Z => (controls, self.frame[target].mask, -own.scale),
            _ => (controls | 1 << target, 0, own.scale),
        };
        let scale = scale / f64::from(1 << controls.count_ones());
        for subset in std::iter::successors(Some(controls), |&subset| Some(subset.checked_sub(1)? & controls))
        {
            let mask = bits(subset).fold(always, |mask, qubit| mask ^ self.frame[qubit].mask);
            self.add_term(
                mask,
                Factor { scale: if is_odd(subset & !zeros) { -scale } else { scale }, ..own },
            );
        }
    }

    fn add_term(&mut self, mask: u64, part: Factor) {
        let term = *self.terms.entry(mask).or_insert(self.operations.len());
        if term == self.operations.len() {
            let operation =
                Operation { qubit: Qubit { mask, direction: 0 }, controls: Box::default(), entry: 0 };
            self.operations.push((operation, Vec::new()));
        }
        self.operations[term].1.push(Factor { kind: factor::PHASE, ..part });
    }

    fn finish(mut self, given: Option<Normalise>) -> Fused {
        (0..self.frame.len()).for_each(|qubit| self.close(qubit));
        let Self { list, frame, mut operations, matrices, .. } = self;
        let expressions = list.expressions.clone();
        let mut place = 0..;
        operations.retain(|(_, factors)| place.next() < Some(frame.len()) || !factors.is_empty());
        let class = |(operation, factors): &(Operation, Vec<Factor>)| {
            let of = |each: &Factor| match each.kind {
                factor::FIXED => 0,
                _ => 2 - usize::from(expressions.is_weight(each.argument)),
            };
            if operation.is_term() { 3 } else { factors.iter().map(of).max().unwrap_or(0) }
        };
        let (class_starts, order) = grouped(4, operations.iter().map(class).zip(0..operations.len()));
        let (mut factors, mut factor_starts) = (Vec::new(), vec![0]);
        for (entry, place) in (0..).zip(order) {
            operations[place].0.entry = entry;
            factors.append(&mut operations[place].1);
            factor_starts.push(factors.len() as u32);
        }
        let angles = factors.iter().filter(|each| each.kind != factor::FIXED).map(|each| each.argument);
        let mut checked: Vec<_> =
            angles.filter(|&id| id >= expressions.first_node() || expressions.is_weight(id)).collect();
        checked.sort_unstable();
        checked.dedup();
        let mut start: Vec<_> = operations.into_iter().map(|(operation, _)| operation).collect();
        let operations = start.split_off(frame.len());
        let (qubits, width, gate_ends) =
            (list.qubits, list.width, [1, 2, 3].map(|class| class_starts[class]));
        Fused {
            qubits,
            width,
            given,
            expressions,
            start,
            operations,
            factors,
            factor_starts,
            matrices,
            gate_ends,
            checked,
        }
    }
}
