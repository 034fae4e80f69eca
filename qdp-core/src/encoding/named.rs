//! The encodings that go by a name. Qubit 0 is the least significant bit in all of them.

use num_complex::Complex64;

use super::family::mix;
use super::{Family, Layers, Normalise, Product, Terms, Width};

type Entry = (&'static str, Width, fn() -> Family);

pub(super) const TABLE: [Entry; 6] = [
    ("amplitude", Width::UpToAmplitudes, || Family::Normalise(Normalise::default())),
    ("angle", Width::Qubits, || product(true, mix::COS_SIN)),
    ("basis", Width::Index, || Family::OneHot { bits: false }),
    ("phase", Width::Qubits, || product(false, mix::IDENTITY)),
    ("iqp-z", Width::Qubits, || product(false, mix::HADAMARD)),
    ("iqp", Width::Terms, iqp),
];

fn product(symmetric: bool, mix: [Complex64; 4]) -> Family {
    Family::Product(Product { scale: 1.0, symmetric, layers: 1, mix, reversed: false })
}

fn iqp() -> Family {
    Family::Layers(Layers {
        repeats: 1,
        closing_transform: true,
        scale: 1.0,
        single: [0, 1],
        pair: [0, 0, 1],
        terms: Terms::Listed { sets: 1 },
        reversed: false,
    })
}
