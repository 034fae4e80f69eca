//! Marks the stages in which a GPU can save work.

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, Parity, Stage, factor, flag, stage};

use crate::backend::stages::Schedule;
use crate::program::gates::Gates;
use crate::program::gates::fused::Fused;

/// What the tables of a schedule's factors may take, for pure states and for mixed ones.
const TABLE_BYTES: [usize; 2] = [4 << 20, 64 << 20];
/// Anything smaller is rounding.
const NOTHING: f64 = 2e-15;

/// One element of a factor of a block on two qubits.
fn element(fused: &Fused, own: &Factor, angle: f64, line: usize, column: usize) -> Complex64 {
    if own.kind == factor::FIXED {
        return fused.fixed(own, 2)[4 * line + column];
    } else if line as u8 & own.controls != own.wanted || (line ^ column) & !(1 << own.target) != 0 {
        return f64::from(line == column).into();
    }
    let ((sine, cosine), is_one) = (angle.sin_cos(), line >> own.target & 1 == 1);
    let signed = if is_one { sine } else { -sine };
    match (own.kind, line == column) {
        (factor::X | factor::Y, true) => cosine.into(),
        (factor::X, false) => Complex64::new(0.0, -sine),
        (factor::Y, false) => signed.into(),
        (factor::Z, true) => Complex64::new(cosine, signed),
        (_, true) => Complex64::cis(angle * f64::from(is_one)),
        (_, false) => Complex64::ZERO,
    }
}

/// The matrix is a polynomial in the sines and cosines of its angles. So an element that is zero at these angles, which
/// have no relation to each other, is zero at all.
fn is_sparse(gates: &Gates, entry: u32) -> bool {
    let fused = &*gates.fused;
    let identity: [Complex64; 16] = std::array::from_fn(|at| f64::from(at % 5 == 0).into());
    let times = |matrix: [Complex64; 16], (number, own): (u32, &Factor)| {
        let angle = f64::from(number).sin();
        let left: [_; 16] = std::array::from_fn(|at| element(fused, own, angle, at / 4, at % 4));
        std::array::from_fn(|at| (0..4).map(|k| left[at / 4 * 4 + k] * matrix[4 * k + at % 4]).sum())
    };
    let is_known =
        |at: &usize| if gates.is_real { *at < 4 } else { !((at / 4) ^ (at % 4)).is_multiple_of(3) };
    !fused.is_given(entry) && {
        let matrix = (1..).zip(fused.factors(entry)).fold(identity, times);
        (0..16).filter(is_known).all(|at| (matrix[at] - identity[at]).l1_norm() < NOTHING)
    }
}

/// Each table of factors takes so many `bytes`.
pub(super) fn mark(gates: &Gates, schedule: &mut Schedule, bytes: usize) {
    let stages = &mut schedule.stages;
    for own in stages.iter_mut().filter(|own| own.kind == stage::TWO_BLOCKS) {
        let blocks = &own.gates[..usize::from(own.used_slots / 2)];
        own.flags |= flag::SPARSE * u16::from(blocks.iter().all(|&entry| is_sparse(gates, entry)));
    }
    for own in stages.iter_mut().filter(|own| own.kind == stage::GATES && own.flags & flag::CONTROLS != 0) {
        for (slot, &entry) in own.gates[..own.used_slots.into()].iter().enumerate() {
            let is_about = |axis| u16::from(gates.fused.factors(entry).iter().all(|each| each.kind == axis));
            own.flags |=
                ((flag::ABOUT_X * is_about(factor::X)) | (flag::ABOUT_Y * is_about(factor::Y))) << slot;
        }
    }
    let (fused, parities) = (&*gates.fused, &schedule.parities);
    let reads_row = fused.expressions.reading(|id| id < fused.expressions.features);
    let is_shared = |term: &Parity| {
        fused.factors(fused.gate_count() + term.index).iter().all(|each| !reads_row[each.argument as usize])
    };
    let has_lists = |own: &&mut Stage| {
        let listed = &parities[own.first_parity as usize..][..own.parity_count.into()];
        matches!(own.kind, stage::GATES | stage::TWO_BLOCKS)
            && own.flags & flag::FULL == 0
            && match gates.is_mixed() {
                true => !listed.is_empty() || own.signs[0] < own.signs[1],
                false => !listed.is_empty() && listed.iter().all(is_shared),
            }
    };
    let most = TABLE_BYTES[usize::from(gates.is_mixed())] / bytes;
    for (number, own) in (0..).zip(stages.iter_mut().filter(has_lists).take(most)) {
        (own.flags, own.factor_table) = (own.flags | flag::TABLE, number);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::program::gates::expressions::Expressions;
    use crate::program::gates::list::{Body, GateList, Instruction, Kind};
    use crate::program::gates::readout::Readout;

    /// Each gate is given by its kind, its target and its controls.
    fn block_is_sparse(gates: &[(Kind, u32, u64)]) -> bool {
        let expressions = Expressions { features: 1, ..Expressions::default() };
        let mut list = GateList { qubits: 2, width: 1, expressions, ..GateList::default() };
        let own = |&(kind, target, controls)| Instruction {
            scale: 0.5,
            ..Instruction::new(kind, target, controls)
        };
        list.instructions =
            vec![list.add_block(vec![0, 1], Body::Product(gates.iter().map(own).collect()), 0)];
        let gates = Gates::new(Arc::new(Fused::new(&list, Default::default()).unwrap()), Readout::States);
        is_sparse(&gates, gates.fused.operations[0].entry)
    }

    #[test]
    fn a_complex_block_is_sparse_if_it_keeps_the_parity() {
        let cnot = (Kind::Not, 1, 1);
        assert!(block_is_sparse(&[
            cnot,
            (Kind::RotateX, 0, 0),
            (Kind::RotateZ, 1, 0),
            cnot,
            (Kind::Phase, 0, 2)
        ]));
        assert!(!block_is_sparse(&[cnot, (Kind::RotateX, 1, 0), cnot]));
        assert!(!block_is_sparse(&[cnot, (Kind::RotateX, 0, 0)]));
    }

    #[test]
    fn a_real_block_is_sparse_if_it_leaves_its_first_amplitude() {
        assert!(block_is_sparse(&[(Kind::RotateY, 0, 2), (Kind::RotateY, 1, 1)]));
        assert!(!block_is_sparse(&[(Kind::RotateY, 0, 2), (Kind::RotateY, 1, 0)]));
    }
}
