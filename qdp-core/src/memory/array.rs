//! Strided arrays in host or device memory, borrowed from whoever owns them.

use std::any::Any;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::driver::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(u32),
}

impl Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => out.write_str("cpu"),
            Self::Cuda(ordinal) => write!(out, "cuda:{ordinal}"),
        }
    }
}

/// Where an array is, and how to keep in order with its owner's work.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub device: Device,
    /// The owner's current stream. Work launched on it follows the owner's earlier work and precedes the
    /// later. Without one, the array is ready on the legacy stream, and a call waits until it is done with it.
    pub stream: Option<Stream>,
}

impl Place {
    pub const HOST: Self = Self { device: Device::Cpu, stream: None };
}

/// One axis of an array: its length, and the bytes from one element to the next.
pub(crate) type Axis = (usize, isize);

/// Its fields vouch for memory, so only this folder may set them.
#[derive(Clone)]
pub struct Array {
    pub(super) address: usize,
    pub(super) dtype: Dtype,
    pub(super) axes: Vec<Axis>,
    pub(super) place: Place,
    /// The values are in the opposite byte order to this machine's.
    pub(super) swapped: bool,
    pub(super) writable: bool,
    #[expect(dead_code, reason = "it only keeps the memory alive")]
    pub(super) owner: Arc<dyn Any + Send + Sync>,
}

/// The number of elements of this shape, if they could fit in an address space.
pub(crate) fn element_count(shape: impl IntoIterator<Item = usize>) -> Result<usize> {
    let mut lengths = shape.into_iter();
    let mut empty = false;
    let count = lengths.try_fold(1_usize, |count, length| {
        empty |= length == 0;
        count.checked_mul(length.max(1)).filter(|&count| count < 1 << 58)
    });
    let count = count.ok_or_else(|| Error::invalid("the shape has more elements than any memory holds"))?;
    Ok(if empty { 0 } else { count })
}

/// The axes of a dense array whose last axis varies fastest.
pub(crate) fn row_major(shape: &[usize], dtype: Dtype) -> Vec<Axis> {
    let mut axes: Vec<Axis> = shape.iter().map(|&length| (length, 0)).collect();
    axes.iter_mut().rev().fold(dtype.size(), |stride, axis| {
        axis.1 = stride as isize;
        stride.saturating_mul(axis.0)
    });
    axes
}

/// Reads a shape as samples on the first axis. With `batch` false, flat data is a single sample.
pub(crate) fn as_samples(mut axes: Vec<Axis>, dtype: Dtype, batch: bool) -> Result<Vec<Axis>> {
    match axes.len() {
        0 => axes.push((1, 0)),
        1 if !batch => axes.insert(0, (1, 0)),
        3.. if !batch => {
            let shape: Vec<_> = axes.iter().map(|axis| axis.0).collect();
            return Err(Error::invalid(format_args!(
                "encode takes one sample or a 2-D batch, but the data has shape {shape:?}; \
                 encode_batch flattens the axes after the first"
            )));
        }
        _ => {}
    }
    // Merge the axes of a sample wherever the strides allow it.
    let mut merged = vec![axes[0]];
    for &(length, stride) in axes[1..].iter().filter(|axis| axis.0 != 1) {
        match merged[1..].last_mut() {
            Some(outer) if outer.1 == stride.wrapping_mul(length as isize) => {
                *outer = (outer.0 * length, stride)
            }
            _ => merged.push((length, stride)),
        }
    }
    if merged.len() == 1 {
        merged.push((1, dtype.size() as isize));
    }
    Ok(merged)
}

impl Array {
    pub(crate) fn into_samples(self, batch: bool) -> Result<Self> {
        Ok(Self { axes: as_samples(self.axes, self.dtype, batch)?, ..self })
    }

    pub fn with_swapped_bytes(self, swapped: bool) -> Self {
        Self { swapped, ..self }
    }

    /// # Safety
    /// If it is made writable, its elements must be valid to write, and a call that is given it to fill must
    /// be the only one to touch them.
    pub unsafe fn with_writable(self, writable: bool) -> Self {
        Self { writable, ..self }
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub(crate) fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    pub(crate) fn writable(&self) -> bool {
        self.writable
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    pub(crate) fn rows(&self) -> usize {
        self.axes[0].0
    }

    pub(crate) fn width(&self) -> usize {
        self.axes[1..].iter().map(|axis| axis.0).product()
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows());
        let mut slice = self.clone();
        slice.address = self.address.wrapping_add_signed(rows.start as isize * self.axes[0].1);
        slice.axes[0].0 = rows.len();
        slice
    }

    /// The values of a dense array under other axes, which must stay among them.
    pub(crate) fn with_axes(self, axes: Vec<Axis>) -> Self {
        let (was_dense, span) = (self.is_dense() && self.rows() * self.width() > 0, self.span());
        let array = Self { axes, ..self };
        let is_inside = span.start <= array.span().start && array.span().end <= span.end;
        assert!(array.shape().contains(&0) || (was_dense && is_inside));
        array
    }

    /// Some columns of a two-dimensional array.
    pub(crate) fn columns(&self, columns: Range<usize>) -> Self {
        assert!(self.axes.len() == 2 && columns.start <= columns.end && columns.end <= self.width());
        let mut slice = self.clone();
        slice.address = self.address.wrapping_add_signed(columns.start as isize * self.axes[1].1);
        slice.axes[1].0 = columns.len();
        slice
    }

    /// Whether the values lie side by side in row-major order, in this machine's byte order.
    pub(crate) fn is_dense(&self) -> bool {
        let next =
            |stride: isize, axis: &Axis| (axis.0 == 1 || axis.1 == stride).then(|| stride * axis.0 as isize);
        let is_empty = self.axes.iter().any(|axis| axis.0 == 0);
        !self.swapped
            && (is_empty || self.axes.iter().rev().try_fold(self.dtype.size() as isize, next).is_some())
    }

    /// Whether it has two axes, and rows that do not overlap, whose aligned values lie side by side in this
    /// machine's byte order.
    pub(crate) fn has_plain_rows(&self) -> bool {
        let [(rows, row_stride), (width, stride)] = self.axes[..] else { return false };
        let (size, alignment) = (self.dtype.size(), self.dtype.real().size());
        !self.swapped
            && (width == 1 || stride == size as isize)
            && (rows == 1 || row_stride.unsigned_abs() >= width * size)
            && (self.address | row_stride.unsigned_abs()).is_multiple_of(alignment)
    }

    /// The addresses that the array spans.
    pub(crate) fn span(&self) -> Range<usize> {
        let reach = self.axes.iter().map(|&(length, stride)| length.saturating_sub(1) as isize * stride);
        let (down, up) = reach.fold((0, 0), |(down, up), reach| (down + reach.min(0), up + reach.max(0)));
        self.address.wrapping_add_signed(down)..self.address.wrapping_add_signed(up) + self.dtype.size()
    }
}
