//! The angles of a circuit, as one graph of operations on features, weights and constants.

use qdp_kernels::gates::Node;

use crate::circuit::expression::Symbol;

/// A node's function has the kernels' number. One of a single operand is given it on both sides.
impl Symbol {
    pub const FUNCTIONS: [Self; 20] = {
        use Symbol::*;
        [
            Add, Subtract, Multiply, Divide, Power, Sin, Cos, Tan, Arcsin, Arccos, Arctan, Exp, Log, Sqrt,
            Tanh, Abs, Index, Bit, Sign, Within,
        ]
    };

    pub fn of(node: &Node) -> Self {
        Self::FUNCTIONS[node.function as usize]
    }

    pub fn is_binary(self) -> bool {
        self as u32 <= Self::Power as u32
    }

    #[inline]
    pub fn value(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Power => x.powf(y),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Arcsin => x.asin(),
            Self::Arccos => x.acos(),
            Self::Arctan => x.atan(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sqrt => x.sqrt(),
            Self::Tanh => x.tanh(),
            Self::Abs => x.abs(),
            Self::Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
            Self::Index if (0.0..=y).contains(&x) && x.fract() == 0.0 => x,
            Self::Within if (0.0..=y).contains(&x) => x,
            Self::Bit if !x.is_nan() => ((x as u64).wrapping_shr(y as u32) & 1) as f64,
            _ => f64::NAN,
        }
    }

    /// The derivatives of `value` by both operands.
    pub fn slopes(self, x: f64, y: f64, value: f64) -> [f64; 2] {
        let alone = match self {
            Self::Add => return [1.0, 1.0],
            Self::Subtract => return [1.0, -1.0],
            Self::Multiply => return [y, x],
            Self::Divide => return [1.0 / y, -value / y],
            Self::Power => {
                return [
                    if y == 0.0 { 0.0 } else { y * x.powf(y - 1.0) },
                    if x == 0.0 { 0.0 } else { value * x.ln() },
                ];
            }
            Self::Sin => x.cos(),
            Self::Cos => -x.sin(),
            Self::Tan => 1.0 + value * value,
            Self::Arcsin => (1.0 - x * x).sqrt().recip(),
            Self::Arccos => -(1.0 - x * x).sqrt().recip(),
            Self::Arctan => (1.0 + x * x).recip(),
            Self::Exp => value,
            Self::Log => x.recip(),
            Self::Sqrt => 0.5 / value,
            Self::Tanh => 1.0 - value * value,
            Self::Abs => Self::Sign.value(x, x),
            Self::Within => 1.0,
            _ => 0.0,
        };
        [alone, 0.0]
    }
}

/// Operands are numbered: the features, the weights that are read, the constants, and then the nodes.
#[derive(Clone, Debug, Default)]
pub struct Expressions {
    /// The first so many of a row's values may be read.
    pub features: u32,
    /// How many a call gives.
    pub weights: u32,
    /// The numbers of those that are read, in rising order. The others cost a row nothing.
    pub read_weights: Vec<u32>,
    pub constants: Vec<f64>,
    /// Each reads only operands before it.
    pub nodes: Vec<Node>,
}

impl Expressions {
    pub(crate) fn first_constant(&self) -> u32 {
        self.features + self.read_weights.len() as u32
    }

    pub(crate) fn first_node(&self) -> u32 {
        self.first_constant() + self.constants.len() as u32
    }

    pub(crate) fn count(&self) -> usize {
        self.first_node() as usize + self.nodes.len()
    }

    pub(crate) fn constant(&self, operand: u32) -> Option<f64> {
        self.constants.get(operand.checked_sub(self.first_constant())? as usize).copied()
    }

    pub(crate) fn is_weight(&self, operand: u32) -> bool {
        (self.features..self.first_constant()).contains(&operand)
    }

    /// For each operand, whether it is or reads a feature or weight that `is_chosen`.
    pub(crate) fn reading(&self, is_chosen: impl Fn(u32) -> bool) -> Vec<bool> {
        let mut all: Vec<_> =
            (0..self.first_node()).map(|id| id < self.first_constant() && is_chosen(id)).collect();
        for node in &self.nodes {
            all.push(all[node.left as usize] || all[node.right as usize]);
        }
        all
    }

    /// The number of the weight that an operand is.
    #[inline(always)]
    pub(crate) fn weight(&self, operand: u32) -> Option<usize> {
        self.read_weights.get(operand.checked_sub(self.features)? as usize).map(|&number| number as usize)
    }
}

/// What is wrong with a row of finite values that gives an angle which is not, in any of these circuits.
pub(crate) fn fault<'a>(all: impl Iterator<Item = &'a Expressions> + Clone) -> String {
    let find = |symbol| {
        all.clone().find_map(|own| Some((own, own.nodes.iter().find(|node| Symbol::of(node) == symbol)?)))
    };
    let fault: String = match find(Symbol::Index).and_then(|(own, node)| own.constant(node.right)) {
        Some(limit) => format!("a basis state's bits or index must be a whole number from 0 to {limit}, and every angle finite"),
        None => "an angle is NaN or infinite; check the weights, and that the circuit's expressions are defined for this row".into(),
    };
    match find(Symbol::Within) {
        Some(_) => format!("a channel's strength is outside its range, or {fault}"),
        None => fault,
    }
}
