//! Gathers neighbouring gates on a few qubits into dense blocks, where that makes less work.
//!
//! Costs are in multiply-adds for each complex amplitude. They depend on the circuit alone, so that a row gives the same
//! bits in any batch.

use qdp_kernels::gates::SLOTS;

use crate::program::gates::fusion::{MAX_FACTORS, MAX_TERM_CONTROLS};
use crate::program::gates::list::{Body, GateList, Instruction, Kind, bits};

/// A qubit's first or last gate in a group shares a full stage with other qubits' gates. One in between seldom does.
const OUTER_GATE_COST: f64 = 5.5;
const INNER_GATE_COST: f64 = 12.0;
const CONTROLLED_COST: f64 = 7.0;
/// Real gates and controlled turns about X leave out half of the products, but their block would be complex.
const TURNS_SHARE: f64 = 0.7;
const TERM_COST: f64 = 3.0;
const SIGN_COST: f64 = 1.0;
/// For each factor and each element of a matrix that a row has to make for itself.
const FACTOR_COST: f64 = 32.0;
/// A block must save this much, since it fills a stage less often than gates do.
const MARGIN: f64 = 1.15;
/// The gradient of a larger block than two qubits' has more sums than products.
const WIDE_GRADIENT: f64 = 1.5;
const MAX_MEMBERS: usize = 4 * MAX_FACTORS;

/// Instructions that nothing else has come between, on their qubits.
struct Group {
    support: u64,
    members: Vec<usize>,
}

struct Gatherer<'a> {
    list: &'a mut GateList,
    /// Those that a block has taken are gone.
    instructions: Vec<Option<Instruction>>,
    open: Vec<Group>,
}

impl Gatherer<'_> {
    fn body(&self, each: &Instruction) -> Option<&Body> {
        (each.kind == Kind::Block).then(|| &self.list.blocks[each.argument as usize].body)
    }

    fn block_cost(&self, qubits: u32, inside: &[Instruction]) -> f64 {
        let (size, list) = (f64::from(1 << qubits), &self.list);
        let runs = inside.chunk_by(|a, b| list.constant(a).and(list.constant(b)).is_some());
        let fixed = runs.clone().filter(|run| list.constant(&run[0]).is_some()).count();
        let factors = match runs.count() - fixed {
            0 => return 4.0 * size,
            rotations if rotations > MAX_FACTORS => return f64::INFINITY,
            rotations => rotations as f64 + fixed as f64 * size / 2.0,
        };
        let making = FACTOR_COST * factors * size * size / f64::from(list.qubits).exp2();
        4.0 * size * if qubits > 2 { WIDE_GRADIENT } else { 1.0 } + making
    }

    /// What fusion makes of them if they stay apart.
    fn cost(&self, members: &[Instruction]) -> f64 {
        // The qubits that are joined to others before each place, and after each from the last.
        let joined = |all: &mut u64, each: &Instruction| {
            Some(std::mem::replace(all, *all | if each.is_single() { 0 } else { self.list.support(each) }))
        };
        let (before, after): (Vec<_>, Vec<_>) =
            (members.iter().scan(0, joined).collect(), members.iter().rev().scan(0, joined).collect());
        let mut in_gates = 0;
        let cost = |(at, each): (usize, &Instruction)| {
            let (support, was_in_gates) = (self.list.support(each), in_gates);
            in_gates = if each.is_single() { in_gates | support } else { in_gates & !support };
            match self.body(each) {
                Some(Body::Product(inside)) => self.block_cost(support.count_ones(), inside),
                Some(_) => self.block_cost((support & !each.controls).count_ones(), &[]),
                None if each.cnot().is_some() || each.is_single() && was_in_gates & support != 0 => 0.0,
                None if each.is_single() && !each.is_diagonal() => {
                    match before[at] & after[members.len() - 1 - at] & support {
                        0 => OUTER_GATE_COST,
                        _ => INNER_GATE_COST,
                    }
                }
                None if each.kind == Kind::Sign => SIGN_COST,
                None if each.is_diagonal() && each.controls.count_ones() <= MAX_TERM_CONTROLS => TERM_COST,
                None => CONTROLLED_COST,
            }
        };
        let is_about_x = |each: &Instruction| each.kind == Kind::RotateX && each.controls != 0;
        let are_turns = members.iter().any(is_about_x)
            && members.iter().all(|each| is_about_x(each) || each.kind == Kind::RotateY);
        members.iter().enumerate().map(cost).sum::<f64>() * if are_turns { TURNS_SHARE } else { 1.0 }
    }

    /// Makes a block of it if that is worth it. Otherwise each qubit's last gates are open for another.
    fn close(&mut self, Group { support, mut members }: Group) {
        members.sort_unstable();
        let own: Vec<_> = members.iter().filter_map(|&at| self.instructions[at]).collect();
        let flattened = own.iter().flat_map(|each| match self.body(each) {
            Some(Body::Product(inside)) => inside,
            _ => std::slice::from_ref(each),
        });
        let inside: Vec<_> = flattened.copied().collect();
        if support.count_ones() > 1
            && MARGIN * self.block_cost(support.count_ones(), &inside) < self.cost(&own)
        {
            let block =
                self.list.add_block(bits(support).map(|bit| bit as u32).collect(), Body::Product(inside), 0);
            members.iter().for_each(|&at| self.instructions[at] = None);
            self.instructions[members[members.len() - 1]] = Some(block);
            return;
        }
        for support in bits(support).map(|bit| 1 << bit) {
            let on_it =
                members.iter().zip(&own).rev().filter(|(_, each)| self.list.support(each) & support != 0);
            let last: Vec<_> = on_it.take_while(|(_, each)| each.is_single()).map(|(at, _)| *at).collect();
            self.open.extend((!last.is_empty()).then_some(Group { support, members: last }));
        }
    }

    fn touching(&mut self, support: u64) -> Vec<Group> {
        self.open.extract_if(.., |group| group.support & support != 0).collect()
    }

    fn add(&mut self, at: usize, each: &Instruction, most: u32) {
        let support = self.list.support(each);
        let can_join = support.count_ones() <= most
            && support & self.list.parts == 0
            && !matches!(self.body(each), Some(Body::Given(_)));
        let mut joined = Group { support, members: vec![at] };
        // The second round meets the gates that the first has left open.
        for is_last_round in [false, true] {
            for group in self.touching(support) {
                let fits = (joined.support | group.support).count_ones() <= most;
                if can_join && fits && group.members.len() < MAX_MEMBERS {
                    joined.support |= group.support;
                    joined.members.extend(group.members);
                } else if !is_last_round {
                    self.close(group);
                }
            }
        }
        self.open.extend(can_join.then_some(joined));
    }
}

/// `from_zero` tells whether each qubit's first gates make a product state, which costs nothing.
pub(super) fn gather(mut list: GateList, from_zero: bool) -> GateList {
    for most in 2..=list.qubits.min(SLOTS as u32) {
        let before = std::mem::take(&mut list.instructions);
        let instructions = before.iter().copied().map(Some).collect();
        let mut gatherer = Gatherer { list: &mut list, instructions, open: Vec::new() };
        let mut fresh = if from_zero { u64::MAX } else { 0 };
        for (at, each) in before.iter().enumerate() {
            let support = gatherer.list.support(each);
            if support != 0 && !(each.is_single() && fresh & support != 0) {
                fresh &= !support;
                gatherer.add(at, each, most);
            }
        }
        std::mem::take(&mut gatherer.open).into_iter().for_each(|group| gatherer.close(group));
        list.instructions = gatherer.instructions.into_iter().flatten().collect();
    }
    list
}
