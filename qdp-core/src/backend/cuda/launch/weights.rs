//! The weights of a batch on the device.

use bytemuck::cast_slice;

use super::Launcher;
use super::scratch::Scratch;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::memory::array::Array;

pub(super) struct Weights {
    address: usize,
    /// Zero where the rows share them.
    pub stride: usize,
    pub is_double: bool,
    _uploaded: Option<Scratch>,
}

impl Weights {
    /// Rows count from the batch's first.
    pub fn of_row(&self, row: usize) -> usize {
        self.address + row * self.stride * if self.is_double { 8 } else { 4 }
    }
}

impl Launcher<'_> {
    /// A row has `count` of them.
    pub(super) fn weights(&self, count: usize) -> Result<Weights> {
        let (first, is_each_own) =
            (self.batch.first_row, self.task.weights.is_some_and(|all| all.axes().len() == 2));
        let own = self
            .task
            .weights
            .map(|all| if is_each_own { all.slice(first..first + self.batch.rows) } else { all.clone() });
        let on_host = own.as_ref().map_or(self.plan.bound.weights.as_deref().map(cast_slice), Array::bytes);
        let uploaded = on_host.filter(|_| count > 0).map(|bytes| self.upload(bytes)).transpose()?;
        Ok(Weights {
            address: uploaded.as_ref().map_or(own.as_ref().map_or(0, Array::address), Scratch::address),
            stride: if is_each_own { count } else { 0 },
            is_double: own.is_none_or(|own| own.dtype() == Dtype::F64),
            _uploaded: uploaded,
        })
    }
}
