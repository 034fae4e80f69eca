//! Finding the driver, and turning its results into errors.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::CUdevice_attribute;
use qdp_kernels::{BUILD, Build};

use super::api::{self, Code};
use crate::base::error::{Error, ErrorKind, Result, catch_panic};
use crate::base::os;

const CPU_ONLY: &str = "this qdp was built for the CPU alone, as it always is on macOS and Windows; for CUDA, \
    install it on Linux without QDP_CPU_ONLY";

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

pub(crate) fn check(call: &str, result: Code) -> Result<()> {
    if result == Code::SUCCESS {
        return Ok(());
    }
    let [name, meaning] = [api::cuGetErrorName, api::cuGetErrorString].map(|describe| {
        let mut text = std::ptr::null();
        // SAFETY: the driver writes the address of a static string, or null.
        unsafe {
            describe(result, &mut text);
            if text.is_null() { c"unknown" } else { CStr::from_ptr(text) }.to_string_lossy()
        }
    });
    let message = format!("{call} failed with error {}, {name} ({meaning})", result.0);
    Err(match result {
        Code::OUT_OF_MEMORY => {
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

fn build() -> Result<Build> {
    BUILD.ok_or_else(|| Error::device(CPU_ONLY))
}

/// Why there is no CUDA where there is no driver.
pub(crate) fn without_driver() -> Error {
    build().map_or_else(
        |error| error,
        |build| {
            Error::device(format_args!(
                "no NVIDIA driver was found; install driver {} or newer, or use backend=\"cpu\"",
                build.driver()
            ))
        },
    )
}

pub(crate) fn check_capability(device: i32) -> Result<()> {
    let major = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let oldest = build()?.architectures[0];
    if 10 * major + minor < oldest as i32 {
        return Err(Error::device(format_args!(
            "GPU {device} has compute capability {major}.{minor}, but this build of qdp needs {}.{} or later; the \
             release wheel serves 7.0 and later",
            oldest / 10,
            oldest % 10
        )));
    }
    Ok(())
}

fn count_devices() -> Result<u32> {
    let (build, mut version, mut count) = (build()?, 0, 0);
    api::allowed_version()?;
    // SAFETY: the library is present, and each call writes at most one integer.
    unsafe {
        cuda!(cuDriverGetVersion(&mut version))?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        if major < build.toolkit.0 as i32 {
            let other = if major >= 12 { ", or qdp's release wheel, which needs only 525" } else { "" };
            return Err(Error::device(format_args!(
                "the NVIDIA driver supports CUDA {major}.{minor}, but this build of qdp needs {}.0; install driver {} \
                 or newer{other}",
                build.toolkit.0,
                build.driver()
            )));
        }
        match api::cuInit(0) {
            Code::NOT_INITIALIZED => return Err(Error::device(AFTER_FORK)),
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
    if is_forked() && PROBED.get().is_none() {
        // The thread that was starting the driver is not in this process, and will never finish.
        return CudaStatus::Unusable(AFTER_FORK.into());
    }
    let status = PROBED.get_or_init(|| {
        // SAFETY: the handler only stores a flag.
        unsafe { os::at_fork(None, None, Some(note_fork)) };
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
