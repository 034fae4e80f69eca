//! Writes a built-in encoding as gates, so that other gates or a read-out can follow it.

use std::collections::BTreeSet;
use std::f64::consts::PI;

use crate::circuit::Circuit;
use crate::circuit::encoding::{Layer, Pairs, Pauli, Phases, Start, distinct_phases};
use crate::circuit::expression::{Graph, Symbol};
use crate::circuit::operation::{Gate, Operation};
use crate::program::width::term_count;

/// The angle of each qubit's term and of each pair's, with their qubits, as often as it acts.
type Terms = Vec<(Vec<u32>, u32)>;

struct Writer {
    qubits: u32,
    /// The values of a row that have been given a meaning.
    width: usize,
    graph: Graph,
    operations: Vec<Operation>,
}

impl Writer {
    fn rotate(&mut self, gate: Gate, qubits: &[u32], factor: f64, angle: u32) {
        self.operations.push(Operation::new(gate, qubits, &[self.graph.scaled(factor, angle)]));
    }

    fn terms(&mut self, layer: &Phases) -> Terms {
        let (qubits, graph) = (self.qubits, &mut self.graph);
        let mut singles = layer.qubits.clone().unwrap_or_else(|| (0..qubits).collect());
        singles.sort_unstable();
        let mut terms: Terms = singles.into_iter().map(|k| (vec![k], graph.feature(k as usize))).collect();
        let Some(pairs) = &layer.pairs else { return terms };
        let Some(shift) = pairs.shift else {
            let listed = Pairs::All.listed(qubits).into_iter().zip(qubits as usize..);
            terms.extend(listed.map(|((i, j), column)| (vec![i, j], graph.feature(column))));
            return terms;
        };
        for (i, j) in pairs.which.listed(qubits) {
            let [left, right] = [i, j].map(|k| {
                let (shift, feature) = (graph.constant(shift), graph.feature(k as usize));
                graph.add(Symbol::Subtract, shift, feature)
            });
            terms.push((vec![i, j], graph.add(Symbol::Multiply, left, right)));
        }
        terms
    }

    /// Those that a data map gives, in the next columns. It has one for every pair, which is zero unless the pair is listed.
    fn mapped_terms(&mut self, layer: &Phases) -> Terms {
        let (qubits, first) = (self.qubits, self.width);
        let listed = layer.pairs.iter().flat_map(|own| own.which.listed(qubits));
        let pairs = BTreeSet::from_iter(listed.map(|(i, j)| (i.min(j), i.max(j))));
        let pairs =
            pairs.into_iter().map(|(i, j)| (vec![i, j], qubits as usize + Pairs::position(qubits, i, j)));
        self.width += if layer.pairs.is_some() { term_count(qubits) } else { qubits as usize };
        let groups = (0..qubits).map(|k| (vec![k], k as usize)).chain(pairs);
        groups.map(|(group, column)| (group, self.graph.feature(first + column))).collect()
    }

    fn phases(&mut self, layer: &Phases, terms: &Terms) {
        for (group, angle) in terms {
            let [constant, each, both] = match &layer.pairs {
                Some(pairs) if group.len() > 1 => pairs.weights,
                _ => [layer.weights[0], layer.weights[1], 0],
            }
            .map(|weight| layer.scale * f64::from(weight));
            if constant != 0.0 {
                self.rotate(Gate::GlobalPhase, &[], constant, *angle);
            }
            // y y' = (y + y' − y ⊕ y') / 2.
            for &qubit in group.iter().filter(|_| each + both / 2.0 != 0.0) {
                self.rotate(Gate::P, &[qubit], each + both / 2.0, *angle);
            }
            if both != 0.0 {
                self.operations.push(Operation::new(Gate::Cx, group, &[]));
                self.rotate(Gate::P, &group[1..], -both / 2.0, *angle);
                self.operations.push(Operation::new(Gate::Cx, group, &[]));
            }
        }
    }

    fn basis_state(&mut self, circuit: &Circuit, takes_bits: bool) {
        for qubit in 0..self.qubits {
            let (graph, bit) = (&mut self.graph, circuit.bit(qubit));
            let (column, most) =
                if takes_bits { (self.qubits - 1 - bit, 1) } else { (0, (1_u64 << self.qubits) - 1) };
            let (feature, most) = (graph.feature(column as usize), graph.constant(most as f64));
            let mut value = graph.add(Symbol::Index, feature, most);
            if !takes_bits {
                let bit = graph.constant(bit.into());
                value = graph.add(Symbol::Bit, value, bit);
            }
            self.rotate(Gate::Ry, &[qubit], PI, value);
        }
    }
}

/// The result starts from |0…0⟩ or from amplitudes, and has no layers.
pub(super) fn expand(circuit: Circuit, is_mapped: bool) -> Circuit {
    let (qubits, width) = circuit.size();
    let mut writer = Writer { qubits, width, graph: Graph::default(), operations: Vec::new() };
    match circuit.start {
        Start::OneHot { bits } => writer.basis_state(&circuit, bits),
        _ if circuit.layers.is_empty() => return circuit,
        _ => {}
    }
    let terms = distinct_phases(&circuit.layers).into_iter();
    let terms: Vec<_> =
        terms.map(|layer| if is_mapped { writer.mapped_terms(layer) } else { writer.terms(layer) }).collect();
    let mut terms = terms.iter().cycle();
    for layer in &circuit.layers {
        match layer {
            Layer::Hadamards => {
                writer.operations.extend((0..qubits).map(|k| Operation::new(Gate::H, &[k], &[])))
            }
            Layer::Rotations { axis, scale } => {
                let gate = match axis {
                    Pauli::X => Gate::Rx,
                    Pauli::Y => Gate::Ry,
                    Pauli::Z => Gate::Rz,
                };
                for k in 0..width {
                    let feature = writer.graph.feature(k);
                    writer.rotate(gate, &[k as u32], *scale, feature);
                }
            }
            Layer::Phases(own) => writer.phases(own, terms.next().expect("they repeat")),
        }
    }
    let Writer { mut graph, mut operations, width, .. } = writer;
    let places = graph.extend(&circuit.expressions);
    for mut operation in circuit.operations {
        operation.3.iter_mut().for_each(|angle| *angle = places[*angle as usize]);
        operations.push(operation);
    }
    let (start, layers, expressions) = (Start::default(), Vec::new(), graph.expressions);
    Circuit { features: Some(width), start, layers, expressions, operations, ..circuit }
}
