//! The structures of XLA's foreign function interface, as far as they are used. They have the layouts of
//! `xla/ffi/api/c_api.h`, in which later versions only add fields at the end.

use std::ffi::{c_char, c_int, c_void};

/// The version that the handlers are written for.
pub(super) const VERSION: [c_int; 2] = [0, 3];
pub(super) const METADATA_EXTENSION: c_int = 1;
pub(super) const COMMAND_BUFFER_COMPATIBLE: u32 = 1;
pub(super) const STRING_ATTRIBUTE: c_int = 4;
pub(super) const SCALAR_ATTRIBUTE: c_int = 3;
pub(super) const INT64: c_int = 5;

/// What every structure starts with.
#[repr(C)]
pub(super) struct Header {
    pub size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub(super) struct Extension {
    size: usize,
    pub kind: c_int,
    next: *mut Extension,
    /// Only the metadata extension has it.
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub(super) struct Version {
    pub header: Header,
    pub numbers: [c_int; 2],
}

#[repr(C)]
pub(super) struct Metadata {
    size: usize,
    pub version: Version,
    pub traits: u32,
}

#[repr(C)]
pub(super) struct Buffer {
    header: Header,
    pub dtype: c_int,
    pub data: *mut c_void,
    pub rank: i64,
    pub dims: *const i64,
}

/// The operands, or the results.
#[repr(C)]
pub(super) struct Buffers {
    header: Header,
    pub count: i64,
    kinds: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub(super) struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

#[repr(C)]
pub(super) struct Scalar {
    pub dtype: c_int,
    pub value: *const c_void,
}

#[repr(C)]
pub(super) struct Attributes {
    header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub names: *const *const Bytes,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub(super) header: Header,
    pub(super) api: *const Api,
    pub(super) context: *mut c_void,
    stage: c_int,
    pub(super) operands: Buffers,
    pub(super) results: Buffers,
    pub(super) attributes: Attributes,
}

#[repr(C)]
pub(super) struct NewError {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

/// The arguments of a function that tells one thing about the call.
#[repr(C)]
pub(super) struct Question<T> {
    pub header: Header,
    pub context: *mut c_void,
    pub answer: T,
}

/// It gives null, or an error.
pub(super) type Function<T> = unsafe extern "C" fn(*mut T) -> *mut c_void;

#[repr(C)]
pub(super) struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    pub new_error: Function<NewError>,
    before_stream: [*const c_void; 3],
    pub stream: Function<Question<*mut c_void>>,
    before_ordinal: [*const c_void; 12],
    pub device_ordinal: Function<Question<i32>>,
}
