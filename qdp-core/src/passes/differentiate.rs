//! A directional derivative as a circuit with one more qubit, which is zero for the state ψ and one for its derivative.
//!
//! A gate U becomes [[U, 0], [U̇, U]]. For a rotation that is U after a shear, which adds the generator times ψ to ψ̇. The
//! result has the same kinds of instruction as a circuit that has been differentiated before, so the pass can be repeated.

use num_complex::Complex64;
use qdp_kernels::gates::SLOTS;

use super::decompose::Draft;
use super::tangents::Tangent;
use crate::circuit::expression::{Graph, Symbol};
use crate::program::gates::list::{Block, Body, Instruction, Kind, Matrix, bits};

const AXES: [Kind; 3] = [Kind::RotateX, Kind::RotateY, Kind::RotateZ];

/// The coefficients of −i X, −i Y, −i Z and i.
type Generator = [Tangent; 4];

/// The coefficients of X, Y and Z in U† σ U, for each σ.
fn turned_axes([a, b, c, d]: Matrix) -> [[f64; 3]; 3] {
    let (zero, one, i) = (Complex64::ZERO, Complex64::ONE, Complex64::I);
    [[zero, one, one, zero], [zero, -i, i, zero], [one, zero, zero, -one]].map(|[p, q, r, s]| {
        let (top, bottom) = (p * a + q * c, r * a + s * c);
        let below = b.conj() * top + d.conj() * bottom;
        [below.re, below.im, (a.conj() * top + c.conj() * bottom).re]
            .map(|x| if x.abs() < 1e-15 { 0.0 } else { x })
    })
}

/// It writes the instructions from the last to the first.
struct Writer {
    list: Draft,
    graph: Graph,
    tangents: Vec<Tangent>,
    /// The new qubit.
    part: u32,
    keeps_phase: bool,
    /// For each qubit, the shears of the gates that follow. They move to the front of those, which then still fuse.
    pending: Vec<Generator>,
}

impl Writer {
    fn shear(&mut self, like: Instruction, tangent: Tangent) {
        let parts = like.parts | 1 << self.part;
        self.list.instructions.extend(tangent.map(|argument| Instruction { argument, parts, ..like }));
    }

    fn flush(&mut self, qubit: usize) {
        let [x, y, z, phase] = std::mem::take(&mut self.pending[qubit]);
        // i = 2i |1⟩⟨1| + i Z.
        let phase = phase.filter(|_| self.keeps_phase);
        let all = [
            (AXES[0], 1.0, x),
            (AXES[1], 1.0, y),
            (AXES[2], 1.0, z),
            (Kind::Phase, 2.0, phase),
            (AXES[2], -1.0, phase),
        ];
        for (kind, scale, tangent) in all {
            self.shear(Instruction { scale, ..Instruction::new(kind, qubit as u32, 0) }, tangent);
        }
    }

    fn add(&mut self, qubit: usize, axis: usize, scale: f64, tangent: Tangent) {
        let part = self.graph.times_number(scale, tangent);
        self.pending[qubit][axis] = self.graph.sum(self.pending[qubit][axis], part);
    }

    /// Takes the qubit's generator from after a gate to before it, and adds the gate's own.
    fn pass(&mut self, each: &Instruction) {
        let (qubit, graph) = (usize::from(each.target), &mut self.graph);
        let after = self.pending[qubit];
        if !each.has_angle() {
            self.pending[qubit] = [None, None, None, after[3]];
            for (tangent, axes) in after.into_iter().zip(turned_axes(self.list.matrix(each, 0.0))) {
                (0..3).for_each(|axis| self.add(qubit, axis, axes[axis], tangent));
            }
            return;
        }
        // diag(1, e^iu) is e^(iu/2) exp(−i u Z / 2).
        let (axis, scale) = AXES
            .iter()
            .position(|&own| own == each.kind)
            .map_or((2, each.scale / 2.0), |axis| (axis, each.scale));
        let (next, last, own) = ((axis + 1) % 3, (axis + 2) % 3, self.tangents[each.argument as usize]);
        if after[next].or(after[last]).is_some() {
            let angle =
                graph.times_number(2.0 * scale, Some(each.argument)).unwrap_or_else(|| graph.constant(0.0));
            let [cosine, sine] =
                [Symbol::Cos, Symbol::Sin].map(|symbol| graph.function(symbol, angle, angle));
            let [[a, b], [c, d]] =
                [next, last].map(|at| [cosine, sine].map(|factor| graph.times(factor, after[at])));
            (self.pending[qubit][next], self.pending[qubit][last]) = (a, c);
            self.add(qubit, next, 1.0, d);
            self.add(qubit, last, -1.0, b);
        }
        self.add(qubit, axis, scale, own);
        self.add(qubit, 3, scale, own.filter(|_| each.kind == Kind::Phase));
    }

    /// [[D, 0], [B, D]] on these bits and the new qubit, where `diagonal` and `below` give the operands of D and B.
    fn triangle(&mut self, like: Instruction, bits: &[u32], diagonal: &[u32], below: &[Tangent]) {
        let (width, zero) = (2 << bits.len(), self.graph.constant(0.0));
        let upper = diagonal
            .chunks(width)
            .flat_map(|line| line.iter().copied().chain(std::iter::repeat_n(zero, width)));
        let lower = below.chunks(width).zip(diagonal.chunks(width));
        let lower = lower.flat_map(|(left, right)| {
            left.iter().map(|own| own.unwrap_or(zero)).chain(right.iter().copied())
        });
        let block =
            self.list.add_block([bits, &[self.part]].concat(), Body::Given(upper.chain(lower).collect()), 0);
        self.list.instructions.push(Instruction { argument: block.argument, ..like });
    }

    /// A block with no room for another qubit acts on ψ̇, then each quarter of U̇ adds to that, and then it acts on ψ.
    fn given(&mut self, each: Instruction, bits: &[u32], operands: &[u32]) {
        let tangents: Vec<_> = operands.iter().map(|&place| self.tangents[place as usize]).collect();
        if tangents.iter().all(Option::is_none) {
            return self.list.instructions.push(each);
        } else if bits.len() < SLOTS {
            return self.triangle(each, bits, operands, &tangents);
        }
        let where_bit = |bit: u32, value: usize| Instruction {
            controls: each.controls | 1 << bit,
            zeros: each.zeros | u64::from(value == 0) << bit,
            ..each
        };
        let (half, top) = (1 << (SLOTS - 1), bits[SLOTS - 1]);
        let is_one = |at: usize| at.is_multiple_of(2 * half + 2);
        let identity: Vec<_> =
            (0..2 * half * half).map(|at| self.graph.constant(is_one(at).into())).collect();
        self.list.instructions.push(where_bit(self.part, 0));
        for (line, column) in [(0, 0), (1, 1), (0, 1), (1, 0)] {
            let lines = tangents.chunks(4 * half).skip(line * half).take(half);
            let quarter: Vec<_> =
                lines.flat_map(|own| &own[2 * half * column..][..2 * half]).copied().collect();
            if quarter.iter().any(Option::is_some) {
                let flip = (line != column).then(|| Instruction::new(Kind::Not, top, 1 << self.part));
                self.list.instructions.extend(flip);
                self.triangle(where_bit(top, column), &bits[..SLOTS - 1], &identity, &quarter);
                self.list.instructions.extend(flip);
            }
        }
        self.list.instructions.push(where_bit(self.part, 1));
    }

    fn write(&mut self, each: Instruction) {
        if each.is_single() {
            self.pass(&each);
        } else if each.kind == Kind::GlobalPhase {
            self.add(0, 3, each.scale, self.tangents[each.argument as usize]);
        } else {
            bits(self.list.support(&each)).for_each(|qubit| self.flush(qubit));
            if each.kind == Kind::Block {
                if let Block { bits, body: Body::Given(operands) } =
                    self.list.blocks[each.argument as usize].clone()
                {
                    return self.given(each, &bits, &operands);
                }
            } else if each.has_angle() {
                self.shear(each, self.tangents[each.argument as usize]);
            }
        }
        self.list.instructions.push(each);
    }
}

/// `features` and `weights` are their counts, where the same number of directions follow them. A global phase has no
/// derivative unless it is kept.
pub(super) fn differentiate(
    mut list: Draft,
    features: Option<usize>,
    weights: Option<u32>,
    keeps_phase: bool,
) -> Draft {
    let (mut graph, instructions) =
        (Graph::after(std::mem::take(&mut list.expressions)), std::mem::take(&mut list.instructions));
    let (tangents, part) = (graph.tangents(features, weights), list.qubits);
    let mut writer =
        Writer { list, graph, tangents, part, keeps_phase, pending: vec![[None; 4]; part as usize] };
    instructions.into_iter().rev().for_each(|each| writer.write(each));
    (0..part as usize).rev().for_each(|qubit| writer.flush(qubit));
    let Writer { mut list, graph, .. } = writer;
    list.instructions.reverse();
    let (parts, width) = (list.parts | 1 << part, list.width + features.unwrap_or(0));
    Draft { qubits: part + 1, parts, width, expressions: graph.expressions, ..list }
}
