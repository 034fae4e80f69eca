//! A circuit as a graph: the operations on each qubit in order, and what each commutes with.

use std::collections::BinaryHeap;

use crate::circuit::encoding::Pauli;
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::circuit::{Circuit, Measurement};

/// With a letter, something is made of that letter and the identity alone on its qubit.
pub(super) type Axis = Option<Pauli>;

#[derive(Clone, Copy)]
pub(super) struct Pin {
    pub qubit: u32,
    pub axis: Axis,
    /// The item's place on the qubit's line, and that of the first of the items before it that have its axis.
    pub place: usize,
    pub run: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Unitary,
    /// A channel that gives no qubit a letter which it did not have.
    Decay,
    Channel,
}

/// An operation, or several that are diagonal together.
#[derive(Clone)]
pub(super) struct Item {
    pub operations: Vec<usize>,
    pub pins: Vec<Pin>,
    pub kind: Kind,
}

/// Some items and qubits, both in rising order. A decay may have further qubits, which then do not bear on the result.
#[derive(Clone, Default)]
pub(super) struct Cone {
    pub items: Vec<usize>,
    pub qubits: Vec<u32>,
}

pub(super) struct Net<'a> {
    pub circuit: &'a Circuit,
    pub items: Vec<Item>,
    /// The items on each qubit.
    pub lines: Vec<Vec<usize>>,
}

fn item(number: usize, operation: &Operation) -> Item {
    use {Gate::*, Pauli as Letter};
    let (gate, targets, controls) = operation.parts();
    let axis = |at: usize| match (gate, &operation.4) {
        (_, Some(Argument::Word(letters))) => Some(letters[at]),
        (Rzx, _) => Some([Letter::Z, Letter::X][at]),
        (X | Sx | Sxdg | Rx | Rxx, _) => Some(Letter::X),
        (Y | Ry | Ryy, _) => Some(Letter::Y),
        (Z | S | Sdg | T | Tdg | Rz | P | Rzz, _) => Some(Letter::Z),
        _ => None,
    };
    let kind = match gate.is_channel() {
        false => Kind::Unitary,
        true if gate == Kraus || !operation.2.is_empty() => Kind::Channel,
        true => Kind::Decay,
    };
    let of_controls = controls.map(|qubit| (qubit, (kind == Kind::Unitary).then_some(Letter::Z)));
    let pins = of_controls.chain(targets.iter().enumerate().map(|(at, &qubit)| (qubit, axis(at))));
    let pins = pins.map(|(qubit, axis)| Pin { qubit, axis, place: 0, run: 0 }).collect();
    Item { operations: vec![number], pins, kind }
}

impl Item {
    /// One that does nothing but join a word's qubits.
    pub fn on(word: &[(u32, Pauli)]) -> Self {
        let pins = word.iter().map(|&(qubit, _)| Pin { qubit, axis: None, place: 0, run: 0 }).collect();
        Self { operations: Vec::new(), pins, kind: Kind::Unitary }
    }
}

impl<'a> Net<'a> {
    /// The circuit must have been expanded.
    pub fn new(circuit: &'a Circuit) -> Self {
        let lines = vec![Vec::new(); (circuit.size().0 + circuit.ancillas) as usize];
        let mut net = Self { circuit, items: Vec::new(), lines };
        let (errors, others): (Vec<_>, Vec<_>) =
            circuit.operations.iter().enumerate().partition(|each| each.1.0 == Gate::ReadoutError);
        let has_errors = !matches!(circuit.readout, Some(Measurement::DensityMatrix(_)));
        for (number, operation) in others.into_iter().chain(errors.into_iter().filter(|_| has_errors)) {
            if net.close_diagonal(number, operation).is_none() {
                net.push(item(number, operation));
            }
        }
        let items = std::mem::take(&mut net.items);
        net.with(items)
    }

    /// The same qubits with these items.
    pub fn with(&self, items: impl IntoIterator<Item = Item>) -> Self {
        let mut net = Self { items: Vec::new(), lines: vec![Vec::new(); self.lines.len()], ..*self };
        items.into_iter().filter(|own| !own.pins.is_empty()).for_each(|own| net.push(own));
        net
    }

    pub fn only(&self, cone: &Cone) -> Self {
        self.with(cone.items.iter().map(|&number| {
            let mut own = self.items[number].clone();
            own.pins.retain(|pin| cone.qubits.binary_search(&pin.qubit).is_ok());
            own
        }))
    }

    fn push(&mut self, mut item: Item) {
        for pin in &mut item.pins {
            let line = &mut self.lines[pin.qubit as usize];
            let before =
                line.last().and_then(|&last| self.items[last].pins.iter().find(|own| own.qubit == pin.qubit));
            let alike = before.filter(|own| own.axis.is_some() && own.axis == pin.axis);
            (pin.place, pin.run) = (line.len(), alike.map_or(line.len(), |own| own.run));
            line.push(self.items.len());
        }
        self.items.push(item);
    }

    /// A diagonal item between two like CNOTs is diagonal with them. This takes in the second, if the operation is one.
    fn close_diagonal(&mut self, number: usize, operation: &Operation) -> Option<()> {
        let Operation(Gate::Cx, pair, ..) = operation else { return None };
        let [control, target] = [0, 1].map(|at| pair[at] as usize);
        let [first, middle] = *self.lines[target].last_chunk()?;
        let is_shared = self.lines[control].ends_with(&[first, middle]);
        let fits = operation.2.is_empty()
            && matches!(self.items[first].operations[..], [own] if self.circuit.operations[own] == *operation)
            && self.items[middle].pins.iter().all(|pin| pin.axis == Some(Pauli::Z))
            && (is_shared || self.lines[control].ends_with(&[first]));
        fits.then_some(())?;
        for (qubit, count) in [(control, 1 + usize::from(is_shared)), (target, 2)] {
            let line = &mut self.lines[qubit];
            line.splice(line.len() - count.., [middle]);
        }
        let pin = std::mem::take(&mut self.items[first].pins)[0];
        let opening = self.items[first].operations[0];
        let middle = &mut self.items[middle];
        middle.pins.splice(..0, (!is_shared).then_some(pin));
        middle.operations.insert(0, opening);
        middle.operations.push(number);
        Some(())
    }

    /// What an observable on these qubits depends on, unless that is more than `most` qubits. The observable goes back
    /// through the circuit, and passes each gate that commutes with it.
    pub fn cone(&self, seeds: impl Iterator<Item = (u32, Axis)>, most: usize) -> Option<Cone> {
        let (mut reached, mut cone) = (vec![None::<Axis>; self.lines.len()], Cone::default());
        let reach = |reached: &mut [Option<Axis>], cone: &mut Cone, qubit: u32, axis: Axis| {
            let own = &mut reached[qubit as usize];
            cone.qubits.extend(own.is_none().then_some(qubit));
            *own = Some(axis.filter(|_| own.is_none_or(|before| before == axis)));
        };
        seeds.for_each(|(qubit, axis)| reach(&mut reached, &mut cone, qubit, axis));
        let mut next: BinaryHeap<_> =
            cone.qubits.iter().filter_map(|&qubit| self.lines[qubit as usize].last().copied()).collect();
        while let Some(number) = next.pop().filter(|_| cone.qubits.len() <= most) {
            if next.peek() == Some(&number) {
                continue;
            }
            let Item { pins, kind, .. } = &self.items[number];
            let commutes =
                |pin: &Pin| reached[pin.qubit as usize].is_none_or(|own| own.is_some() && own == pin.axis);
            if !pins.iter().all(commutes) {
                cone.items.push(number);
                for pin in pins.iter().filter(|_| *kind != Kind::Decay) {
                    reach(&mut reached, &mut cone, pin.qubit, pin.axis);
                }
            }
            let inside = pins.iter().filter(|pin| reached[pin.qubit as usize].is_some() && pin.place > 0);
            next.extend(inside.map(|pin| self.lines[pin.qubit as usize][pin.place - 1]));
        }
        cone.items.reverse();
        cone.qubits.sort_unstable();
        (cone.qubits.len() <= most).then_some(cone)
    }

    /// The qubits that items join, from one of them outwards.
    fn spread(&self, from: u32, [qubits, items]: &mut [Vec<bool>; 2]) -> Vec<u32> {
        let (mut order, mut done) = (vec![from], 0);
        qubits[from as usize] = true;
        while let Some(&qubit) = order.get(done) {
            for &number in &self.lines[qubit as usize] {
                let is_new = !std::mem::replace(&mut items[number], true);
                let pins = self.items[number].pins.iter().take_while(|_| is_new).map(|pin| pin.qubit);
                order.extend(pins.filter(|&own| !std::mem::replace(&mut qubits[own as usize], true)));
            }
            done += 1;
        }
        order
    }

    /// The sets of qubits that nothing joins, each from one end to the other. Only idle qubits go by their numbers.
    pub fn pieces(&self) -> Vec<Vec<u32>> {
        let mut seen = [(); 2].map(|()| [self.lines.len(), self.items.len()].map(|count| vec![false; count]));
        let all = self.items.iter().map(|own| own.pins[0].qubit).chain(0..self.lines.len() as u32);
        let piece = |from: u32| {
            let end = (!seen[0][0][from as usize]).then(|| self.spread(from, &mut seen[0]))?.pop()?;
            Some(self.spread(end, &mut seen[1]).into_iter().rev().collect())
        };
        all.filter_map(piece).collect()
    }

    pub fn operations(&self, items: &[usize]) -> impl Iterator<Item = usize> {
        items.iter().flat_map(|&number| self.items[number].operations.iter().copied())
    }
}
