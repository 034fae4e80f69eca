use std::sync::Arc;

use qdp_kernels::gates::stage;

use super::*;
use crate::program::gates::expressions::Expressions;
use crate::program::gates::list::{GateList, Instruction, Kind};
use crate::program::gates::readout::Readout;

const GEOMETRY: Geometry = Geometry { tile_bits: 8, run_bits: 3, bank_bits: 3 };

fn gate(kind: Kind, target: u16, controls: u64) -> Instruction {
    Instruction { scale: 0.5, ..Instruction::new(kind, target.into(), controls) }
}

/// Every angle is the one feature.
fn of(qubits: u16, instructions: Vec<Instruction>) -> Gates {
    let expressions = Expressions { features: 1, ..Expressions::default() };
    let list = GateList { qubits: qubits.into(), width: 1, expressions, instructions, ..GateList::default() };
    Gates::new(Arc::new(Fused::new(&list, Default::default()).unwrap()), Readout::States)
}

/// Layers of a rotation on each qubit, and then these gates.
fn with_rotations(qubits: u16, layers: usize, others: impl Iterator<Item = Instruction>) -> Gates {
    let layer: Vec<_> = (0..qubits).map(|k| gate(Kind::RotateY, k, 0)).chain(others).collect();
    of(qubits, layer.repeat(layers))
}

/// With a ring of CNOTs.
fn layered(qubits: u16, layers: usize) -> Gates {
    with_rotations(qubits, layers, (0..qubits).map(|k| gate(Kind::Not, (k + 1) % qubits, 1 << k)))
}

fn scheduled(schedule: &Schedule) -> Vec<u32> {
    let own = schedule.stages.iter().filter(|each| each.kind == stage::GATES);
    own.flat_map(|each| &each.gates[..each.used_slots.into()]).copied().collect()
}

#[test]
fn a_state_that_fits_a_tile_takes_one_pass() {
    let schedule = Schedule::new(&layered(8, 5), GEOMETRY, Purpose::States);
    assert_eq!((schedule.passes.len(), scheduled(&schedule).len()), (1, 8 * 4));
}

#[test]
fn each_gate_is_scheduled_once_and_after_those_that_it_does_not_commute_with() {
    for qubits in [4, 9, 14] {
        let gates = layered(qubits, 4);
        let (order, operations) =
            (scheduled(&Schedule::new(&gates, GEOMETRY, Purpose::States)), &gates.fused.operations);
        let place = |own: &Operation| order.iter().position(|&entry| entry == own.entry).unwrap();
        assert_eq!(order.len(), operations.len());
        for (at, later) in operations.iter().enumerate() {
            let depends = |own: &&Operation| {
                is_odd(own.qubits[0].mask & later.qubits[0].direction)
                    || is_odd(later.qubits[0].mask & own.qubits[0].direction)
            };
            assert!(operations[..at].iter().filter(depends).all(|earlier| place(earlier) < place(later)));
        }
    }
}

#[test]
fn a_pass_reaches_every_amplitude_once() {
    let schedule = Schedule::new(&layered(11, 3), GEOMETRY, Purpose::States);
    assert!(schedule.passes.len() > 1);
    for pass in &schedule.passes {
        let mut indices = vec![0];
        for column in &pass.columns[..11] {
            indices.extend(indices.clone().iter().map(|index| index ^ column));
        }
        indices.sort_unstable();
        assert!(indices.into_iter().eq(0..1 << 11));
    }
}

#[test]
fn a_gradient_has_four_sums_for_each_gate_that_varies_and_a_real_one_has_one() {
    let mut gates = layered(10, 3);
    assert_eq!(Schedule::new(&gates, GEOMETRY, Purpose::Gradient).sum_count, 10 * 3);
    gates.is_real = false;
    let schedule = Schedule::new(&gates, GEOMETRY, Purpose::Gradient);
    assert_eq!(schedule.sum_count, 4 * 10 * 3);
    assert!(schedule.passes.windows(2).all(|pair| pair[0].sums.end == pair[1].sums.start));
}

#[test]
fn a_pass_follows_a_ladder_through_its_layers() {
    let gates = with_rotations(16, 6, (0..15).rev().map(|k| gate(Kind::RotateX, k, 2 << k)));
    let schedule =
        Schedule::new(&gates, Geometry { tile_bits: 12, run_bits: 4, bank_bits: 4 }, Purpose::States);
    assert_eq!(scheduled(&schedule).len(), gates.fused.operations.len());
    assert!(schedule.passes.len() <= 5);
}

#[test]
fn only_the_last_pass_ends_with_a_stage_that_has_no_gate() {
    let gates = with_rotations(14, 5, (0..14).map(|k| gate(Kind::Sign, (k + 1) % 14, 1 << k)));
    let schedule = Schedule::new(&gates, GEOMETRY, Purpose::States);
    let (last, others) = schedule.passes.split_last().unwrap();
    assert_eq!(schedule.stages[last.stages.end - 1].used_slots, 0);
    assert!(others.iter().all(|pass| schedule.stages[pass.stages.end - 1].used_slots > 0));
}

#[test]
fn a_gradient_by_the_weights_alone_ends_at_the_first_of_them() {
    let on_all = |argument| (0..8).map(move |k| Instruction { argument, ..gate(Kind::RotateY, k, 0) });
    let ring = (0..8).map(|k| gate(Kind::Not, (k + 1) % 8, 1 << k));
    let instructions =
        [0, 0, 1, 0].into_iter().flat_map(|operand| on_all(operand).chain(ring.clone())).collect();
    let expressions =
        Expressions { features: 1, weights: 1, read_weights: vec![0], ..Expressions::default() };
    let list = GateList { qubits: 8, width: 1, expressions, instructions, ..GateList::default() };
    let gates = Gates::new(Arc::new(Fused::new(&list, Default::default()).unwrap()), Readout::States);
    for (purpose, undone, sums) in [(Purpose::Gradient, 32, 32), (Purpose::WeightGradient, 16, 8)] {
        let schedule = Schedule::new(&gates, GEOMETRY, purpose);
        assert_eq!((scheduled(&schedule).len(), schedule.sum_count), (undone, sums));
    }
}
