//! Which operations a backward pass takes sums for.

use super::Purpose;
use crate::program::gates::Gates;
use crate::program::gates::fused::{Operation, Role};

pub(super) struct Sums<'a> {
    gates: &'a Gates,
    /// For each operand, whether its gradient is of use.
    is_wanted: Vec<bool>,
}

impl<'a> Sums<'a> {
    pub fn new(gates: &'a Gates, purpose: Purpose) -> Self {
        let all = &gates.fused.expressions;
        let is_wanted = all.reading(|id| {
            purpose == Purpose::Gradient || purpose == Purpose::WeightGradient && all.is_weight(id)
        });
        Self { gates, is_wanted }
    }

    /// How many it has.
    pub fn of(&self, operation: &Operation) -> u32 {
        let (fused, is_real) = (&*self.gates.fused, self.gates.is_real);
        match operation.role {
            _ if !fused.operands(operation).any(|id| self.is_wanted[id as usize]) => 0,
            Role::Block => 2 << (2 * operation.qubits.len()) >> u32::from(is_real),
            Role::Gate | Role::Shear if !is_real => 4,
            _ => 1,
        }
    }
}
