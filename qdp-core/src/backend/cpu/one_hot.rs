//! The one-hot family on the CPU.

use num_complex::Complex;

use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::error::Result;

pub(super) fn encode<T: Real>(rows: &Rows, out: &mut [Complex<T>]) -> Result<()> {
    rows.each_task(out, TASK, |row, first, out| {
        bytemuck::fill_zeroes(out);
        for (row, out) in rows.states(row, out) {
            let mut index = 0;
            for column in 0..rows.plan.width {
                index = 2 * index + rows.value(row, column)? as usize;
            }
            if let Some(hot) = out.get_mut(index.wrapping_sub(first)) {
                hot.re = T::one();
            }
        }
        Ok(())
    })
}
