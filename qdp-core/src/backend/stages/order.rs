//! Takes operations out of their order, as far as they commute.

use std::collections::VecDeque;

use qdp_kernels::gates::SLOTS;

use super::span::Span;
use crate::program::gates::fusion::{Operation, Qubit};
use crate::program::gates::list::is_odd;

/// So many operations may be passed over in one search, which keeps the whole work linear.
const LOOK_AHEAD: usize = 256;

pub(super) enum Choice {
    Take,
    /// Take it, and end the search.
    TakeLast,
    Leave,
}

/// Offers each operation that could act before all that have been left, and returns those that are taken.
pub(super) fn take<'a>(
    queue: &mut VecDeque<&'a Operation>,
    mut choose: impl FnMut(&'a Operation) -> Choice,
) -> Vec<&'a Operation> {
    let (mut taken, mut left) = (Vec::new(), Vec::new());
    // Two operations commute if neither's direction changes a parity that the other reads.
    let (mut directions, mut masks) = (Span::default(), Span::default());
    while let Some(operation) = queue.pop_front() {
        let own_masks = || operation.controls.iter().map(|control| control.0).chain([operation.qubit.mask]);
        let is_free = masks.is_orthogonal(operation.qubit.direction)
            && own_masks().all(|mask| directions.is_orthogonal(mask));
        match if is_free { choose(operation) } else { Choice::Leave } {
            Choice::Take => taken.push(operation),
            Choice::TakeLast => {
                taken.push(operation);
                break;
            }
            Choice::Leave => {
                directions.insert(operation.qubit.direction);
                own_masks().for_each(|mask| _ = masks.insert(mask));
                left.push(operation);
                if left.len() == LOOK_AHEAD {
                    break;
                }
            }
        }
    }
    left.into_iter().rev().for_each(|operation| queue.push_front(operation));
    taken
}

/// The phase terms and the gates of the next stage. Terms wait for as long as gates can go first, so that many
/// share one layer.
pub(super) fn next_stage<'a>(
    queue: &mut VecDeque<&'a Operation>,
) -> (Vec<&'a Operation>, Vec<&'a Operation>) {
    let mut stage = |most_terms: usize| {
        let (mut terms, mut gates) = (Vec::new(), Vec::<&Operation>::new());
        take(queue, |operation| {
            let Qubit { mask, direction } = operation.qubit;
            let is_apart = |gate: &&Operation| {
                !is_odd(gate.qubit.direction & mask) && !is_odd(gate.qubit.mask & direction)
            };
            if !gates.iter().all(is_apart) || (operation.is_term() && terms.len() == most_terms) {
                return Choice::Leave;
            }
            if operation.is_term() { &mut terms } else { &mut gates }.push(operation);
            if gates.len() == SLOTS { Choice::TakeLast } else { Choice::Take }
        });
        (terms, gates)
    };
    let without_terms = stage(0);
    if without_terms.1.is_empty() { stage(u16::MAX.into()) } else { without_terms }
}
