//! The derivatives of expressions along a direction, as further expressions. `None` stands for zero.

use crate::circuit::expression::{Expression, Graph, Symbol};

pub(super) type Tangent = Option<u32>;

impl Graph {
    pub(super) fn value(&self, place: u32) -> Option<f64> {
        let Expression(symbol, value, _) = self.expressions[place as usize];
        (symbol == Symbol::Constant).then_some(value)
    }

    /// Of constants it is a constant.
    pub(super) fn function(&mut self, symbol: Symbol, left: u32, right: u32) -> u32 {
        match self.value(left).zip(self.value(right)).map(|(x, y)| symbol.value(x, y)) {
            Some(value) if value.is_finite() => self.constant(value),
            _ => self.add(symbol, left, right),
        }
    }

    pub(super) fn sum(&mut self, left: Tangent, right: Tangent) -> Tangent {
        left.zip(right).map(|(left, right)| self.function(Symbol::Add, left, right)).or(left).or(right)
    }

    pub(super) fn times(&mut self, factor: u32, tangent: Tangent) -> Tangent {
        match self.value(factor) {
            Some(0.0) => None,
            Some(1.0) => tangent,
            _ => tangent.map(|own| self.function(Symbol::Multiply, factor, own)),
        }
    }

    pub(super) fn times_number(&mut self, factor: f64, tangent: Tangent) -> Tangent {
        let factor = tangent.map(|_| self.constant(factor))?;
        self.times(factor, tangent)
    }

    /// The derivative of the function at `own` by its left or its right operand.
    fn slope(&mut self, own: u32, [x, y]: [u32; 2], by_right: bool) -> u32 {
        use Symbol::*;
        let (symbol, [zero, one, minus_one, half]) =
            (self.expressions[own as usize].0, [0.0, 1.0, -1.0, 0.5].map(|value| self.constant(value)));
        let is_flat = self.value(y) == Some(0.0);
        let mut of = |symbol, left, right| self.function(symbol, left, right);
        let (last, left, right) = match (symbol, by_right) {
            (Add | Within, _) | (Subtract, false) => return one,
            (Subtract, true) => return minus_one,
            (Multiply, _) => return if by_right { x } else { y },
            (Divide, false) => (Divide, one, y),
            (Divide, true) => (Divide, of(Subtract, zero, own), y),
            (Power, false) if is_flat => return zero,
            (Power, false) => {
                let exponent = of(Subtract, y, one);
                (Multiply, y, of(Power, x, exponent))
            }
            (Power, true) => (Multiply, own, of(Log, x, x)),
            (Sin, _) => (Cos, x, x),
            (Cos, _) => (Subtract, zero, of(Sin, x, x)),
            (Tan, _) => (Add, one, of(Multiply, own, own)),
            (Tanh, _) => (Subtract, one, of(Multiply, own, own)),
            (Arcsin | Arccos, _) => {
                let square = of(Multiply, x, x);
                let rest = of(Subtract, one, square);
                (Divide, if symbol == Arcsin { one } else { minus_one }, of(Sqrt, rest, rest))
            }
            (Arctan, _) => {
                let square = of(Multiply, x, x);
                (Divide, one, of(Add, one, square))
            }
            (Exp, _) => return own,
            (Log, _) => (Divide, one, x),
            (Sqrt, _) => (Divide, half, own),
            (Abs, _) => (Sign, x, x),
            _ => return zero,
        };
        of(last, left, right)
    }

    /// Of each expression so far. The direction of a feature or a weight is the one so many places after it, if it has any.
    pub(super) fn tangents(&mut self, features: Option<usize>, weights: Option<u32>) -> Vec<Tangent> {
        let mut tangents = Vec::<Tangent>::with_capacity(self.expressions.len());
        for place in 0..self.expressions.len() {
            let own @ Expression(symbol, left, _) = self.expressions[place];
            let tangent = match (symbol, own.operands()) {
                (Symbol::Feature, _) => features.map(|count| self.feature(left as usize + count)),
                (Symbol::Weight, _) => weights.map(|count| self.add(symbol, left as u32 + count, 0)),
                (_, None) => None,
                (_, Some(operands)) => (0..=usize::from(symbol.is_binary())).fold(None, |sum, side| {
                    let Some(inner) = tangents[operands[side] as usize] else { return sum };
                    let slope = self.slope(place as u32, operands, side == 1);
                    let part = self.times(slope, Some(inner));
                    self.sum(sum, part)
                }),
            };
            tangents.push(tangent);
        }
        tangents
    }
}
