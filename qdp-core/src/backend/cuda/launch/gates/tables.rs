//! A circuit's tables on a GPU.

use std::sync::Arc;

use bytemuck::cast_slice;
use qdp_kernels::gates::{Angles, NONE, Node, Picks, Product, Reader, SLOTS, Stage, Words, factor, flag};

use super::shortcuts;
use crate::backend::cuda::launch::uploaded::{Uploaded, upload};
use crate::backend::stages::tile::Geometry;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::circuit::expression::Symbol;
use crate::driver::context::Context;
use crate::program::gates::Gates;
use crate::program::gates::expressions::Expressions;
use crate::program::gates::fused::Fused;
use crate::program::gates::operator::{self, Operator};
use crate::program::gates::readout::{Linear, Readout, grouped};

/// What does not depend on the tiling.
pub(super) struct Shared {
    pub angles: Angles,
    /// From the words to the observables, and back.
    pub words: [Words; 2],
    /// For a product state, whose qubits have four sums each.
    pub sum_of_entry: usize,
    pub blocks: [usize; SLOTS],
    /// From a mixed state to its read-out, and back.
    pub picks: [Picks; 2],
    /// Any inner one and the outer one, of each operator.
    pub products: Vec<(Option<Product>, Product)>,
}

/// The nodes by level, and where each level starts.
fn levels(expressions: &Expressions) -> (Vec<u32>, Vec<Node>) {
    let mut levels = Vec::<usize>::with_capacity(expressions.nodes.len());
    for node in &expressions.nodes {
        let after =
            |id: u32| id.checked_sub(expressions.first_node()).map_or(0, |place| levels[place as usize] + 1);
        levels.push(after(node.left).max(after(node.right)));
    }
    grouped(
        levels.iter().max().map_or(0, |last| last + 1),
        levels.iter().copied().zip(expressions.nodes.iter().copied()),
    )
}

fn readers(fused: &Fused) -> (Vec<u32>, Vec<Reader>) {
    let factors = (0..).zip(&fused.factors).filter(|(_, own)| own.kind != factor::FIXED);
    let of_factors = factors.map(|(index, own)| (own.argument as usize, Reader { kind: 0, index }));
    let of_nodes = fused.expressions.nodes.iter().flat_map(|node| {
        let sides =
            [(node.left, 1), (node.right, 2)].into_iter().take(1 + usize::from(Symbol::of(node).is_binary()));
        sides.map(|(id, kind)| (id as usize, Reader { kind, index: node.place }))
    });
    grouped(fused.expressions.count(), of_factors.chain(of_nodes))
}

fn picks(own: &Linear, state: usize, add: &mut dyn FnMut(&[u8]) -> usize) -> [Picks; 2] {
    let mut both = [(state, own.count), (own.count, state)].map(|(input_stride, output_stride)| Picks {
        input_stride,
        output_stride,
        count: own.count as u32,
        ..Picks::default()
    });
    both[0].is_clamped = own.is_clamped.into();
    if let Some(sums) = &own.sums {
        for (picks, matrix) in both.iter_mut().zip([&sums.forward, &sums.backward]) {
            (picks.starts, picks.entries) =
                (add(cast_slice(&matrix.starts)), add(cast_slice(&matrix.entries)));
        }
        (both[1].places, both[1].count) = (add(cast_slice(&sums.read)), sums.read.len() as u32);
    }
    both
}

pub(super) fn shared(context: &'static Context, gates: &Gates) -> Result<Arc<Uploaded<Shared>>> {
    gates.cached([context.ordinal, 0, 0], || {
        let (fused, expressions) = (&*gates.fused, &gates.fused.expressions);
        let ((level_starts, sorted_nodes), (reader_starts, readers)) = (levels(expressions), readers(fused));
        let start_gates: Vec<_> = fused.start.iter().map(|gate| gate.entry).collect();
        let roles: Vec<_> = fused.roles.iter().map(|&role| role as u8).collect();
        let mut sum_of_entry = vec![NONE; fused.entry_count() as usize];
        (0..fused.qubits)
            .zip(&start_gates)
            .for_each(|(qubit, &gate)| sum_of_entry[gate as usize] = 4 * qubit);
        let widest = (sorted_nodes.len() / level_starts.len())
            .max(fused.checked.len() / 4)
            .max(expressions.features as usize / 4);
        upload(context, |add| {
            let angles = Angles {
                nodes: add(cast_slice(&expressions.nodes)),
                sorted_nodes: add(cast_slice(&sorted_nodes)),
                level_starts: add(cast_slice(&level_starts)),
                constants: add(cast_slice(&expressions.constants)),
                checked: add(cast_slice(&fused.checked)),
                factors: add(cast_slice(&fused.factors)),
                factor_starts: add(cast_slice(&fused.factor_starts)),
                fixed: add(cast_slice(&fused.matrices)),
                roles: add(&roles),
                readers: add(cast_slice(&readers)),
                reader_starts: add(cast_slice(&reader_starts)),
                feature_count: expressions.features,
                read_weights: add(cast_slice(&expressions.read_weights)),
                weight_count: expressions.read_weights.len() as u32,
                constant_count: expressions.constants.len() as u32,
                node_count: expressions.nodes.len() as u32,
                level_count: level_starts.len() as u32 - 1,
                checked_count: fused.checked.len() as u32,
                factor_count: fused.factors.len() as u32,
                gate_count: fused.gate_count(),
                term_count: fused.entry_count() - fused.gate_count(),
                lane_bits: widest.clamp(1, 32).ilog2(),
                checks_features: fused.given.is_none().into(),
                is_real: gates.is_real.into(),
                ..Angles::default()
            };
            let mut words = [Words::default(); 2];
            if let Readout::Expectations(own) = &*gates.readout {
                let both = Words {
                    words: add(cast_slice(&own.words)),
                    start_gates: add(cast_slice(&start_gates)),
                    ..words[0]
                };
                words = [(&own.forward, &own.backward), (&own.backward, &own.forward)].map(
                    |(matrix, transpose)| Words {
                        starts: add(cast_slice(&matrix.starts)),
                        entries: add(cast_slice(&matrix.entries)),
                        input_width: transpose.rows().len() as u32,
                        output_width: matrix.rows().len() as u32,
                        ..both
                    },
                );
            }
            let picks = match &*gates.readout {
                Readout::Linear(own) => picks(own, 1 << fused.qubits, add),
                _ => Default::default(),
            };
            let mut product = |mask, own: &operator::Product| Product {
                starts: add(cast_slice(&own.starts)),
                elements: add(cast_slice(&own.elements)),
                mask,
                written: own.written,
                signs: own.signs,
                lane_bits: (own.elements.len() / (own.starts.len() - 1) / 4).clamp(1, 32).ilog2(),
                ..Product::default()
            };
            let both = |own: &Operator| {
                (own.inner.as_ref().map(|inner| product(own.mask, inner)), product(own.mask, &own.outer))
            };
            let products = gates.readout.operators().iter().map(both).collect();
            let blocks = fused.blocks.each_ref().map(|own| add(cast_slice(own)));
            Shared { angles, words, sum_of_entry: add(cast_slice(&sum_of_entry)), blocks, picks, products }
        })
    })
}

/// Where a schedule's tables are.
pub(super) struct Tiled {
    pub stages: usize,
    /// Those with a table of factors, once more.
    pub tabled: usize,
    pub parities: usize,
    pub sign_tables: usize,
    pub sum_of_entry: usize,
}

/// Of an amplitude on the chip.
pub(super) fn amplitude_bytes(gates: &Gates, precision: Precision) -> usize {
    precision.dtype().size() >> u32::from(gates.is_real)
}

/// A tile has up to 32 KiB, in runs of up to 128 bytes.
pub(super) fn geometry(gates: &Gates, precision: Precision) -> Geometry {
    let bank_bits = (128 / amplitude_bytes(gates, precision)).ilog2();
    Geometry { tile_bits: 8 + bank_bits.min(4), run_bits: bank_bits.min(4), bank_bits }
}

/// Of a stage's table of factors.
pub(super) fn table_bytes(gates: &Gates, precision: Precision) -> usize {
    amplitude_bytes(gates, precision) << gates.fused.qubits.max(geometry(gates, precision).tile_bits)
}

pub(super) fn tabled(schedule: &Schedule) -> impl Iterator<Item = Stage> {
    schedule.stages.iter().filter(|own| own.flags & flag::TABLE != 0).copied()
}

/// It needs no device.
pub(super) fn schedule(gates: &Gates, precision: Precision, purpose: Purpose) -> Result<Arc<Schedule>> {
    gates.cached([1, precision as u32, purpose as u32], || {
        let mut own = Schedule::new(gates, geometry(gates, precision), purpose);
        shortcuts::mark(gates, &mut own, table_bytes(gates, precision));
        Ok(own)
    })
}

pub(super) fn tiled(
    context: &'static Context,
    gates: &Gates,
    precision: Precision,
    purpose: Purpose,
) -> Result<Arc<Uploaded<Tiled>>> {
    gates.cached([context.ordinal, precision as u32, purpose as u32], || {
        let own = schedule(gates, precision, purpose)?;
        upload(context, |add| Tiled {
            stages: add(cast_slice(&own.stages)),
            tabled: add(cast_slice(&Vec::from_iter(tabled(&own)))),
            parities: add(cast_slice(&own.parities)),
            sign_tables: add(cast_slice(&own.sign_tables)),
            sum_of_entry: add(cast_slice(&own.sum_of_entry)),
        })
    })
}
