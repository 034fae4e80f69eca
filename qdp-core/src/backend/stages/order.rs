//! Takes operations out of their order, as far as they commute.

use std::collections::VecDeque;

use qdp_kernels::gates::SLOTS;

use super::span::Span;
use crate::program::gates::fused::{Fused, Operation, Role};
use crate::program::gates::list::is_odd;

/// So many operations may be passed over in one search, which keeps the whole work linear.
const LOOK_AHEAD: usize = 256;

pub(super) enum Choice {
    Take,
    /// Take it, and end the search.
    TakeLast,
    Leave,
}

pub(super) type Queue<'a> = VecDeque<&'a Operation>;

/// Offers each operation that could act before all that have been left, and returns the places of those that are taken.
pub(super) fn find<'a>(queue: &Queue<'a>, mut choose: impl FnMut(&'a Operation) -> Choice) -> Vec<usize> {
    let mut taken = Vec::new();
    // Two operations commute if neither's direction changes a parity that the other reads. Shears' parts always do.
    let (mut directions, mut masks, mut parts) = (Span::default(), Span::default(), 0);
    for (place, operation) in queue.iter().enumerate() {
        let is_free = operation.directions().chain([operation.parts]).all(|own| masks.is_orthogonal(own))
            && operation.masks().all(|mask| mask & parts == 0 && directions.is_orthogonal(mask));
        match if is_free { choose(operation) } else { Choice::Leave } {
            Choice::Take => taken.push(place),
            Choice::TakeLast => {
                taken.push(place);
                break;
            }
            Choice::Leave if place + 1 - taken.len() >= LOOK_AHEAD => break,
            Choice::Leave => {
                operation.directions().for_each(|own| _ = directions.insert(own));
                operation.masks().for_each(|mask| _ = masks.insert(mask));
                parts |= operation.parts;
            }
        }
    }
    taken
}

fn remove<'a>(queue: &mut Queue<'a>, places: &[usize]) -> Vec<&'a Operation> {
    let front: Vec<_> = queue.drain(..places.last().map_or(0, |last| last + 1)).collect();
    let left = front.iter().enumerate().rev().filter(|(place, _)| places.binary_search(place).is_err());
    left.for_each(|(_, operation)| queue.push_front(operation));
    places.iter().map(|&place| front[place]).collect()
}

/// Takes out those that are chosen among the ones that could act first.
pub(super) fn take<'a>(
    queue: &mut Queue<'a>,
    choose: impl FnMut(&'a Operation) -> Choice,
) -> Vec<&'a Operation> {
    remove(queue, &find(queue, choose))
}

/// Whether the later one can have slots beside the earlier one's or, if it is diagonal, act before it.
fn are_apart(earlier: &Operation, later: &Operation) -> bool {
    let flips = |a: &Operation, mask| a.directions().any(|direction| is_odd(direction & mask));
    !later.qubits.iter().any(|qubit| flips(earlier, qubit.mask))
        && !earlier.qubits.iter().any(|qubit| flips(later, qubit.mask))
        && (!later.qubits.is_empty() || !later.masks().any(|mask| flips(earlier, mask)))
}

/// A stage of this role, and the share of its slots that it fills. It takes along so many terms or controls of shrinks. Gates
/// take signs in any case.
fn candidate(fused: &Fused, queue: &Queue, role: Role, mut terms: usize) -> (f32, Vec<usize>) {
    let (mut chosen, mut filled) = (Vec::<&Operation>::new(), 0);
    let takes_diagonals = terms > 0;
    let slots = if role == Role::Shear { SLOTS - 1 } else { SLOTS };
    let places = find(queue, |operation| {
        let fits = match operation.role {
            Role::Sign => role == Role::Gate || takes_diagonals,
            Role::Term | Role::Shrink => terms > operation.controls.len(),
            own if own != role => false,
            Role::Block => chosen.is_empty() && !takes_diagonals || fused.can_pair(operation),
            _ => chosen.first().is_none_or(|first| first.parts == operation.parts),
        };
        if !fits || !chosen.iter().all(|earlier| are_apart(earlier, operation)) {
            return Choice::Leave;
        }
        if matches!(operation.role, Role::Term | Role::Shrink) {
            terms -= operation.controls.len().max(1);
        }
        if operation.role == role {
            chosen.push(operation);
            filled += if role == Role::Block && !fused.can_pair(operation) {
                slots
            } else {
                operation.qubits.len()
            };
        }
        if filled == slots { Choice::TakeLast } else { Choice::Take }
    });
    (filled as f32 / slots as f32, places)
}

/// The operations of the fullest stage that can come next. Terms wait for as long as anything else can go first, so
/// that many share one layer.
pub(super) fn next_stage<'a>(fused: &Fused, queue: &mut Queue<'a>) -> Vec<&'a Operation> {
    let has_blocks = fused.blocks.iter().any(|own| !own.is_empty());
    let mut best = (0.0, Vec::new());
    for (role, occurs) in [(Role::Shear, fused.parts != 0), (Role::Gate, true), (Role::Block, has_blocks)] {
        let other = (occurs && best.0 < 1.0).then(|| candidate(fused, queue, role, 0));
        best = other.filter(|other| other.0 > best.0).unwrap_or(best);
    }
    if best.0 == 0.0 {
        let with_diagonals = |role| candidate(fused, queue, role, u16::MAX.into());
        best = with_diagonals(Role::Gate);
        let blocks = (has_blocks && fused.mixed_qubits.is_some()).then(|| with_diagonals(Role::Block));
        best = blocks.filter(|blocks| blocks.0 > best.0).unwrap_or(best);
    }
    remove(queue, &best.1)
}
