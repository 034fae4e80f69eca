//! Device memory, pinned host memory, and whole copies of device arrays.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute};

use qdp_kernels::params::{self, MAX_AXES};
use qdp_kernels::{Kernel, THREADS};

use super::array::{Array, Axis, Device};
use super::host::HostMemory;
use super::pool::{Block, Memory, Pool};
use super::state::array_in;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::Mutex;
use crate::driver::api::{self, Code};
use crate::driver::capture::{after_captures, unless_capturing};
use crate::driver::context::{Context, Launch, argument};
use crate::driver::status::{check, cuda};
use crate::driver::stream::{Event, OwnedStream, Stream};

pub(crate) struct DeviceMemory(pub &'static Context);

impl Memory for DeviceMemory {
    type Fence = Arc<Event>;
    const BLOCKS_PER_FENCE: usize = 8;

    fn name(&self) -> String {
        format!("memory on cuda:{}", self.0.ordinal)
    }

    fn total(&self) -> usize {
        self.0.total_bytes
    }

    fn available(&self) -> usize {
        let (mut free, mut total) = (0, 0);
        if let Ok(_scope) = self.0.enter() {
            // SAFETY: the driver writes two sizes.
            unsafe { api::cuMemGetInfo_v2(&mut free, &mut total) };
        }
        free
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        if bytes > self.0.total_bytes {
            return Ok(None);
        }
        let _scope = self.0.enter()?;
        let mut address = 0;
        // SAFETY: the driver writes one address.
        match unsafe { api::cuMemAlloc_v2(&mut address, bytes) } {
            Code::OUT_OF_MEMORY => Ok(None),
            result => check("cuMemAlloc", result).map(|()| Some(address as usize)),
        }
    }

    unsafe fn free(&self, address: usize, _: usize) {
        let context = self.0;
        after_captures(Box::new(move || {
            if let Ok(_scope) = context.enter() {
                // SAFETY: the caller gives up the block, and the driver waits for the device's queued work.
                unsafe { api::cuMemFree_v2(address as sys::CUdeviceptr) };
            }
        }));
    }

    fn fence(&self) -> Option<Arc<Event>> {
        let event = Event::new(self.0).ok()?;
        unless_capturing(|| event.record_all())?.ok().map(|()| Arc::new(event))
    }
}

/// A copy of `bytes` on the device, which belongs to no engine. It is complete on return.
pub(crate) fn upload_lasting(context: &'static Context, bytes: &[u8]) -> Result<Block<DeviceMemory>> {
    const CACHE_BYTES: usize = 8 << 20;
    static POOLS: Mutex<BTreeMap<u32, Arc<Pool<DeviceMemory>>>> = Mutex::new(BTreeMap::new());
    let new = || Pool::new(DeviceMemory(context), Some(CACHE_BYTES));
    let pool = POOLS.lock().entry(context.ordinal).or_insert_with(new).clone();
    let ((block, fence), own) = (pool.take(bytes.len())?, OwnedStream::new()?);
    fence.map_or(Ok(()), |fence| own.stream.wait_for(&fence))?;
    // SAFETY: both sides have this many bytes, and outlive the wait below.
    unsafe {
        cuda!(cuMemcpyHtoDAsync_v2(
            block.address() as u64,
            bytes.as_ptr().cast(),
            bytes.len(),
            own.stream.raw()
        ))?
    };
    own.stream.synchronize().map(|()| block)
}

/// Page-locked host memory, which the device reaches at the same address. Whoever lets the device read it waits for
/// that before releasing it.
pub(crate) struct PinnedMemory(pub &'static Context);

impl Memory for PinnedMemory {
    type Fence = ();

    fn name(&self) -> String {
        "pinned host memory".into()
    }

    fn total(&self) -> usize {
        HostMemory.total()
    }

    fn available(&self) -> usize {
        HostMemory.available()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        let (_scope, mut address) = (self.0.enter()?, null_mut());
        // SAFETY: the driver writes one address.
        match unsafe { api::cuMemHostAlloc(&mut address, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) } {
            Code::OUT_OF_MEMORY => Ok(None),
            result => check("cuMemHostAlloc", result).map(|()| Some(address as usize)),
        }
    }

    unsafe fn free(&self, address: usize, _: usize) {
        let context = self.0;
        after_captures(Box::new(move || {
            if let Ok(_scope) = context.enter() {
                // SAFETY: the caller gives up the block, and the driver waits for the device's queued work.
                unsafe { api::cuMemFreeHost(address as *mut _) };
            }
        }));
    }

    fn fence(&self) -> Option<()> {
        Some(())
    }
}

/// A block of it that belongs to no pool.
pub(crate) struct Pinned {
    address: usize,
    bytes: usize,
    memory: PinnedMemory,
}

impl Pinned {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn new(context: &'static Context, bytes: usize) -> Result<Self> {
        let memory = PinnedMemory(context);
        Ok(Self { address: memory.allocate(bytes)?.ok_or_else(|| cannot_pin(bytes))?, bytes, memory })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the block came from `allocate`, and is ours.
        unsafe { self.memory.free(self.address, self.bytes) }
    }
}

pub(crate) fn cannot_pin(bytes: usize) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format_args!("cannot pin {bytes} more bytes of host memory; free some, or lower threads="),
    )
}

/// Whether one page-locked allocation holds all of `bytes`.
pub(crate) fn is_pinned(bytes: &[u8]) -> bool {
    use CUpointer_attribute as Ask;
    let (mut kind, mut start, mut length) = (0_u32, 0_usize, 0_usize);
    let mut asked = [
        Ask::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Ask::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        Ask::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut answers = [(&raw mut kind).cast(), (&raw mut start).cast(), (&raw mut length).cast()];
    let address = bytes.as_ptr() as usize;
    // SAFETY: each answer has the type of its attribute, and any address may be asked about.
    let result =
        unsafe { cuda!(cuPointerGetAttributes(3, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)) };
    result.is_ok()
        && kind == CUmemorytype::CU_MEMORYTYPE_HOST as u32
        && address + bytes.len() <= start + length
}

/// Copies the array at `input` to `output` in row-major order.
///
/// # Safety
/// `output` must have room for it, and both must be valid until the kernel has run.
pub(crate) unsafe fn gather(
    context: &Context,
    stream: Stream,
    input: usize,
    dtype: Dtype,
    axes: &[Axis],
    output: usize,
) -> Result<()> {
    let word = dtype.real().size();
    let axes: Vec<_> = axes.iter().copied().chain([(dtype.size() / word, word as isize)]).collect();
    if axes.len() > MAX_AXES {
        return Err(Error::invalid("the data has too many strided axes; make it contiguous"));
    }
    let axis = |index: usize| axes.get(index).copied().unwrap_or_default();
    let params = params::Gather {
        input,
        output,
        words: axes.iter().map(|axis| axis.0).product(),
        word_bytes: word as u32,
        axes: axes.len() as u32,
        shape: std::array::from_fn(|index| axis(index).0),
        strides: std::array::from_fn(|index| axis(index).1),
    };
    let launch = Launch::new(Kernel::Gather, params.words.div_ceil(THREADS as usize));
    // SAFETY: the caller vouches for the memory.
    unsafe { context.launch(&launch, stream, &mut [argument(&params)]) }
}

fn context_of(array: &Array) -> Result<&'static Context> {
    let Device::Cuda(ordinal) = array.place.device else { unreachable!("a device array") };
    Context::get(ordinal)
}

/// A dense copy of a device array of samples, made in order on `stream` and complete on return.
pub(crate) fn duplicate(array: &Array, stream: Stream) -> Result<Array> {
    let context = context_of(array)?;
    let _scope = context.enter()?;
    let shape = [array.rows(), array.width()];
    let (block, _) =
        Pool::new(DeviceMemory(context), Some(0)).take(shape[0] * shape[1] * array.dtype.size())?;
    let copy = array_in(block, array.place.device, &shape, array.dtype);
    // SAFETY: the copy has room for the array, and both outlive the wait below.
    unsafe { gather(context, stream, array.address, array.dtype, &array.axes, copy.address)? };
    stream.synchronize().map(|()| copy)
}

/// As [`duplicate`], of some rows of a two-dimensional array. Evenly spaced ones share a launch.
pub(super) fn picked(array: &Array, rows: &[usize], stream: Stream) -> Result<Array> {
    let context = context_of(array)?;
    let _scope = context.enter()?;
    let size = array.width() * array.dtype.size();
    let (block, _) = Pool::new(DeviceMemory(context), Some(0)).take(rows.len().saturating_mul(size))?;
    let copy = array_in(block, array.place.device, &[rows.len(), array.width()], array.dtype);
    let (mut done, mut launched) = (0, Ok(()));
    while done < rows.len() && launched.is_ok() {
        let mut steps = rows[done..].windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as isize).peekable();
        let step = steps.peek().copied().unwrap_or(0);
        let count = 1 + steps.take_while(|&next| next == step).count();
        let (from, axes) =
            (array.slice(rows[done]..rows[done] + 1), [(count, step * array.axes[0].1), array.axes[1]]);
        // SAFETY: the rows are the array's, the copy has room for them, and both outlive the wait below.
        launched =
            unsafe { gather(context, stream, from.address, array.dtype, &axes, copy.address + done * size) };
        done += count;
    }
    stream.synchronize().and(launched).map(|()| copy)
}

/// Copies a device array of samples to `out` in row-major order, after what is queued on `stream`.
pub(crate) fn download(array: &Array, stream: Stream, out: &mut [u8]) -> Result<()> {
    if !array.is_dense() {
        return download(&duplicate(array, stream)?, stream, out);
    }
    assert_eq!(out.len(), array.span().len());
    let _scope = context_of(array)?.enter()?;
    // SAFETY: both sides have this many bytes, and outlive the wait below.
    unsafe {
        cuda!(cuMemcpyDtoHAsync_v2(out.as_mut_ptr().cast(), array.address as u64, out.len(), stream.raw()))?
    };
    stream.synchronize()
}
