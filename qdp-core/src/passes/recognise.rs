//! Finds the built-in encoding that a circuit's gates spell out, since its own kernels are faster.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::PI;

use super::decompose::HADAMARD;
use super::expand::expand;
use super::pure;
use crate::circuit::encoding::{Layer, PairPhases, Pairs, Pauli, Phases, Start};
use crate::circuit::expression::Symbol;
use crate::circuit::{BitOrder, Circuit};
use crate::program::gates::list::{GateList, Instruction, Kind, bits};
use crate::program::plan::FEATURE_LIMIT;

/// A longer circuit is not looked at.
const MOST_INSTRUCTIONS: usize = 1 << 15;

/// The coefficient of each product of up to two features, whose numbers are in rising order.
type Polynomial = BTreeMap<Vec<u32>, f64>;
/// A phase, as the angle that is added where each mask of bits has an odd parity. That of no bits is always added.
type Phase = BTreeMap<u64, Polynomial>;

fn add(to: &mut Polynomial, other: &Polynomial, scale: f64) {
    other.iter().for_each(|(product, value)| *to.entry(product.clone()).or_default() += scale * value);
}

/// Of each operand, if all are small polynomials.
fn polynomials(gates: &GateList) -> Option<Vec<Polynomial>> {
    let features = (0..gates.expressions.features).map(|number| [(vec![number], 1.0)].into());
    let constants = gates.expressions.constants.iter().map(|&value| [(vec![], value)].into());
    let mut found: Vec<Polynomial> = features.chain(constants).collect();
    for node in &gates.expressions.nodes {
        let (left, right, mut own) =
            (&found[node.left as usize], &found[node.right as usize], Polynomial::new());
        match Symbol::of(node) {
            function @ (Symbol::Add | Symbol::Subtract) => {
                add(&mut own, left, 1.0);
                add(&mut own, right, if function == Symbol::Add { 1.0 } else { -1.0 });
            }
            Symbol::Multiply => {
                for ((first, x), (second, y)) in
                    left.iter().flat_map(|term| right.iter().map(move |other| (term, other)))
                {
                    let mut product = [&first[..], second].concat();
                    product.sort_unstable();
                    *own.entry(product).or_default() += x * y;
                }
            }
            _ => return None,
        }
        if own.len() > 4 || own.keys().any(|product| product.len() > 2) {
            return None;
        }
        found.push(own);
    }
    // Multiplied out, a coefficient could overflow or vanish where the expression does not.
    let is_ordinary =
        |value: &f64| *value == 0.0 || (1.0 / FEATURE_LIMIT..=FEATURE_LIMIT).contains(&value.abs());
    found.iter().flat_map(BTreeMap::values).all(is_ordinary).then_some(found)
}

/// If the gates are phase layers, each after a Hadamard gate on every qubit. The last is the global phase.
fn phases(gates: &GateList, angles: &[Polynomial]) -> Option<Vec<Phase>> {
    let plain: Vec<u64> = (0..gates.qubits).map(|bit| 1 << bit).collect();
    let (mut masks, mut counts) = (plain.clone(), vec![0; plain.len()]);
    let (mut layers, mut always) = (Vec::<Phase>::new(), Polynomial::new());
    for &Instruction { controls, zeros, scale, argument, target, kind, .. } in &gates.instructions {
        let (target, argument) = (usize::from(target), argument as usize);
        let control = controls.trailing_zeros() as usize;
        match kind {
            Kind::GlobalPhase => add(&mut always, &angles[argument], scale),
            Kind::Fixed if controls == 0 && gates.matrices[argument] == HADAMARD => {
                if masks[target] != plain[target]
                    || masks.iter().filter(|&mask| mask >> target & 1 == 1).count() > 1
                {
                    return None;
                }
                counts[target] += 1;
                layers.resize_with(layers.len().max(counts[target]), Phase::new);
            }
            Kind::Not if controls.is_power_of_two() && zeros == 0 && counts[control] == counts[target] => {
                masks[target] ^= masks[control];
            }
            Kind::Phase | Kind::RotateZ if controls == 0 && counts[target] > 0 => {
                let turns = if kind == Kind::RotateZ { scale } else { 0.0 };
                add(
                    layers[counts[target] - 1].entry(masks[target]).or_default(),
                    &angles[argument],
                    scale + turns,
                );
                add(&mut always, &angles[argument], -turns);
            }
            _ => return None,
        }
    }
    let is_whole = masks == plain && !layers.is_empty() && counts.iter().all(|&count| count == layers.len());
    layers.push([(0, always)].into());
    is_whole.then_some(layers)
}

fn are_alike(a: &Phase, b: &Phase) -> bool {
    let value =
        |phase: &Phase, mask, product| phase.get(mask).and_then(|own| own.get(product)).map_or(0.0, |x| *x);
    a.iter().chain(b).all(|(mask, polynomial)| {
        polynomial.keys().all(|product| {
            let (x, y) = (value(a, mask, product), value(b, mask, product));
            (x - y).abs() <= 1e-14 * x.abs().max(y.abs())
        })
    })
}

/// Those of `ZFeatureMap`, `ZZFeatureMap` and `IQPEmbedding` that have the first layer's pairs and scale.
fn candidates(first: &Phase, circuit: &Circuit) -> Vec<Phases> {
    let pair = |&mask: &u64| match bits(mask).map(|bit| circuit.bit(bit as u32)).collect::<Vec<_>>()[..] {
        [i, j] => Some((i.min(j), i.max(j))),
        _ => None,
    };
    let which: Vec<_> = first.keys().filter_map(pair).collect::<BTreeSet<_>>().into_iter().collect();
    let alpha = first.get(&(1 << circuit.bit(0))).and_then(|own| own.get(&vec![0])).map_or(0.0, |x| *x);
    let layer = |scale, weights, pairs: Option<([i32; 3], f64)>| Phases {
        scale,
        weights,
        qubits: None,
        pairs: pairs.map(|(weights, shift)| PairPhases {
            which: Pairs::List(which.clone()),
            weights,
            shift: Some(shift),
            is_flipped: false,
            option: String::new(),
        }),
    };
    match which.is_empty() {
        true => vec![layer(alpha, [0, 1], None)],
        false => {
            vec![layer(alpha, [0, 1], Some(([0, 1, -2], PI))), layer(0.5, [-1, 2], Some(([-1, 2, -4], 0.0)))]
        }
    }
}

/// If each qubit has just the same rotation by its own feature.
fn rotations(gates: &GateList, angles: &[Polynomial], circuit: &Circuit) -> Option<Layer> {
    let layer = |each: &Instruction| {
        let axis = match each.kind {
            Kind::RotateX => Pauli::X,
            Kind::RotateY => Pauli::Y,
            Kind::RotateZ => Pauli::Z,
            _ => return None,
        };
        let angle =
            Some(&angles[each.argument as usize]).filter(|own| own.len() == 1 && each.controls == 0)?;
        Some(Layer::Rotations {
            axis,
            scale: 2.0 * each.scale * angle.get(&vec![circuit.bit(each.target.into())])?,
        })
    };
    let (count, first) = (gates.qubits as usize, layer(gates.instructions.first()?)?);
    let targets: BTreeSet<_> = gates.instructions.iter().map(|each| each.target).collect();
    let is_one_each = targets.len() == count && gates.instructions.len() == count;
    (is_one_each && gates.instructions.iter().all(|each| layer(each).as_ref() == Some(&first)))
        .then_some(first)
}

/// An encoding that gives the same states as gates that act on |0…0⟩.
pub(super) fn recognise(name: &str, gates: &GateList) -> Option<Circuit> {
    let (qubits, width) = (gates.qubits, gates.width);
    if gates.expressions.weights > 0
        || width != qubits as usize
        || gates.instructions.len() > MOST_INSTRUCTIONS
    {
        return None;
    }
    let angles = polynomials(gates)?;
    let found = phases(gates, &angles).unwrap_or_default();
    [BitOrder::Little, BitOrder::Big].into_iter().find_map(|bit_order| {
        let empty = Circuit::encoding(name, Start::default(), Vec::new());
        let empty = Circuit { bit_order, qubits: Some(qubits), features: Some(width), ..empty };
        if let Some(layer) = rotations(gates, &angles, &empty) {
            return Some(Circuit { layers: vec![layer], ..empty });
        }
        candidates(found.first()?, &empty).into_iter().find_map(|layer| {
            let layers =
                (1..found.len()).flat_map(|_| [Layer::Hadamards, Layer::Phases(layer.clone())]).collect();
            let encoding = Circuit { layers, ..empty.clone() };
            let spelled = pure(&expand(encoding.clone(), false));
            let theirs = phases(&spelled, &polynomials(&spelled)?)?;
            found.iter().zip(&theirs).all(|(a, b)| are_alike(a, b)).then_some(encoding)
        })
    })
}
