//! Fusion: folds a definition's steps into one of the families that back ends have kernels for. It knows no device.

use num_complex::Complex64;

use super::definition::{Definition, PairTerms, Phases, Step};
use super::family::{Family, Layers, Normalise, Product, Terms};
use crate::base::error::{Error, Result};
use crate::circuit::encoding::{Pairs, Pauli, Start};

/// The matrices that [`Product::mix`] is set to.
mod mix {
    use std::f64::consts::FRAC_1_SQRT_2;

    use num_complex::Complex64;

    const fn real(value: f64) -> Complex64 {
        Complex64::new(value, 0.0)
    }

    /// Turns (e^−it, e^it) into (cos t, sin t).
    pub const COS_SIN: [Complex64; 4] =
        [real(0.5), real(0.5), Complex64::new(0.0, 0.5), Complex64::new(0.0, -0.5)];
    /// A Hadamard gate, and the factor that (1, 1) lacks.
    pub const HADAMARD: [Complex64; 4] = [real(0.5), real(0.5), real(0.5), real(-0.5)];
    /// Only the factor that (1, 1) lacks.
    pub const IDENTITY: [Complex64; 4] = [real(FRAC_1_SQRT_2), real(0.0), real(0.0), real(FRAC_1_SQRT_2)];
    /// Keeps the first amplitude alone.
    pub const FIRST: [Complex64; 4] = [real(1.0), real(0.0), real(0.0), real(0.0)];
}

pub(super) fn fuse(definition: &Definition) -> Result<Family> {
    let (steps, reversed) = (&definition.steps[..], definition.is_big_endian);
    let family = match definition.start {
        Start::Zero { .. } => product(steps, reversed)
            .map(Family::Product)
            .or_else(|| layers(steps, reversed).map(Family::Layers)),
        Start::OneHot { bits } => steps.is_empty().then_some(Family::OneHot { bits }),
        Start::Normalise { pad, tolerance } => steps
            .is_empty()
            .then(|| Family::Normalise(Normalise { pad: pad.unwrap_or(Complex64::ZERO), tolerance })),
    };
    family.ok_or_else(|| Error::invalid(format_args!("no kernel has the steps of {}", definition.name)))
}

/// The phase layers, if each follows Hadamard gates, and whether more of those end the steps.
fn alternating(steps: &[Step]) -> Option<(Vec<&Phases>, bool)> {
    let (pairs, rest) = steps.as_chunks();
    let layers = pairs.iter().map(|pair| match pair {
        [Step::Hadamards, Step::Phases(layer)] => Some(layer),
        _ => None,
    });
    let is_whole = !pairs.is_empty() && rest.iter().all(|step| *step == Step::Hadamards);
    Some((layers.collect::<Option<_>>().filter(|_| is_whole)?, !rest.is_empty()))
}

fn product(steps: &[Step], reversed: bool) -> Option<Product> {
    if let [Step::Rotations { axis, scale }] = *steps {
        let mix = match axis {
            Pauli::X => mix::HADAMARD,
            Pauli::Y => mix::COS_SIN,
            Pauli::Z => mix::FIRST,
        };
        return Some(Product { scale: scale / 2.0, symmetric: true, layers: 1, mix, reversed });
    }
    let (layers, is_closed) = alternating(steps)?;
    let Phases { scale, single: [0, 1], pairs: None, .. } = *layers[0] else { return None };
    let mix = if is_closed { mix::HADAMARD } else { mix::IDENTITY };
    let product = Product { scale, symmetric: false, layers: layers.len() as u32, mix, reversed };
    layers.iter().all(|&layer| layer == layers[0]).then_some(product)
}

fn layers(steps: &[Step], reversed: bool) -> Option<Layers> {
    let (layers, closing_transform) = alternating(steps)?;
    let (first, sets) = (layers[0], layers.iter().map(|layer| layer.set).max()?.checked_add(1)?);
    let no_pairs = || PairTerms {
        weights: [0; 3],
        terms: Terms::Derived { shift: 0.0, pairs: Pairs::List(Vec::new()), option: String::new() },
    };
    let PairTerms { weights, terms } = first.pairs.clone().unwrap_or_else(no_pairs);
    let take_turns =
        (0..).zip(&layers).all(|(index, &layer)| *layer == Phases { set: index % sets, ..first.clone() });
    let fits =
        take_turns && (sets == 1 || terms == Terms::Listed) && !(closing_transform && layers.len() > 1);
    fits.then_some(Layers {
        repeats: layers.len() as u32,
        sets,
        closing_transform,
        scale: first.scale,
        single: first.single,
        pair: weights,
        terms,
        reversed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fused(steps: &[Step]) -> Result<Family> {
        fuse(&Definition {
            steps: steps.into(),
            ..Definition::new("it", Start::Zero { may_be_short: false })
        })
    }

    fn layer(scale: f64, listed_set: Option<u32>) -> [Step; 2] {
        let pairs = listed_set.map(|_| PairTerms { weights: [0, 0, 1], terms: Terms::Listed });
        [Step::Hadamards, Step::Phases(Phases { scale, single: [0, 1], pairs, set: listed_set.unwrap_or(0) })]
    }

    #[test]
    fn layers_without_pairs_make_a_product() {
        let family = fused(&[layer(2.0, None), layer(2.0, None)].concat());
        assert!(matches!(family, Ok(Family::Product(Product { layers: 2, .. }))));
    }

    #[test]
    fn listed_sets_take_turns() {
        let family = fused(&[0, 1, 0].map(|set| layer(2.0, Some(set))).concat());
        assert!(matches!(family, Ok(Family::Layers(Layers { repeats: 3, sets: 2, .. }))));
    }

    #[test]
    fn steps_that_no_kernel_has_are_refused() {
        let unlike = [layer(2.0, None), layer(1.0, None)].concat();
        let out_of_turn = [0, 0, 1].map(|set| layer(2.0, Some(set))).concat();
        for steps in [&unlike[..], &out_of_turn, &unlike[1..], &[]] {
            assert_eq!(fused(steps).unwrap_err().message, "no kernel has the steps of it");
        }
    }
}
