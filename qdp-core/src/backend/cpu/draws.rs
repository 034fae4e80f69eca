//! Shots on the CPU. A thread takes a few rows, and each group of a row has a counter-based generator of its own.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, Distribution};

use super::real::Real;
use super::rows::Rows;
use crate::backend::Task;
use crate::base::error::Result;
use crate::base::simd::vectorised;
use crate::base::workers::{Cancel, available_threads, each_item, pieces};
use crate::memory::host::room;
use crate::program::Program;
use crate::program::draws::{Draws, Group, Output};

/// What a thread's share of a chunk of rows may take.
const THREAD_BYTES: usize = 1 << 20;
/// A thread takes at least so many outcomes and shots at a time, and looks for an interrupt after as many.
const STEPS: usize = 1 << 14;
/// A distribution takes as long as so many more outcomes would.
const SETTING_UP: usize = 32;
/// So many shots go down a tree side by side.
const ABREAST: usize = 8;

fn steps(draws: &Draws, group: &Group) -> usize {
    group.distributions
        * (SETTING_UP + (1 << group.bits) + if draws.splits(group) { 0 } else { draws.shots as usize })
}

pub(super) fn work(draws: &Draws) -> usize {
    let exact = |program: &Program| super::circuit_work(&program.family);
    let of_groups =
        draws.groups.iter().map(|own| exact(&own.program).saturating_add(200 * steps(draws, own)));
    of_groups.chain(draws.source.iter().map(exact)).fold(0, usize::saturating_add)
}

/// Node 1 is the root, and the halves of node k are 2 k and 2 k + 1.
struct Tree<'a> {
    /// Each has the sum of its first half or, where shots are split, that half's share.
    nodes: &'a mut [f64],
    /// Of each outcome. It is working space until they have been drawn.
    counts: &'a mut [f64],
    cancel: &'a Cancel,
}

impl Tree<'_> {
    /// Gives the total. The sums of a level lie where its nodes would, among the counts.
    #[inline(always)]
    fn grow<T: Real>(&mut self, chances: &[T], negligible: f64, splits: bool) -> f64 {
        #[inline(always)]
        fn level<T: Real>(below: &[T], sums: &mut [f64], nodes: &mut [f64], negligible: f64, splits: bool) {
            let kept = |own: f64, other: f64| if own < negligible * other { 0.0 } else { own };
            for (([left, right], sum), node) in below.as_chunks().0.iter().zip(sums).zip(nodes) {
                let (left, right) = (kept(left.wide(), right.wide()), kept(right.wide(), left.wide()));
                let first = if right > 0.0 { left } else { f64::INFINITY };
                (*sum, *node) = (left + right, if splits { left / (left + right) } else { first });
            }
        }
        let half = chances.len() / 2;
        level(chances, &mut self.counts[half..], &mut self.nodes[half..], negligible, splits);
        for first in (0..half.ilog2()).rev().map(|level| 1 << level) {
            let (sums, below) = self.counts[first..4 * first].split_at_mut(first);
            level(below, sums, &mut self.nodes[first..], negligible, splits);
        }
        self.counts[1]
    }

    fn each_shot(
        nodes: &[f64],
        total: f64,
        shots: usize,
        random: &mut ChaCha8Rng,
        mut visit: impl FnMut(usize),
    ) {
        for own in pieces(0..shots, ABREAST) {
            let mut all = [(); ABREAST].map(|()| (1, random.random::<f64>() * total));
            for _ in 0..nodes.len().ilog2() {
                for (node, rest) in &mut all {
                    let (left, is_right) = (nodes[*node], *rest >= nodes[*node]);
                    *rest -= f64::from_bits(left.to_bits() & u64::from(is_right).wrapping_neg());
                    *node = 2 * *node + usize::from(is_right);
                }
            }
            all[..own.len()].iter().for_each(|(node, _)| visit(node - nodes.len()));
        }
    }

    /// A node's shots stand in the place of its first outcome.
    fn split(&mut self, shots: u64, random: &mut ChaCha8Rng) -> Result<()> {
        self.counts[0] = shots as f64;
        for level in 0..self.nodes.len().ilog2() {
            let half = self.nodes.len() >> level >> 1;
            for (counts, &share) in self.counts.chunks_mut(2 * half).zip(&self.nodes[1 << level..]) {
                self.cancel.check()?;
                let binomial = Binomial::new(counts[0] as u64, share);
                let left = binomial.map_or(0.0, |own| own.sample(random) as f64);
                (counts[0], counts[half]) = (left, counts[0] - left);
            }
        }
        Ok(())
    }

    /// Draws from one distribution into `counts`, or into `samples` unless that is empty. A bad one gives NaN or −1.
    fn draw<T: Real>(
        &mut self,
        chances: &[T],
        shots: u64,
        (negligible, splits): (f64, bool),
        random: &mut ChaCha8Rng,
        samples: &mut [i64],
    ) -> Result<()> {
        let total = vectorised!(self.grow(chances, negligible, splits));
        if !(total > 0.0 && total.is_finite()) {
            self.counts.fill(f64::NAN);
            samples.fill(-1);
            return Ok(());
        }
        self.counts.fill(0.0);
        if splits {
            return self.split(shots, random);
        }
        let mut samples = samples.iter_mut();
        pieces(0..shots as usize, STEPS).try_for_each(|some| {
            Self::each_shot(self.nodes, total, some.len(), random, |outcome| match samples.next() {
                Some(sample) => *sample = outcome as i64,
                None => self.counts[outcome] += 1.0,
            });
            self.cancel.check()
        })
    }
}

/// From the count of each outcome to the sum of each parity's signs.
#[inline(always)]
fn transform(counts: &mut [f64]) {
    for half in (0..counts.len().ilog2()).map(|bit| 1 << bit) {
        for (low, high) in counts.chunks_exact_mut(2 * half).map(|both| both.split_at_mut(half)) {
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
}

fn write<T: Real>(draws: &Draws, group: &Group, counts: &mut [f64], out: &mut [u8]) {
    let shots = draws.shots as f64;
    match draws.output {
        Output::Samples => {}
        Output::Frequencies => {
            cast_slice_mut::<_, T>(out).iter_mut().zip(counts).for_each(|(to, own)| *to = T::of(*own / shots))
        }
        Output::Counts => {
            let whole = |count: f64| if count.is_nan() { -1 } else { count as i64 };
            cast_slice_mut::<_, i64>(out).iter_mut().zip(counts).for_each(|(to, own)| *to = whole(*own))
        }
        Output::Means => {
            counts.chunks_mut(1 << group.bits).for_each(|own| vectorised!(transform(own)));
            for (&column, ends) in group.columns.iter().zip(group.starts.windows(2)) {
                let terms = group.terms[ends[0] as usize..ends[1] as usize].iter();
                let sum: f64 = terms
                    .map(|own| own.coefficient * counts[(own.distribution << group.bits | own.mask) as usize])
                    .sum();
                cast_slice_mut::<_, T>(out)[column as usize] += T::of(sum / shots);
            }
        }
    }
}

/// Adds a group's part to the result of rows that start with the source's `first`.
fn draw<T: Real>(
    task: &Task,
    rows: &Rows,
    draws: &Draws,
    number: usize,
    chances: &[T],
    out: &mut [u8],
) -> Result<()> {
    let (plan, group) = (rows.plan, &draws.groups[number]);
    let (outcomes, size, step) =
        (group.distributions << group.bits, 1 << group.bits, STEPS.div_ceil(steps(draws, group)));
    let seeds: Option<&[u64]> = task.seeds.map(|own| cast_slice(own.bytes().expect("they were checked")));
    let rules = (group.negligible(plan.precision), draws.splits(group));
    each_item(
        chances.chunks(step * outcomes).zip(out.chunks_mut(step * plan.result_bytes())),
        |at, (chances, out)| {
            let mut space = Vec::new();
            let (nodes, counts) = room(&mut space, size + outcomes)?.split_at_mut(size);
            for ((row, chances), out) in (rows.first + at * step..)
                .zip(chances.chunks(outcomes))
                .zip(out.chunks_mut(plan.result_bytes()))
            {
                let (seed, row) = seeds
                    .map_or((plan.bound.seed, plan.bound.first_row.wrapping_add(row as u64)), |own| {
                        (own[row], 0)
                    });
                let random = &mut ChaCha8Rng::from_seed(cast([seed, row, number as u64, 0].map(u64::to_le)));
                for (chances, counts) in chances.chunks(size).zip(counts.chunks_mut(size)) {
                    let samples =
                        if draws.output == Output::Samples { cast_slice_mut(out) } else { &mut [][..] };
                    Tree { nodes, counts, cancel: rows.cancel }.draw(
                        chances,
                        draws.shots,
                        rules,
                        random,
                        samples,
                    )?;
                }
                write::<T>(draws, group, counts, out);
            }
            Ok(())
        },
    )
}

pub(super) fn fill<T: Real>(task: &Task, rows: &Rows, draws: &Draws, out: &mut [u8]) -> Result<()> {
    let (plan, complex, inner) = (rows.plan, rows.plan.precision.dtype(), task.without_weights());
    let source = draws.source.as_ref().map(|own| plan.of_part(own, rows.dtype)).transpose()?;
    let state_bytes = source.as_ref().map_or(0, |own| own.result_bytes());
    let step =
        (THREAD_BYTES / (draws.outcomes() * size_of::<T>() + state_bytes)).max(1) * available_threads();
    let (mut states, mut chances) = (Vec::new(), Vec::new());
    for (own, out) in pieces(0..out.len() / plan.result_bytes(), step)
        .zip(out.chunks_mut(step.saturating_mul(plan.result_bytes())))
    {
        let states = room(&mut states, own.len() * state_bytes)?;
        source
            .iter()
            .try_for_each(|source| super::fill::<T>(task, &rows.some(source, &own), states, &mut []))?;
        if draws.output == Output::Means {
            out.fill(0);
        }
        for (number, group) in draws.groups.iter().enumerate() {
            let part = plan.of_part(&group.program, if source.is_some() { complex } else { rows.dtype })?;
            let chances = room(&mut chances, own.len() * part.result_bytes())?;
            match source {
                Some(_) => super::fill::<T>(&inner, &rows.inner(&part, complex, states), chances, &mut [])?,
                None => super::fill::<T>(task, &rows.some(&part, &own), chances, &mut [])?,
            }
            draw::<T>(task, &rows.some(plan, &own), draws, number, cast_slice(chances), out)?;
        }
    }
    Ok(())
}
