//! A circuit as state vectors take it: one-qubit gates and small dense blocks, with controls, in order. A qubit is a
//! bit of a state's index.

use num_complex::Complex64;

use super::expressions::Expressions;

/// Row by row.
pub type Matrix = [Complex64; 4];

/// The first five are the kernels' kinds of factor too.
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
    /// diag(1, −1).
    Sign,
    /// e^iu, with no target.
    GlobalPhase,
    /// One of the list's blocks, which has its own targets.
    Block,
    /// Multiplies by `scale` wherever its controls are not all met. It has no target.
    Shrink,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub controls: u64,
    /// The controls that must be zero. The others must be one.
    pub zeros: u64,
    /// With any of these bits, a rotation is a shear. It adds its generator times the amplitudes at which they are all
    /// zero to those at which they are all one.
    pub parts: u64,
    pub scale: f64,
    /// An operand, or the number of a matrix or of a block.
    pub argument: u32,
    pub kind: Kind,
    pub target: u16,
}

impl Instruction {
    /// One without an angle.
    pub fn new(kind: Kind, target: u32, controls: u64) -> Self {
        Self { controls, zeros: 0, parts: 0, scale: 0.0, argument: 0, kind, target: target as u16 }
    }

    pub fn has_angle(&self) -> bool {
        matches!(self.kind, Kind::RotateX | Kind::RotateY | Kind::RotateZ | Kind::Phase | Kind::GlobalPhase)
    }

    pub fn is_diagonal(&self) -> bool {
        matches!(self.kind, Kind::RotateZ | Kind::Phase | Kind::Sign) && self.parts == 0
    }

    /// Whether it is a gate on one qubit alone.
    pub fn is_single(&self) -> bool {
        self.controls | self.parts == 0 && !matches!(self.kind, Kind::GlobalPhase | Kind::Block)
    }

    /// The control and the target, if it is a plain CNOT.
    pub fn cnot(&self) -> Option<(usize, usize)> {
        (self.kind == Kind::Not && self.controls.is_power_of_two() && self.zeros == 0)
            .then(|| (self.controls.trailing_zeros() as usize, self.target.into()))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    /// A matrix, row by row. It is unitary unless the states are mixed.
    Constant(Vec<Complex64>),
    /// The operands that are the real and the imaginary part of each element. It need not be unitary.
    Given(Vec<u32>),
    /// Instructions on the block's bits alone. Any block among them is constant.
    Product(Vec<Instruction>),
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// From the one that is least significant in the matrix's indices.
    pub bits: Vec<u32>,
    pub body: Body,
}

#[derive(Debug, Default)]
pub struct GateList<E = Expressions> {
    pub(crate) qubits: u32,
    /// The highest of them, which tell the state from its derivatives.
    pub(crate) parts: u64,
    /// With a count, the states are [the Pauli coefficients](crate::passes::density) of so many qubits and any ancillas.
    pub(crate) mixed_qubits: Option<u32>,
    /// The values in a row that reaches the gates, after any data map.
    pub(crate) width: usize,
    pub(crate) expressions: E,
    pub(crate) matrices: Vec<Matrix>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) instructions: Vec<Instruction>,
}

impl<E> GateList<E> {
    /// The bits that an instruction changes or reads.
    pub(crate) fn support(&self, each: &Instruction) -> u64 {
        let own = match each.kind {
            Kind::GlobalPhase | Kind::Shrink => 0,
            Kind::Block => self.blocks[each.argument as usize].bits.iter().map(|bit| 1 << bit).sum(),
            _ => 1 << each.target,
        };
        own | each.controls | each.parts
    }

    /// Keeps a block, and gives the instruction that applies it.
    pub(crate) fn add_block(&mut self, bits: Vec<u32>, body: Body, controls: u64) -> Instruction {
        self.blocks.push(Block { bits, body });
        Instruction { argument: self.blocks.len() as u32 - 1, ..Instruction::new(Kind::Block, 0, controls) }
    }

    /// Of a one-qubit instruction whose operand has this value, if it has one.
    pub(crate) fn matrix(&self, each: &Instruction, value: f64) -> Matrix {
        let (sine, cosine) = (each.scale * value).sin_cos();
        let (z, zero, one) = (Complex64::new, Complex64::ZERO, Complex64::ONE);
        match each.kind {
            Kind::Fixed => self.matrices[each.argument as usize],
            Kind::Not => [zero, one, one, zero],
            Kind::Sign => [one, zero, zero, -one],
            Kind::RotateX => [z(cosine, 0.0), z(0.0, -sine), z(0.0, -sine), z(cosine, 0.0)],
            Kind::RotateY => [z(cosine, 0.0), z(-sine, 0.0), z(sine, 0.0), z(cosine, 0.0)],
            Kind::RotateZ => [z(cosine, -sine), zero, zero, z(cosine, sine)],
            _ => [one, zero, zero, z(cosine, sine)],
        }
    }
}

impl GateList {
    /// The value of its operand, unless that depends on a row or on the weights. It is zero where it has none.
    pub(crate) fn constant(&self, each: &Instruction) -> Option<f64> {
        if each.has_angle() { self.expressions.constant(each.argument) } else { Some(0.0) }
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
