//! Fidelities of matrix product states on the CPU. One left row meets sixteen right ones at a time, which are in the lanes.
//!
//! A row has each site's tensor, by the left bond, the qubit and the right bond. Tensors are isometries, so an environment
//! is never smaller than the overlap that it ends in.

use std::ops::Range;

use bytemuck::cast_slice;
use num_complex::Complex;

use super::gram::{reals, store};
use super::lanes::{LANES, Lanes, Pairs};
use super::real::Real;
use crate::backend::Gram;
use crate::base::error::Result;
use crate::base::simd::{Fma, vectorised};
use crate::base::workers::{Cancel, each, pieces};
use crate::memory::array::Array;

/// The environments of a task's left rows and a stretch of its right rows' tensors each have at most so many values.
const HELD: usize = 1024;
/// The most sites in a stretch. After each, environments that can only end in zero become zero, since numbers below the
/// normal ones are slow.
const MAX_STRETCH: usize = 8;

/// The four real products of each pair have sums of their own, so that none needs a sign.
#[inline(always)]
fn add<T: Real, const B: usize>(fma: Fma, sums: &mut [[Lanes<T>; 4]; B], z: Pairs<T>, others: &[Pairs<T>]) {
    let others = &others[..B];
    for at in 0..B {
        let ([a, b, c, d], other) = (sums[at], others[at]);
        sums[at] = [
            a.plus_product(fma, z.re, other.re),
            b.plus_product(fma, z.im, other.im),
            c.plus_product(fma, z.re, other.im),
            d.plus_product(fma, z.im, other.re),
        ];
    }
}

/// A tensor has a line for each value of its left bond and its qubit. This tells which are other than zero in any row. Where a
/// qubit's last gates are diagonal, only half of them are.
fn used_lines<T: Real>(sides: [&Array; 2], bond: usize) -> Vec<bool> {
    let mut used = vec![false; sides[0].width() / bond];
    for row in sides.into_iter().flat_map(|side| (0..side.rows()).map(|row| reals::<T>(side, row))) {
        for (used, line) in used.iter_mut().zip(row.chunks_exact(2 * bond)).filter(|own| !*own.0) {
            *used = line.iter().any(|own| !own.is_zero());
        }
    }
    used
}

/// Takes an environment through one site, with only the lines that are `used`. `B` of its columns are made at a time.
#[inline(always)]
fn contract<T: Real, const B: usize>(
    fma: Fma,
    bond: usize,
    (left, right): (&[Complex<T>], &[Pairs<T>]),
    used: &[bool],
    environment: &mut [Pairs<T>],
    halves: &mut [Pairs<T>],
) {
    let (used, environment) = (&used[..2 * bond], &mut environment[..bond * bond]);
    for (place, out) in halves[..2 * bond * bond].as_chunks_mut::<B>().0.iter_mut().enumerate() {
        let (line, column, mut sums) = (place * B / bond, place * B % bond, [[Lanes::default(); 4]; B]);
        if !used[line] {
            continue;
        }
        for inner in 0..bond {
            let other = 2 * inner + line % 2;
            if used[other] {
                add(fma, &mut sums, environment[line / 2 * bond + inner], &right[other * bond + column..]);
            }
        }
        for (out, [a, b, c, d]) in out.iter_mut().zip(sums) {
            *out = Pairs::new(a - b, c + d);
        }
    }
    for (place, out) in environment.as_chunks_mut::<B>().0.iter_mut().enumerate() {
        let (line, column, mut sums) = (place * B / bond, place * B % bond, [[Lanes::default(); 4]; B]);
        for inner in 0..2 * bond {
            if used[inner] {
                let z = left[inner * bond + line];
                add(
                    fma,
                    &mut sums,
                    Pairs::new(Lanes::all(z.re), Lanes::all(z.im)),
                    &halves[inner * bond + column..],
                );
            }
        }
        for (out, [a, b, c, d]) in out.iter_mut().zip(sums) {
            *out = Pairs::new(a + b, c - d);
        }
    }
}

struct Tile<'a> {
    sides: [&'a Array; 2],
    rows: Range<usize>,
    columns: Range<usize>,
    used: &'a [bool],
    cancel: &'a Cancel,
}

impl Tile<'_> {
    #[inline(always)]
    fn fidelities<T: Real, const B: usize>(&self, fma: Fma, bond: usize) -> Result<Vec<Lanes<T>>> {
        let (size, least) =
            (bond * bond, T::min_positive_value().sqrt() * T::epsilon().sqrt() / T::of(8.0 * bond as f64));
        let row_of = |side: usize, row: usize| cast_slice::<T, Complex<T>>(reals(self.sides[side], row));
        let mut environments = vec![Pairs::<T>::default(); self.rows.len() * size];
        environments.iter_mut().step_by(size).for_each(|own| own.re = Lanes::all(T::one()));
        let step = 2 * size * (HELD / 4 / size).clamp(1, MAX_STRETCH);
        let (mut tensors, mut halves) = (vec![Pairs::default(); step], vec![Pairs::default(); 2 * size]);
        let mut is_open = vec![true; self.rows.len()];
        for stretch in pieces(0..self.sides[0].width(), step) {
            self.cancel.check()?;
            for (lane, column) in self.columns.clone().enumerate() {
                for (to, z) in tensors.iter_mut().zip(&row_of(1, column)[stretch.clone()]) {
                    (to.re.0[lane], to.im.0[lane]) = (z.re, z.im);
                }
            }
            for ((row, environment), is_open) in
                self.rows.clone().zip(environments.chunks_exact_mut(size)).zip(&mut is_open)
            {
                if !*is_open {
                    continue;
                }
                let both = row_of(0, row)[stretch.clone()]
                    .chunks_exact(2 * size)
                    .zip(tensors.chunks_exact(2 * size));
                for (site, used) in both.zip(self.used[stretch.start / bond..].chunks_exact(2 * bond)) {
                    contract::<T, B>(fma, bond, site, used, environment, &mut halves);
                }
                let total = environment
                    .iter()
                    .fold(Lanes::default(), |sum, z| sum + z.re.map(T::abs) + z.im.map(T::abs));
                let kept = total.map(|own| if own < least { T::zero() } else { T::one() });
                environment.iter_mut().for_each(|z| *z = Pairs::new(z.re * kept, z.im * kept));
                *is_open = kept.0.contains(&T::one());
            }
            if !is_open.contains(&true) {
                break;
            }
        }
        Ok(environments
            .iter()
            .step_by(size)
            .map(|z| (z.re * z.re + z.im * z.im).map(|own| own.min(T::one())))
            .collect())
    }
}

pub(super) fn run<T: Real>(gram: &Gram, bond: usize, cancel: &Cancel) -> Result<()> {
    let (sides, out, is_square) =
        ([&gram.left, gram.right.as_ref().unwrap_or(&gram.left)], &gram.out, gram.right.is_none());
    let height = (HELD / (bond * bond)).clamp(1, 4 * LANES);
    let (down, used) = (out.rows().div_ceil(height), &used_lines::<T>(sides, bond));
    each(down * out.width().div_ceil(LANES), &|number| {
        let (row, column) = (number % down * height, number / down * LANES);
        let columns = column..out.width().min(column + LANES);
        let rows = row..(row + height).min(if is_square { columns.end } else { out.rows() });
        if rows.is_empty() {
            return Ok(());
        }
        let tile = Tile { sides, rows: rows.clone(), columns: columns.clone(), used, cancel };
        let values = match bond {
            2 => vectorised!(|fma| tile.fidelities::<T, 2>(fma, 2)),
            4 => vectorised!(|fma| tile.fidelities::<T, 4>(fma, 4)),
            _ => vectorised!(|fma| tile.fidelities::<T, 4>(fma, bond)),
        }?;
        for (row, values) in rows.zip(values) {
            let first = if is_square { column.max(row + 1) } else { column };
            let (own, mirror) = (
                &values.0[first - column..columns.len()],
                if is_square { Some(out) } else { gram.mirror.as_ref() },
            );
            // SAFETY: no other tile has these entries, and whoever made the arrays writable vouched for the rest.
            unsafe {
                store(&[own], row, first, out, mirror);
                if is_square && row >= column {
                    store(&[&[T::one()]], row, row, out, None);
                }
            }
        }
        Ok(())
    })
}
