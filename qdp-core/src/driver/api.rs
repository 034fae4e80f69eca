//! The driver's functions, with cudarc's types. cudarc's own loader tries `libcuda.so` first, which may be a
//! toolkit's stub. Once that is in the process it stands in for the driver, also for PyTorch.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::*;
use libloading::Library;

use crate::base::environment::limit_from_env;

/// Every driver has this name. The one without a number is only for linking.
// SAFETY: the driver's initialisers ask nothing of the process.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

pub(crate) fn is_present() -> bool {
    DRIVER.is_some()
}

/// A function's result, as a number. A driver may give one that cudarc's enum lacks.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code(pub u32);

impl Code {
    pub const SUCCESS: Self = Self(CUresult::CUDA_SUCCESS as u32);
    pub const OUT_OF_MEMORY: Self = Self(CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
    pub const NOT_INITIALIZED: Self = Self(CUresult::CUDA_ERROR_NOT_INITIALIZED as u32);
    pub const NOT_FOUND: Self = Self(CUresult::CUDA_ERROR_NOT_FOUND as u32);
    pub const NOT_READY: Self = Self(CUresult::CUDA_ERROR_NOT_READY as u32);
}

/// The driver's version in which every function without a `since` is present.
const BASELINE: usize = 12_000;

/// Later functions are taken to be absent, so that a new driver can take an old one's paths.
pub(crate) fn allowed_version() -> crate::base::error::Result<usize> {
    limit_from_env(usize::MAX, "QDP_MAX_DRIVER_API", BASELINE)
}

/// Each function is looked up at its first call. One that the driver lacks gives `Code::NOT_FOUND`, for
/// which the caller of one with a `since` has a fallback.
macro_rules! functions {
    ($($(#[since = $since:literal])? $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As for the driver's function of this name.
        pub(crate) unsafe fn $name($($argument: $type),*) -> Code {
            type Function = unsafe extern "C" fn($($type),*) -> Code;
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
                $(allowed_version().ok().filter(|&allowed| allowed >= $since)?;)?
                // SAFETY: this is the function's type, and the library is never closed.
                unsafe { DRIVER.as_ref()?.get::<Function>(stringify!($name)) }.ok().map(|symbol| *symbol)
            });
            // SAFETY: the caller's contract is the function's.
            FUNCTION.map_or(Code::NOT_FOUND, |function| unsafe { function($($argument),*) })
        }
    )*};
}

functions! {
    cuCtxGetCurrent(context: *mut CUcontext);
    #[since = 12_050]
    cuCtxRecordEvent(context: CUcontext, event: CUevent);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDriverGetVersion(version: *mut c_int);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventQuery(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuGetErrorName(error: Code, text: *mut *const c_char);
    cuGetErrorString(error: Code, text: *mut *const c_char);
    cuInit(flags: c_uint);
    cuLaunchKernelEx(launch: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFreeHost(address: *mut c_void);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, function: CUfunction, threads: c_int, shared: usize);
    cuOccupancyMaxPotentialClusterSize(blocks: *mut c_int, function: CUfunction, launch: *const CUlaunchConfig);
    cuPointerGetAttributes(count: c_uint, asked: *mut CUpointer_attribute, answers: *mut *mut c_void, address: CUdeviceptr);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
}
