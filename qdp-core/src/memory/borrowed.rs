//! Making arrays over raw memory, and reading and writing those on the host.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::array::{Array, Axis, Device, Place, element_count, row_major};
use crate::base::convert::{swap_bytes, with_size};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};

/// Columns that are gathered for all rows before the next ones, so that their cache lines are shared.
const COLUMN_BLOCK: usize = 64;

impl Array {
    /// A read-only array over memory that `owner` keeps alive. `axes` are (length, stride in bytes).
    ///
    /// # Safety
    /// While `owner` lives, every element must be valid to read at `place`, and to write as well if the array
    /// is made writable. Nothing else may write to them during a call that is given the array.
    pub unsafe fn from_raw(
        address: usize,
        dtype: Dtype,
        axes: Vec<Axis>,
        place: Place,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        element_count(axes.iter().map(|axis| axis.0))?;
        Ok(Self { address, dtype, axes, place, swapped: false, writable: false, owner })
    }

    /// A row-major array of `f32`, `f64`, `u8` or `i64` values.
    pub fn from_vec<T: Pod + Send + Sync>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        let dtype = match std::any::type_name::<T>() {
            "f32" => Dtype::F32,
            "f64" => Dtype::F64,
            "u8" => Dtype::U8,
            "i64" => Dtype::I64,
            other => return Err(Dtype::refuse(other)),
        };
        if element_count(shape.iter().copied())? != values.len() {
            return Err(Error::invalid(format_args!(
                "{} values do not fill the shape {shape:?}",
                values.len()
            )));
        }
        Ok(Self::over(values, dtype, row_major(shape, dtype)))
    }

    /// An array over the memory of `values`, which must hold all of it.
    pub(crate) fn over<T: Pod + Send + Sync>(values: Vec<T>, dtype: Dtype, axes: Vec<Axis>) -> Self {
        let (address, bytes) = (values.as_ptr() as usize, size_of_val(&*values));
        let owner = Arc::new(values);
        let array = Self { address, dtype, axes, place: Place::HOST, swapped: false, writable: false, owner };
        let span = array.span();
        assert!(
            array.axes.iter().any(|axis| axis.0 == 0)
                || (span.start >= address && span.end <= address + bytes)
        );
        array
    }

    /// The values of a dense host array.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        let length = self.axes.iter().map(|axis| axis.0).product::<usize>() * self.dtype.size();
        (self.place.device == Device::Cpu && self.is_dense()).then(|| match length {
            0 => &[],
            // SAFETY: the elements of a dense array are these bytes, valid by the contract of `from_raw`.
            _ => unsafe { std::slice::from_raw_parts(self.address as *const u8, length) },
        })
    }

    pub(crate) fn row_address(&self, row: usize) -> usize {
        self.address.wrapping_add_signed(row as isize * self.axes[0].1)
    }

    /// One row of a host array of samples, if its values lie side by side in this machine's byte order.
    pub(crate) fn row_bytes(&self, row: usize) -> Option<&[u8]> {
        let [(rows, _), (width, stride)] = self.axes[..] else { return None };
        assert!(self.place.device == Device::Cpu && row < rows);
        let start = self.row_address(row) as *const u8;
        // SAFETY: these bytes are the elements of a row that is in bounds.
        ((width == 1 || stride == self.dtype.size() as isize) && !self.swapped)
            .then(|| unsafe { std::slice::from_raw_parts(start, width * self.dtype.size()) })
    }

    /// The values of a dense, writable host array.
    ///
    /// # Safety
    /// Clones share them, so none may be read or written while the slice lives.
    pub(crate) unsafe fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let length = self.bytes().filter(|bytes| self.writable && !bytes.is_empty())?.len();
        // SAFETY: as in `bytes`; the array is writable, and the caller vouches for sole access.
        Some(unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, length) })
    }

    /// Some values of a row of a writable host array, whose rows [`Self::has_plain_rows`].
    ///
    /// # Safety
    /// Nothing else may touch these values while the slice lives.
    #[expect(clippy::mut_from_ref, reason = "threads fill different parts of one array")]
    pub(crate) unsafe fn values_mut<T: Pod>(&self, row: usize, columns: Range<usize>) -> &mut [T] {
        assert!(self.writable && self.place.device == Device::Cpu && self.dtype.size() == size_of::<T>());
        assert!(self.has_plain_rows() && row < self.rows() && columns.start <= columns.end);
        assert!(columns.end <= self.axes[1].0);
        let start = self.row_address(row) as *mut T;
        // SAFETY: they are aligned elements of a row that is in bounds, and the caller vouches for sole access.
        unsafe { std::slice::from_raw_parts_mut(start.add(columns.start), columns.len()) }
    }

    /// Copies some columns of some rows of a host array to `out`, row-major and in this machine's byte order.
    pub(crate) fn gather(&self, rows: Range<usize>, columns: Range<usize>, out: &mut [u8]) {
        assert!(self.place.device == Device::Cpu && rows.end <= self.rows() && columns.end <= self.width());
        assert_eq!(out.len(), rows.len() * columns.len() * self.dtype.size());
        let offset_of = |mut column: usize| {
            let (outermost, inner) = self.axes[1..].split_first().expect("samples have an axis");
            let mut offset = 0;
            for &(length, stride) in inner.iter().rev() {
                offset += (column % length) as isize * stride;
                column /= length;
            }
            offset + column as isize * outermost.1
        };
        let mut offsets = [0; COLUMN_BLOCK];
        for first in columns.clone().step_by(COLUMN_BLOCK) {
            let offsets = &mut offsets[..COLUMN_BLOCK.min(columns.end - first)];
            offsets.iter_mut().zip(first..).for_each(|(offset, column)| *offset = offset_of(column));
            with_size!(self.dtype.size(), SIZE => {
                for (row, out) in rows.clone().zip(out.as_chunks_mut::<SIZE>().0.chunks_exact_mut(columns.len())) {
                    let start = self.address.wrapping_add_signed(row as isize * self.axes[0].1);
                    for (value, &offset) in out[first - columns.start..].iter_mut().zip(&*offsets) {
                        // SAFETY: the row and column are in bounds, and a byte array needs no alignment.
                        *value = unsafe { *(start.wrapping_add_signed(offset) as *const [u8; SIZE]) };
                    }
                }
            });
        }
        if self.swapped {
            swap_bytes(self.dtype, out);
        }
    }
}
