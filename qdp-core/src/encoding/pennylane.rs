//! PennyLane's embeddings. Qubit 0 is the most significant bit.

use num_complex::Complex64;

use super::family::mix;
use super::{Encoding, Family, Layers, Normalise, Pairs, Product, Terms, Width, repeats};
use crate::{Error, Result};

/// How far from one PennyLane lets the norm of a state be.
const NORM_TOLERANCE: f64 = 1e-5 + 1e-10;

/// Padding implies normalising, as in PennyLane.
pub fn amplitude_embedding(pad_with: Option<Complex64>, normalize: bool) -> Result<Encoding> {
    let pad = pad_with.unwrap_or_default();
    if !pad.is_finite() {
        return Err(Error::invalid(format_args!("pad_with must be a finite number, not {pad}")));
    }
    let tolerance = (pad_with.is_none() && !normalize).then_some(NORM_TOLERANCE);
    let width = if pad_with.is_some() { Width::UpToAmplitudes } else { Width::Amplitudes };
    Ok(Encoding::new("AmplitudeEmbedding", width, Family::Normalise(Normalise { pad, tolerance })))
}

pub fn angle_embedding(rotation: &str) -> Result<Encoding> {
    let mix = match rotation.to_ascii_uppercase().as_str() {
        "X" => mix::HADAMARD,
        "Y" => mix::COS_SIN,
        "Z" => mix::FIRST,
        _ => {
            return Err(Error::invalid(format_args!(
                "rotation must be \"X\", \"Y\" or \"Z\", not {rotation:?}"
            )));
        }
    };
    let product = Product { scale: 0.5, symmetric: true, layers: 1, mix, reversed: true };
    Ok(Encoding::new("AngleEmbedding", Width::UpToQubits, Family::Product(product)))
}

pub fn basis_embedding() -> Encoding {
    Encoding::new("BasisEmbedding", Width::Qubits, Family::OneHot { bits: true })
}

pub fn iqp_embedding(n_repeats: u32, pairs: Pairs) -> Result<Encoding> {
    // With s = 1 − 2y, the phase is −(x/2) s for a qubit and −(x x'/2) s s' for a pair.
    let layers = Layers {
        repeats: repeats("n_repeats", n_repeats)?,
        closing_transform: false,
        scale: 0.5,
        single: [-1, 2],
        pair: [-1, 2, -4],
        terms: Terms::Derived { shift: 0.0, pairs, option: "pattern" },
        reversed: true,
    };
    Ok(Encoding::new("IQPEmbedding", Width::Qubits, Family::Layers(layers)))
}
