//! Some of a circuit's operations as a circuit of their own, which takes all its numbers from a row.

use std::collections::HashMap;

use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::circuit::{BitOrder, Circuit};

pub(super) struct Narrow {
    /// Qubit 0 is the least significant.
    pub circuit: Circuit,
    /// What each of its features is in the wide circuit: a feature, a weight or a constant.
    pub leaves: Vec<Expression>,
    /// Its own place for each of the wide circuit's expressions that it has, but for constants.
    pub places: HashMap<u32, u32>,
}

impl Narrow {
    pub fn new(wide: &Circuit, qubits: usize) -> Self {
        let circuit = Circuit {
            qubits: Some(qubits as u32),
            ..Circuit::encoding(&wide.name, Default::default(), Vec::new())
        };
        Self { circuit, leaves: Vec::new(), places: HashMap::new() }
    }

    fn push(&mut self, expression: Expression) -> u32 {
        self.circuit.expressions.push(expression);
        self.circuit.expressions.len() as u32 - 1
    }

    /// A function must have been copied. With `may_differ`, a constant is a feature, so that it does not make another shape.
    fn operand(&mut self, all: &[Expression], place: u32, may_differ: bool) -> u32 {
        let own = all[place as usize];
        if let Some(&known) = self.places.get(&place) {
            return known;
        } else if own.0 == Symbol::Constant && !may_differ {
            return self.push(own);
        }
        let feature = self.push(Expression(Symbol::Feature, self.leaves.len() as f64, 0));
        self.leaves.push(own);
        self.places.extend((own.0 != Symbol::Constant).then_some((place, feature)));
        feature
    }

    fn copy(&mut self, all: &[Expression], root: u32, may_differ: bool) -> u32 {
        let mut open = vec![root];
        while let Some(place) = open.pop() {
            let own = all[place as usize];
            let Some(operands) = own.operands().filter(|_| !self.places.contains_key(&place)) else {
                continue;
            };
            let is_missing =
                |each: &u32| all[*each as usize].operands().is_some() && !self.places.contains_key(each);
            if let Some(missing) = operands.into_iter().find(is_missing) {
                open.extend([place, missing]);
                continue;
            }
            let is_linear = matches!(own.0, Symbol::Add | Symbol::Subtract | Symbol::Multiply);
            let [left, right] = operands.map(|each| self.operand(all, each, is_linear));
            let copied = self.push(Expression(own.0, left.into(), right));
            self.places.insert(place, copied);
        }
        self.operand(all, root, may_differ)
    }

    /// `qubits` are the wide circuit's numbers of its own. A channel loses those of its qubits that are not among them.
    pub fn add(&mut self, wide: &Circuit, operation: &Operation, qubits: &[u32]) {
        let Operation(gate, targets, controls, angles, argument) = operation;
        let place = |qubit: &u32| qubits.iter().position(|own| own == qubit).map(|at| at as u32);
        let [mut own, controls] = [targets, controls].map(|all| Vec::from_iter(all.iter().filter_map(place)));
        if wide.bit_order == BitOrder::Big && matches!(gate, Gate::Unitary | Gate::Kraus) {
            own.reverse();
        }
        let mut argument = argument.clone();
        if let Some(Argument::Words(words)) = &mut argument {
            for word in words {
                *word = word
                    .iter()
                    .zip(targets)
                    .filter(|each| qubits.contains(each.1))
                    .map(|each| *each.0)
                    .collect();
            }
        }
        let angles =
            angles.iter().map(|&angle| self.copy(&wide.expressions, angle, !gate.is_channel())).collect();
        self.circuit.operations.push(Operation(*gate, own, controls, angles, argument));
    }
}
