//! A circuit as it is given: one-qubit gates with controls, in order. A qubit is a bit of a state's index.

use bytemuck::{Pod, Zeroable};
use num_complex::Complex64;

use super::expressions::Expressions;
use crate::base::error::{Error, Result};
use crate::program::width::MAX_QUBITS;

/// Row by row.
pub type Matrix = [Complex64; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One of the list's matrices.
    Fixed,
    /// With u = `scale` × the operand, these are exp(−i u σ).
    RotateX,
    RotateY,
    RotateZ,
    /// diag(1, e^iu).
    Phase,
    Not,
    /// e^iu, with no target.
    GlobalPhase,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Instruction {
    pub controls: u64,
    /// The controls that must be zero. The others must be one.
    pub zeros: u64,
    pub scale: f64,
    /// An operand, or the number of a matrix.
    pub argument: u32,
    pub kind: u16,
    pub target: u16,
}

impl Instruction {
    /// The first five are the kernels' kinds of factor too.
    const KINDS: [Kind; 7] = {
        use Kind::*;
        [Fixed, RotateX, RotateY, RotateZ, Phase, Not, GlobalPhase]
    };

    pub(crate) fn kind(&self) -> Kind {
        Self::KINDS[usize::from(self.kind)]
    }
}

#[derive(Debug, Default)]
pub struct GateList {
    pub qubits: u32,
    /// The values in a row that reaches the gates, after any data map.
    pub width: usize,
    pub expressions: Expressions,
    pub matrices: Vec<Matrix>,
    pub instructions: Vec<Instruction>,
}

impl PartialEq for GateList {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl GateList {
    /// Back ends trust every index that passes.
    pub(crate) fn check(&self) -> Result<()> {
        self.expressions.check()?;
        let is_sound = |each: &Instruction| {
            let arguments = match Instruction::KINDS.get(usize::from(each.kind)) {
                None => 0,
                Some(Kind::Fixed) => self.matrices.len(),
                Some(Kind::Not) => usize::MAX,
                Some(_) => self.expressions.count(),
            };
            (each.argument as usize) < arguments
                && u32::from(each.target) < self.qubits
                && each.controls >> self.qubits == 0
                && each.controls >> each.target & 1 == 0
                && each.scale.abs() <= 1.0
        };
        let fits = (1..=MAX_QUBITS).contains(&self.qubits)
            && self.expressions.features as usize <= self.width
            && self.instructions.len() < 1 << 27;
        match fits && self.instructions.iter().all(is_sound) {
            true => Ok(()),
            false => Err(Error::invalid("the circuit's gates are too many, or malformed")),
        }
    }
}

/// The set bits of a mask, lowest first.
pub(crate) fn bits(mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

#[inline(always)]
pub(crate) fn is_odd(mask: u64) -> bool {
    mask.count_ones() % 2 == 1
}
