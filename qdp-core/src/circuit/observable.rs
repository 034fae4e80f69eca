//! The terms of an observable.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytemuck::{Pod, Zeroable, cast_slice, pod_collect_to_vec};
use num_complex::Complex64;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::encoding::Pauli;

/// A product of Pauli matrices on some qubits, its coefficient, and any matrix on other qubits that it is multiplied by.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Term(
    pub Vec<(u32, Pauli)>,
    pub f64,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Operator>,
);

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Element {
    pub line: u64,
    pub column: u64,
    pub value: Complex64,
}

/// A sparse Hermitian matrix. The first qubit is the least significant bit of its indices.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Operator {
    pub qubits: Vec<u32>,
    /// The elements are those of a column vector, and the matrix is that times its adjoint.
    pub is_projector: bool,
    #[serde(serialize_with = "encoded", deserialize_with = "decoded")]
    pub elements: Vec<Element>,
}

fn encoded<S: Serializer>(elements: &[Element], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&STANDARD.encode(cast_slice(elements)))
}

fn decoded<'a, D: Deserializer<'a>>(text: D) -> Result<Vec<Element>, D::Error> {
    match STANDARD.decode(String::deserialize(text)?).map_err(de::Error::custom)? {
        bytes if bytes.len().is_multiple_of(size_of::<Element>()) => Ok(pod_collect_to_vec(&bytes)),
        _ => Err(de::Error::custom("a matrix ends inside an element")),
    }
}

impl Term {
    pub(super) fn qubits(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|factor| factor.0).chain(self.2.iter().flat_map(|own| own.qubits.iter().copied()))
    }

    /// Its qubits must have been checked.
    pub(super) fn is_sound(&self) -> bool {
        self.2.as_ref().is_none_or(|own| {
            let (lines, columns) = (own.qubits.len(), if own.is_projector { 0 } else { own.qubits.len() });
            let fits = |each: &Element| {
                each.line.unbounded_shr(lines as u32) == 0
                    && each.column.unbounded_shr(columns as u32) == 0
                    && each.value.is_finite()
            };
            own.elements.len() < 1 << 31 && own.elements.iter().all(fits)
        })
    }
}
