//! States as matrix product states, for kernel matrices. A sweep's step from the unfinished qubits to one finished qubit and
//! the next unfinished ones is a site's tensor. It is the state of the step's gates on halves of Bell pairs.

use super::assembly::{Assembly, Output};
use super::cost::Need;
use super::net::Net;
use super::order::{Site, sites};
use super::{Method, too_wide};
use crate::base::error::Result;
use crate::circuit::encoding::Start;
use crate::circuit::expression::Symbol;
use crate::circuit::operation::{Gate, Operation};
use crate::circuit::{Circuit, MAX_QUBITS};
use crate::program::parts::Parts;

/// A bond has at most so many qubits.
const MAX_BOND_QUBITS: usize = 10;
/// How many products of amplitudes take as long as one of tensors: for bonds that a GPU holds in registers, and for others.
const SLOWER: [f64; 2] = [4.0, 32.0];

/// Without the last gates that read no feature, since those are the same for all rows and change no overlap.
fn planned(circuit: &Circuit) -> (Net<'_>, Vec<Site>, usize) {
    let mut reads = Vec::<bool>::new();
    for own in &circuit.expressions {
        reads.push(
            own.0 == Symbol::Feature || own.operands().into_iter().flatten().any(|each| reads[each as usize]),
        );
    }
    let (net, qubits) = (Net::new(circuit), Vec::from_iter(0..circuit.size().0));
    let (mut is_needed, mut items) = (vec![false; qubits.len()], Vec::new());
    for item in net.items.iter().rev() {
        let mut angles = item.operations.iter().flat_map(|&own| &circuit.operations[own].3);
        if item.pins.iter().any(|pin| is_needed[pin.qubit as usize]) || angles.any(|&own| reads[own as usize])
        {
            item.pins.iter().for_each(|pin| is_needed[pin.qubit as usize] = true);
            items.push(item.clone());
        }
    }
    let net = net.with(items.into_iter().rev());
    let sites = sites(&net, &qubits);
    let widest = sites.iter().map(|site| site.kept.len()).fold(1, usize::max);
    (net, sites, widest)
}

fn need(circuit: &Circuit, bond_qubits: usize) -> Need {
    Need::new(circuit, "a site of a matrix product state".into(), 2 * bond_qubits + 1, false)
}

/// The bond dimension, unless overlaps of whole states are less work. The circuit must have been expanded.
pub(in crate::passes) fn bond(circuit: &Circuit) -> Result<Option<usize>> {
    let (qubits, forced) = (circuit.size().0, Method::forced()?);
    if !matches!(circuit.start, Start::Zero { .. }) || circuit.is_mixed() || forced == Some(Method::State) {
        return Ok(None);
    }
    let widest = planned(circuit).2;
    let cost = SLOWER[usize::from(widest > 2)] * 4.0 * f64::from(qubits) * (3.0 * widest as f64).exp2();
    let is_needed = qubits > MAX_QUBITS;
    match widest <= MAX_BOND_QUBITS
        && (is_needed || forced == Some(Method::Sweep) || cost < f64::from(qubits).exp2())
    {
        false if is_needed => {
            let whole = Need::new(circuit, "an overlap".into(), qubits as usize, false);
            Err(too_wide(circuit, format_args!("{whole}, and {}", need(circuit, widest))))
        }
        is_cheaper => Ok(is_cheaper.then(|| 1 << widest)),
    }
}

/// A row's result has each site's tensor, by the left bond, the qubit and the right bond. Smaller bonds are padded.
pub(in crate::passes) fn tensors(circuit: &Circuit, bond: usize) -> Result<Parts> {
    let ((net, sites, widest), mut assembly) = (planned(circuit), Assembly::new(circuit));
    let is_plain =
        matches!(circuit.start, Start::Zero { .. }) && !circuit.is_mixed() && circuit.derivatives.is_empty();
    if !(is_plain && widest <= MAX_BOND_QUBITS && bond == 1 << widest) {
        return Err(circuit.malformed());
    }
    let mut given: &[u32] = &[];
    for (number, Site { qubit, items, kept, .. }) in sites.iter().enumerate() {
        let qubits = [&kept[..], &[*qubit]].concat();
        let mut narrow = assembly.narrow(net.operations(items), &qubits);
        let pairs = (qubits.len() as u32..).zip(given).flat_map(|(half, qubit)| {
            let other = qubits.iter().position(|own| own == qubit).expect("it is kept or finished") as u32;
            [Operation::new(Gate::H, &[half], &[]), Operation::new(Gate::Cx, &[half, other], &[])]
        });
        narrow.circuit.operations.splice(..0, pairs);
        narrow.circuit.qubits = Some((qubits.len() + given.len()) as u32);
        let (length, factor) = (2 << kept.len(), (given.len() as f64 / 2.0).exp2());
        let line = |line: usize| Output {
            from: line * length,
            to: (2 * bond * number + line) * 2 * bond,
            length,
            factor,
        };
        assembly.add(narrow, (0..2 << given.len()).map(line).collect());
        given = kept;
    }
    assembly.needs(need(circuit, widest));
    assembly.finish(sites.len() * 4 * bond * bond, &[])
}
