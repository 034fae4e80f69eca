//! A gate or a channel, with its qubits, its controls and its arguments.

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::encoding::Pauli;

const MAX_UNITARY_QUBITS: usize = 4;
const MAX_KRAUS_QUBITS: usize = 2;

/// They have Qiskit's names and matrices. The channels come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    H,
    X,
    Y,
    Z,
    S,
    Sdg,
    T,
    Tdg,
    Sx,
    Sxdg,
    Rx,
    Ry,
    Rz,
    P,
    U,
    Swap,
    Rxx,
    Ryy,
    Rzz,
    Rzx,
    PauliRotation,
    Unitary,
    GlobalPhase,
    Cx,
    Cy,
    Cz,
    Ch,
    Crx,
    Cry,
    Crz,
    Cp,
    Cswap,
    Ccx,
    Mcx,
    Depolarizing,
    PauliChannel,
    AmplitudeDamping,
    GeneralizedAmplitudeDamping,
    PhaseDamping,
    ThermalRelaxation,
    Kraus,
    Measure,
    Reset,
    ResetError,
    ReadoutError,
}

impl Gate {
    pub(crate) fn is_channel(self) -> bool {
        self as u32 >= Self::Depolarizing as u32
    }

    /// The gate that it applies, and how many of its first qubits are controls of that.
    fn base(self, qubits: usize) -> (Self, usize) {
        use Gate::*;
        match self {
            Cx => (X, 1),
            Cy => (Y, 1),
            Cz => (Z, 1),
            Ch => (H, 1),
            Crx => (Rx, 1),
            Cry => (Ry, 1),
            Crz => (Rz, 1),
            Cp => (P, 1),
            Cswap => (Swap, 1),
            Ccx => (X, 2),
            Mcx => (X, qubits.saturating_sub(1)),
            _ => (self, 0),
        }
    }
}

/// What a gate has besides angles.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    /// Of a Pauli rotation, with a letter for each qubit.
    Word(Vec<Pauli>),
    /// Row by row. The first qubit is the least or the most significant bit of its indices, by the bit order.
    /// Kraus matrices follow one another.
    Matrix(Vec<Complex64>),
    /// Of a Pauli channel, one for each probability. Each has a letter or none for each qubit.
    Words(Vec<Vec<Option<Pauli>>>),
}

/// Whether a matrix with so many columns is an isometry, as far as the passes need that. Python's own check is stricter.
fn keeps_norms(entries: &[Complex64], columns: usize) -> bool {
    let product =
        |a: usize, b: usize| entries.chunks(columns).map(|line| line[a].conj() * line[b]).sum::<Complex64>();
    (0..columns).all(|a| (0..=a).all(|b| (product(a, b) - f64::from(a == b)).l1_norm() < 1e-4))
}

/// The gate, its qubits, any further controls, the places of its angles among the expressions, and the rest. A unitary
/// without a matrix has the real and the imaginary part of each element for its angles.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Operation(pub Gate, pub Vec<u32>, pub Vec<u32>, pub Vec<u32>, pub Option<Argument>);

impl Operation {
    pub fn new(gate: Gate, qubits: &[u32], angles: &[u32]) -> Self {
        Self(gate, qubits.into(), Vec::new(), angles.into(), None)
    }

    /// Its gate without controls in the name, the qubits that this acts on, and all controls.
    pub(crate) fn parts(&self) -> (Gate, &[u32], impl Iterator<Item = u32>) {
        let (base, leading) = self.0.base(self.1.len());
        let (controls, targets) = self.1.split_at(leading.min(self.1.len()));
        (base, targets, controls.iter().chain(&self.2).copied())
    }

    pub(super) fn has_its_arguments(&self) -> bool {
        use Gate::*;
        let (base, targets, _) = self.parts();
        let count = targets.len();
        (count, self.3.len())
            == match (base, &self.4) {
                (PauliRotation, Some(Argument::Word(letters))) => (letters.len(), 1),
                (Unitary, Some(Argument::Matrix(entries)))
                    if (1..=MAX_UNITARY_QUBITS).contains(&count)
                        && entries.len() == 1 << (2 * count)
                        && keeps_norms(entries, 1 << count) =>
                {
                    (count, 0)
                }
                (Unitary, None) if (1..=MAX_UNITARY_QUBITS).contains(&count) => (count, 2 << (2 * count)),
                (Kraus, Some(Argument::Matrix(entries)))
                    if (1..=MAX_KRAUS_QUBITS).contains(&count)
                        && entries.len() % (1 << (2 * count)) == 0
                        && keeps_norms(entries, 1 << count) =>
                {
                    (count, 0)
                }
                (PauliChannel, Some(Argument::Words(words)))
                    if words.iter().all(|word| word.len() == count) =>
                {
                    (count, words.len())
                }
                (PauliRotation | Unitary | Kraus | PauliChannel, _) | (_, Some(_)) => return false,
                (Depolarizing, _) => (count.clamp(1, MAX_KRAUS_QUBITS), 1),
                (GeneralizedAmplitudeDamping | ResetError | ReadoutError, _) => (1, 2),
                (ThermalRelaxation, _) => (1, 4),
                (GlobalPhase, _) => (0, 1),
                (Rx | Ry | Rz | P | AmplitudeDamping | PhaseDamping, _) => (1, 1),
                (U, _) => (1, 3),
                (Swap, _) => (2, 0),
                (Rxx | Ryy | Rzz | Rzx, _) => (2, 1),
                _ => (1, 0),
            }
    }
}
