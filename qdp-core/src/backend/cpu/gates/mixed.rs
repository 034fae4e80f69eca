//! What only mixed states have: a start from a row's amplitudes, and a read-out that is linear.

use num_complex::Complex;

use super::readouts::subsets;
use crate::backend::cpu::real::Real;
use crate::base::error::Result;
use crate::base::workers::Cancel;
use crate::program::gates::fused::Fused;
use crate::program::gates::readout::{Linear, Sparse};

fn product<T: Real>(matrix: &Sparse, input: &[T]) -> impl Iterator<Item = T> {
    matrix.rows().map(|own| {
        T::of(own.iter().map(|entry| entry.coefficient * input[entry.column as usize].wide()).sum())
    })
}

pub(super) fn read<T: Real>(readout: &Linear, state: &[T], out: &mut [T]) {
    let state = &state[readout.first..];
    let Some(sums) = &readout.sums else { return out.copy_from_slice(&state[..out.len()]) };
    for (out, sum) in out.iter_mut().zip(product(&sums.forward, state)) {
        *out = if readout.is_clamped && sum < T::zero() { T::zero() } else { sum };
    }
}

/// The gradient of the state, from that of the read-out.
pub(super) fn read_back<T: Real>(readout: &Linear, given: &[T], out: &mut [T]) {
    out.fill(T::zero());
    let out = &mut out[readout.first..];
    let Some(sums) = &readout.sums else { return out[..given.len()].copy_from_slice(given) };
    sums.read.iter().zip(product(&sums.backward, given)).for_each(|(&at, sum)| out[at as usize] = sum);
}

/// Gives `visit` the column of each coefficient in the row of a sweep's link, with each index of the state that has it.
/// Those have I or Z on each ancilla.
pub(super) fn each_carried(fused: &Fused, mut visit: impl FnMut(usize, usize)) {
    let (orders, given) = (fused.parts.count_ones(), fused.carried_bits().unwrap_or(0));
    for part in 0..1_usize << orders {
        for letters in subsets(0xaa_aaaa_aaaa & ((1 << (fused.qubits - orders)) - (1 << given))) {
            let (column, index) = (part * (fused.width >> orders), part << (fused.qubits - orders) | letters);
            (0..1 << given).for_each(|at| visit(column + at, index + at));
        }
    }
}

/// Gives `visit` where a column of the density matrix starts, where the amplitudes for its lines start, and the place
/// of the column's own amplitude. A derivative has a term for each way to share its orders between the two.
fn each_column(fused: &Fused, cancel: &Cancel, mut visit: impl FnMut(usize, usize, usize)) -> Result<()> {
    let (qubits, orders) = (fused.mixed_qubits.unwrap_or(0), fused.parts.count_ones());
    for part in 0..1_usize << orders {
        for own in (0..=part).filter(|own| own & !part == 0) {
            for column in 0..1 << qubits {
                cancel.check()?;
                visit(
                    part << (fused.qubits - orders) | column << qubits,
                    own << qubits,
                    (part ^ own) << qubits | column,
                );
            }
        }
    }
    Ok(())
}

/// Re ρ + Im ρ, with the line in the lowest bits of an index, and any ancillas at zero.
pub(super) fn outer<T: Real>(
    fused: &Fused,
    cancel: &Cancel,
    amplitudes: &[Complex<T>],
    out: &mut [T],
) -> Result<()> {
    let size = 1 << fused.mixed_qubits.unwrap_or(0);
    out[..1 << fused.qubits].fill(T::zero());
    each_column(fused, cancel, |first, lines, column| {
        let Complex { re, im } = amplitudes[column];
        for (out, z) in out[first..][..size].iter_mut().zip(&amplitudes[lines..]) {
            *out += z.re * (re - im) + z.im * (re + im);
        }
    })
}

/// The gradient of the amplitudes, from that of their `outer` product.
pub(super) fn outer_back<T: Real>(
    fused: &Fused,
    cancel: &Cancel,
    amplitudes: &mut [Complex<T>],
    given: &[T],
) -> Result<()> {
    let (size, mut sums) =
        (1 << fused.mixed_qubits.unwrap_or(0), vec![Complex::<f64>::ZERO; amplitudes.len()]);
    let wide = |at: usize| Complex::new(amplitudes[at].re.wide(), amplitudes[at].im.wide());
    each_column(fused, cancel, |first, lines, column| {
        let (own, mut sum) = (wide(column) * Complex::new(1.0, 1.0), Complex::<f64>::ZERO);
        for (line, factor) in (lines..).zip(&given[first..][..size]) {
            sums[line] += own * factor.wide();
            sum += wide(line) * factor.wide();
        }
        sums[column] += sum * Complex::new(1.0, -1.0);
    })?;
    amplitudes.iter_mut().zip(sums).for_each(|(out, sum)| *out = Complex::new(T::of(sum.re), T::of(sum.im)));
    Ok(())
}
