//! Read-outs without whole states. A shallow or local circuit becomes many narrow ones: the light [`cones`] of its read-out,
//! or the links of a [`sweep`]. The planner takes whichever is the least work. Nothing is truncated.

mod assembly;
mod cones;
mod cost;
mod narrow;
mod net;
mod order;
mod sites;
mod sweep;
mod units;

use std::fmt::Display;

use self::assembly::Assembly;
use self::cones::Cones;
use self::net::Net;
pub(super) use self::sites::{bond, tensors};
use self::sweep::Sweep;
use self::units::{Unit, units};
use crate::base::error::{Error, ErrorKind, Result};
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::observable::Term;
use crate::circuit::operation::Gate;
use crate::circuit::{Circuit, MAX_QUBITS, Measurement};
use crate::program::parts::{ADVICE, Parts};

/// A state of up to 2 to this power values is always made whole.
const FEW_BITS: usize = 12;
/// But a product state is not, if its read-out leaves so many qubits out.
const SPARED_QUBITS: usize = 2;
/// Parts must be so many times less work than whole states.
const GAIN: f64 = 2.0;
/// Where some cones are too wide, those of up to so many qubits may still spare the sweep some of its width.
const NARROW_CONE: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    State,
    Cones,
    Sweep,
}

impl Method {
    /// For tests.
    fn forced() -> Result<Option<Self>> {
        match std::env::var("QDP_METHOD").as_deref() {
            Err(_) => Ok(None),
            Ok("state") => Ok(Some(Self::State)),
            Ok("cones") => Ok(Some(Self::Cones)),
            Ok("sweep") => Ok(Some(Self::Sweep)),
            Ok(other) => {
                Err(Error::invalid(format_args!("QDP_METHOD must be state, cones or sweep, not {other:?}")))
            }
        }
    }
}

fn too_wide(circuit: &Circuit, needs: impl Display) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format_args!("no exact method can hold {}: {needs}; {ADVICE}", circuit.name),
    )
}

/// Whether whole states are as good as anything, or give what parts would not: the gradient by each element of a matrix
/// depends on whether gates outside a cone cancel.
fn is_settled(circuit: &Circuit, bits: usize, units: &[Unit]) -> bool {
    let has_closed_form = bits == circuit.size().0 as usize
        && circuit.is_product()
        && units.iter().all(|unit| matches!(unit, Unit::Term(Term(_, _, None), _)));
    has_closed_form || circuit.operations.iter().any(|own| own.0 == Gate::Unitary && own.4.is_none())
}

/// The cones of up to `most` qubits, and the units that are left. It stops once the work is beyond the `budget`, and at the
/// first such unit unless it `goes_on`.
fn cones<'a>(
    net: &Net,
    units: &[&'a Unit],
    most: usize,
    budget: f64,
    goes_on: bool,
) -> (Cones<'a>, Vec<&'a Unit<'a>>) {
    let (mut cones, mut left) = (Cones::default(), Vec::new());
    for &unit in units {
        match net.cone(unit.seeds(), most) {
            Some(cone) => cones.add(net, cone, unit),
            None => left.push(unit),
        }
        if !goes_on && (cones.cost >= budget || !left.is_empty()) {
            cones.cost = f64::INFINITY;
            left.push(unit);
            break;
        }
    }
    (cones, left)
}

/// None where whole states are the best. The circuit must have been expanded.
pub(super) fn planned(circuit: &Circuit) -> Result<Option<Parts>> {
    let all = (circuit.size().0 + circuit.ancillas) as usize;
    let (bits, forced) = (cost::bits(circuit, all, circuit.is_mixed()), Method::forced()?);
    let leaves_qubits_out = matches!(&circuit.readout,
        Some(Measurement::Probabilities(read) | Measurement::DensityMatrix(read)) if read.len() + SPARED_QUBITS <= all && circuit.is_product());
    let may_gain = forced.map_or(bits > FEW_BITS || leaves_qubits_out, |own| own != Method::State)
        && matches!(circuit.start, Start::Zero { .. });
    let Some((units, reals)) = may_gain.then(|| units(circuit)).flatten().filter(|own| own.1 > 0) else {
        return Ok(None);
    };
    let is_optional = bits <= MAX_QUBITS as usize && forced.is_none();
    if is_optional && is_settled(circuit, bits, &units) {
        return Ok(None);
    }
    let net = Net::new(circuit);
    let budget = if is_optional && !leaves_qubits_out {
        cost::of_state(bits, circuit.operations.len(), units.len()) / GAIN
    } else {
        f64::INFINITY
    };
    let mut places = vec![0; all];
    (0..).zip(net.pieces().concat()).for_each(|(place, qubit)| places[qubit as usize] = place);
    let (constants, mut units): (Vec<_>, Vec<_>) =
        units.iter().partition(|unit| unit.seeds().next().is_none());
    units.sort_by_cached_key(|unit| {
        let own = || unit.seeds().map(|seed| places[seed.0 as usize]);
        (own().min(), own().max())
    });

    let most = if forced == Some(Method::Sweep) { 0 } else { MAX_QUBITS as usize };
    let (only_cones, left) = cones(&net, &units, most, budget, false);
    let only_sweep = Sweep::new(
        &net,
        &units,
        if forced == Some(Method::Cones) { 0.0 } else { budget.min(only_cones.cost) },
    );
    let swept = only_sweep.need.to_string();
    let (mut cost, mut best, mut sweep) = match only_sweep.cost < only_cones.cost {
        true => (only_sweep.cost, Cones::default(), Some(only_sweep)),
        false => (only_cones.cost, only_cones, None),
    };
    if !left.is_empty() && !is_optional && forced.is_none() {
        let (narrow, wide) = cones(&net, &units, NARROW_CONE, budget, true);
        let rest = (wide.len() < units.len()).then(|| Sweep::new(&net, &wide, cost));
        if let Some(rest) = rest.filter(|rest| narrow.cost + rest.cost < cost) {
            (cost, best, sweep) = (narrow.cost + rest.cost, narrow, Some(rest));
        }
    }
    if cost >= budget {
        let Some(unit) = left.first().filter(|_| bits > MAX_QUBITS as usize) else { return Ok(None) };
        let cone = cones::need(&net, &net.cone(unit.seeds(), usize::MAX).unwrap_or_default(), unit);
        return Err(match unit.words() {
            Some(_) => too_wide(circuit, format_args!("{cone}, and {swept}")),
            None => too_wide(circuit, cone),
        });
    }
    let mut assembly = Assembly::new(circuit);
    best.write(&net, reals, &mut assembly);
    sweep.into_iter().for_each(|own| own.write(&mut assembly));
    let constants: Vec<_> =
        constants.iter().filter_map(|unit| unit.words()).flatten().flat_map(|own| own.1).collect();
    assembly.finish(reals, &constants).map(Some)
}

/// For each word, the number of a set of words whose outcomes are independent of all the others'.
pub(super) fn independent(circuit: &Circuit, words: &[&[(u32, Pauli)]]) -> Vec<usize> {
    let net = Net::new(circuit);
    let seeds = words.iter().copied().flatten().map(|&(qubit, letter)| (qubit, Some(letter)));
    let net = net.only(&net.cone(seeds, usize::MAX).unwrap_or_default());
    let joined = net.with(net.items.iter().cloned().chain(words.iter().map(|word| net::Item::on(word))));
    let mut sets = vec![0; net.lines.len()];
    for (number, piece) in joined.pieces().into_iter().enumerate() {
        piece.into_iter().for_each(|qubit| sets[qubit as usize] = number);
    }
    words.iter().map(|word| word.first().map_or(0, |own| sets[own.0 as usize])).collect()
}
