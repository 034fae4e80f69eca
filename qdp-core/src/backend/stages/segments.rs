//! The states that a backward pass stores. Undoing noise magnifies rounding, and a reset cannot be undone at all, so a
//! circuit with channels is cut into segments, and each is undone from a state that was made by going forward.

use std::ops::Range;

use super::Schedule;
use super::order::{Choice, Queue, take};
use crate::program::gates::fused::Fused;
use crate::program::gates::undoing::MAX_GROWTH;

/// Up to so many states are all stored. Of more, about twice their square root are, and the others are made twice.
const FEW_STATES: usize = 4;

#[derive(Clone)]
pub(crate) struct Segment {
    pub passes: Range<usize>,
    /// The state that its sums are made from, as the number of segments before that.
    pub state: Option<usize>,
}

/// What a backward pass does. States are in numbered slots.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// These segments of the schedule for the states. Without a slot to start from, they are the first.
    Make { segments: Range<usize>, from: Option<usize>, to: usize },
    /// Takes the gradient back through a segment. It may change the slot.
    Undo { segment: usize, slot: Option<usize> },
}

/// The operations of each segment, with the state that it needs.
pub(super) fn cut<'a>(fused: &Fused, mut queue: Queue<'a>) -> Vec<(Queue<'a>, Option<usize>)> {
    let mut segments = Vec::new();
    while segments.is_empty() || !queue.is_empty() {
        let (before, mut growth) = (segments.len(), 0.0);
        let (own, state) = match queue.front().filter(|next| before > 0 && next.growth > MAX_GROWTH) {
            Some(next) if fused.varies(next) => (queue.drain(..1).collect(), before),
            Some(_) => (
                take(&mut queue, |each| if fused.varies(each) { Choice::Leave } else { Choice::Take }),
                before,
            ),
            None => {
                let own = take(&mut queue, |each| {
                    let fits = growth + each.growth <= MAX_GROWTH;
                    growth += if fits { each.growth } else { 0.0 };
                    if fits { Choice::Take } else { Choice::Leave }
                });
                (own, before + 1)
            }
        };
        let has_sums = own.iter().any(|each| fused.varies(each));
        segments.push((own.into(), has_sums.then_some(state)));
    }
    segments
}

impl Schedule {
    pub fn passes_of(&self, segments: Range<usize>) -> Range<usize> {
        self.segments[segments.start].passes.start..self.segments[segments.end - 1].passes.end
    }
}

/// With the steps comes the number of their slots.
pub(super) fn steps(segments: &[Segment]) -> (Vec<Step>, usize) {
    let mut needed: Vec<_> = segments.iter().filter_map(|own| own.state).collect();
    needed.dedup();
    let stride = if needed.len() <= FEW_STATES { 1 } else { needed.len().isqrt() };
    let (stretches, mut steps) = (needed.len().div_ceil(stride), Vec::new());
    let slot = |at: usize| if at.is_multiple_of(stride) { at / stride } else { stretches + at % stride - 1 };
    let make = |from: Option<usize>, to: usize| Step::Make {
        segments: from.map_or(0, |at| needed[at])..needed[to],
        from: from.map(slot),
        to: slot(to),
    };
    steps.extend((0..needed.len()).step_by(stride).map(|at| make(at.checked_sub(stride), at)));
    let mut stretch = stretches;
    for (segment, own) in segments.iter().enumerate().rev() {
        let at = own.state.map(|state| needed.partition_point(|&other| other < state));
        if let Some(last) = at.filter(|at| at / stride < stretch) {
            stretch = last / stride;
            steps.extend((stretch * stride..last).map(|at| make(Some(at), at + 1)));
        }
        steps.push(Step::Undo { segment, slot: at.map(slot) });
    }
    (steps, stretches + stride - 1)
}

#[cfg(test)]
mod tests {
    use super::{Segment, Step, steps};

    #[test]
    fn each_segment_is_undone_from_its_own_state_and_few_are_held() {
        for count in [1, 2, 5, 17, 400] {
            let state = |at: usize| (at % 7 != 3).then_some(at + usize::from(at % 5 != 2));
            let segments =
                Vec::from_iter((0..count).map(|at| Segment { passes: at..at + 1, state: state(at) }));
            let (steps, slots) = steps(&segments);
            let (mut held, mut undone, mut made) = (vec![None; slots], Vec::new(), 0);
            for step in steps {
                match step {
                    Step::Make { segments, from, to } => {
                        assert_eq!(from.map_or(Some(0), |slot| held[slot]), Some(segments.start));
                        (held[to], made) = (Some(segments.end), made + segments.len());
                    }
                    Step::Undo { segment, slot } => {
                        assert_eq!(slot.and_then(|slot| held[slot]), state(segment));
                        undone.push(segment);
                    }
                }
            }
            assert!(undone.into_iter().eq((0..count).rev()));
            assert!(slots <= 2 * count.isqrt() + 2 && made <= 2 * count);
        }
    }
}
