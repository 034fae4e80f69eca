//! Matrices of fidelities on the CPU. A thread makes a square tile, and stores it with its mirror image.
//!
//! A stretch of each row is packed at a time, and its sums are added up in double. The overlap of a + ib and c + id
//! takes three real ones: ac, bd and (a + b)(c − d).

use std::ops::Range;

use bytemuck::cast_slice;

use super::real::Real;
use crate::backend::{Features, Gram};
use crate::base::error::Result;
use crate::base::simd::{Fma, prefetch_far, transposed, turn_by_turn, vector_bits, vectorised};
use crate::base::workers::{Cancel, collect, each, each_item, pieces};
use crate::memory::array::Array;

/// Of a tile, and the values in a stretch. Every shape of the inner loop divides them.
const SIDE: usize = 192;
const DEPTH: usize = 3 * RUN;
/// So many products are summed in a row. Twice as many equal ones could put a fidelity off by more than 1e-5. The
/// errors of a complex overlap's three sums add up, so each takes a third.
const RUN: usize = 96;
const SHORT_RUN: usize = RUN / 3;
/// Fewer tiles than this are cut along their rows, into parts of at least so many reals, or of so many
/// products of them if that is shorter.
const ENOUGH_TASKS: usize = 64;
const LEAST_PART: usize = 128 * RUN;
const LEAST_PRODUCTS: usize = 1 << 21;
/// A tile with no more rows or columns is not worth packing. Each pair of rows is then summed by itself, in so many
/// lanes.
const FEW: usize = 6;
const LANES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Real,
    Complex,
    Points,
}

struct Tile<'a> {
    form: Form,
    sides: [&'a Array; 2],
    /// They are the same, and only what is above the diagonal is needed.
    is_square: bool,
    rows: Range<usize>,
    columns: Range<usize>,
    /// Where it goes, and where its transpose does.
    outs: [Option<&'a Array>; 2],
}

pub(super) fn reals<T: Real>(array: &Array, row: usize) -> &[T] {
    cast_slice(array.row_bytes(row).expect("the arrays were checked"))
}

/// Addresses that will soon be needed. They are fetched during the arithmetic.
type Ahead = Vec<Range<usize>>;

fn expect<T>(ahead: &mut Ahead, array: &Array, rows: Range<usize>, reals: &Range<usize>) {
    for first in rows.map(|row| array.row_address(row)) {
        let [start, end] = [reals.start, reals.end].map(|at| first + at * size_of::<T>());
        ahead.extend(pieces(start / 64 * 64..end, 64 * SHORT_RUN));
    }
}

/// No vector in it lies in two lines of the cache.
#[repr(align(64))]
struct Aligned<V>(V);

#[inline(always)]
fn products<T: Real, const M: usize, const N: usize>(
    fma: Fma,
    left: &[[T; DEPTH]; M],
    right: &[[T; N]],
    run: usize,
    ahead: &mut Ahead,
    Aligned(totals): &mut Aligned<[[T; N]; M]>,
) {
    for first in (0..right.len()).step_by(run) {
        let mut sums = [[T::zero(); N]; M];
        for first in (first..right.len().min(first + run)).step_by(SHORT_RUN) {
            let Range { start: mut line, end } = ahead.pop().unwrap_or_default();
            for k in first..(first + SHORT_RUN).min(right.len()).min(DEPTH) {
                if line < end {
                    prefetch_far(line);
                    line += 64;
                }
                for row in 0..M {
                    sums[row] = fma.of_lanes([left[row][k]; N], right[k], sums[row]);
                }
            }
        }
        if first > 0 {
            for row in 0..M {
                sums[row] = fma.of_lanes([T::one(); N], sums[row], totals[row]);
            }
        }
        *totals = sums;
        std::hint::black_box(&mut *totals); // The registers are full, so they must stay in memory.
    }
}

/// Turns rows into a panel, which has a place for each of them in each array.
#[inline(always)]
fn pack<T: Real, const N: usize>(rows: &[[T; DEPTH]; N], panel: &mut [[T; N]]) {
    for (first, four) in (0..DEPTH).step_by(4).zip(panel.as_chunks_mut::<4>().0) {
        for place in (0..N / 4).map(|at| 4 * at) {
            let block = transposed(std::array::from_fn(|row| &rows[place + row][first..]));
            four.iter_mut().zip(block).for_each(|(to, own)| to[place..place + 4].copy_from_slice(&own));
        }
    }
}

/// The inner product of two stretches, and the same with the right one times i, where they are complex.
#[inline(always)]
fn overlap<T: Real>(fma: Fma, left: &[T], right: &[T], is_complex: bool) -> [f64; 2] {
    let ((whole, rest), (others, other_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let (mut direct, mut crossed) = ([T::zero(); LANES], [T::zero(); LANES]);
    for (own, other) in whole.iter().zip(others) {
        for lane in 0..LANES {
            direct[lane] = fma.of(own[lane], other[lane], direct[lane]);
        }
    }
    for (own, other) in whole.iter().zip(others).take(if is_complex { usize::MAX } else { 0 }) {
        for lane in 0..LANES {
            crossed[lane] = fma.of(own[lane], other[lane ^ 1], crossed[lane]);
        }
    }
    let mut re: f64 = direct.iter().map(|sum| sum.wide()).sum();
    let mut im: f64 = crossed.as_chunks().0.iter().map(|[even, odd]| odd.wide() - even.wide()).sum();
    re += rest.iter().zip(other_rest).map(|(own, other)| own.wide() * other.wide()).sum::<f64>();
    for ([a, b], [c, d]) in rest.as_chunks().0.iter().zip(other_rest.as_chunks().0) {
        im += b.wide() * c.wide() - a.wide() * d.wide();
    }
    [re, im]
}

#[inline(always)]
fn closeness<T: Real, const N: usize>(fma: Fma, left: &[T], right: &[[T; N]]) -> [T; N] {
    // Numbers below the normal ones are slow.
    let (mut products, least) = ([T::one(); N], T::min_positive_value() / T::epsilon().powi(2));
    for (point, others) in left.as_chunks::<3>().0.iter().zip(right.as_chunks::<3>().0) {
        for column in 0..N {
            let mut distance = T::zero();
            for axis in 0..3 {
                let step = point[axis] - others[axis][column];
                distance = fma.of(step, step, distance);
            }
            let product = products[column] * fma.of(distance, T::of(-0.25), T::one());
            products[column] = if product > least { product } else { T::zero() };
        }
    }
    products
}

impl Tile<'_> {
    fn sums_in_an_entry(&self) -> usize {
        1 + usize::from(self.form == Form::Complex)
    }

    fn sums_in_a_row(&self) -> usize {
        self.columns.len().next_multiple_of(48)
    }

    /// The sums of imaginary parts start here, after those of real ones. Both have room for whole inner loops.
    fn plane(&self) -> usize {
        self.rows.len().next_multiple_of(24) * self.sums_in_a_row()
    }

    /// Copies a stretch of each of a side's rows. Of complex values, it takes the factors of one of the three terms.
    #[inline(always)]
    fn copy<T: Real>(
        &self,
        side: usize,
        rows: Range<usize>,
        stretch: &Range<usize>,
        term: usize,
        to: &mut [[T; DEPTH]],
    ) {
        let sign = if side == 0 { T::one() } else { -T::one() };
        for (to, row) in to.iter_mut().zip(rows) {
            let values = &reals::<T>(self.sides[side], row)[stretch.clone()];
            let each = to.iter_mut().zip(values.as_chunks::<2>().0);
            match (self.form, term) {
                (Form::Complex, 0) => each.for_each(|(to, z)| *to = z[0]),
                (Form::Complex, 1) => each.for_each(|(to, z)| *to = z[1]),
                (Form::Complex, _) => each.for_each(|(to, z)| *to = z[0] + sign * z[1]),
                _ => to[..values.len()].copy_from_slice(values),
            }
        }
    }

    /// What to fetch while the panel of these of its columns is at work: the next panel, and a share of the rest.
    fn look_ahead<T>(
        &self,
        own: Range<usize>,
        stretch: &Range<usize>,
        term: usize,
        end: usize,
        ahead: &mut Ahead,
    ) {
        let share = |all: &Range<usize>, shift: usize| {
            all.start + own.start + shift..all.end.min(all.start + own.end + shift)
        };
        let next = stretch.end..end.min(stretch.end + stretch.len());
        ahead.clear();
        if term + 2 == 2 * self.sums_in_an_entry() {
            if !next.is_empty() {
                expect::<T>(ahead, self.sides[0], share(&self.rows, 0), &next);
            }
            for (out, [down, across]) in
                self.outs.iter().zip([[&self.rows, &self.columns], [&self.columns, &self.rows]])
            {
                out.iter()
                    .filter(|_| next.is_empty())
                    .for_each(|out| expect::<T>(ahead, out, share(down, 0), across));
            }
            if own.end >= self.columns.len() && !next.is_empty() {
                expect::<T>(
                    ahead,
                    self.sides[1],
                    self.columns.start..self.columns.end.min(self.columns.start + own.len()),
                    &next,
                );
            }
        }
        if term == 0 {
            expect::<T>(ahead, self.sides[1], share(&self.columns, own.len()), stretch);
        }
    }

    #[inline(always)]
    fn sums_of_pairs<T: Real>(&self, fma: Fma, reach: Range<usize>, cancel: &Cancel) -> Result<Vec<f64>> {
        let (stride, each) = (self.sums_in_a_row(), self.sums_in_an_entry());
        let mut sums = vec![0.0; each * self.plane()];
        for stretch in pieces(reach, LANES * RUN) {
            cancel.check()?;
            for (across, column) in self.columns.clone().enumerate() {
                let right = &reals::<T>(self.sides[1], column)[stretch.clone()];
                for (down, row) in
                    self.rows.clone().enumerate().filter(|&(_, row)| !self.is_square || row < column)
                {
                    let left = &reals(self.sides[0], row)[stretch.clone()];
                    let terms = overlap::<T>(fma, left, right, self.form == Form::Complex);
                    (0..each).for_each(|at| sums[at * self.plane() + down * stride + across] += terms[at]);
                }
            }
        }
        Ok(sums)
    }

    /// Over these reals of the rows. The inner loop has `M` rows of `N` sums in registers.
    #[inline(always)]
    fn sums<T: Real, const M: usize, const N: usize>(
        &self,
        fma: Fma,
        reach: Range<usize>,
        cancel: &Cancel,
    ) -> Result<Vec<f64>> {
        let most = if self.is_square && self.rows == self.columns { 4 * FEW } else { FEW };
        if self.form != Form::Points
            && self.rows.len().min(self.columns.len()) <= most
            && reach.len() >= 16 * LANES
        {
            return self.sums_of_pairs::<T>(fma, reach, cancel);
        }
        let (stride, each) = (self.sums_in_a_row(), self.sums_in_an_entry());
        let mut sums = vec![if self.form == Form::Points { 1.0 } else { 0.0 }; each * self.plane()];
        let (terms, height) = (2 * each - 1, self.rows.len().next_multiple_of(M));
        let (mut rows, plane) = (vec![[T::zero(); DEPTH]; height + N], self.plane());
        let (Aligned(panel), totals) =
            (&mut Aligned([[T::zero(); N]; DEPTH]), &mut Aligned([[T::zero(); N]; M]));
        let (left, columns) = rows.split_last_chunk_mut::<N>().expect("it has both");
        let mut ahead = Ahead::new();
        for (stretch, term) in
            pieces(reach.clone(), each * DEPTH).flat_map(|own| std::iter::repeat(own).zip(0..terms))
        {
            cancel.check()?;
            self.copy(0, self.rows.clone(), &stretch, term, left);
            for (number, first) in self.columns.clone().step_by(N).enumerate() {
                self.copy(1, first..self.columns.end, &stretch, term, columns);
                let depth = stretch.len() / each;
                pack(columns, &mut panel[..depth.next_multiple_of(4)]);
                self.look_ahead::<T>(number * N..(number + 1) * N, &stretch, term, reach.end, &mut ahead);
                let (right, end) = (&panel[..depth], if self.is_square { first + N } else { self.rows.end });
                let above = left.as_chunks::<M>().0.iter().take((end - self.rows.start).div_ceil(M));
                for (down, left) in above.enumerate() {
                    let place = |row: usize| (down * M + row) * stride + number * N;
                    if self.form == Form::Points {
                        for (row, own) in left.iter().enumerate() {
                            for (own, right) in own.chunks(RUN).zip(right.chunks(RUN)) {
                                let factors = closeness::<T, N>(fma, own, right);
                                sums[place(row)..][..N]
                                    .iter_mut()
                                    .zip(factors)
                                    .for_each(|(to, by)| *to *= by.wide());
                            }
                        }
                        continue;
                    }
                    products::<T, M, N>(fma, left, right, RUN / terms, &mut ahead, totals);
                    let signs = [[1.0, -1.0], [1.0, 1.0], [0.0, 1.0]][term];
                    for part in usize::from(signs[0] == 0.0)..each {
                        for (row, own) in totals.0.iter().enumerate() {
                            let to = &mut sums[part * plane + place(row)..][..N];
                            for at in 0..N {
                                to[at] = fma.of(signs[part], own[at].wide(), to[at]);
                            }
                            turn_by_turn();
                        }
                    }
                }
            }
        }
        Ok(sums)
    }

    fn sums_for_this_processor<T: Real>(&self, reach: Range<usize>, cancel: &Cancel) -> Result<Vec<f64>> {
        match (vector_bits()?, size_of::<T>()) {
            (512, 4) => vectorised!(|fma| self.sums::<T, 8, 48>(fma, reach, cancel)),
            (512, _) => vectorised!(|fma| self.sums::<T, 8, 24>(fma, reach, cancel)),
            (256, 4) => vectorised!(|fma| self.sums::<T, 6, 16>(fma, reach, cancel)),
            (256, _) => vectorised!(|fma| self.sums::<T, 6, 8>(fma, reach, cancel)),
            (_, 4) => self.sums::<T, 6, 8>(Fma::BASELINE, reach, cancel),
            _ => self.sums::<T, 6, 4>(Fma::BASELINE, reach, cancel),
        }
    }

    /// Row after row.
    #[inline(always)]
    fn fidelities<T: Real>(&self, sums: &[f64]) -> Vec<T> {
        let mut values = vec![T::zero(); self.rows.len() * self.columns.len()];
        let clipped = |value: f64| T::of(if value > 1.0 { 1.0 } else { value });
        for (down, row) in values.chunks_exact_mut(self.columns.len()).enumerate() {
            let sums = &sums[down * self.sums_in_a_row()..];
            let row = row.iter_mut().zip(sums);
            match self.form {
                Form::Real => row.for_each(|(to, sum)| *to = clipped(sum * sum)),
                Form::Complex => {
                    row.zip(&sums[self.plane()..]).for_each(|((to, re), im)| *to = clipped(re * re + im * im))
                }
                Form::Points => row.for_each(|(to, &product)| *to = T::of(product)),
            }
        }
        values
    }
}

/// # Safety
/// Nothing else may touch this part of `out`, or its transpose in `mirror`.
pub(super) unsafe fn store<T: Real>(
    values: &[&[T]],
    row: usize,
    column: usize,
    out: &Array,
    mirror: Option<&Array>,
) {
    let width = values[0].len();
    for (down, values) in values.iter().enumerate() {
        // SAFETY: the caller vouches for it.
        unsafe { out.values_mut(row + down, column..column + width) }.copy_from_slice(values);
    }
    let Some(mirror) = mirror else { return };
    // SAFETY: likewise, and no two of the same line are alive together.
    let line = |across: usize| unsafe { mirror.values_mut::<T>(column + across, row..row + values.len()) };
    let (fours, whole) = (values.as_chunks::<4>().0, width / 4 * 4);
    for first in (0..whole).step_by(4) {
        let mut lines: [_; 4] = std::array::from_fn(|at| line(first + at).as_chunks_mut::<4>().0);
        for (down, rows) in fours.iter().enumerate() {
            let block =
                transposed([&rows[0][first..], &rows[1][first..], &rows[2][first..], &rows[3][first..]]);
            (0..4).for_each(|at| lines[at][down] = block[at]);
        }
    }
    for across in 0..width {
        let done = if across < whole { 4 * fours.len() } else { 0 };
        line(across)[done..].iter_mut().zip(&values[done..]).for_each(|(to, values)| *to = values[across]);
    }
}

/// The rows and the columns of a tile, by its number.
fn spans(out: &Array, tile: usize) -> [Range<usize>; 2] {
    let across = out.width().div_ceil(SIDE);
    [(tile / across, out.rows()), (tile % across, out.width())]
        .map(|(at, end)| at * SIDE..end.min((at + 1) * SIDE))
}

fn tile_count(out: &Array) -> usize {
    out.rows().div_ceil(SIDE) * out.width().div_ceil(SIDE)
}

pub(super) fn run<T: Real>(gram: &Gram, cancel: &Cancel) -> Result<()> {
    let (sides, out) = ([&gram.left, gram.right.as_ref().unwrap_or(&gram.left)], &gram.out);
    let form = match gram.features {
        Features::Sites { bond } => return super::sites::run::<T>(gram, bond, cancel),
        Features::Points => Form::Points,
        Features::Amplitudes if gram.left.dtype().is_complex() => Form::Complex,
        Features::Amplitudes => Form::Real,
    };
    let width = reals::<T>(&gram.left, 0).len();
    let wanted = if form == Form::Points { 1 } else { ENOUGH_TASKS.div_ceil(tile_count(out)) };
    let least = (LEAST_PRODUCTS / (out.rows().min(SIDE) * out.width().min(SIDE))).clamp(8 * RUN, LEAST_PART);
    let parts: Vec<_> = pieces(0..width, width.div_ceil(wanted).max(least).next_multiple_of(RUN)).collect();
    each(tile_count(out), &|number| {
        let [rows, columns] = spans(out, number);
        let (row, column, side) = (rows.start, columns.start, columns.len());
        if gram.right.is_none() && column < row {
            return Ok(());
        }
        let mirror = if gram.right.is_some() { gram.mirror.as_ref() } else { (row != column).then_some(out) };
        let tile =
            Tile { form, sides, is_square: gram.right.is_none(), rows, columns, outs: [Some(out), mirror] };
        let mut sums =
            collect(parts.len(), |part| tile.sums_for_this_processor::<T>(parts[part].clone(), cancel))?;
        let (total, others) = sums.split_first_mut().expect("a row has values");
        others.iter().for_each(|part| total.iter_mut().zip(part).for_each(|(sum, term)| *sum += term));
        let mut values = vectorised!(tile.fidelities::<T>(total));
        if gram.right.is_none() && row == column {
            for down in 0..side {
                values[down * side + down] = T::one();
                (0..down).for_each(|across| values[down * side + across] = values[across * side + down]);
            }
        }
        // SAFETY: no other tile has these entries, and whoever made the arrays writable vouched for the rest.
        unsafe { store(&values.chunks(side).collect::<Vec<_>>(), row, column, out, mirror) };
        Ok(())
    })
}

/// Copies a part of a matrix that was made elsewhere. The arrays have been checked against each other.
pub(crate) fn place(values: &Array, out: &Array, mirror: Option<&Array>, cancel: &Cancel) -> Result<()> {
    fn run<T: Real>(values: &Array, out: &Array, mirror: Option<&Array>, [rows, columns]: [Range<usize>; 2]) {
        let own: Vec<_> = rows.clone().map(|row| &reals::<T>(values, row)[columns.clone()]).collect();
        // SAFETY: as in the other `run`.
        unsafe { store(&own, rows.start, columns.start, out, mirror) }
    }
    let run = if out.dtype().size() == 4 { run::<f32> } else { run::<f64> };
    // Only a transpose needs square tiles. Whole rows touch fewer pages.
    let parts: Vec<_> = match mirror {
        Some(_) => (0..tile_count(out)).map(|number| spans(out, number)).collect(),
        None => pieces(0..out.rows(), SIDE * SIDE / out.width()).map(|rows| [rows, 0..out.width()]).collect(),
    };
    each_item(parts, |_, part| cancel.check().map(|()| run(values, out, mirror, part)))
}
