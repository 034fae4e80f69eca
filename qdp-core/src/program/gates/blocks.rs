//! The factors of a dense block. Constant neighbours among them are multiplied out.

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, factor};

use super::list::{Block, Body, GateList, Instruction, Kind, Matrix};
use super::undoing::{MAX_GROWTH, undoing};

/// The same bits of the block's own index.
fn local(bits: &[u32], mask: u64) -> usize {
    (0..).zip(bits).map(|(at, bit)| (mask as usize >> bit & 1) << at).sum()
}

/// Multiplies the matrix of a block on `bits` by a constant instruction, from the left.
fn multiply(list: &GateList, bits: &[u32], each: &Instruction, value: f64, matrix: &mut [Complex64]) {
    let (single, target);
    let (own, elements): (&[u32], &[Complex64]) = match each.kind {
        Kind::Block => match &list.blocks[each.argument as usize] {
            Block { bits, body: Body::Constant(elements) } => (bits, elements),
            _ => unreachable!("only constant blocks are inside others"),
        },
        _ => {
            (single, target) = (list.matrix(each, value), [each.target.into()]);
            (&target, &single)
        }
    };
    let spread = |line: usize| (0..).zip(own).map(|(at, bit)| (line as u64 >> at & 1) << bit).sum();
    let offsets: Vec<_> = (0..1 << own.len()).map(|line| local(bits, spread(line))).collect();
    let (size, before) = (1 << bits.len(), matrix.to_vec());
    let (read, wanted) = (local(bits, list.support(each)), local(bits, each.controls & !each.zeros));
    for rest in (0..size).filter(|line| line & read == wanted) {
        for (to, factors) in offsets.iter().zip(elements.chunks(offsets.len())) {
            for column in 0..size {
                let terms =
                    offsets.iter().zip(factors).map(|(from, z)| z * before[(rest | from) * size + column]);
                matrix[(rest | to) * size + column] = terms.sum();
            }
        }
    }
}

/// The matrix of constant instructions on these bits.
pub(crate) fn product(list: &GateList, bits: &[u32], run: &[Instruction]) -> Vec<Complex64> {
    let size = 1_usize << bits.len();
    let mut matrix: Vec<_> = (0..size * size).map(|at| f64::from(at % (size + 1) == 0).into()).collect();
    for each in run {
        multiply(list, bits, each, list.constant(each).expect("they are constant"), &mut matrix);
    }
    matrix
}

/// Fixed ones are added to `matrices`. With them comes the block's [growth](super::fused::Operation::growth).
pub(super) fn factors(list: &GateList, block: &Block, matrices: &mut Vec<Matrix>) -> (Vec<Factor>, f64) {
    let (is_mixed, mut growth) = (list.mixed_qubits.is_some(), 0.0);
    let mut fixed = |elements: &[Complex64]| {
        let (argument, size) = (matrices.len() as u32, elements.len().isqrt());
        let (own, second) = if is_mixed { undoing(elements) } else { (0.0, None) };
        growth += own;
        let (target, both) = (
            factor::LOSSY * u8::from(second.is_some()),
            [elements, second.as_deref().unwrap_or(&[])].concat(),
        );
        matrices.extend(both.as_chunks().0);
        let filled = (0..both.len()).filter(|&at| both[at] != Complex64::ZERO);
        let [controls, wanted] =
            filled.fold(0_u16, |all, at| all | 1 << ((at / size % size) ^ (at % size))).to_le_bytes();
        Factor { kind: factor::FIXED, target, controls, wanted, argument, ..Factor::default() }
    };
    let instructions = match &block.body {
        Body::Constant(elements) => return (vec![fixed(elements)], growth),
        Body::Given(operands) => {
            let (target, growth) = if is_mixed { (factor::LOSSY, f64::INFINITY) } else { (0, 0.0) };
            let number = |&argument| Factor {
                scale: 1.0,
                kind: factor::NUMBER,
                target,
                argument,
                ..Factor::default()
            };
            return (operands.iter().map(number).collect(), growth);
        }
        Body::Product(instructions) => instructions,
    };
    let bits = &block.bits[..];
    let factor = |run: &[Instruction]| match list.constant(&run[0]) {
        None => Factor {
            scale: run[0].scale,
            kind: run[0].kind as u8,
            target: local(bits, 1 << run[0].target).ilog2() as u8,
            controls: local(bits, run[0].controls) as u8,
            wanted: local(bits, run[0].controls & !run[0].zeros) as u8,
            argument: run[0].argument,
        },
        Some(_) => fixed(&product(list, bits, run)),
    };
    let runs = instructions.chunk_by(|a, b| list.constant(a).and(list.constant(b)).is_some());
    (runs.map(factor).collect(), growth.min(MAX_GROWTH))
}
