//! Read-outs from their light cones. Neighbours share a cone where that is less work.

use super::assembly::{Assembly, Output};
use super::cost::{self, Need};
use super::net::{Cone, Kind, Net};
use super::units::Unit;
use crate::circuit::Measurement;
use crate::circuit::observable::{Operator, Term};

/// Cones mostly have no more shapes than this, and each shape is one step.
const USUAL_SHAPES: usize = 8;

struct Group<'a> {
    cone: Cone,
    units: Vec<&'a Unit<'a>>,
}

#[derive(Default)]
pub(super) struct Cones<'a> {
    groups: Vec<Group<'a>>,
    pub cost: f64,
}

fn union<T: Copy + Ord>(left: &[T], right: &[T]) -> Vec<T> {
    let mut all = [left, right].concat();
    all.sort();
    all.dedup();
    all
}

pub(super) fn need(net: &Net, cone: &Cone, unit: &Unit) -> Need {
    Need::new(net.circuit, format!("the light cone of {unit}"), cone.qubits.len(), is_mixed(net, cone))
}

fn is_mixed(net: &Net, cone: &Cone) -> bool {
    cone.items.iter().any(|&number| net.items[number].kind != Kind::Unitary)
}

fn cost_of(net: &Net, cone: &Cone, units: usize) -> f64 {
    let bits = cost::bits(net.circuit, cone.qubits.len(), is_mixed(net, cone));
    cost::of_part(bits, net.operations(&cone.items).count(), units)
}

impl<'a> Cones<'a> {
    /// Units must come in the order of their places along the circuit.
    pub fn add(&mut self, net: &Net, cone: Cone, unit: &'a Unit) {
        let alone = cost_of(net, &cone, 1);
        if let Some(last) = self.groups.last_mut() {
            let both = Cone {
                items: union(&last.cone.items, &cone.items),
                qubits: union(&last.cone.qubits, &cone.qubits),
            };
            let more = cost_of(net, &both, last.units.len() + 1) - cost_of(net, &last.cone, last.units.len());
            if more <= alone {
                (last.cone, self.cost) = (both, self.cost + more);
                return last.units.push(unit);
            }
        }
        self.cost += alone + if self.groups.len() < USUAL_SHAPES { cost::STEP } else { 0.0 };
        self.groups.push(Group { cone, units: vec![unit] });
    }

    pub fn write(&self, net: &Net, reals: usize, assembly: &mut Assembly) {
        for Group { cone, units } in &self.groups {
            // Qubits are numbered as they appear, so that cones of one shape are the same circuit.
            let used = cone.items.iter().flat_map(|&number| &net.items[number].pins).map(|pin| pin.qubit);
            let mut qubits = Vec::new();
            for qubit in used.chain(units.iter().flat_map(|unit| unit.seeds()).map(|seed| seed.0)) {
                qubits.extend((cone.qubits.contains(&qubit) && !qubits.contains(&qubit)).then_some(qubit));
            }
            let place =
                |qubit: &u32| qubits.iter().position(|own| own == qubit).expect("it is in the cone") as u32;
            let (mut sums, mut outputs) = (Vec::new(), Vec::new());
            let mut marginal = None;
            for unit in units {
                match unit {
                    Unit::Term(Term(word, _, matrix), uses) => {
                        outputs.extend(uses.iter().map(|&(to, factor)| Output {
                            from: sums.len(),
                            to,
                            length: 1,
                            factor,
                        }));
                        let moved = |own: &Operator| Operator {
                            qubits: own.qubits.iter().map(place).collect(),
                            ..own.clone()
                        };
                        let word = word.iter().map(|(qubit, letter)| (place(qubit), *letter)).collect();
                        sums.push(vec![Term(word, 1.0, matrix.as_ref().map(moved))]);
                    }
                    Unit::Marginal { qubits: read, is_matrix } => {
                        outputs.push(Output { from: 0, to: 0, length: reals, factor: 1.0 });
                        let kind =
                            if *is_matrix { Measurement::DensityMatrix } else { Measurement::Probabilities };
                        marginal = Some(kind(read.iter().map(place).collect()));
                    }
                }
            }
            let mut narrow = assembly.narrow(net.operations(&cone.items), &qubits);
            narrow.circuit.readout = marginal.or(Some(Measurement::Expectations(sums)));
            assembly.add(narrow, outputs);
            assembly.needs(need(net, cone, units[0]));
        }
    }
}
