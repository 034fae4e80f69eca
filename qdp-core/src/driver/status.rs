//! Finding the driver, and turning its results into errors.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::{CUdevice_attribute, CUresult};

use super::api;
use crate::base::error::{Error, ErrorKind, Result, catch_panic};

/// The driver API that the kernels were compiled for: CUDA 13.0, which comes with driver 580.
const MIN_DRIVER_API: i32 = 13_000;
const MIN_CAPABILITY: (i32, i32) = (7, 5);

pub(crate) const AFTER_FORK: &str =
    "CUDA cannot be used in a process forked after CUDA started; start processes with the 'spawn' method";

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked after the driver started. It must then leave every handle alone. Asking for
/// the process id would be a system call, of which each small batch would make several.
pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CudaStatus {
    Usable {
        devices: u32,
    },
    NoDriver,
    /// There is a driver, and this is why it does not work.
    Unusable(String),
}

/// Makes a driver call, and names it in the error if it fails. Expands to an unsafe call.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        crate::driver::status::check(stringify!($function), crate::driver::api::$function($($argument),*))
    };
}
pub(crate) use cuda;

pub(crate) fn check(call: &str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver writes the address of a static string, or null.
    let text = unsafe {
        api::cuGetErrorString(result, &mut text);
        if text.is_null() { c"" } else { CStr::from_ptr(text) }
    };
    let message = format!("{call} failed with {result:?} ({})", text.to_string_lossy());
    Err(match result {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Error::new(ErrorKind::OutOfMemory, message + "; free some memory and try again")
        }
        _ => Error::device(message),
    })
}

pub(crate) fn attribute(device: i32, attribute: CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: the driver writes one integer.
    unsafe { cuda!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
}

pub(crate) fn check_capability(device: i32) -> Result<()> {
    let major = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if (major, minor) < MIN_CAPABILITY {
        return Err(Error::device(format_args!(
            "GPU {device} has compute capability {major}.{minor}; qdp needs 7.5 or later"
        )));
    }
    Ok(())
}

fn count_devices() -> Result<u32> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: the library is present, and each call writes at most one integer.
    unsafe {
        cuda!(cuDriverGetVersion(&mut version))?;
        if version < MIN_DRIVER_API {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(Error::device(format_args!(
                "the NVIDIA driver supports CUDA {major}.{minor}, but qdp needs 13.0; install driver 580 or newer"
            )));
        }
        match api::cuInit(0) {
            CUresult::CUDA_ERROR_NOT_INITIALIZED => return Err(Error::device(AFTER_FORK)),
            result => check("cuInit", result)?,
        }
        cuda!(cuDeviceGetCount(&mut count))?;
    }
    let none = Err(Error::device("the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES"));
    (0..count).map(check_capability).fold(none, Result::or).map(|()| count as u32)
}

/// Whether CUDA works in this process. The first call starts the driver.
pub fn status() -> CudaStatus {
    static PROBED: OnceLock<CudaStatus> = OnceLock::new();
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    let status = PROBED.get_or_init(|| {
        // SAFETY: the handler only stores a flag.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        match api::is_present().then(|| catch_panic(count_devices)) {
            None => CudaStatus::NoDriver,
            Some(Ok(devices)) => CudaStatus::Usable { devices },
            Some(Err(error)) => CudaStatus::Unusable(error.message),
        }
    });
    match status {
        CudaStatus::Usable { .. } if is_forked() => CudaStatus::Unusable(AFTER_FORK.into()),
        _ => status.clone(),
    }
}
