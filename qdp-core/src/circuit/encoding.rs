//! A built-in encoding: a start, and layers that act on it. Feature k belongs to qubit k.

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::MAX_QUBITS;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// |0…0⟩. With `may_be_short`, a row may lack the last features, which are then zero.
    Zero { may_be_short: bool },
    /// A basis state. The row is its index or, with `bits`, the bits of that, the most significant first.
    OneHot { bits: bool },
    /// The row itself, scaled to norm one. Without `pad` it must have every amplitude. With `tolerance` it
    /// stays unscaled, and its norm must be that close to one.
    Normalise { pad: Option<Complex64>, tolerance: Option<f64> },
}

impl Default for Start {
    fn default() -> Self {
        Self::Zero { may_be_short: false }
    }
}

impl Start {
    /// Whether a row of this width has all that the encoding reads, and the layers name only these qubits.
    pub(super) fn fits(self, layers: &[Layer], qubits: u32, width: usize) -> bool {
        let count = qubits as usize;
        let fits = |layer: &Layer| match layer {
            Layer::Hadamards => true,
            Layer::Rotations { .. } => width <= count,
            Layer::Phases(Phases { pairs, qubits: own, .. }) => {
                let lists_angles = pairs.as_ref().is_some_and(|pairs| pairs.shift.is_none());
                width == if lists_angles { count * (count + 1) / 2 } else { count }
                    && own.iter().flatten().all(|&qubit| qubit < qubits)
                    && pairs
                        .iter()
                        .flat_map(|pairs| pairs.which.listed(qubits))
                        .all(|(i, j)| i != j && i.max(j) < qubits)
            }
        };
        match self {
            Self::Zero { .. } => layers.iter().all(fits),
            Self::OneHot { bits: true } => layers.is_empty() && width == count,
            _ if qubits > MAX_QUBITS => false,
            Self::OneHot { bits: false } => layers.is_empty() && width == 1,
            Self::Normalise { .. } => layers.is_empty() && (1..=1 << qubits).contains(&width),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub enum Pauli {
    X,
    Y,
    Z,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// A Hadamard gate on each qubit.
    Hadamards,
    /// exp(−i `scale` xₖ P / 2) on each qubit k.
    Rotations {
        axis: Pauli,
        scale: f64,
    },
    Phases(Phases),
}

/// A phase that is quadratic in the qubits' bits y. With u = `scale` × its feature, a qubit adds
/// u (`weights`₀ + `weights`₁ yᵢ).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Phases {
    pub scale: f64,
    pub weights: [i32; 2],
    pub pairs: Option<PairPhases>,
    /// The qubits that have such a term, each as often as it stands. By default each has one.
    pub qubits: Option<Vec<u32>>,
}

/// With u = `scale` × its angle, a pair adds u (`weights`₀ + `weights`₁ (yᵢ + yⱼ) + `weights`₂ yᵢ yⱼ).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct PairPhases {
    pub which: Pairs,
    pub weights: [i32; 3],
    /// The angle is (`shift` − xᵢ)(`shift` − xⱼ). Without one, the row goes on to list every pair's angle.
    pub shift: Option<f64>,
    /// The user's argument that chose the pairs, for messages.
    pub option: String,
    /// A data map is given each pair's features the other way round, so the layer's angles may differ from another's.
    #[serde(default)]
    pub is_flipped: bool,
}

/// Which qubits interact.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairs {
    /// In the order (0,1), (0,2), …, (1,2), ….
    All,
    /// Each qubit and the next.
    Chain,
    /// A chain whose ends meet, if it has more than two qubits.
    Ring,
    /// A pair that is listed twice acts twice.
    #[serde(untagged)]
    List(Vec<(u32, u32)>),
}

impl Pairs {
    pub(crate) fn listed(&self, qubits: u32) -> Vec<(u32, u32)> {
        let chain = (1..qubits).map(|next| (next - 1, next));
        match self {
            Self::All => (0..qubits).flat_map(|i| (i + 1..qubits).map(move |j| (i, j))).collect(),
            Self::Chain => chain.collect(),
            Self::Ring => chain.chain((qubits > 2).then(|| (qubits - 1, 0))).collect(),
            Self::List(pairs) => pairs.clone(),
        }
    }
}

/// The phase layers, as far as the point from which they repeat.
pub(crate) fn distinct_phases(layers: &[Layer]) -> Vec<&Phases> {
    let mut phases: Vec<_> = layers
        .iter()
        .filter_map(|layer| if let Layer::Phases(own) = layer { Some(own) } else { None })
        .collect();
    let period = (1..phases.len()).find(|&size| phases[size..] == phases[..phases.len() - size]);
    phases.truncate(period.unwrap_or(phases.len()));
    phases
}
