//! The read-outs that are no sums of a stage: those of product states, operators and density matrices.

use bytemuck::cast_slice_mut;
use num_complex::{Complex, Complex64};

use super::amplitude::{Amplitude, Exact, Overlaps};
use super::angles::Wide;
use crate::backend::cpu::lanes::Pairs;
use crate::backend::cpu::real::Real;
use crate::base::error::Result;
use crate::base::simd::Fma;
use crate::base::workers::Cancel;
use crate::memory::host::zeroed;
use crate::program::gates::list::{bits, is_odd};
use crate::program::gates::operator::{Operator, Product};
use crate::program::gates::readout::Word;

/// A few milliseconds of work on the largest density matrix.
const RESTS_BETWEEN_CHECKS: usize = 256;

/// The amplitudes of each qubit of a product state.
pub(super) struct ProductState(Vec<(Pairs<f64>, Pairs<f64>)>);

/// 0 for X, 1 for Y and 2 for Z.
fn axis(word: &Word, qubit: usize) -> usize {
    if word.flips >> qubit & 1 == 0 { 2 } else { (word.signs >> qubit & 1) as usize }
}

impl ProductState {
    pub fn new(start: &[(u32, Exact)]) -> Self {
        Self(start.iter().map(|(_, gate)| (gate.0[0], gate.0[2])).collect())
    }

    /// The word's value, without the factors of the qubits in `left_out`.
    pub fn word(&self, word: &Word, left_out: u64) -> Wide {
        bits((word.flips | word.signs) & !left_out).fold(Wide::all(word.sign()), |product, qubit| {
            let (x, y) = self.0[qubit];
            let both = x.overlap(y).scaled(Wide::all(2.0));
            product * [both.re, both.im, x.overlap(x).re - y.overlap(y).re][axis(word, qubit)]
        })
    }

    /// The overlaps of each qubit's gate, from the gradients of the words.
    pub fn overlaps(&self, words: &[Word], gradients: &[Wide]) -> impl Iterator<Item = Overlaps<f64>> {
        let mut slopes = vec![[Wide::default(); 3]; self.0.len()];
        for (word, &gradient) in words.iter().zip(gradients) {
            for qubit in bits(word.flips | word.signs) {
                let slope = &mut slopes[qubit][axis(word, qubit)];
                *slope = *slope + (gradient + gradient) * self.word(word, 1 << qubit);
            }
        }
        self.0.iter().zip(slopes).map(|(&(x, y), [by_x, by_y, by_z])| {
            let (mut sums, across) = (Overlaps::default(), Pairs::new(by_x, by_y));
            let gradient = (x.scaled(by_z).plus(across.overlap(y)), across.times(x).plus(y.scaled(-by_z)));
            Pairs::add_overlaps(Fma::BASELINE, &mut sums, (x, y), gradient);
            sums
        })
    }
}

/// The density matrix of some bits, or its diagonal.
pub(super) struct Marginal<'a> {
    pub kept: &'a [u32],
    pub is_matrix: bool,
    /// For a derivative, an amplitude meets the one that differs in these bits.
    pub parts: usize,
    pub cancel: &'a Cancel,
}

fn wide<T: Real>(z: Complex<T>) -> Complex64 {
    Complex::new(z.re.wide(), z.im.wide())
}

/// Each number that has only bits of the mask, in rising order.
pub(super) fn subsets(mask: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |&last: &usize| {
        Some(last.wrapping_sub(mask) & mask).filter(|&next| next != 0)
    })
}

fn each_product(
    product: &Product,
    mask: usize,
    cancel: &Cancel,
    input: impl Fn(usize) -> Complex64,
    mut visit: impl FnMut(usize, Complex64),
) -> Result<()> {
    for rest in subsets(product.written as usize & !mask) {
        for (line, ends) in subsets(mask).zip(product.starts.windows(2)) {
            cancel.check()?;
            let terms = product.elements[ends[0] as usize..ends[1] as usize].iter().map(|own| {
                let source = rest as u64 ^ own.column;
                let term = Complex64::new(own.value[0], own.value[1]) * input(source as usize);
                if is_odd(source & product.signs) { -term } else { term }
            });
            visit(line | rest, terms.sum());
        }
    }
    Ok(())
}

/// Gives `visit` each amplitude of the operator times the state, with its index.
pub(super) fn multiply<T: Real>(
    operator: &Operator,
    state: &[Complex<T>],
    cancel: &Cancel,
    visit: impl FnMut(usize, Complex64),
) -> Result<()> {
    let (mask, of_state) = (operator.mask as usize, |index: usize| wide(state[index]));
    let Some(inner) = &operator.inner else {
        return each_product(&operator.outer, mask, cancel, of_state, visit);
    };
    let mut projected = zeroed(size_of_val(state))?;
    let projected: &mut [Complex<T>] = cast_slice_mut(&mut projected);
    each_product(inner, mask, cancel, of_state, |index, z| {
        projected[index] = Complex::new(T::of(z.re), T::of(z.im))
    })?;
    each_product(&operator.outer, mask, cancel, |index| wide(projected[index]), visit)
}

impl Marginal<'_> {
    /// The index of each value of the kept bits, in order.
    fn lines(&self) -> impl Iterator<Item = usize> {
        (0..1_usize << self.kept.len()).scan(0, |index, line| {
            let changed = if line == 0 { 0 } else { line.trailing_zeros() as usize + 1 };
            *index = self.kept[..changed].iter().fold(*index, |index, bit| index ^ 1 << bit);
            Some(*index)
        })
    }

    /// Gives each value of the other bits to `visit`.
    #[inline(always)]
    fn each_rest(&self, amplitudes: usize, mut visit: impl FnMut(usize)) -> Result<()> {
        let mask = self.kept.iter().fold(amplitudes - 1, |mask, bit| mask & !(1 << bit));
        let mut rest = 0_usize;
        loop {
            self.cancel.check()?;
            for _ in 0..RESTS_BETWEEN_CHECKS {
                visit(rest);
                rest = rest.wrapping_sub(mask) & mask;
                if rest == 0 {
                    return Ok(());
                }
            }
        }
    }

    pub fn write<T: Real>(&self, state: &[Complex<T>], out: &mut [T]) -> Result<()> {
        if !self.is_matrix && out.len() == state.len() && self.kept.is_sorted() {
            out.iter_mut().zip(state).for_each(|(out, &z)| *out = T::of(wide(z).norm_sqr()));
            return Ok(());
        } else if !self.is_matrix {
            return self.lines().zip(out).try_for_each(|(line, out)| {
                let mut sum = 0.0;
                self.each_rest(state.len(), |rest| {
                    sum += (wide(state[line | rest]) * wide(state[line | rest ^ self.parts]).conj()).re
                })
                .map(|()| *out = T::of(sum))
            });
        }
        let lines: Vec<_> = self.lines().collect();
        let (mut sums, mut own) = (vec![Complex64::ZERO; lines.len().pow(2)], Vec::new());
        self.each_rest(state.len(), |rest| {
            own.splice(.., lines.iter().map(|line| wide(state[line | rest ^ self.parts])));
            for (sums, x) in
                sums.chunks_exact_mut(own.len()).zip(lines.iter().map(|line| wide(state[line | rest])))
            {
                sums.iter_mut().zip(&own).for_each(|(sum, y)| *sum += x * y.conj());
            }
        })?;
        let out: &mut [Complex<T>] = cast_slice_mut(out);
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = Complex::new(T::of(sum.re), T::of(sum.im)));
        Ok(())
    }

    /// The gradient of the state, from that of the values.
    pub fn write_gradient<T: Real>(
        &self,
        state: &[Complex<T>],
        given: &[T],
        out: &mut [Complex<T>],
    ) -> Result<()> {
        if !self.is_matrix {
            return self.lines().zip(given).try_for_each(|(line, &given)| {
                self.each_rest(state.len(), |rest| {
                    out[line | rest] = state[line | rest ^ self.parts] * (given + given)
                })
            });
        }
        let (lines, given): (Vec<_>, &[Complex<T>]) = (self.lines().collect(), bytemuck::cast_slice(given));
        let entry = |a: usize, b: usize| given[a * lines.len() + b] + given[b * lines.len() + a].conj();
        self.each_rest(state.len(), |rest| {
            for (a, line) in lines.iter().enumerate() {
                out[line | rest] = lines
                    .iter()
                    .enumerate()
                    .map(|(b, other)| entry(a, b) * state[other | rest ^ self.parts])
                    .sum();
            }
        })
    }
}
