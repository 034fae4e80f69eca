//! A cache-blocked Walsh-Hadamard transform that only adds and subtracts.

use std::array::from_fn;

use bytemuck::cast_slice_mut;
use num_complex::Complex;

use super::real::Real;
use super::rows::TASK;
use crate::base::error::Result;
use crate::base::simd::{Fma, turn_by_turn, vectorised};
use crate::base::workers::{Cancel, each_item};

/// Bytes that are transformed at once in the first-level cache.
const LEAF_BYTES: usize = 16 << 10;
/// Floats that move together. They are eight amplitudes, which the three lowest bits mix.
const LANES: usize = 16;

type Vector<T> = [T; LANES];

#[inline(always)]
fn butterflies<T: Real, const COUNT: usize>(vectors: &mut [Vector<T>; COUNT]) {
    for bit in 0..COUNT.ilog2() {
        for pair in 0..COUNT / 2 {
            let low = (pair >> bit << (bit + 1)) | (pair & ((1 << bit) - 1));
            let (a, b) = (vectors[low], vectors[low | 1 << bit]);
            vectors[low] = from_fn(|lane| a[lane] + b[lane]);
            vectors[low | 1 << bit] = from_fn(|lane| a[lane] - b[lane]);
        }
    }
}

/// Minus one in the lanes that have this bit. Hidden from the compiler, which would cut the vectors up to save
/// the multiplications.
#[inline(always)]
fn signs<T: Real>(bit: usize) -> Vector<T> {
    std::hint::black_box(from_fn(|lane| if lane & bit == 0 { T::one() } else { -T::one() }))
}

/// Butterflies between lanes that are `APART` apart.
#[inline(always)]
fn across_lanes<T: Real, const APART: usize>(fma: Fma, vector: Vector<T>, signs: Vector<T>) -> Vector<T> {
    fma.of_lanes(vector, signs, from_fn(|lane| vector[lane ^ APART]))
}

/// Transforms across `COUNT` strips of equal length, column by column.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the index runs along all strips at once")]
fn mix<T: Real, const COUNT: usize>(strips: [&mut [Vector<T>]; COUNT]) {
    let length = strips[0].len();
    let strips = strips.map(|strip| &mut strip[..length]);
    for column in 0..length {
        turn_by_turn();
        let mut vectors: [Vector<T>; COUNT] = from_fn(|strip| strips[strip][column]);
        butterflies(&mut vectors);
        for strip in 0..COUNT {
            strips[strip][column] = vectors[strip];
        }
    }
}

#[inline(always)]
fn mix_any<'a, T: Real>(count: usize, mut strips: impl Iterator<Item = &'a mut [Vector<T>]>) {
    let mut next = |_| strips.next().expect("enough strips");
    match count {
        2 => mix::<T, 2>(from_fn(&mut next)),
        4 => mix::<T, 4>(from_fn(&mut next)),
        _ => mix::<T, 8>(from_fn(&mut next)),
    }
}

#[inline(always)]
fn mix_strips<T: Real>(strips: &mut [&mut [Vector<T>]]) {
    mix_any(strips.len(), strips.iter_mut().map(|strip| &mut **strip));
}

#[inline(always)]
fn leaf<T: Real>(fma: Fma, state: &mut [Complex<T>]) {
    if state.len() < LANES / 2 {
        for bit in (0..state.len().ilog2()).map(|bit| 1 << bit) {
            for low in (0..state.len()).filter(|index| index & bit == 0) {
                (state[low], state[low | bit]) =
                    (state[low] + state[low | bit], state[low] - state[low | bit]);
            }
        }
        return;
    }
    let vectors = vectors(state);
    let (two, four, eight) = (signs(2), signs(4), signs(8));
    for vector in vectors.iter_mut() {
        turn_by_turn();
        let mixed = across_lanes::<T, 4>(fma, across_lanes::<T, 2>(fma, *vector, two), four);
        *vector = across_lanes::<T, 8>(fma, mixed, eight);
    }
    // Strips of one vector would cost more to cut than to mix.
    let groups = vectors.as_chunks_mut::<8>().0;
    let mut done = if groups.is_empty() { 1 } else { 8 };
    for group in groups {
        turn_by_turn();
        butterflies(group);
    }
    while done < vectors.len() {
        let count = (vectors.len() / done).min(8);
        for group in vectors.chunks_exact_mut(done * count) {
            mix_any(count, group.chunks_exact_mut(done));
        }
        done *= count;
    }
}

fn vectors<T: Real>(state: &mut [Complex<T>]) -> &mut [Vector<T>] {
    cast_slice_mut::<_, T>(state).as_chunks_mut().0
}

/// Transforms `state`, whose first amplitude has the index `first`. `prepare(index, amplitudes)` is called on
/// each block just before the block is first touched.
pub(super) fn transform<T: Real>(
    state: &mut [Complex<T>],
    first: usize,
    cancel: &Cancel,
    prepare: &(impl Fn(usize, &mut [Complex<T>]) + Sync),
) -> Result<()> {
    let leaves = size_of_val(state) / LEAF_BYTES;
    if leaves <= 1 {
        prepare(first, state);
        vectorised!(|fma| leaf(fma, state));
        return cancel.check();
    }
    let count = leaves.min(8);
    let length = state.len() / count;
    let descend =
        |index: usize, part: &mut [Complex<T>]| transform(part, first + index * length, cancel, prepare);
    if length < TASK {
        state.chunks_exact_mut(length).enumerate().try_for_each(|(index, part)| descend(index, part))?;
        vectorised!(mix_strips(&mut state.chunks_exact_mut(length).map(vectors).collect::<Vec<_>>()));
        return Ok(());
    }
    each_item(state.chunks_exact_mut(length), descend)?;
    let mut parts: Vec<_> =
        state.chunks_exact_mut(length).map(|part| part.chunks_exact_mut(TASK / 2)).collect();
    let columns = std::iter::from_fn(|| {
        parts.iter_mut().map(|part| part.next().map(vectors)).collect::<Option<Vec<_>>>()
    });
    each_item(columns, |_, mut strips| cancel.check().map(|()| vectorised!(mix_strips(&mut strips))))
}
