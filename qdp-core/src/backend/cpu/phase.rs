//! One row's quadratic phase on the CPU, as integer fractions of a turn.

use num_complex::Complex;

use super::real::Real;
use super::rows::{PerQubit, Rows};
use crate::base::error::Result;
use crate::base::simd::vectorised;
use crate::program::family::{Layers, Pairs, Terms};
use crate::program::width::term_count;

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

impl<T: Real> Phase<T> {
    pub fn zero(qubits: u32) -> Self {
        let (n, zero) = (qubits as usize, T::Turn::default());
        Self {
            constant: zero,
            linear: [zero; _],
            couplings: vec![zero; n * n],
            among_low: [zero; RUN],
            qubits: n,
        }
    }

    /// Becomes the phase of one of a row's sets of angles.
    pub fn load(&mut self, rows: &Rows, family: &Layers, row: usize, set: u32) -> Result<()> {
        let (n, zero) = (self.qubits, T::Turn::default());
        (self.constant, self.linear) = (zero, [zero; _]);
        let (single, pair) = (family.single.map(T::weight), family.pair.map(T::weight));
        let bit = |feature: usize| if family.reversed { n - 1 - feature } else { feature };
        let first = set as usize * term_count(n as u32);

        let mut features: PerQubit<f64> = [0.0; _];
        for j in 0..n {
            features[j] = rows.value(row, first + j)?;
            let turn = T::turn(family.scale * features[j]);
            self.constant += single[0] * turn;
            self.linear[bit(j)] += single[1] * turn;
            for i in 0..j {
                let position = Pairs::position(n as u32, i as u32, j as u32);
                let turn = match family.terms {
                    Terms::Listed => T::turn(family.scale * rows.value(row, first + n + position)?),
                    Terms::Derived { shift, .. } => {
                        let angle = (shift - features[i]) * (shift - features[j]);
                        T::weight(rows.plan.pair_counts[position].into()) * T::turn(family.scale * angle)
                    }
                };
                self.constant += pair[0] * turn;
                self.linear[bit(i)] += pair[1] * turn;
                self.linear[bit(j)] += pair[1] * turn;
                self.couplings[bit(i).max(bit(j)) * n + bit(i).min(bit(j))] = pair[2] * turn;
            }
        }

        for k in 1..n.min(RUN_BITS) {
            let (lower, upper) = self.among_low.split_at_mut(1 << k);
            linear_table::<T>(zero, &self.couplings[k * n..][..k], upper);
            upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper += *lower);
        }
        Ok(())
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
    let (mut low, mut high) = ([constant; 16], [constant; RUN / 16]);
    linear_table::<T>(constant, &linear[..4], &mut low);
    linear_table::<T>(T::Turn::default(), &linear[4..RUN_BITS], &mut high);
    let mut turns = [[T::Turn::default(); 16]; RUN / 16];
    let groups = turns.iter_mut().zip(among_low.as_chunks::<16>().0).zip(high);
    for ((turns, among), high) in groups.take(out.len().div_ceil(16)) {
        *turns = std::array::from_fn(|lane| among[lane] + low[lane] + high);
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
