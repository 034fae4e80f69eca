//! Backward passes on the CPU, a row to a thread. With g the gradient of the states, a feature's gradient is
//! Re Σ conj(g) ∂state/∂feature.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64};

use super::hadamard::transform;
use super::phase::Phase;
use super::product::{Qubit, qubit_and_slope};
use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::error::Result;
use crate::base::workers::each_item;
use crate::memory::host::zeroed;
use crate::program::family::{Family, Layers, Normalise, Pairs, Product, Terms};

/// One row's arrays. `out` has the layout of the row's input.
struct Row<'a, T> {
    rows: &'a Rows<'a>,
    index: usize,
    state_gradient: &'a [Complex<T>],
    /// Empty unless the family needs them.
    states: &'a [Complex<T>],
    out: &'a mut [T],
}

pub(super) fn run<T: Real>(
    rows: &Rows,
    state_gradient: &[u8],
    states: Option<&[u8]>,
    out: &mut [u8],
) -> Result<()> {
    let (amplitudes, values) =
        (rows.plan.amplitudes(), rows.plan.width << usize::from(rows.dtype.is_complex()));
    let together = (TASK / amplitudes).max(1);
    each_item(cast_slice_mut::<u8, T>(out).chunks_mut(together * values), |task, out| {
        rows.cancel.check()?;
        let mut phase = Phase::zero(rows.plan.qubits);
        (task * together..).zip(out.chunks_exact_mut(values)).try_for_each(|(index, out)| {
            let own = |all| &cast_slice::<u8, Complex<T>>(all)[index * amplitudes..][..amplitudes];
            let row = Row {
                rows,
                index,
                state_gradient: own(state_gradient),
                states: states.map(own).unwrap_or_default(),
                out,
            };
            match &rows.plan.family {
                Family::Normalise(family) => {
                    row.normalise(family);
                    Ok(())
                }
                Family::Product(family) => row.product(family),
                Family::Layers(family) => row.layers(family, &mut phase),
                _ => {
                    unreachable!("it has no gradient, or a pass of its own")
                }
            }
        })
    })
}

fn wide<T: Real>(z: Complex<T>) -> Complex64 {
    Complex::new(z.re.wide(), z.im.wide())
}

fn product_state(qubits: &[[Qubit; 2]]) -> Vec<Complex64> {
    qubits.iter().fold(vec![Complex64::ONE], |state, [qubit, _]| {
        qubit.iter().flat_map(|factor| state.iter().map(move |z| z * factor)).collect()
    })
}

/// Writes, for each qubit, the inner product of `g` with the product state that has the qubit's slope in its
/// place. Contracting either half of the qubits leaves the same problem for the other half.
fn product_slopes<T: Real>(g: &[Complex<T>], qubits: &[[Qubit; 2]], out: &mut [f64]) {
    if let [[_, slope]] = qubits {
        out[0] = (wide(g[0]).conj() * slope[0] + wide(g[1]).conj() * slope[1]).re;
        return;
    }
    let (low, high) = qubits.split_at(qubits.len() / 2);
    let (low_state, mut for_high) = (product_state(low), product_state(high));
    let mut for_low = vec![Complex64::ZERO; low_state.len()];
    for (g, factor) in g.chunks_exact(low_state.len()).zip(&mut for_high) {
        for_low.iter_mut().zip(g).for_each(|(sum, &g)| *sum += wide(g) * factor.conj());
        *factor = g.iter().zip(&low_state).map(|(&g, z)| wide(g) * z.conj()).sum();
    }
    let (low_out, high_out) = out.split_at_mut(low.len());
    product_slopes(&for_low, low, low_out);
    product_slopes(&for_high, high, high_out);
}

/// Adds the upper half of `values` to the lower, and returns both halves.
fn fold(values: &mut [f64]) -> (&mut [f64], &mut [f64]) {
    let (lower, upper) = values.split_at_mut(values.len() / 2);
    lower.iter_mut().zip(&*upper).for_each(|(lower, upper)| *lower += upper);
    (lower, upper)
}

/// The sum of the weights, and at [k × n + m] their sum over the indices that have the bits k ≥ m set.
fn moments(mut weights: &mut [f64], n: usize) -> (f64, Vec<f64>) {
    let mut sums = vec![0.0; n * n];
    for k in (0..n).rev() {
        let (lower, mut upper) = fold(weights);
        for m in (0..k).rev() {
            let (rest, both) = fold(upper);
            (sums[k * n + m], upper) = (both.iter().sum(), rest);
        }
        (sums[k * n + k], weights) = (upper[0], lower);
    }
    (weights[0], sums)
}

impl<T: Real> Row<'_, T> {
    fn input(&self) -> &[T] {
        &cast_slice(self.rows.values)[self.index * self.out.len()..][..self.out.len()]
    }

    /// For v the padded row, the gradient is (g − v Re⟨g, v⟩ / |v|²) / |v|.
    fn normalise(self, family: &Normalise) {
        let (given, padded) = self.state_gradient.split_at(self.rows.plan.width);
        let (g, step) = (cast_slice::<_, T>(given), 2 * given.len() / self.out.len());
        let x = &cast_slice::<u8, T>(self.rows.values)[self.index * self.out.len()..][..self.out.len()];
        let pairs = || x.iter().zip(g.iter().step_by(step)).map(|(x, g)| (x.wide(), g.wide()));
        let (mut inverse, mut along) = (1.0, 0.0);
        if family.tolerance.is_none() {
            let (boost, squared) = super::normalise::in_range(|boost| {
                Ok(super::normalise::sum_of_squares(x, boost)
                    + super::normalise::padding(family, padded.len(), boost))
            })
            .expect("summing cannot fail");
            inverse = boost / squared.sqrt();
            along = pairs().map(|(x, g)| x * inverse * g).sum::<f64>()
                + (padded.iter().map(|&g| wide(g)).sum::<Complex64>().conj() * family.pad * inverse).re;
        }
        self.out
            .iter_mut()
            .zip(pairs())
            .for_each(|(out, (x, g))| *out = T::of((g - x * inverse * along) * inverse));
    }

    fn product(self, family: &Product) -> Result<()> {
        let n = self.rows.plan.qubits as usize;
        let bit = |feature: usize| if family.reversed { n - 1 - feature } else { feature };
        let feature = |index: usize| self.input().get(bit(index)).map_or(0.0, |x| x.wide());
        let qubits: Vec<_> = (0..n).map(|index| qubit_and_slope(family, feature(index))).collect();
        let mut slopes = vec![0.0; n];
        product_slopes(self.state_gradient, &qubits, &mut slopes);
        self.out.iter_mut().enumerate().for_each(|(feature, out)| *out = T::of(slopes[bit(feature)]));
        Ok(())
    }

    /// The gradient of each amplitude's phase, summed over the layers. It is −Im(conj(g) × state), once both
    /// have been taken back to the layer. Before the first layer, the state is constant.
    fn phase_weights(&self, family: &Layers, inverse: &mut Phase<T>, weights: &mut [f64]) -> Result<()> {
        let mut weigh = |g: &[Complex<T>], states: &[Complex<T>]| {
            weights
                .iter_mut()
                .zip(g.iter().zip(states))
                .for_each(|(w, (g, z))| *w += (g * z.conj()).im.wide());
        };
        if !family.closing_transform {
            weigh(self.state_gradient, self.states);
        }
        if family.transforms() == 0 {
            return Ok(());
        }
        inverse.load(self.rows, &family.inverse(), self.index, 0)?;
        let unit = T::of((self.state_gradient.len() as f64).sqrt().recip());
        let undo = |values: &mut [Complex<T>]| {
            transform(values, 0, self.rows.cancel, &|first, block: &mut [Complex<T>]| match family
                .closing_transform
            {
                true => block.iter_mut().for_each(|z| *z *= unit),
                false => inverse.apply(first, unit, false, block),
            })
        };
        let (mut g, mut states) =
            (copy(self.state_gradient)?, copy(if family.repeats > 2 { self.states } else { &[] })?);
        let (g, states) = (cast_slice_mut(&mut g), cast_slice_mut(&mut states));
        for _ in 2..family.repeats {
            undo(g).and(undo(states))?;
            weigh(g, states);
        }
        undo(g)?;
        inverse.apply(0, unit, false, g);
        weights.iter_mut().zip(&*g).for_each(|(w, z)| *w += z.im.wide());
        Ok(())
    }

    /// `phase` is working space.
    fn layers(self, family: &Layers, phase: &mut Phase<T>) -> Result<()> {
        let n = self.rows.plan.qubits as usize;
        let mut weights = zeroed(8 << n)?;
        self.phase_weights(family, phase, cast_slice_mut(&mut weights))?;
        let (total, sums) = moments(cast_slice_mut(&mut weights), n);
        let bit = |feature: usize| if family.reversed { n - 1 - feature } else { feature };
        let moment = |i: usize, j: usize| sums[bit(i).max(bit(j)) * n + bit(i).min(bit(j))];
        let (single, pair) = (family.single.map(f64::from), family.pair.map(f64::from));

        let mut slopes = vec![0.0; self.out.len()];
        for j in 0..n {
            slopes[j] += single[0] * total + single[1] * moment(j, j);
            for i in 0..j {
                let position = Pairs::position(n as u32, i as u32, j as u32);
                let slope =
                    pair[0] * total + pair[1] * (moment(i, i) + moment(j, j)) + pair[2] * moment(i, j);
                match family.terms {
                    Terms::Listed => slopes[n + position] = slope,
                    Terms::Derived { shift, .. } => {
                        let slope = slope * f64::from(self.rows.plan.pair_counts[position]);
                        slopes[i] += slope * (self.input()[j].wide() - shift);
                        slopes[j] += slope * (self.input()[i].wide() - shift);
                    }
                }
            }
        }
        self.out.iter_mut().zip(slopes).for_each(|(out, slope)| *out = T::of(family.scale * slope));
        Ok(())
    }
}

fn copy<T: Real>(values: &[Complex<T>]) -> Result<Vec<u128>> {
    let mut memory = zeroed(size_of_val(values))?;
    cast_slice_mut(&mut memory).copy_from_slice(values);
    Ok(memory)
}
