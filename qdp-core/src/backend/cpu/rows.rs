//! Dense float rows as the CPU loops see them, and how their states are shared among threads.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::cast_slice;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::{Cancel, each_item};
use crate::program::family::Fault;
use crate::program::plan::Plan;
use crate::program::width::MAX_QUBITS;

/// A thread takes this many amplitudes at a time: several small states, or a part of a large one.
pub(super) const TASK: usize = 1 << 15;

/// Room for a value for each qubit.
pub(super) type PerQubit<T> = [T; MAX_QUBITS as usize];

#[inline(always)]
pub(super) fn number(floats: &[u8], are_double: bool, at: usize) -> f64 {
    if are_double { cast_slice::<u8, f64>(floats)[at] } else { cast_slice::<u8, f32>(floats)[at].into() }
}

#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub plan: &'a Plan,
    /// Float32, float64 or one of their complex types.
    pub dtype: Dtype,
    pub values: &'a [u8],
    /// The first row's number in the source.
    pub first: usize,
    pub validate: bool,
    /// If there is one for each row of the source, it is set for a bad row.
    pub marks: &'a [AtomicBool],
    pub cancel: &'a Cancel,
}

impl<'a> Rows<'a> {
    /// Some of them, for a plan that reads the same values.
    pub fn some(&self, plan: &'a Plan, own: &Range<usize>) -> Self {
        let bytes = self.plan.width * self.dtype.size();
        Self {
            plan,
            values: &self.values[own.start * bytes..own.end * bytes],
            first: self.first + own.start,
            ..*self
        }
    }

    /// Rows that a plan has made for one of its parts. A bad one gives NaN, and nothing else.
    pub fn inner(&self, plan: &'a Plan, dtype: Dtype, values: &'a [u8]) -> Self {
        Self { plan, dtype, values, first: 0, validate: false, marks: &[], cancel: self.cancel }
    }

    /// Fails for a bad row, unless validation is off.
    pub fn reject(&self, row: usize, fault: Fault) -> Result<()> {
        self.marks.get(self.first + row).inspect(|mark| mark.store(true, Relaxed));
        if self.validate { Err(self.plan.reject(self.first + row, fault)) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn unchecked(&self, row: usize, column: usize) -> f64 {
        number(self.values, self.dtype != Dtype::F32, row * self.plan.width + column)
    }

    /// A checked angle or index. Without validation, a bad one reads as zero.
    #[inline]
    pub fn value(&self, row: usize, column: usize) -> Result<f64> {
        self.plan.check(self.unchecked(row, column)).or_else(|fault| self.reject(row, fault).map(|()| 0.0))
    }

    /// As [`Self::value`] for consecutive angles.
    #[inline]
    pub fn values_into(&self, row: usize, first: usize, out: &mut [f64]) -> Result<()> {
        let span = row * self.plan.width + first..row * self.plan.width + first + out.len();
        match self.dtype {
            Dtype::F32 => out
                .iter_mut()
                .zip(&cast_slice::<u8, f32>(self.values)[span])
                .for_each(|(out, &value)| *out = value.into()),
            _ => out.copy_from_slice(&cast_slice(self.values)[span]),
        }
        if out.iter().fold(true, |all, value| all & (value.abs() <= self.plan.limit)) {
            return Ok(());
        }
        (first..).zip(out).try_for_each(|(column, out)| self.value(row, column).map(|value| *out = value))
    }

    /// Calls `fill(first row, first index, amplitudes)` in parallel, for several small states at a time or for a
    /// piece of at most `piece` amplitudes of a large one.
    pub fn each_task<Z: Send>(
        &self,
        out: &mut [Z],
        piece: usize,
        fill: impl Fn(usize, usize, &mut [Z]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (plan, task) = (self.plan, piece.min(self.plan.amplitudes()).max(TASK));
        each_item(out.chunks_mut(task), |index, out| {
            self.cancel.check()?;
            let start = index * task;
            fill(start >> plan.page_qubits, plan.page_start | start & (plan.amplitudes() - 1), out)
        })
    }

    /// The states of a task that starts at row `first`, or its one piece of a state, each with its row.
    #[inline]
    pub fn states<'z, Z>(
        &self,
        first: usize,
        out: &'z mut [Z],
    ) -> impl Iterator<Item = (usize, &'z mut [Z])> {
        (first..).zip(out.chunks_mut(self.plan.amplitudes()))
    }
}
