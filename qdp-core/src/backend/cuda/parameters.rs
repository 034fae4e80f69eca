//! The kernels' parameters for a plan and for each family.

use std::ops::Range;

use qdp_kernels::params;

use crate::base::dtype::Dtype;
use crate::program::family::{Layers, Normalise, Product, Terms};
use crate::program::plan::Plan;

/// Dense rows that a plan has made for one of its parts.
pub(super) fn inner_batch(
    plan: &Plan,
    input: usize,
    dtype: Dtype,
    rows: usize,
    output: usize,
) -> params::Batch {
    let strides = [plan.width * dtype.size(), dtype.size()].map(|bytes| bytes as isize);
    params::Batch { output, ..batch(plan, input, dtype, strides, 0..rows) }
}

/// `rows` of the source, whose first value is at `input`. It has no output yet, and reports no bad row.
pub(super) fn batch(
    plan: &Plan,
    input: usize,
    dtype: Dtype,
    strides: [isize; 2],
    rows: Range<usize>,
) -> params::Batch {
    params::Batch {
        input,
        row_stride: strides[0],
        column_stride: strides[1],
        output: 0,
        report: 0,
        first_row: rows.start,
        rows: rows.len(),
        width: plan.width,
        limit: plan.limit,
        page_start: plan.page_start,
        page_qubits: plan.page_qubits,
        dtype: dtype as u32,
        qubits: plan.qubits,
        marks: 0,
    }
}

/// For a row that `lanes` threads of one block hold.
pub(super) fn normalise(family: &Normalise, lanes: usize) -> params::Normalise {
    params::Normalise {
        pad: [family.pad.re, family.pad.im],
        tolerance: family.tolerance.unwrap_or(0.0),
        exchange: 0,
        checked: 0,
        lane_bits: lanes.ilog2(),
        team: 1,
        tiles: 1,
        packed: 0,
        stashed: 0,
    }
}

pub(super) fn product(family: &Product, tile_bits: u32) -> params::Product {
    params::Product {
        mix: family.mix.map(|z| [z.re, z.im]),
        narrow_mix: family.mix.map(|z| [z.re as f32, z.im as f32]),
        scale: family.scale,
        layers: family.layers,
        symmetric: family.symmetric.into(),
        reversed: family.reversed.into(),
        tile_bits,
    }
}

pub(super) fn phase(family: &Layers, plan: &Plan) -> params::Phase {
    let shift = if let Terms::Derived { shift, .. } = family.terms { Some(shift) } else { None };
    params::Phase {
        scale: family.scale,
        shift: shift.unwrap_or(0.0),
        single: family.single,
        pair: family.pair,
        listed: shift.is_none().into(),
        reversed: family.reversed.into(),
        pair_counts: plan.pair_counts,
    }
}
