//! Joins the gates and channels on each qubit into one block, and finds the blocks that are only factors.

use num_complex::Complex64;

use super::pair;
use crate::program::gates::blocks::product;
use crate::program::gates::fusion::MAX_FACTORS;
use crate::program::gates::list::{Block, Body, GateList, Instruction, Kind};
use crate::program::gates::undoing::undoing;

/// A block with rotations is always undone, so it takes no more noise than this.
const MAX_BLOCK_GROWTH: f64 = 1.0;
/// Anything smaller is rounding.
const NOTHING: f64 = 2e-15;

/// What has been done to a qubit since it was last joined to another.
#[derive(Clone, Default)]
struct Run {
    members: Vec<Instruction>,
    rotations: usize,
    growth: f64,
}

/// It acts unless these bits are all zero.
fn shrink(zeros: u64, scale: f64) -> Instruction {
    Instruction { zeros, scale, ..Instruction::new(Kind::Shrink, 0, zeros) }
}

/// If the matrix has one where some bits of its index are all zero, and one factor on the rest of its diagonal, those
/// bits and that factor.
fn as_shrink(matrix: &[Complex64]) -> Option<(usize, f64)> {
    let size = matrix.len().isqrt();
    let is_near = |at: usize, value: f64| (matrix[at].re - value).abs() < NOTHING;
    let mask: usize = (0..size.ilog2()).map(|bit| usize::from(!is_near((size + 1) << bit, 1.0)) << bit).sum();
    let factor = matrix[mask * (size + 1)].re;
    let wanted = |at: usize| {
        f64::from(at.is_multiple_of(size + 1)) * if (at / size) & mask == 0 { 1.0 } else { factor }
    };
    (0..matrix.len()).all(|at| is_near(at, wanted(at))).then_some((mask, factor))
}

/// A channel on two qubits that is depolarising noise and then a channel on each, as devices have it: the matrices of
/// those two, and what the noise leaves.
fn factored(matrix: &[Complex64]) -> Option<([Vec<Complex64>; 2], f64)> {
    let at = |line: usize, column: usize| matrix[16 * line + column].re;
    let largest = |step: usize| {
        let all = (4..16).filter(|place| place % 4 > 0).map(|place| (place / 4 * step, place % 4 * step));
        all.max_by(|a, b| at(a.0, a.1).abs().total_cmp(&at(b.0, b.1).abs())).expect("there are nine")
    };
    let (low, high) = (largest(1), largest(4));
    let left = at(low.0, low.1) * at(high.0, high.1) / at(low.0 + high.0, low.1 + high.1);
    let factor = |column: usize| if column == 0 { 1.0 } else { left };
    let own = [1, 4].map(|step| {
        Vec::from_iter((0..16).map(|k| Complex64::from(at(k / 4 * step, k % 4 * step) / factor(k % 4))))
    });
    let is_near = |place: usize| {
        let (line, column) = (place / 16, place % 16);
        let product = own[0][line % 4 * 4 + column % 4] * own[1][line / 4 * 4 + column / 4];
        (product.re * factor(column) - at(line, column)).abs() < 5.0 * NOTHING
    };
    ((0.1..=1.1).contains(&left) && (0..256).all(is_near)).then_some((own, left))
}

fn add_constant(list: &mut GateList, bits: Vec<u32>, matrix: Vec<Complex64>) {
    let instruction = match as_shrink(&matrix) {
        Some((0, _)) => return,
        Some((mask, scale)) => {
            shrink((0..).zip(&bits).map(|(at, bit)| (mask as u64 >> at & 1) << bit).sum(), scale)
        }
        None => list.add_block(bits, Body::Constant(matrix), 0),
    };
    list.instructions.push(instruction);
}

/// The same instruction, or cheaper ones.
fn split(list: &mut GateList, each: Instruction) -> Vec<Instruction> {
    let block =
        list.blocks.get(each.argument as usize).filter(|_| each.kind == Kind::Block && each.controls == 0);
    let Some(Block { bits, body: Body::Constant(matrix) }) = block.filter(|own| own.bits.len() == 4).cloned()
    else {
        return vec![each];
    };
    let Some((both, scale)) = factored(&matrix).filter(|_| as_shrink(&matrix).is_none()) else {
        return vec![each];
    };
    let noise = ((scale - 1.0).abs() >= NOTHING).then(|| shrink(list.support(&each), scale));
    let blocks =
        bits.chunks(2).zip(both).map(|(bits, own)| list.add_block(bits.into(), Body::Constant(own), 0));
    noise.into_iter().chain(blocks).collect()
}

fn close(list: &mut GateList, bits: [u32; 2], run: &mut Run) {
    let Run { members, rotations, .. } = std::mem::take(run);
    if members.iter().all(|each| each.kind != Kind::Block)
        && members.iter().filter(|each| each.has_angle()).count() < 2
    {
        list.instructions.extend(members);
    } else if rotations == 0 {
        add_constant(list, bits.into(), product(list, &bits, &members));
    } else {
        let block = list.add_block(bits.into(), Body::Product(members), 0);
        list.instructions.push(block);
    }
}

pub(in crate::passes) fn joined(mut list: GateList) -> GateList {
    let (qubits, all) = (list.mixed_qubits.unwrap_or(0), (list.qubits - list.parts.count_ones()) / 2);
    let mut runs: Vec<_> = (0..all).map(|bit| (pair(qubits, bit), Run::default())).collect();
    let before = std::mem::take(&mut list.instructions);
    for each in before.into_iter().flat_map(|each| split(&mut list, each)).collect::<Vec<_>>() {
        let (support, block) = (
            list.support(&each),
            (each.kind == Kind::Block).then(|| list.blocks[each.argument as usize].clone()),
        );
        let is_rotation = list.constant(&each).is_none();
        let mut is_joined = false;
        for (bits, run) in &mut runs {
            let own = 1 << bits[0] | 1 << bits[1];
            let growth = match block.as_ref().map(|block| &block.body) {
                _ if support & own == 0 => continue,
                _ if support != own => None,
                None => Some(0.0),
                Some(Body::Constant(matrix)) => Some(undoing(matrix).0),
                Some(_) => None,
            };
            let fits = |growth| {
                let rotations = run.rotations + usize::from(is_rotation);
                rotations == 0 || rotations <= MAX_FACTORS / 2 && run.growth + growth <= MAX_BLOCK_GROWTH
            };
            if !growth.is_some_and(fits) {
                close(&mut list, *bits, run);
            }
            if let Some(growth) = growth {
                (run.rotations, run.growth, is_joined) =
                    (run.rotations + usize::from(is_rotation), run.growth + growth, true);
                run.members.push(each);
            }
        }
        match block.filter(|_| each.controls == 0).map(|block| (block.bits, block.body)) {
            _ if is_joined => {}
            Some((bits, Body::Constant(matrix))) => add_constant(&mut list, bits, matrix),
            _ => list.instructions.push(each),
        }
    }
    runs.iter_mut().for_each(|(bits, run)| close(&mut list, *bits, run));
    list
}
