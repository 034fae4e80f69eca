//! Qiskit's feature maps. Qubit 0 is the least significant bit.

use std::f64::consts::PI;
use std::sync::Arc;

use super::family::mix;
use super::{DataMap, Encoding, Family, Layers, Pairs, Product, Terms, Width, repeats};
use crate::plan::FEATURE_LIMIT;
use crate::{Error, Result};

/// `map` gives one angle for each qubit.
pub fn z_feature_map(reps: u32, map: Option<Arc<dyn DataMap>>) -> Result<Encoding> {
    let layers = repeats("reps", reps)?;
    let product = Product { scale: 2.0, symmetric: false, layers, mix: mix::IDENTITY, reversed: false };
    Ok(Encoding { map, ..Encoding::new("ZFeatureMap", Width::Qubits, Family::Product(product)) })
}

/// With Qiskit's default data map.
pub fn zz_feature_map(reps: u32, pairs: Pairs, alpha: f64) -> Result<Encoding> {
    zz(reps, alpha, Terms::Derived { shift: PI, pairs, option: "entanglement" })
}

/// With the caller's data map, which gives the angles of the qubits and then of all pairs (0,1), (0,2), …,
/// (1,2), …, and does so `sets` times. Repeat r takes set r mod `sets`.
pub fn mapped_zz_feature_map(reps: u32, alpha: f64, sets: u32, map: Arc<dyn DataMap>) -> Result<Encoding> {
    Ok(Encoding { map: Some(map), ..zz(reps, alpha, Terms::Listed { sets: repeats("sets", sets)? })? })
}

fn zz(reps: u32, alpha: f64, terms: Terms) -> Result<Encoding> {
    if alpha.is_nan() || alpha.abs() > FEATURE_LIMIT {
        return Err(Error::invalid(format_args!(
            "alpha must be a number within ±{FEATURE_LIMIT:e}, not {alpha}"
        )));
    }
    // A pair's phase is on y ⊕ y' = y + y' − 2 y y'.
    let layers = Layers {
        repeats: repeats("reps", reps)?,
        closing_transform: false,
        scale: alpha,
        single: [0, 1],
        pair: [0, 1, -2],
        terms,
        reversed: false,
    };
    Ok(Encoding::new("ZZFeatureMap", Width::Qubits, Family::Layers(layers)))
}
