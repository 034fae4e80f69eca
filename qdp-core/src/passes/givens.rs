//! A constant unitary matrix as one-qubit gates with controls.

use num_complex::Complex64;

use crate::program::gates::list::Matrix;

/// Anything smaller is rounding.
const NOTHING: f64 = 1e-16;

/// A matrix, the bit that it acts on, and the values that all other bits must have.
pub type Rotation = (Matrix, usize, usize);

fn gray(index: usize) -> usize {
    index ^ index >> 1
}

/// In the order in which they act. Givens rotations clear the matrix, and in Gray code order each of them joins two
/// indices that differ in one bit.
pub fn rotations(entries: &[Complex64]) -> Vec<Rotation> {
    let size = entries.len().isqrt();
    let mut rows: Vec<Vec<_>> =
        (0..size).map(|i| (0..size).map(|j| entries[gray(i) * size + gray(j)]).collect()).collect();
    let mut undone = Vec::new();
    let mut clear = |rows: &mut [Vec<Complex64>], row: usize, [a, b, c, d]: Matrix| {
        if [a - 1.0, b, c, d - 1.0].iter().all(|off| off.norm() <= NOTHING) {
            return;
        }
        let [above, below] = rows.get_disjoint_mut([row - 1, row]).expect("they are two rows");
        above.iter_mut().zip(below).for_each(|(x, y)| (*x, *y) = (a * *x + b * *y, c * *x + d * *y));
        let bit = (gray(row - 1) ^ gray(row)).ilog2() as usize;
        let inverse = if gray(row) >> bit & 1 == 1 { [a, c, b, d] } else { [d, b, c, a] };
        undone.push((inverse.map(|entry| entry.conj()), bit, gray(row)));
    };
    for column in 0..size - 1 {
        for row in (column + 1..size).rev() {
            let (a, b) = (rows[row - 1][column], rows[row][column]);
            if b.norm() > NOTHING || row == column + 1 {
                let norm = a.norm().hypot(b.norm());
                clear(&mut rows, row, [a.conj(), b.conj(), -b, a].map(|entry| entry / norm));
            }
        }
    }
    let last = rows[size - 1][size - 1];
    clear(&mut rows, size - 1, [Complex64::ONE, Complex64::ZERO, Complex64::ZERO, last.conj() / last.norm()]);
    undone.reverse();
    undone
}
