//! Fusion of a list of gates. Neighbours on a qubit merge, leading ones make a product start, diagonal ones
//! become signs and phase terms, and CNOTs vanish into [a frame](super::fused).

use std::collections::HashMap;

use num_complex::Complex64;
use qdp_kernels::gates::{self as tables, Factor, NONE, SLOTS, factor};

use super::blocks;
use super::fused::{Fused, Operation, Qubit, Role};
use super::list::{GateList, Instruction, Kind, Matrix, bits, is_odd};
use super::readout::grouped;
use super::undoing::MAX_GROWTH;
use crate::base::error::{Error, Result};
use crate::circuit::encoding::Start;
use crate::program::family::Normalise;

/// A diagonal gate with more controls has too many phase terms, and stays a gate.
pub(crate) const MAX_TERM_CONTROLS: u32 = 2;
/// A tile of a large state works a gate's matrix out for itself, so that must not take long.
pub(crate) const MAX_FACTORS: usize = 64;
/// A shear looks at so many of those before it for one to join.
const NEAR_SHEARS: usize = 16;

const IDENTITY: Matrix = [Complex64::ONE, Complex64::ZERO, Complex64::ZERO, Complex64::ONE];

impl Fused {
    /// Unless they follow amplitudes, the gates start from |0…0⟩.
    pub fn new(list: &GateList, start: Start) -> Result<Self> {
        if list.expressions.count() + 128 * list.blocks.len() + list.instructions.len() >= 1 << 27 {
            return Err(Error::invalid("the circuit has too many gates or expressions"));
        }
        let given = match start {
            Start::Normalise { pad, tolerance } => {
                Some(Normalise { pad: pad.unwrap_or(Complex64::ZERO), tolerance })
            }
            _ => None,
        };
        let mut builder = Builder::new(list, given.is_none());
        list.instructions.iter().for_each(|instruction| builder.add(instruction));
        Ok(builder.finish(given))
    }
}

/// What a qubit's next gate can join.
#[derive(Clone, Default)]
struct Line {
    /// Its last gate, while the qubit keeps the mask that it had there.
    last: Option<usize>,
    /// Nothing has depended on the qubit's value since.
    is_untouched: bool,
    /// Diagonal gates that wait for another, and else become signs and terms.
    waiting: Vec<Instruction>,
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

fn turn(frame: &mut [Qubit], (control, target): (usize, usize)) {
    frame[target].mask ^= frame[control].mask;
    frame[control].direction ^= frame[target].direction;
}

fn factor_of(each: &Instruction) -> Factor {
    Factor { scale: each.scale, kind: each.kind as u8, argument: each.argument, ..Factor::default() }
}

fn alone(role: Role, qubit: Qubit) -> Operation {
    Operation { role, qubits: [qubit].into(), controls: Box::default(), parts: 0, entry: NONE, growth: 0.0 }
}

impl<'a> Builder<'a> {
    fn new(list: &'a GateList, from_zero: bool) -> Self {
        let count = SLOTS.max(list.qubits as usize);
        let mut frame: Vec<_> = (0..count).map(|bit| Qubit { mask: 1 << bit, direction: 1 << bit }).collect();
        list.instructions.iter().rev().filter_map(Instruction::cnot).for_each(|pair| turn(&mut frame, pair));
        let line = |bit| Line { last: from_zero.then_some(bit), is_untouched: true, waiting: Vec::new() };
        let start = |&qubit| (alone(Role::Gate, qubit), Vec::new());
        let (lines, operations) = ((0..count).map(line).collect(), frame.iter().map(start).collect());
        Self { list, frame, lines, operations, matrices: Vec::new(), terms: HashMap::new() }
    }

    fn add(&mut self, each: &Instruction) {
        let target = usize::from(each.target);
        if let Some(pair) = each.cnot() {
            self.touch(each.controls);
            self.close(target);
            turn(&mut self.frame, pair);
        } else if each.parts != 0 {
            self.add_shear(each);
        } else if each.kind == Kind::Block {
            let block = &self.list.blocks[each.argument as usize];
            let (factors, growth) = blocks::factors(self.list, block, &mut self.matrices);
            self.push(Operation { growth, ..self.operation(Role::Block, &block.bits, each) }, factors, each);
        } else if each.kind == Kind::Shrink {
            self.add_shrink(each);
        } else if each.kind == Kind::GlobalPhase {
            self.add_term(0, factor_of(each));
        } else if each.is_diagonal() && each.controls == 0 {
            match self.lines[target].last.filter(|&gate| self.has_room(gate)) {
                Some(gate) => self.add_factor(gate, each),
                None => self.lines[target].waiting.push(*each),
            }
        } else if each.is_diagonal()
            && (each.kind == Kind::Sign || each.controls.count_ones() <= MAX_TERM_CONTROLS)
        {
            self.touch(each.controls | 1 << target);
            self.add_diagonal(each);
        } else {
            let gate = self.gate_for(each);
            self.add_factor(gate, each);
        }
    }

    /// On these qubits as the frame now has them, with the instruction's controls.
    fn operation(&self, role: Role, qubits: &[u32], each: &Instruction) -> Operation {
        let control = |qubit: usize| (self.frame[qubit].mask, each.zeros >> qubit & 1 == 0);
        let qubits = qubits.iter().map(|&qubit| self.frame[qubit as usize]).collect();
        Operation {
            role,
            qubits,
            controls: bits(each.controls).map(control).collect(),
            parts: each.parts,
            entry: NONE,
            growth: 0.0,
        }
    }

    /// Adds an operation that nothing on its qubits can pass.
    fn push(&mut self, operation: Operation, factors: Vec<Factor>, each: &Instruction) {
        self.touch(each.controls);
        bits(self.list.support(each) & !each.controls).for_each(|qubit| self.close(qubit));
        self.operations.push((operation, factors));
        self.terms.clear();
    }

    /// Shears that share a part commute, and those of the same parts and qubit add up.
    fn add_shear(&mut self, each: &Instruction) {
        let own = self.operation(Role::Shear, &[each.target.into()], each);
        let near = self.operations.iter_mut().rev().take(NEAR_SHEARS);
        let alike = near.take_while(|(other, _)| other.parts & own.parts != 0).find(|(other, factors)| {
            (other.parts, &other.qubits, &other.controls) == (own.parts, &own.qubits, &own.controls)
                && factors.len() < MAX_FACTORS
        });
        match alike.filter(|_| self.lines[usize::from(each.target)].waiting.is_empty()) {
            Some((_, factors)) => factors.push(factor_of(each)),
            None => self.push(own, vec![factor_of(each)], each),
        }
    }

    fn add_shrink(&mut self, each: &Instruction) {
        let growth = each.scale.abs().ln().abs();
        let (growth, reciprocal) =
            if growth > MAX_GROWTH { (f64::INFINITY, 1.0) } else { (growth, each.scale.recip()) };
        let own = Factor { kind: factor::FIXED, argument: self.matrices.len() as u32, ..Factor::default() };
        self.matrices.push([each.scale, 0.0, 0.0, reciprocal].map(Complex64::from));
        self.push(Operation { growth, ..self.operation(Role::Shrink, &[], each) }, vec![own], each);
    }

    fn has_room(&self, gate: usize) -> bool {
        gate < self.frame.len() || self.operations[gate].1.len() < MAX_FACTORS
    }

    fn touch(&mut self, qubits: u64) {
        bits(qubits).for_each(|qubit| self.lines[qubit].is_untouched = false);
    }

    /// The qubit is about to change in a way that no later factor can pass.
    fn close(&mut self, qubit: usize) {
        std::mem::take(&mut self.lines[qubit]).waiting.iter().for_each(|each| self.add_diagonal(each));
    }

    /// The gate that this instruction belongs to.
    fn gate_for(&mut self, each: &Instruction) -> usize {
        let (target, controls) = (usize::from(each.target), each.controls);
        let line = &self.lines[target];
        if let Some(gate) =
            line.last.filter(|&gate| controls == 0 && line.is_untouched && self.has_room(gate))
        {
            return gate;
        }
        let operation = self.operation(Role::Gate, &[each.target.into()], each);
        let is_last = matches!(self.operations[self.frame.len()..].last(), Some((last, factors))
            if controls != 0 && line.waiting.is_empty() && factors.len() < MAX_FACTORS
                && (last.role, &last.qubits, &last.controls) == (Role::Gate, &operation.qubits, &operation.controls));
        if is_last {
            return self.operations.len() - 1;
        }
        let takes_waiting = controls == 0 && line.waiting.len() <= MAX_FACTORS;
        let waiting =
            if takes_waiting { std::mem::take(&mut self.lines[target].waiting) } else { Vec::new() };
        self.push(operation, Vec::new(), each);
        let gate = self.operations.len() - 1;
        self.lines[target] =
            Line { last: (controls == 0).then_some(gate), is_untouched: true, waiting: Vec::new() };
        waiting.iter().for_each(|own| self.add_factor(gate, own));
        gate
    }

    fn add_factor(&mut self, gate: usize, each: &Instruction) {
        let factors = &mut self.operations[gate].1;
        let Some(value) = self.list.constant(each) else { return factors.push(factor_of(each)) };
        let place = factors
            .pop_if(|last| last.kind == factor::FIXED)
            .map_or(self.matrices.len(), |last| last.argument as usize);
        self.matrices.resize(self.matrices.len().max(place + 1), IDENTITY);
        let ([a, b, c, d], [e, f, g, h]) = (self.list.matrix(each, value), self.matrices[place]);
        self.matrices[place] = [a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h];
        if self.matrices[place].iter().zip(IDENTITY).any(|(entry, same)| (entry - same).l1_norm() > 5e-16) {
            factors.push(Factor { kind: factor::FIXED, argument: place as u32, ..Factor::default() });
        }
    }

    /// A control lets a phase act where (1 ∓ Z) / 2 is one, so each subset of the controls gives a term.
    fn add_diagonal(&mut self, each: &Instruction) {
        let with_target = each.controls | 1 << each.target;
        let (controls, always, scale) = match each.kind {
            Kind::Sign => {
                let sign = self.operation(Role::Sign, &[], &Instruction { controls: with_target, ..*each });
                return self.operations.push((sign, Vec::new()));
            }
            Kind::RotateZ => (each.controls, self.frame[usize::from(each.target)].mask, -each.scale),
            _ => (with_target, 0, each.scale),
        };
        let scale = scale / f64::from(1 << controls.count_ones());
        for subset in std::iter::successors(Some(controls), |&subset| Some(subset.checked_sub(1)? & controls))
        {
            let mask = bits(subset).fold(always, |mask, qubit| mask ^ self.frame[qubit].mask);
            let scale = if is_odd(subset & !each.zeros) { -scale } else { scale };
            self.add_term(mask, Factor { scale, ..factor_of(each) });
        }
    }

    fn add_term(&mut self, mask: u64, part: Factor) {
        let term = *self.terms.entry(mask).or_insert(self.operations.len());
        if term == self.operations.len() {
            self.operations.push((alone(Role::Term, Qubit { mask, direction: 0 }), Vec::new()));
        }
        self.operations[term].1.push(Factor { kind: factor::PHASE, ..part });
    }

    fn finish(mut self, given: Option<Normalise>) -> Fused {
        (0..self.frame.len()).for_each(|qubit| self.close(qubit));
        let Self { list, frame, mut operations, matrices, .. } = self;
        let expressions = list.expressions.clone();
        let mut place = 0..;
        operations.retain(|(own, factors)| {
            place.next() < Some(frame.len()) || own.role == Role::Sign || !factors.is_empty()
        });
        let class = |(place, (operation, factors)): (usize, &(Operation, Vec<Factor>))| {
            let of = |each: &Factor| match each.kind == factor::FIXED
                || expressions.constant(each.argument).is_some()
            {
                true => 0,
                false => 2 - usize::from(expressions.is_weight(each.argument)),
            };
            match operation.role {
                Role::Sign => None,
                Role::Term => Some((3, place)),
                _ => Some((factors.iter().map(of).max().unwrap_or(0), place)),
            }
        };
        let (class_starts, order) = grouped(4, operations.iter().enumerate().filter_map(class));
        let (mut factors, mut factor_starts, mut roles) = (Vec::new(), vec![0], Vec::new());
        let (mut blocks, mut entries) = (<[Vec<_>; SLOTS]>::default(), vec![0]);
        for place in order {
            let (operation, own) = &mut operations[place];
            let (entry, mut count) = (roles.len() as u32, 1 << (2 * operation.qubits.len().max(1) - 2));
            if operation.role == Role::Block {
                let extra = if own.iter().any(Factor::needs_undoing) { count } else { 0 };
                blocks[operation.qubits.len() - 1].push(tables::Block { entry, undo_entry: entry + extra });
                count += extra;
            }
            operation.entry = entry;
            factors.append(own);
            roles.resize((entry + count) as usize, operation.role);
            factor_starts.resize(roles.len() + 1, factors.len() as u32);
            entries.push(entry + count);
        }
        let angles = factors.iter().filter(|each| each.kind != factor::FIXED).map(|each| each.argument);
        let mut checked: Vec<_> =
            angles.filter(|&id| id >= expressions.first_node() || expressions.is_weight(id)).collect();
        checked.sort_unstable();
        checked.dedup();
        let mut start: Vec<_> = operations.into_iter().map(|(operation, _)| operation).collect();
        Fused {
            qubits: list.qubits,
            parts: list.parts,
            mixed_qubits: list.mixed_qubits,
            width: list.width,
            given,
            is_link: false,
            expressions,
            operations: start.split_off(frame.len()),
            start,
            factors,
            factor_starts,
            roles,
            blocks,
            matrices,
            gate_ends: [1, 2, 3].map(|class| entries[class_starts[class] as usize]),
            checked,
        }
    }
}
