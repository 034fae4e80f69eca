//! The normalise family on the CPU. Squares are summed in double, in a fixed order.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;

use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::simd::vectorised;
use crate::base::workers::{collect, each_item};
use crate::program::family::Normalise;

/// Independent running sums, enough to fill the widest vector units.
const LANES: usize = 32;

pub(crate) fn sum_of_squares<V: Real>(values: &[V], boost: f64) -> f64 {
    vectorised!(sum_in_lanes(values, boost))
}

#[inline(always)]
fn sum_in_lanes<V: Real>(values: &[V], boost: f64) -> f64 {
    let square = |value: &V| (value.wide() * boost) * (value.wide() * boost);
    let (groups, rest) = values.as_chunks::<LANES>();
    let rest: f64 = rest.iter().map(square).sum();
    if groups.is_empty() {
        return rest;
    }
    let mut sums = [0.0; LANES];
    for group in groups {
        for lane in 0..LANES {
            sums[lane] += square(&group[lane]);
        }
    }
    sums.iter().sum::<f64>() + rest
}

/// Writes `values` × `boost` × `scale`, and then `pad`.
#[inline(always)]
fn write<V: Real, T: Real>(
    values: &[V],
    complex: bool,
    boost: f64,
    scale: f64,
    pad: Complex<T>,
    out: &mut [Complex<T>],
) {
    let scaled = |value: &V| T::of(value.wide() * boost * scale);
    let (given, padding) = out.split_at_mut(values.len() >> usize::from(complex));
    if complex {
        cast_slice_mut::<_, T>(given).iter_mut().zip(values).for_each(|(out, value)| *out = scaled(value));
    } else {
        given.iter_mut().zip(values).for_each(|(out, value)| *out = Complex::new(scaled(value), T::zero()));
    }
    padding.fill(pad);
}

/// The squared norm of `count` padding values, each times `boost`.
pub(crate) fn padding(family: &Normalise, count: usize, boost: f64) -> f64 {
    if count > 0 { (family.pad * boost).norm_sqr() * count as f64 } else { 0.0 }
}

/// A power of two that keeps a row's squares in the range of a double, and the squared norm with that boost.
#[inline(always)]
pub(crate) fn in_range(mut squared_norm: impl FnMut(f64) -> Result<f64>) -> Result<(f64, f64)> {
    let squared = squared_norm(1.0)?;
    if (1e-280..1e280).contains(&squared) {
        return Ok((1.0, squared));
    }
    let boost = 2_f64.powi(if squared < 1.0 { 600 } else { -600 });
    Ok((boost, squared_norm(boost)?))
}

/// Checks a row's norm, and gives its boost, its scale and its padding amplitude.
#[inline(always)]
fn scaling<T: Real>(
    rows: &Rows,
    family: &Normalise,
    row: usize,
    (boost, squared): (f64, f64),
) -> Result<(f64, f64, Complex<T>)> {
    if let Some(fault) = family.fault(boost, squared) {
        rows.reject(row, fault)?;
    }
    let scale = family.scale(boost, squared);
    let pad = family.pad * boost * scale;
    Ok((boost, scale, Complex::new(T::of(pad.re), T::of(pad.im))))
}

/// Consecutive rows that each fit in a task.
#[inline(always)]
fn encode_short<V: Real, T: Real>(
    rows: &Rows,
    family: &Normalise,
    first: usize,
    out: &mut [Complex<T>],
) -> Result<()> {
    let (complex, padded) = (rows.dtype.is_complex(), rows.plan.amplitudes() - rows.plan.width);
    let width = rows.plan.width << usize::from(complex);
    let values = cast_slice::<u8, V>(rows.values)[first * width..].chunks_exact(width);
    for ((row, out), values) in rows.states(first, out).zip(values) {
        let plain = sum_in_lanes(values, 1.0);
        let given = |boost| if boost == 1.0 { plain } else { sum_of_squares(values, boost) };
        let norm = in_range(|boost| Ok(given(boost) + padding(family, padded, boost)))?;
        let (boost, scale, pad) = scaling(rows, family, row, norm)?;
        write(values, complex, boost, scale, pad, out);
    }
    Ok(())
}

fn encode_long<V: Real, T: Real>(
    rows: &Rows,
    family: &Normalise,
    row: usize,
    out: &mut [Complex<T>],
) -> Result<()> {
    let complex = rows.dtype.is_complex();
    let (width, task) = (rows.plan.width << usize::from(complex), TASK << usize::from(complex));
    let values = &cast_slice::<u8, V>(rows.values)[row * width..][..width];
    let part = |index: usize| &values[width.min(index * task)..width.min((index + 1) * task)];
    let padded = out.len() - rows.plan.width;
    let squared_norm = |boost: f64| -> Result<f64> {
        let sum = |index| rows.cancel.check().map(|()| sum_of_squares(part(index), boost));
        Ok(collect(width.div_ceil(task), sum)?.iter().sum::<f64>() + padding(family, padded, boost))
    };

    let (boost, scale, pad) = scaling(rows, family, row, in_range(squared_norm)?)?;
    each_item(out.chunks_mut(TASK), |index, out| {
        rows.cancel.check().map(|()| vectorised!(write(part(index), complex, boost, scale, pad, out)))
    })
}

pub(super) fn encode<T: Real>(rows: &Rows, family: &Normalise, out: &mut [Complex<T>]) -> Result<()> {
    rows.each_task(out, usize::MAX, |row, _, out| match (rows.dtype.real(), rows.plan.amplitudes() <= TASK) {
        (Dtype::F32, true) => vectorised!(encode_short::<f32, T>(rows, family, row, out)),
        (_, true) => vectorised!(encode_short::<f64, T>(rows, family, row, out)),
        (Dtype::F32, false) => encode_long::<f32, T>(rows, family, row, out),
        (_, false) => encode_long::<f64, T>(rows, family, row, out),
    })
}
