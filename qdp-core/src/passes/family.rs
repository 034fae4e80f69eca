//! A built-in encoding as the steps that have kernels of their own.

use std::sync::Arc;

use crate::circuit::encoding::{self, Layer, PairPhases, Start, distinct_phases};
use crate::circuit::{BitOrder, Circuit};
use crate::program::definition::{DataMap, Definition, PairTerms, Phases, Step};
use crate::program::family::Terms;

/// JSON has no infinity, so the largest tolerance stands for it.
pub(super) fn start(start: Start) -> Start {
    match start {
        Start::Normalise { pad, tolerance: Some(f64::MAX) } => {
            Start::Normalise { pad, tolerance: Some(f64::INFINITY) }
        }
        other => other,
    }
}

/// With `set`, its angles are that part of what a data map gives.
fn phases(layer: &encoding::Phases, set: Option<u32>) -> Phases {
    let pairs = layer.pairs.as_ref().map(|PairPhases { which, weights, shift, option, .. }| {
        let derived = |shift| Terms::Derived { shift, pairs: which.clone(), option: option.clone() };
        PairTerms { weights: *weights, terms: shift.filter(|_| set.is_none()).map_or(Terms::Listed, derived) }
    });
    Phases {
        scale: layer.scale,
        single: layer.weights,
        set: set.filter(|_| pairs.is_some()).unwrap_or(0),
        pairs,
    }
}

pub(super) fn definition(circuit: &Circuit, map: Option<Arc<dyn DataMap>>) -> Definition {
    let count = if map.is_some() { distinct_phases(&circuit.layers).len() as u32 } else { 0 };
    let mut sets = (0..count).cycle();
    let step = |layer: &Layer| match layer {
        Layer::Hadamards => Step::Hadamards,
        &Layer::Rotations { axis, scale } => Step::Rotations { axis, scale },
        Layer::Phases(own) => Step::Phases(phases(own, sets.next())),
    };
    let steps = circuit.layers.iter().map(step).collect();
    let (is_big_endian, features) = (circuit.bit_order == BitOrder::Big, circuit.features);
    Definition { steps, is_big_endian, features, map, ..Definition::new(&circuit.name, start(circuit.start)) }
}
