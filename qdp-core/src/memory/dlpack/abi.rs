//! The C structures of `dlpack.h`.

use std::ffi::{CStr, c_int, c_void};

pub const VERSION: Version = Version { major: 1, minor: 3 };

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

pub const READ_ONLY: u64 = 1;
pub const IS_COPIED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
    pub shape: *mut i64,
    /// In elements. Null means row-major.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

pub type Deleter<M> = Option<unsafe extern "C" fn(*mut M)>;

#[repr(C)]
pub struct Legacy {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
}

#[repr(C)]
pub struct Versioned {
    pub version: Version,
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
    pub flags: u64,
    pub tensor: Tensor,
}

/// The table of C functions through which a framework exchanges tensors without Python calls.
#[repr(C)]
pub struct ExchangeApi {
    pub version: Version,
    pub previous: *const c_void,
    pub allocate: *const c_void,
    pub managed_from_object: unsafe extern "C" fn(*mut c_void, *mut *mut Versioned) -> c_int,
    pub managed_to_object: unsafe extern "C" fn(*mut Versioned, *mut *mut c_void) -> c_int,
    pub view_of_object: *const c_void,
    pub current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// What every version of the table starts with.
#[repr(C)]
struct ExchangeHeader {
    version: Version,
    previous: *const Self,
}

impl ExchangeApi {
    /// The table of our major version, among a framework's newest and the older ones that it links to. No minor
    /// version before ours has this layout, and later ones only add to it.
    ///
    /// # Safety
    /// `newest` must be a framework's table, which lives as long as the process.
    pub unsafe fn find(newest: *const c_void) -> Option<&'static Self> {
        let mut at = newest.cast::<ExchangeHeader>();
        // SAFETY: each table starts with a header, and one of our version is all of `Self`.
        unsafe {
            while let Some(header) = at.as_ref() {
                if header.version.major == VERSION.major && header.version.minor >= VERSION.minor {
                    return at.cast::<Self>().as_ref();
                }
                at = header.previous;
            }
        }
        None
    }
}

/// A tensor together with the means to release it.
pub trait Managed: Sized + 'static {
    /// The name of a Python capsule that holds one, and its name once a consumer has taken it.
    const CAPSULE: [&'static CStr; 2];

    fn new(tensor: Tensor, flags: u64, deleter: Deleter<Self>) -> Self;
    /// The tensor and its flags, unless its major version is not ours.
    fn contents(&self) -> Option<(&Tensor, u64)>;
    fn deleter(&self) -> Deleter<Self>;

    /// # Safety
    /// `managed` must be valid and ours to release, and must not be used again.
    unsafe fn release(managed: *mut Self) {
        // SAFETY: the caller's contract is the deleter's.
        unsafe { (*managed).deleter().map(|deleter| deleter(managed)) };
    }
}

impl Managed for Legacy {
    const CAPSULE: [&'static CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, _: u64, deleter: Deleter<Self>) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter }
    }

    /// This form cannot say that it may be written, and JAX exports its immutable arrays in it.
    fn contents(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, READ_ONLY))
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

impl Managed for Versioned {
    const CAPSULE: [&'static CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, flags: u64, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION, context: std::ptr::null_mut(), deleter, flags, tensor }
    }

    fn contents(&self) -> Option<(&Tensor, u64)> {
        (self.version.major == VERSION.major).then_some((&self.tensor, self.flags))
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}
