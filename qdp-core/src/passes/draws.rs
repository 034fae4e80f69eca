//! A circuit with shots, as the distributions that they are drawn from.

use std::collections::{BTreeMap, BTreeSet};

use qdp_kernels::draws::Term as DrawnTerm;

use super::wide::independent;
use super::{exact, whole};
use crate::base::error::{Error, Result};
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::observable::Term;
use crate::circuit::operation::{Gate, Operation};
use crate::circuit::{BitOrder, Circuit, Measurement, Shots};
use crate::program::draws::{Draws, Group, Output};
use crate::program::family::Family;
use crate::program::gates::list::{bits, is_odd};
use crate::program::gates::readout::grouped;

/// Counts are doubles on the way.
const MAX_SHOTS: u64 = 1 << 53;
/// With more gates for each qubit, several groups are read from one state.
const FEW_GATES: usize = 8;

/// Words on more qubits than this are split into sets that are independent, and so are any of a product state.
const FEW_QUBITS: usize = 12;
/// A set whose words are products of so few is drawn from the joint distribution of those.
const FEW_GENERATORS: usize = 5;

/// A term with its observable.
type Placed<'a> = (u32, &'a Term);

fn group(circuit: &Circuit, readout: Measurement, distributions: usize, bits: u32) -> Result<Group> {
    let program = exact(Circuit { readout: Some(readout), ..circuit.clone() })?;
    let is_rough = circuit.is_mixed() || matches!(program.family, Family::Parts(_));
    Ok(Group {
        program,
        distributions,
        bits,
        is_rough,
        columns: Vec::new(),
        starts: Vec::new(),
        terms: Vec::new(),
    })
}

fn of_qubits(circuit: &Circuit, qubits: Vec<u32>) -> Result<Group> {
    let bits = qubits.len() as u32;
    group(circuit, Measurement::Probabilities(qubits), 1, bits)
}

impl Group {
    /// Each term comes with its distribution, and with the bits whose parity it is.
    fn with_terms(mut self, mut terms: Vec<(Placed, u64, u64)>) -> Self {
        terms.sort_by_key(|own| own.0.0);
        for own in terms.chunk_by(|a, b| a.0.0 == b.0.0) {
            self.columns.push(own[0].0.0);
            self.starts.push(self.terms.len() as u32);
            self.terms.extend(own.iter().map(|&((_, term), distribution, mask)| DrawnTerm {
                coefficient: term.1,
                mask,
                distribution,
            }));
        }
        self.starts.push(self.terms.len() as u32);
        self
    }
}

fn letters(terms: &[Placed]) -> BTreeMap<u32, Pauli> {
    terms.iter().flat_map(|own| own.1.0.iter().copied()).collect()
}

/// From the outcomes of all their qubits.
fn of_outcomes(circuit: &Circuit, terms: &[Placed]) -> Result<Group> {
    let (letters, mut turned) = (letters(terms), circuit.clone());
    turned.operations.extend(letters.iter().filter_map(|(&qubit, &letter)| letter.turn_to_z(qubit)));
    let qubits: Vec<_> = if letters.is_empty() { vec![0] } else { letters.into_keys().collect() };
    let bit = |&(qubit, _): &(u32, Pauli)| {
        let place = qubits.partition_point(|&own| own < qubit);
        1 << if circuit.bit_order == BitOrder::Big { qubits.len() - 1 - place } else { place }
    };
    let group = of_qubits(&turned, qubits.clone()).map_err(|error| Error {
        message: format!("words that share their shots are drawn together, and {}", error.message),
        ..error
    })?;
    Ok(group.with_terms(terms.iter().map(|&own| (own, 0, own.1.0.iter().map(bit).sum())).collect()))
}

type Letters = BTreeSet<(u32, Pauli)>;

/// Words that the terms' are products of, and for each term the bits of its factors. None if those are many.
fn generators(terms: &[Placed]) -> Option<(Vec<Letters>, Vec<u64>)> {
    let (mut all, mut masks) = (Vec::<Letters>::new(), Vec::new());
    for (_, Term(word, ..)) in terms {
        let (mut rest, mut mask) = (Letters::from_iter(word.iter().copied()), 0);
        for (at, own) in all.iter().enumerate() {
            if rest.contains(own.first()?) {
                (rest, mask) = (&rest ^ own, mask | 1 << at);
            }
        }
        masks.push(mask | u64::from(!rest.is_empty()) << all.len());
        all.extend((!rest.is_empty()).then_some(rest));
        (all.len() <= FEW_GENERATORS).then_some(())?;
    }
    Some((all, masks))
}

/// The chance of an outcome of some words is a sum of the expectations of their products.
fn chance(generators: &[Letters], outcome: u64) -> Vec<Term> {
    let term = |subset: u64| {
        let word = bits(subset).fold(Letters::new(), |word, at| &word ^ &generators[at]);
        let sign = if is_odd(subset & outcome) { -1.0 } else { 1.0 };
        Term(word.into_iter().collect(), sign / f64::from(1 << generators.len()), None)
    };
    (0..1 << generators.len()).filter(|_| outcome >> generators.len() == 0).map(term).collect()
}

/// The terms share their shots. Those that are independent anyway may be in several groups.
fn of_terms(circuit: &Circuit, terms: &[Placed]) -> Result<Vec<Group>> {
    let letters = letters(terms);
    let agrees = |(_, Term(word, _, matrix)): &Placed| {
        matrix.is_none() && word.iter().all(|own| letters[&own.0] == own.1)
    };
    terms.iter().all(agrees).then_some(()).ok_or_else(|| circuit.malformed())?;
    if letters.len() <= if circuit.is_product() { 1 } else { FEW_QUBITS }
        || !matches!(circuit.start, Start::Zero { .. })
    {
        return Ok(vec![of_outcomes(circuit, terms)?]);
    }
    let words: Vec<_> = terms.iter().map(|own| &own.1.0[..]).collect();
    let (starts, terms) = grouped(
        (circuit.size().0 + circuit.ancillas) as usize,
        independent(circuit, &words).into_iter().zip(terms.iter().copied()),
    );
    let (mut groups, mut sets, mut drawn) = (Vec::new(), Vec::new(), Vec::new());
    for own in
        starts.windows(2).map(|ends| &terms[ends[0] as usize..ends[1] as usize]).filter(|own| !own.is_empty())
    {
        match generators(own) {
            Some((words, masks)) => {
                drawn.extend(own.iter().zip(masks).map(|(&term, mask)| (term, sets.len() as u64, mask)));
                sets.push(words);
            }
            None => groups.push(of_outcomes(circuit, own)?),
        }
    }
    if let Some(bits) = sets.iter().map(|own| own.len().max(1) as u32).max() {
        let chances = sets.iter().flat_map(|own| (0..1 << bits).map(|outcome| chance(own, outcome)));
        let own = group(circuit, Measurement::Expectations(chances.collect()), sets.len(), bits)?;
        groups.push(Group { is_rough: true, ..own }.with_terms(drawn));
    }
    Ok(groups)
}

/// The circuit must have been expanded.
pub(super) fn draws(circuit: &Circuit, Shots { count: shots, groups }: &Shots) -> Result<Draws> {
    let plain = Circuit { readout: None, shots: None, ..circuit.clone() };
    let (shots, qubits) = (*shots, circuit.size().0);
    let of = |output, width, source, groups| Draws {
        shots,
        source,
        groups,
        output,
        width,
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
    let all = |circuit, first: Vec<Group>, others: &[&[Placed]]| {
        others
            .iter()
            .try_fold(first, |mut all, own| of_terms(circuit, own).map(|more| all.extend(more)).map(|()| all))
    };
    let first = of_terms(&plain, groups[0])?;
    let is_whole = matches!(&first[0].program.family, Family::Gates(own) if own.fused.qubits == qubits && !own.is_mixed());
    if !(is_whole && groups.len() > 2 && plain.operations.len() > FEW_GATES * qubits as usize) {
        return Ok(of(Output::Means, sums.len(), None, all(&plain, first, &groups[1..])?));
    }
    let start = Start::Normalise { pad: None, tolerance: Some(f64::MAX) };
    let on_states = Circuit {
        bit_order: circuit.bit_order,
        qubits: Some(qubits),
        features: Some(1 << qubits),
        ..Circuit::encoding(&circuit.name, start, Vec::new())
    };
    Ok(of(Output::Means, sums.len(), Some(whole(&plain)?), all(&on_states, Vec::new(), &groups)?))
}

impl Pauli {
    /// The gate after which Z reads what this did before.
    pub(super) fn turn_to_z(self, qubit: u32) -> Option<Operation> {
        (self != Self::Z)
            .then(|| Operation::new(if self == Self::X { Gate::H } else { Gate::Sx }, &[qubit], &[]))
    }
}
