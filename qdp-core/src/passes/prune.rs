//! Keeps the expressions that the instructions need, and numbers them as operands.

use qdp_kernels::gates::Node;

use super::decompose::Draft;
use crate::circuit::expression::{Expression, Symbol};
use crate::program::gates::expressions::Expressions;
use crate::program::gates::list::{Body, GateList};

fn each_operand(list: &mut Draft, visit: impl FnMut(&mut u32)) {
    let angles = list.instructions.iter_mut().filter(|each| each.has_angle()).map(|each| &mut each.argument);
    let numbers = list.blocks.iter_mut().flat_map(|block| match &mut block.body {
        Body::Given(operands) => &mut operands[..],
        _ => &mut [],
    });
    angles.chain(numbers).for_each(visit);
}

/// `weights` is how many a call gives.
pub(super) fn prune(mut list: Draft, weights: u32) -> GateList {
    let all = std::mem::take(&mut list.expressions);
    let mut is_needed = vec![false; all.len()];
    each_operand(&mut list, |place| is_needed[*place as usize] = true);
    for (place, expression) in all.iter().enumerate().rev() {
        let operands = expression.operands().filter(|_| is_needed[place]);
        operands.into_iter().flatten().for_each(|operand| is_needed[operand as usize] = true);
    }
    let needed = || all.iter().enumerate().filter(|(place, _)| is_needed[*place]);
    let leaves = |symbol| needed().filter(move |(_, each)| each.0 == symbol).map(|(_, each)| each.1);
    let mut read_weights: Vec<_> = leaves(Symbol::Weight).map(|number| number as u32).collect();
    read_weights.sort_unstable();
    read_weights.dedup();
    let features = leaves(Symbol::Feature).map(|number| number as u32 + 1).max().unwrap_or(0);
    let constants = leaves(Symbol::Constant).collect();
    let mut kept = Expressions { features, weights, read_weights, constants, nodes: Vec::new() };
    let (mut operands, mut constants) = (vec![0; is_needed.len()], kept.first_constant()..);
    for (at, &Expression(symbol, left, right)) in needed() {
        operands[at] = match symbol {
            Symbol::Feature => left as u32,
            Symbol::Weight => features + kept.read_weights.partition_point(|&own| own < left as u32) as u32,
            Symbol::Constant => constants.next().expect("the range has no end"),
            _ => {
                let (left, right) = (operands[left as usize], operands[right as usize]);
                let place = kept.nodes.len() as u32;
                kept.nodes.push(Node { function: symbol as u32, left, right, place });
                kept.first_node() + place
            }
        };
    }
    each_operand(&mut list, |place| *place = operands[*place as usize]);
    let Draft { qubits, parts, mixed_qubits, width, matrices, blocks, instructions, .. } = list;
    GateList { qubits, parts, mixed_qubits, width, expressions: kept, matrices, blocks, instructions }
}
