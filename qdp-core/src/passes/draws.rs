//! A circuit with shots, as the distributions that they are drawn from.

use std::collections::BTreeMap;

use qdp_kernels::draws::Term as DrawnTerm;

use super::{exact, whole};
use crate::base::error::Result;
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::observable::Term;
use crate::circuit::operation::{Gate, Operation};
use crate::circuit::{BitOrder, Circuit, Measurement, Shots};
use crate::program::draws::{Draws, Group, Output};
use crate::program::family::Family;
use crate::program::gates::readout::grouped;

/// Counts are doubles on the way.
const MAX_SHOTS: u64 = 1 << 53;
/// With more gates for each qubit, several groups are read from one state.
const FEW_GATES: usize = 8;

fn of_qubits(circuit: &Circuit, qubits: Vec<u32>) -> Result<Group> {
    let bits = qubits.len() as u32;
    let program = exact(Circuit { readout: Some(Measurement::Probabilities(qubits)), ..circuit.clone() })?;
    Ok(Group { program, distributions: 1, bits, columns: Vec::new(), starts: Vec::new(), terms: Vec::new() })
}

/// The terms share their shots. Each comes with its observable, and those are in order.
fn of_terms(circuit: &Circuit, terms: &[(u32, &Term)]) -> Result<Group> {
    let mut letters = BTreeMap::new();
    let agree = |(_, Term(word, _, matrix)): &(u32, &Term)| {
        matrix.is_none()
            && word.iter().all(|&(qubit, letter)| *letters.entry(qubit).or_insert(letter) == letter)
    };
    terms.iter().all(agree).then_some(()).ok_or_else(|| circuit.malformed())?;
    let mut turned = circuit.clone();
    turned.operations.extend(letters.iter().filter_map(|(&qubit, &letter)| letter.turn_to_z(qubit)));
    let qubits: Vec<_> = if letters.is_empty() { vec![0] } else { letters.into_keys().collect() };
    let bit = |&(qubit, _): &(u32, Pauli)| {
        let place = qubits.partition_point(|&own| own < qubit);
        1 << if circuit.bit_order == BitOrder::Big { qubits.len() - 1 - place } else { place }
    };
    let mut group = of_qubits(&turned, qubits.clone())?;
    for own in terms.chunk_by(|a, b| a.0 == b.0) {
        group.columns.push(own[0].0);
        group.starts.push(group.terms.len() as u32);
        group.terms.extend(own.iter().map(|(_, Term(word, coefficient, _))| DrawnTerm {
            coefficient: *coefficient,
            mask: word.iter().map(bit).sum(),
            distribution: 0,
        }));
    }
    group.starts.push(group.terms.len() as u32);
    Ok(group)
}

/// The circuit must have been expanded.
pub(super) fn draws(circuit: &Circuit, Shots { count: shots, groups }: &Shots) -> Result<Draws> {
    let plain = Circuit { readout: None, shots: None, ..circuit.clone() };
    let (shots, qubits, is_mixed) = (*shots, circuit.size().0, circuit.is_mixed());
    let of = |output, width, source, groups| Draws {
        shots,
        source,
        groups,
        output,
        width,
        is_mixed,
        cache: Default::default(),
    };
    let alone = |output, read: &Vec<u32>| {
        let group = of_qubits(&plain, read.clone())?;
        Ok(of(
            output,
            if output == Output::Samples { shots as usize } else { 1 << group.bits },
            None,
            vec![group],
        ))
    };
    let sums = match &circuit.readout {
        _ if !(1..=MAX_SHOTS).contains(&shots) || !circuit.derivatives.is_empty() => {
            return Err(circuit.malformed());
        }
        Some(Measurement::Probabilities(read)) if !read.is_empty() => {
            return alone(Output::Frequencies, read);
        }
        Some(Measurement::Counts(read)) if !read.is_empty() => return alone(Output::Counts, read),
        Some(Measurement::Samples(read)) if !read.is_empty() => return alone(Output::Samples, read),
        Some(Measurement::Expectations(sums)) => sums,
        _ => return Err(circuit.malformed()),
    };
    let terms: Vec<_> =
        (0..).zip(sums).flat_map(|(column, own)| own.iter().map(move |term| (column, term))).collect();
    if terms.is_empty()
        || groups.len() != terms.len()
        || groups.iter().any(|&group| group as usize >= terms.len())
    {
        return Err(circuit.malformed());
    }
    let (starts, terms) = grouped(terms.len(), groups.iter().map(|&group| group as usize).zip(terms));
    let groups: Vec<_> = starts
        .windows(2)
        .map(|ends| &terms[ends[0] as usize..ends[1] as usize])
        .filter(|own| !own.is_empty())
        .collect();
    let first = of_terms(&plain, groups[0])?;
    let is_whole =
        matches!(&first.program.family, Family::Gates(own) if own.fused.qubits == qubits && !own.is_mixed());
    if !(is_whole && groups.len() > 2 && plain.operations.len() > FEW_GATES * qubits as usize) {
        let others = groups[1..].iter().map(|own| of_terms(&plain, own));
        return Ok(of(
            Output::Means,
            sums.len(),
            None,
            [Ok(first)].into_iter().chain(others).collect::<Result<_>>()?,
        ));
    }
    let start = Start::Normalise { pad: None, tolerance: Some(f64::MAX) };
    let on_states = Circuit {
        bit_order: circuit.bit_order,
        qubits: Some(qubits),
        features: Some(1 << qubits),
        ..Circuit::encoding(&circuit.name, start, Vec::new())
    };
    let groups = groups.into_iter().map(|own| of_terms(&on_states, own)).collect::<Result<_>>()?;
    Ok(of(Output::Means, sums.len(), Some(whole(&plain)?), groups))
}

impl Pauli {
    /// The gate after which Z reads what this did before.
    pub(super) fn turn_to_z(self, qubit: u32) -> Option<Operation> {
        (self != Self::Z)
            .then(|| Operation::new(if self == Self::X { Gate::H } else { Gate::Sx }, &[qubit], &[]))
    }
}
