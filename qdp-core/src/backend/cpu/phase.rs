//! One row's quadratic phase on the CPU, as integer fractions of a turn.

use num_complex::Complex;

use super::lanes::{LANES, Lanes, turns};
use super::real::Real;
use super::rows::{PerQubit, Rows};
use crate::base::error::Result;
use crate::base::simd::{turn_by_turn, vectorised};
use crate::program::family::{Layers, Terms};
use crate::program::width::{MAX_QUBITS, term_count};

/// Phases are made 2 to this power at a time.
const RUN_BITS: usize = 8;
pub(super) const RUN: usize = 1 << RUN_BITS;

/// constant + Σ linearₖ yₖ + Σ couplingₖₘ yₖ yₘ over the index bits y, for m < k.
pub(super) struct Phase<T: Real> {
    constant: T::Turn,
    linear: PerQubit<T::Turn>,
    couplings: Vec<T::Turn>,
    /// The couplings' sum among the low bits, for each setting of them.
    among_low: [T::Turn; RUN],
    qubits: usize,
    /// Room for a row's angles, the qubits' and then the pairs'.
    angles: Vec<f64>,
    turns: Vec<[T::Turn; LANES]>,
}

/// Fills `table` with `start` + Σ slopesₖ yₖ.
#[inline(always)]
fn linear_table<T: Real>(start: T::Turn, slopes: &[T::Turn], table: &mut [T::Turn]) {
    table[0] = start;
    for (bit, &slope) in slopes.iter().enumerate() {
        let (lower, upper) = table.split_at_mut(1 << bit);
        upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper = *lower + slope);
    }
}

/// The same for four slopes, from zero.
#[inline(always)]
fn lane_table<T: Real>(slopes: &[T::Turn]) -> Lanes<T::Turn> {
    let mut table = Lanes::default();
    for (bit, &slope) in slopes[..4].iter().enumerate() {
        table = table
            + Lanes::all(slope)
                * Lanes::from_fn(
                    #[inline(always)]
                    |lane| T::weight((lane >> bit & 1) as i32),
                );
    }
    table
}

impl<T: Real> Phase<T> {
    pub fn zero(qubits: u32) -> Self {
        let (n, zero) = (qubits as usize, T::Turn::default());
        Self {
            constant: zero,
            linear: [zero; _],
            couplings: vec![zero; n * n + RUN_BITS],
            angles: vec![0.0; term_count(qubits)],
            turns: vec![[zero; LANES]; term_count(qubits).div_ceil(LANES)],
            among_low: [zero; RUN],
            qubits: n,
        }
    }

    /// Becomes the phase of one of a row's sets of angles.
    pub fn load(&mut self, rows: &Rows, family: &Layers, row: usize, set: u32) -> Result<()> {
        let n = self.qubits;
        match family.terms {
            Terms::Listed => rows.values_into(row, set as usize * self.angles.len(), &mut self.angles)?,
            Terms::Derived { shift, .. } => {
                let (features, mut pairs) = self.angles.split_at_mut(n);
                rows.values_into(row, 0, features)?;
                for (i, first) in features.iter().enumerate() {
                    let own = pairs.split_off_mut(..n - 1 - i).expect("room for each pair");
                    own.iter_mut()
                        .zip(&features[i + 1..])
                        .for_each(|(angle, other)| *angle = (shift - first) * (shift - other));
                }
            }
        }
        vectorised!(self.gather(family, &rows.plan.pair_counts));
        Ok(())
    }

    /// Sums the angles' terms.
    #[inline(always)]
    fn gather(&mut self, family: &Layers, counts: &[u8]) {
        let (n, zero) = (self.qubits, T::Turn::default());
        for (angles, own) in self.angles.chunks(LANES).zip(&mut self.turns) {
            let mut lanes = Lanes::default();
            lanes.0[..angles.len()].copy_from_slice(angles);
            *own = turns::<T>(lanes * Lanes::all(family.scale)).0;
        }
        let (singles, mut pairs) = self.turns.as_flattened_mut().split_at_mut(n);
        if matches!(family.terms, Terms::Derived { .. }) {
            pairs.iter_mut().zip(counts).for_each(|(turn, &count)| *turn = T::weight(count.into()) * *turn);
        }
        let (single, pair) = (family.single.map(T::weight), family.pair.map(T::weight));
        let bit = |feature: usize| if family.reversed { n - 1 - feature } else { feature };
        let (mut constant, mut touching) = (zero, [zero; MAX_QUBITS as usize]);
        for i in 0..n {
            let mut sum = zero;
            for (j, &mut turn) in
                (i + 1..).zip(pairs.split_off_mut(..n - 1 - i).expect("a turn for each pair"))
            {
                turn_by_turn();
                sum += turn;
                touching[j] += turn;
                self.couplings[bit(i).max(bit(j)) * n + bit(i).min(bit(j))] = pair[2] * turn;
            }
            constant += single[0] * singles[i] + pair[0] * sum;
            self.linear[bit(i)] = single[1] * singles[i] + pair[1] * (touching[i] + sum);
        }
        self.constant = constant;

        for k in 1..n.min(4) {
            let (lower, upper) = self.among_low.split_at_mut(1 << k);
            linear_table::<T>(zero, &self.couplings[k * n..][..k], upper);
            upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper += *lower);
        }
        for k in 4..n.min(RUN_BITS) {
            let (lower, upper) = self.among_low.as_chunks_mut().0.split_at_mut(1 << (k - 4));
            let slopes = &self.couplings[k * n..];
            let (low, high) = (lane_table::<T>(slopes), lane_table::<T>(&slopes[4..]));
            for ((upper, lower), high) in upper.iter_mut().zip(lower).zip(high.0) {
                turn_by_turn();
                *upper = (Lanes(*lower) + low + Lanes::all(high)).0;
            }
        }
    }

    /// The constant and the linear coefficients that remain once bit `k` is set.
    #[inline(always)]
    fn set_bit(&self, k: usize, constant: &mut T::Turn, linear: &mut PerQubit<T::Turn>) {
        *constant += linear[k];
        linear
            .iter_mut()
            .zip(&self.couplings[k * self.qubits..][..k])
            .for_each(|(linear, &coupling)| *linear += coupling);
    }

    /// Sets the amplitudes from index `first` on to `scale` × e^(i phase), or multiplies them by it.
    pub fn apply(&self, first: usize, scale: T, overwrite: bool, out: &mut [Complex<T>]) {
        let inside = out.len().ilog2() as usize;
        let (mut constant, mut linear) = (self.constant, self.linear);
        for k in (inside..self.qubits).rev().filter(|k| first >> k & 1 == 1) {
            self.set_bit(k, &mut constant, &mut linear);
        }
        self.descend(constant, &linear, scale, overwrite, out);
    }

    fn descend(
        &self,
        mut constant: T::Turn,
        linear: &PerQubit<T::Turn>,
        scale: T,
        overwrite: bool,
        out: &mut [Complex<T>],
    ) {
        if out.len() <= RUN {
            return vectorised!(run(constant, linear, &self.among_low, scale, overwrite, out));
        }
        let (lower, upper) = out.split_at_mut(out.len() / 2);
        self.descend(constant, linear, scale, overwrite, lower);
        let mut linear = *linear;
        self.set_bit(upper.len().ilog2() as usize, &mut constant, &mut linear);
        self.descend(constant, &linear, scale, overwrite, upper);
    }
}

#[inline(always)]
fn run<T: Real>(
    constant: T::Turn,
    linear: &PerQubit<T::Turn>,
    among_low: &[T::Turn; RUN],
    scale: T,
    overwrite: bool,
    out: &mut [Complex<T>],
) {
    // Bits that a small state lacks have zero slopes, so the tables can have a fixed size.
    let (low, high) = (lane_table::<T>(&linear[..4]), lane_table::<T>(&linear[4..RUN_BITS]));
    let (low, mut turns) = (low + Lanes::all(constant), [[T::Turn::default(); LANES]; RUN / LANES]);
    for ((turns, among), high) in turns.iter_mut().zip(among_low.as_chunks().0).zip(high.0) {
        turn_by_turn();
        *turns = (Lanes(*among) + low + Lanes::all(high)).0;
    }
    if overwrite {
        for (z, &turn) in out.iter_mut().zip(turns.as_flattened()) {
            *z = T::rotation(turn) * scale;
        }
    } else {
        for (z, &turn) in out.iter_mut().zip(turns.as_flattened()) {
            *z *= T::rotation(turn) * scale;
        }
    }
}
