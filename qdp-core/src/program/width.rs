//! The row widths that fit a number of qubits.

pub(crate) use crate::circuit::MAX_QUBITS;

/// How many values a row of n qubits has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    UpToAmplitudes,
    Amplitudes,
    UpToQubits,
    Qubits,
    /// One, whatever n is.
    Index,
    /// One for each qubit and each pair of qubits.
    Terms,
    Exactly(usize),
}

impl Width {
    /// The widths that fit `qubits`.
    pub fn range(self, qubits: u32) -> std::ops::RangeInclusive<usize> {
        let n = qubits as usize;
        match self {
            Self::UpToAmplitudes => 1..=1 << n,
            Self::Amplitudes => 1 << n..=1 << n,
            Self::UpToQubits => 1..=n,
            Self::Qubits => n..=n,
            Self::Index => 1..=1,
            Self::Exactly(width) => width..=width,
            Self::Terms => term_count(qubits)..=term_count(qubits),
        }
    }

    pub fn rule(self) -> &'static str {
        match self {
            Self::UpToAmplitudes => "1 to 2**n values",
            Self::Amplitudes => "exactly 2**n values (set pad_with to allow fewer)",
            Self::UpToQubits => "1 to n values",
            Self::Qubits => "n values",
            Self::Exactly(_) => "num_features values",
            Self::Index => "one index (give several to encode_batch, or as a column)",
            Self::Terms => "n + n(n-1)/2 values",
        }
    }
}

/// The number of qubits and pairs of qubits.
pub(crate) fn term_count(qubits: u32) -> usize {
    (qubits * (qubits + 1) / 2) as usize
}
