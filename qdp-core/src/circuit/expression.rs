//! The angles of a circuit, as one graph of functions of features, weights and constants.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// The functions are in the order of the kernels' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Symbol {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
    Sin,
    Cos,
    Tan,
    Arcsin,
    Arccos,
    Arctan,
    Exp,
    Log,
    Sqrt,
    Tanh,
    Abs,
    /// The left operand if it is a whole number from zero to the right one, and else NaN.
    Index,
    /// The bit of the left operand that the right one numbers.
    Bit,
    /// −1, 0 or 1.
    Sign,
    /// The left operand if it is from zero to the right one, and else NaN.
    Within,
    Feature,
    Weight,
    Constant,
}

/// A feature's or weight's number, or a constant's value, with a zero; or a function with the places of its
/// operands. A function of one operand has it twice.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Expression(pub Symbol, pub f64, pub u32);

impl Expression {
    pub(crate) fn operands(self) -> Option<[u32; 2]> {
        let is_leaf = matches!(self.0, Symbol::Feature | Symbol::Weight | Symbol::Constant);
        (!is_leaf).then_some([self.1 as u32, self.2])
    }

    pub(super) fn is_sound(self, place: u32, features: usize, weights: u32) -> bool {
        let is_below = |end: f64| self.1.fract() == 0.0 && (0.0..end).contains(&self.1);
        match self.0 {
            Symbol::Constant => self.1.is_finite(),
            Symbol::Feature => is_below(features.min(1 << 30) as f64),
            Symbol::Weight => is_below(weights.into()),
            _ => is_below(place.into()) && self.2 < place,
        }
    }
}

/// Expressions, of which no two that are added are alike.
#[derive(Default)]
pub(crate) struct Graph {
    pub expressions: Vec<Expression>,
    places: HashMap<(Symbol, u64, u32), u32>,
}

impl Graph {
    pub fn add(&mut self, symbol: Symbol, left: impl Into<f64>, right: u32) -> u32 {
        let left = left.into();
        *self.places.entry((symbol, left.to_bits(), right)).or_insert_with(|| {
            self.expressions.push(Expression(symbol, left, right));
            self.expressions.len() as u32 - 1
        })
    }

    pub fn constant(&mut self, value: f64) -> u32 {
        self.add(Symbol::Constant, value, 0)
    }

    pub fn feature(&mut self, number: usize) -> u32 {
        self.add(Symbol::Feature, number as f64, 0)
    }

    pub fn scaled(&mut self, factor: f64, place: u32) -> u32 {
        if factor == 1.0 {
            return place;
        }
        let factor = self.constant(factor);
        self.add(Symbol::Multiply, factor, place)
    }

    /// One that goes on from these.
    pub fn after(expressions: Vec<Expression>) -> Self {
        Self { expressions, places: HashMap::new() }
    }

    /// Adds another graph's expressions, and gives the place of each here.
    pub fn extend(&mut self, others: &[Expression]) -> Vec<u32> {
        let mut places = Vec::<u32>::with_capacity(others.len());
        for &other in others {
            let place = match other.operands() {
                Some([left, right]) => self.add(other.0, places[left as usize], places[right as usize]),
                None => self.add(other.0, other.1, 0),
            };
            places.push(place);
        }
        places
    }
}
