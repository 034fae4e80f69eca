use std::sync::Arc;

use super::abi::{self, Managed};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::driver::stream::Stream;
use crate::memory::array::{Array, Device, Place, row_major};

/// A producer's tensor, released when the last array over it is gone.
struct Borrowed<M: Managed>(*mut M);

// SAFETY: DLPack lets any thread call a deleter, and nothing else is done with the pointer.
unsafe impl<M: Managed> Send for Borrowed<M> {}
// SAFETY: a shared reference gives no access to the pointer.
unsafe impl<M: Managed> Sync for Borrowed<M> {}

impl<M: Managed> Drop for Borrowed<M> {
    fn drop(&mut self) {
        // SAFETY: `import` was given the tensor to release.
        unsafe { M::release(self.0) };
    }
}

/// An array over a producer's tensor. `stream` is asked for the producer's current stream on a GPU.
///
/// # Safety
/// `managed` must be a valid tensor whose ownership passes to this function, also when it fails.
pub unsafe fn import<M: Managed>(
    managed: *mut M,
    stream: impl FnOnce(u32) -> Result<Option<Stream>>,
) -> Result<Array> {
    let owner = Arc::new(Borrowed(managed));
    // SAFETY: the tensor is valid until `owner` is dropped.
    let contents = unsafe { &*managed }.contents();
    let (tensor, flags) =
        contents.ok_or_else(|| Error::unsupported("the tensor is of a DLPack version other than 1"))?;
    let dtype = Dtype::from_dlpack(tensor.code, tensor.bits).filter(|_| tensor.lanes == 1);
    let dtype = dtype
        .ok_or_else(|| Dtype::refuse(format_args!("(DLPack code {}, {} bits)", tensor.code, tensor.bits)))?;
    let place = match tensor.device_type {
        abi::CPU | abi::CUDA_HOST => Place::HOST,
        abi::CUDA | abi::CUDA_MANAGED => {
            let ordinal = tensor.device_id as u32;
            Place { device: Device::Cuda(ordinal), stream: stream(ordinal)? }
        }
        other => {
            return Err(Error::device(format_args!(
                "the tensor is on a device of DLPack type {other}; move it to the host or to an NVIDIA GPU"
            )));
        }
    };

    let per_axis = |values: *mut i64| match tensor.ndim {
        // SAFETY: a tensor's shape, and its strides where it has any, hold `ndim` values.
        1.. if !values.is_null() => unsafe { std::slice::from_raw_parts(values, tensor.ndim as usize) },
        _ => &[],
    };
    let shape: Vec<usize> = per_axis(tensor.shape).iter().map(|&length| length as usize).collect();
    let mut axes = row_major(&shape, dtype);
    for (axis, &stride) in axes.iter_mut().zip(per_axis(tensor.strides)) {
        axis.1 = (stride as isize).wrapping_mul(dtype.size() as isize);
    }
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(Error::unsupported("the tensor has no memory of its own; give a plain, dense one"));
    }
    let address = tensor.data as usize + tensor.byte_offset as usize;
    // SAFETY: the producer keeps the elements valid until the deleter runs.
    Ok(unsafe {
        Array::from_raw(address, dtype, axes, place, owner)?.with_writable(flags & abi::READ_ONLY == 0)
    })
}
