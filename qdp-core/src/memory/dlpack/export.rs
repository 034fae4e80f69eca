use super::abi::{self, Managed, Tensor};
use crate::memory::array::Device;
use crate::memory::state::State;

#[repr(C)]
struct Exported<M> {
    /// First, so that its address is the allocation's.
    managed: M,
    /// The shape and then the strides.
    layout: Box<[i64; 4]>,
    state: State,
}

/// Runs on any thread, perhaps after Python has shut down, and needs neither it nor a CUDA context.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `export` made this pointer from a box, and a consumer calls the deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

/// A tensor that keeps the states' memory alive until its deleter is called.
///
/// The consumer's stream must first be given to [`State::order_before`].
pub fn export<M: Managed>(state: &State, copied: bool) -> *mut M {
    let [rows, amplitudes] = state.shape().map(|length| length as i64);
    let mut layout = Box::new([rows, amplitudes, amplitudes, 1]);
    let shape = layout.as_mut_ptr();
    let (device_type, device_id) = match state.device() {
        Device::Cpu => (abi::CPU, 0),
        Device::Cuda(ordinal) => (abi::CUDA, ordinal as i32),
    };
    let tensor = Tensor {
        data: state.array.address as *mut _,
        device_type,
        device_id,
        ndim: 2,
        code: state.dtype().dlpack_code(),
        bits: 8 * state.dtype().size() as u8,
        lanes: 1,
        shape,
        strides: shape.wrapping_add(2),
        byte_offset: 0,
    };
    let managed = M::new(tensor, if copied { abi::IS_COPIED } else { 0 }, Some(delete::<M>));
    Box::into_raw(Box::new(Exported { managed, layout, state: state.clone() })).cast()
}
