//! A batch of state vectors.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use num_complex::Complex;

use super::array::{Array, Device, Place, row_major};
use super::device;
use super::host::HostMemory;
use super::pool::{Block, Memory, Pool};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::driver::context::Context;
use crate::driver::stream::{Pending, Stream};

/// States in row-major order. Clones share the memory, which lives until the last one is dropped.
#[derive(Clone)]
pub struct State {
    pub(crate) array: Array,
    /// The GPU work that writes the states, if it may not have finished.
    pub(crate) pending: Option<Arc<Pending>>,
}

/// A writable row-major array over a pooled block.
pub(crate) fn array_in<M: Memory>(block: Block<M>, device: Device, shape: &[usize], dtype: Dtype) -> Array {
    assert!(shape.iter().product::<usize>() * dtype.size() <= block.len());
    let (address, place) = (block.address(), Place { device, stream: None });
    Array {
        address,
        dtype,
        axes: row_major(shape, dtype),
        place,
        swapped: false,
        writable: true,
        owner: Arc::new(block),
    }
}

impl State {
    /// A copy of a host array of samples, on `device` and in memory of its own.
    pub fn of(array: Array, device: Device) -> Result<Self> {
        let array = array.into_samples(false)?;
        let bytes = array.bytes().ok_or_else(|| Error::invalid("states are made from a dense host array"))?;
        let Device::Cuda(ordinal) = device else { return Self { array, pending: None }.copy_to_host() };
        let context = Context::get(ordinal)?;
        let _scope = context.enter()?;
        let shape = [array.rows(), array.width()];
        Ok(Self {
            array: array_in(device::upload_lasting(context, bytes)?, device, &shape, array.dtype),
            pending: None,
        })
    }

    /// Consecutive rows, in the same memory.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { array: self.array.slice(rows), pending: self.pending.clone() }
    }

    /// A copy of some rows, on the same device.
    pub fn pick(&self, rows: &[usize]) -> Result<Self> {
        assert!(rows.iter().all(|&row| row < self.array.rows()));
        if self.device() != Device::Cpu {
            self.order_before(Stream::LEGACY)?;
            return Ok(Self { array: device::picked(&self.array, rows, Stream::LEGACY)?, pending: None });
        }
        let (shape, size) = ([rows.len(), self.array.width()], self.array.width() * self.dtype().size());
        let (block, _) = Pool::new(HostMemory, Some(0)).take(rows.len().saturating_mul(size))?;
        let mut array = array_in(block, Device::Cpu, &shape, self.dtype());
        // SAFETY: the array is new.
        let copy = unsafe { array.bytes_mut() }.expect("a new host array");
        for (out, &row) in copy.chunks_mut(size).zip(rows) {
            out.copy_from_slice(self.array.row_bytes(row).expect("states are dense"));
        }
        Ok(Self { array, pending: None })
    }

    /// Samples, and amplitudes in each.
    pub fn shape(&self) -> [usize; 2] {
        [self.array.rows(), self.array.width()]
    }

    pub(crate) fn reshaped(mut self, shape: [usize; 2]) -> Self {
        assert_eq!(shape[0] * shape[1] * self.dtype().size(), self.bytes());
        self.array.axes = row_major(&shape, self.dtype());
        self
    }

    pub fn dtype(&self) -> Dtype {
        self.array.dtype
    }

    pub fn device(&self) -> Device {
        self.array.place.device
    }

    pub fn address(&self) -> usize {
        self.array.address
    }

    pub fn bytes(&self) -> usize {
        self.array.rows() * self.array.width() * self.dtype().size()
    }

    /// Makes later work on `stream` wait until the states are written.
    pub fn order_before(&self, stream: Stream) -> Result<()> {
        self.pending.as_ref().map_or(Ok(()), |pending| pending.order_before(stream))
    }

    /// A copy on the host, in memory of its own.
    pub fn copy_to_host(&self) -> Result<Self> {
        let (block, _) = Pool::new(HostMemory, Some(0)).take(self.bytes())?;
        let mut array = array_in(block, Device::Cpu, &self.shape(), self.dtype());
        if self.bytes() == 0 {
            return Ok(Self { array, pending: None });
        }
        // SAFETY: the array is new.
        let copy = unsafe { array.bytes_mut() }.expect("a new host array");
        match self.array.bytes() {
            Some(bytes) => copy.copy_from_slice(bytes),
            None => {
                self.order_before(Stream::LEGACY)?;
                device::download(&self.array, Stream::LEGACY, copy)?;
            }
        }
        Ok(Self { array, pending: None })
    }

    /// A copy on the same device, in memory of its own.
    pub fn copy(&self) -> Result<Self> {
        if self.bytes() == 0 {
            return Ok(self.clone());
        } else if self.device() == Device::Cpu {
            return self.copy_to_host();
        }
        self.order_before(Stream::LEGACY)?;
        Ok(Self { array: device::duplicate(&self.array, Stream::LEGACY)?, pending: None })
    }

    /// The amplitudes, row by row. `T` is the float type of the engine's precision.
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<Complex<T>>> {
        if size_of::<Complex<T>>() != self.dtype().size() {
            return Err(Error::unsupported(format_args!("the states are {}", self.dtype().name())));
        }
        Ok(bytemuck::pod_collect_to_vec(self.copy_to_host()?.array.bytes().expect("a new host array")))
    }
}
