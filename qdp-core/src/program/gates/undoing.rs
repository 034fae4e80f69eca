//! What it takes to undo a matrix that is not unitary.

use num_complex::Complex64;

/// A backward pass lets errors grow by e to this power, which is 16, before it goes on from a stored state.
pub(crate) const MAX_GROWTH: f64 = 2.78;

/// Gauss-Jordan elimination with the largest pivots. A matrix that is nearly singular gives NaN.
pub(crate) fn inverse(mut left: Vec<Complex64>, size: usize) -> Vec<Complex64> {
    let mut right: Vec<Complex64> =
        (0..size * size).map(|at| f64::from(at % (size + 1) == 0).into()).collect();
    for step in 0..size {
        let square = |line: &usize| left[line * size + step].norm_sqr();
        let pivot = (step..size).max_by(|a, b| square(a).total_cmp(&square(b))).expect("a line is left");
        let scale =
            left[pivot * size + step].conj() / if square(&pivot) > 1e-6 { square(&pivot) } else { f64::NAN };
        let mut leads: Vec<_> = left.iter().skip(step).step_by(size).copied().collect();
        leads.swap(step, pivot);
        for side in [&mut left, &mut right] {
            for column in 0..size {
                side.swap(step * size + column, pivot * size + column);
                let top = side[step * size + column] * scale;
                (0..size).for_each(|line| side[line * size + column] -= leads[line] * top);
                side[step * size + column] = top;
            }
        }
    }
    right
}

/// A bound on the square of a real matrix's norm, which is tight near a multiple of an orthogonal one.
fn squared_norm(matrix: &[Complex64], size: usize) -> f64 {
    let product = |a: usize, b: usize| matrix.chunks(size).map(|line| line[a].re * line[b].re).sum::<f64>();
    let sums = (0..size).map(|a| (0..size).map(|b| product(a, b).abs()).sum::<f64>());
    sums.fold(0.0, |most, sum| if sum.is_nan() { f64::INFINITY } else { most.max(sum) })
}

/// Of a real matrix: the logarithm of its condition, and the transpose of its inverse unless that is the matrix
/// itself. One whose growth is beyond [`MAX_GROWTH`] is never undone.
pub(crate) fn undoing(matrix: &[Complex64]) -> (f64, Option<Vec<Complex64>>) {
    let size = matrix.len().isqrt();
    let inverted = inverse(matrix.into(), size);
    let growth = (squared_norm(matrix, size) * squared_norm(&inverted, size)).ln() / 2.0;
    if growth.is_nan() || growth > MAX_GROWTH {
        return (f64::INFINITY, None);
    }
    let second: Vec<_> = (0..matrix.len()).map(|at| inverted[at % size * size + at / size]).collect();
    let is_orthogonal = matrix.iter().zip(&second).all(|(a, b)| (a - b).l1_norm() < 1e-15);
    (growth.max(0.0), (!is_orthogonal).then_some(second))
}
