//! From rows and weights to the matrices of a circuit's gates and the angles of its terms, in double, and back to
//! the gradients of both.

use std::num::Wrapping;
use std::ops::Range;

use bytemuck::cast_slice;
use num_complex::Complex64;
use qdp_kernels::gates::{Factor, factor};

use super::amplitude::{Amplitude, Exact, Matrices};
use crate::backend::Task;
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs, turns};
use crate::backend::cpu::real::Real;
use crate::backend::cpu::rows::{Rows, number};
use crate::base::dtype::Dtype;
use crate::base::simd::{Fma, turn_by_turn, vectorised};
use crate::circuit::expression::Symbol;
use crate::program::family::Fault;
use crate::program::gates::fused::{Fused, Role};
use crate::program::plan::Plan;

pub(super) type Wide = Lanes<f64>;

/// Dense weights: one set, or one for each row of the source.
#[derive(Clone, Copy, Default)]
pub(in crate::backend::cpu) struct GivenWeights<'a> {
    bytes: &'a [u8],
    is_double: bool,
    /// Zero for one set.
    pub stride: usize,
}

impl<'a> GivenWeights<'a> {
    pub fn of(task: &'a Task, plan: &'a Plan) -> Self {
        match task.weights {
            Some(own) => Self {
                bytes: own.bytes().expect("the weights were checked"),
                is_double: own.dtype() == Dtype::F64,
                stride: if own.axes().len() == 2 { own.width() } else { 0 },
            },
            None => Self {
                bytes: plan.bound.weights.as_deref().map_or(&[], cast_slice),
                is_double: true,
                stride: 0,
            },
        }
    }

    #[inline(always)]
    pub fn value(&self, row: usize, weight: usize) -> f64 {
        number(self.bytes, self.is_double, row * self.stride + weight)
    }
}

pub(in crate::backend::cpu) struct Weights<'a> {
    pub given: GivenWeights<'a>,
    /// The rotations of the gates' factors that are the same for all rows, with a lane for each factor.
    rotations: Vec<Pairs<f64>>,
}

impl<'a> Weights<'a> {
    pub fn new(fused: &Fused, given: GivenWeights<'a>) -> Self {
        let mut weights = Self { given, rotations: Vec::new() };
        for factors in
            fused.factors[..fused.factor_starts[fused.gate_count() as usize] as usize].chunks(LANES)
        {
            let mut angles = Wide::default();
            for (angle, own) in angles.0.iter_mut().zip(factors).filter(|(_, own)| own.kind != factor::FIXED)
            {
                *angle = weights.shared(fused, own.argument).map_or(0.0, |value| value * own.scale);
            }
            weights.rotations.push(vectorised!(Pairs::rotation(turns::<f64>(angles))));
        }
        weights
    }

    /// The value of a constant, or of a weight that all rows share.
    #[inline(always)]
    fn shared(&self, Fused { expressions, .. }: &Fused, id: u32) -> Option<f64> {
        match expressions.weight(id).filter(|_| self.given.stride == 0) {
            Some(weight) => Some(self.given.value(0, weight)),
            None => expressions.constant(id),
        }
    }
}

/// The angles of the rows in the lanes.
pub(super) struct Angles<'a> {
    pub fused: &'a Fused,
    rows: &'a Rows<'a>,
    weights: &'a Weights<'a>,
    lanes: Lanes<usize>,
    nodes: Vec<Wide>,
    /// One, or NaN for a bad row.
    pub scale: Wide,
}

#[inline(always)]
fn numbers(bytes: &[u8], is_double: bool, at: Lanes<usize>) -> Wide {
    match is_double {
        true => at.map(|at| number(bytes, true, at)),
        false => at.map(|at| number(bytes, false, at)),
    }
}

#[inline(always)]
pub(super) fn in_all_lanes(z: Complex64) -> Pairs<f64> {
    Pairs::new(Wide::all(z.re), Wide::all(z.im))
}

/// Of a factor with this cosine and sine. `one` is what a phase gate has for |0⟩.
#[inline(always)]
pub(super) fn rotation(kind: u8, turn: Pairs<f64>, one: f64) -> Exact {
    let (none, nothing) = (Wide::default(), Pairs::default());
    let (cosine, sine) = (Pairs::new(turn.re, none), turn.im);
    Matrices(match kind {
        factor::X => [cosine, Pairs::new(none, -sine), Pairs::new(none, -sine), cosine],
        factor::Y => [cosine, Pairs::new(-sine, none), Pairs::new(sine, none), cosine],
        factor::Z => [turn.conj(), nothing, nothing, turn],
        _ => [Pairs::new(Wide::all(one), none), nothing, nothing, turn],
    })
}

/// −i u σ, or i u |1⟩⟨1|.
#[inline(always)]
pub(super) fn generator(kind: u8, u: Wide) -> Exact {
    rotation(kind, Pairs::new(Wide::default(), u), 0.0)
}

/// Rounded up or down in proportion, by the entry's number, so that the errors of a repeated gate do not pile up.
#[inline(always)]
pub(super) fn narrowed<A: Amplitude>(z: Pairs<f64>, entry: u32) -> A {
    let dropped = if size_of::<A::Real>() == 4 { (1 << 29) - 1 } else { 0 };
    let dither = u64::from(entry.wrapping_mul(0x9e37_79b9).wrapping_add(1 << 31) >> 3) & dropped;
    let narrowed = |x: f64| A::Real::of(f64::from_bits(x.to_bits().wrapping_add(dither) & !dropped));
    A::of(Pairs::new(z.re.map(narrowed), z.im.map(narrowed)))
}

impl<'a> Angles<'a> {
    /// Also gives the first of these rows that is bad. Lanes beyond them repeat the last.
    pub fn new(
        fused: &'a Fused,
        rows: &'a Rows,
        weights: &'a Weights<'a>,
        own: &Range<usize>,
    ) -> (Self, Option<(usize, Fault)>) {
        let lanes = Lanes::from_fn(|lane| (own.start + lane).min(own.end - 1));
        let nodes = Vec::with_capacity(fused.expressions.nodes.len());
        let mut angles = Self { fused, rows, weights, lanes, nodes, scale: Wide::default() };
        for node in &fused.expressions.nodes {
            let (function, x, y) = (Symbol::of(node), angles.value(node.left), angles.value(node.right));
            angles.nodes.push(Wide::from_fn(|lane| function.value(x.0[lane], y.0[lane])));
        }
        // Zero times a value is zero only if that is finite.
        let zero = Wide::default();
        let columns = 0..if fused.given.is_some() { 0 } else { fused.width };
        let features = columns.fold(zero, |sum, column| sum + zero * angles.feature(column));
        let both = fused.checked.iter().fold(features, |sum, &id| sum + zero * angles.value(id));
        angles.scale = both + Wide::all(1.0);
        let bad = both.0.iter().position(|sum| sum.is_nan());
        let fault =
            |lane: usize| if features.0[lane].is_nan() { Fault::NotFinite } else { Fault::OutOfRange };
        (angles, bad.map(|lane| (own.start + lane, fault(lane))))
    }

    #[inline(always)]
    fn feature(&self, column: usize) -> Wide {
        numbers(
            self.rows.values,
            self.rows.dtype == Dtype::F64,
            self.lanes.map(|row| row * self.fused.width + column),
        )
    }

    #[inline(always)]
    pub fn value(&self, id: u32) -> Wide {
        let (expressions, GivenWeights { bytes, is_double, stride }) =
            (&self.fused.expressions, self.weights.given);
        if id < expressions.features {
            self.feature(id as usize)
        } else if let Some(value) = self.weights.shared(self.fused, id) {
            Wide::all(value)
        } else if let Some(weight) = expressions.weight(id) {
            numbers(bytes, is_double, self.lanes.map(|row| (self.rows.first + row) * stride + weight))
        } else {
            self.nodes[(id - expressions.first_node()) as usize]
        }
    }

    #[inline(always)]
    fn turns(&self, own: &Factor) -> Lanes<Wrapping<u64>> {
        turns::<f64>(self.value(own.argument) * Wide::all(own.scale))
    }

    /// The cosine and the sine of a factor of an entry.
    #[inline(always)]
    pub fn turn(&self, entry: u32, at: usize) -> Pairs<f64> {
        let place = self.fused.factor_starts[entry as usize] as usize + at;
        let own = &self.fused.factors[place];
        if self.weights.shared(self.fused, own.argument).is_none() {
            return Pairs::rotation(self.turns(own));
        }
        let Pairs { re, im } = &self.weights.rotations[place / LANES];
        Pairs::new(Wide::all(re.0[place % LANES]), Wide::all(im.0[place % LANES]))
    }

    #[inline(always)]
    fn factor(&self, gate: u32, at: usize) -> Exact {
        let own = &self.fused.factors(gate)[at];
        if own.kind != factor::FIXED {
            return rotation(own.kind, self.turn(gate, at), 1.0);
        }
        let [a, b, c, d] = self.fused.matrices[own.argument as usize];
        Matrices([in_all_lanes(a), in_all_lanes(b), in_all_lanes(c), in_all_lanes(d)])
    }

    #[inline(always)]
    fn shear(&self, gate: u32) -> Exact {
        let mut sum = Exact::default();
        for own in self.fused.factors(gate) {
            let part = generator(own.kind, self.value(own.argument) * Wide::all(own.scale));
            sum.0.iter_mut().zip(part.0).for_each(|(sum, part)| *sum = sum.plus(part));
        }
        sum
    }

    #[inline(always)]
    fn product(&self, fma: Fma, gate: u32) -> Exact {
        let one = Pairs::new(Wide::all(1.0), Wide::default());
        let mut product = Matrices([one, Pairs::default(), Pairs::default(), one]);
        for (at, own) in self.fused.factors(gate).iter().enumerate() {
            let (factor, [a, b, c, d]) = (self.factor(gate, at), product.0);
            let [first, .., last] = factor.0;
            product = match own.kind {
                _ if at == 0 => factor,
                factor::Z | factor::PHASE => Matrices([
                    first.product(fma, a),
                    first.product(fma, b),
                    last.product(fma, c),
                    last.product(fma, d),
                ]),
                _ => factor.times(fma, &product),
            };
        }
        product
    }

    #[inline(never)]
    pub fn wide_matrices(&self, gate: u32) -> Exact {
        match self.fused.roles[gate as usize] {
            Role::Shear => vectorised!(self.shear(gate)),
            _ => vectorised!(|fma| self.product(fma, gate)),
        }
    }

    #[inline(always)]
    pub fn matrices<A: Amplitude>(&self, gate: u32) -> Matrices<A> {
        let mut matrices = Matrices::default();
        for (to, from) in matrices.0.iter_mut().zip(self.wide_matrices(gate).0) {
            *to = narrowed(from, gate);
            turn_by_turn();
        }
        matrices
    }

    pub fn term<T: Real>(&self, term: u32) -> Lanes<T::Turn> {
        let parts = self.fused.factors(self.fused.gate_count() + term);
        let mut sum = Lanes::default();
        vectorised!(for part in parts {
            sum = sum + self.turns(part);
        });
        sum.map(T::narrowed_turn)
    }
}

/// The gradient of each operand, for the rows in the lanes.
pub(super) struct Adjoints(pub Vec<Wide>);

impl Adjoints {
    pub fn new(fused: &Fused) -> Self {
        Self(vec![Wide::default(); fused.expressions.count()])
    }

    #[inline(always)]
    pub fn add(&mut self, id: u32, slope: Wide) {
        self.0[id as usize] = self.0[id as usize] + slope;
    }

    /// Takes a term's sum, the gradient of a block's matrix, or a gate's overlaps. A real gate has only the last of those.
    pub fn add_entry(&mut self, angles: &Angles, entry: u32, sums: &[Wide]) {
        match angles.fused.roles[entry as usize] {
            Role::Block => self.add_block(angles, entry, sums),
            Role::Term => angles
                .fused
                .factors(entry)
                .iter()
                .for_each(|part| self.add(part.argument, sums[0] * Wide::all(part.scale))),
            role => {
                let mut overlaps = [Wide::default(); 4];
                overlaps[4 - sums.len()..].copy_from_slice(sums);
                vectorised!(|fma| self.add_gate(fma, angles, entry, &overlaps, role == Role::Gate));
            }
        }
    }

    /// The overlaps of a product go back through its factors.
    #[inline(always)]
    fn add_gate(&mut self, fma: Fma, angles: &Angles, gate: u32, sums: &[Wide; 4], is_product: bool) {
        let (trace, mut x, mut y, mut z) = (sums[0] + sums[1], sums[2], sums[3], sums[0] - sums[1]);
        for (at, own) in angles.fused.factors(gate).iter().enumerate().rev() {
            let slope = match own.kind {
                factor::FIXED => None,
                factor::X => Some(x),
                factor::Y => Some(y),
                factor::Z => Some(z),
                _ => Some((z - trace) * Wide::all(0.5)),
            };
            if let Some(slope) = slope {
                self.add(own.argument, slope * Wide::all(own.scale));
            }
            if at > 0 && is_product {
                let (matrix, none) = (angles.factor(gate, at), Wide::default());
                let after = Matrices([
                    Pairs::new(z, none),
                    Pairs::new(x, -y),
                    Pairs::new(x, y),
                    Pairs::new(-z, none),
                ]);
                let (top, bottom) = after.apply(fma, matrix.0[0], matrix.0[2]);
                let (top, bottom) = matrix.adjoint().apply(fma, top, bottom);
                (x, y, z) = (bottom.re, bottom.im, top.re);
            }
        }
    }

    /// Passes the nodes' gradients on to the features and weights.
    pub fn finish(&mut self, angles: &Angles) {
        let expressions = &angles.fused.expressions;
        for node in expressions.nodes.iter().rev() {
            let (function, own) = (Symbol::of(node), expressions.first_node() + node.place);
            let [x, y, value] = [node.left, node.right, own].map(|id| angles.value(id).0);
            let (slopes, adjoint) =
                (Lanes::from_fn(|lane| function.slopes(x[lane], y[lane], value[lane])), self.0[own as usize]);
            self.add(node.left, adjoint * slopes.map(|both| both[0]));
            if function.is_binary() {
                self.add(node.right, adjoint * slopes.map(|both| both[1]));
            }
        }
    }
}
