//! A GPU's primary context, which PyTorch shares, and the kernels loaded into it.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute, CUstreamCaptureMode};
use qdp_kernels::{Kernel, MAX_CLUSTER, NormaliseForm, THREADS};

use super::api;
use super::status::{self, AFTER_FORK, CudaStatus, cuda};
use super::stream::Stream;
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, RwLock};

/// What launch shapes are chosen from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    pub multiprocessors: usize,
    /// The most blocks in a cluster. It is one where the GPU has no clusters.
    pub cluster_blocks: usize,
}

/// It lasts as long as the process, because results may be released at any time up to its end.
pub(crate) struct Context {
    pub(crate) ordinal: u32,
    pub(crate) limits: Limits,
    pub(crate) total_bytes: usize,
    handle: usize,
    module: usize,
    functions: RwLock<HashMap<Kernel, Function>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Function {
    handle: usize,
    /// Blocks of [`THREADS`] that fit on one multiprocessor.
    pub resident: usize,
    /// The most blocks of [`THREADS`] in a cluster.
    pub cluster_blocks: usize,
    /// What it was compiled for, such as 90.
    pub architecture: i32,
}

pub(crate) struct Launch {
    pub kernel: Kernel,
    pub blocks: usize,
    pub threads: u32,
    pub shared_bytes: usize,
    /// All blocks must run at the same time.
    pub cooperative: bool,
    /// Blocks in a cluster.
    pub cluster: u32,
}

impl Launch {
    pub fn new(kernel: Kernel, blocks: usize) -> Self {
        Self { kernel, blocks, threads: THREADS, shared_bytes: 0, cooperative: false, cluster: 1 }
    }

    fn configuration(&self, stream: Stream) -> Result<sys::CUlaunchConfig> {
        let too_large = |_| Error::invalid("the batch is too large for one launch; use stream()");
        Ok(sys::CUlaunchConfig {
            gridDimX: i32::try_from(self.blocks).map_err(too_large)? as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes as u32,
            hStream: stream.raw(),
            attrs: null_mut(),
            numAttrs: 0,
        })
    }
}

/// A kernel argument, which must outlive the call that launches with it.
pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// While it lives, a context is current, and this thread's calls do not disturb another's graph capture.
pub(crate) struct Scope {
    previous: Option<sys::CUcontext>,
    capture_mode: u32,
}

impl Scope {
    fn enter(handle: sys::CUcontext) -> Result<Self> {
        let mut previous = null_mut();
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the context is retained for good, and these calls change only this thread's state.
        unsafe {
            cuda!(cuCtxGetCurrent(&mut previous))?;
            if previous != handle {
                cuda!(cuCtxSetCurrent(handle))?;
            }
            cuda!(cuThreadExchangeStreamCaptureMode(&mut capture_mode))?;
        }
        Ok(Self { previous: (previous != handle).then_some(previous), capture_mode })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: this restores what `enter` found on this thread.
        unsafe {
            api::cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            self.previous.map(|previous| api::cuCtxSetCurrent(previous));
        }
    }
}

impl Context {
    pub fn get(ordinal: u32) -> Result<&'static Self> {
        static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        match status::status() {
            CudaStatus::Usable { devices } if ordinal < devices => {}
            CudaStatus::Usable { devices } => {
                return Err(Error::device(format_args!(
                    "there is no GPU {ordinal}; device_id must be below {devices}"
                )));
            }
            CudaStatus::NoDriver => return Err(status::without_driver()),
            CudaStatus::Unusable(cause) => return Err(Error::device(cause)),
        }
        let mut contexts = CONTEXTS.lock();
        if let Some(context) = contexts.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let context = Box::leak(Box::new(Self::open(ordinal)?));
        contexts.push(context);
        Ok(context)
    }

    fn open(ordinal: u32) -> Result<Self> {
        let (mut device, mut handle, mut module, mut total_bytes) = (0, null_mut(), null_mut(), 0);
        // SAFETY: the driver has started, each call writes one value, and the image is a whole fatbin.
        unsafe {
            cuda!(cuDeviceGet(&mut device, ordinal as i32))?;
            status::check_capability(device)?;
            cuda!(cuDeviceTotalMem_v2(&mut total_bytes, device))?;
            cuda!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
            let _scope = Scope::enter(handle)?;
            cuda!(cuModuleLoadData(&mut module, qdp_kernels::image().as_ptr().cast()))?;
        }
        let limit = |attribute| status::attribute(device, attribute).map(|value| value as usize);
        let limits = Limits {
            shared_bytes: limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            multiprocessors: limit(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            cluster_blocks: (limit(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? * MAX_CLUSTER).max(1),
        };
        let (handle, module) = (handle as usize, module as usize);
        Ok(Self { ordinal, limits, total_bytes, handle, module, functions: RwLock::default() })
    }

    pub(crate) fn handle(&self) -> sys::CUcontext {
        self.handle as sys::CUcontext
    }

    pub(crate) fn enter(&self) -> Result<Scope> {
        if status::is_forked() { Err(Error::device(AFTER_FORK)) } else { Scope::enter(self.handle()) }
    }

    pub(crate) fn function(&self, kernel: Kernel) -> Result<Function> {
        if let Some(&function) = self.functions.read().get(&kernel) {
            return Ok(function);
        }
        let name = CString::new(kernel.name()).expect("a plain name");
        let (mut handle, mut resident, mut architecture, mut cluster_blocks) = (null_mut(), 0, 0, 1);
        // SAFETY: the module is never unloaded, and each call writes at most one value.
        unsafe {
            cuda!(cuModuleGetFunction(&mut handle, self.module as sys::CUmodule, name.as_ptr()))?;
            if matches!(
                kernel,
                Kernel::Layers { .. }
                    | Kernel::Gates { .. }
                    | Kernel::Gram { .. }
                    | Kernel::Normalise { form: NormaliseForm::Long | NormaliseForm::Spread, .. }
            ) {
                let mut fixed = 0;
                cuda!(cuFuncGetAttribute(
                    &mut fixed,
                    CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                    handle
                ))?;
                let shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                cuda!(cuFuncSetAttribute(handle, shared, self.limits.shared_bytes as i32 - fixed))?;
            }
            cuda!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut resident, handle, THREADS as i32, 0))?;
            // A GPU that is newer than the image runs its oldest PTX, which has no clusters.
            cuda!(cuFuncGetAttribute(
                &mut architecture,
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION,
                handle
            ))?;
            if kernel.takes_clusters() && self.limits.cluster_blocks > 1 && architecture >= 90 {
                let large = CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
                cuda!(cuFuncSetAttribute(handle, large, 1))?;
                let configuration = Launch::new(kernel, MAX_CLUSTER).configuration(Stream::LEGACY)?;
                cuda!(cuOccupancyMaxPotentialClusterSize(&mut cluster_blocks, handle, &configuration))?;
            }
        }
        let function = Function {
            handle: handle as usize,
            resident: resident as usize,
            architecture,
            cluster_blocks: cluster_blocks.max(1) as usize,
        };
        self.functions.write().insert(kernel, function);
        Ok(function)
    }

    /// # Safety
    /// `arguments` must be the kernel's, and the memory that they describe must be valid until it has run.
    pub(crate) unsafe fn launch(
        &self,
        launch: &Launch,
        stream: Stream,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let function = self.function(launch.kernel)?.handle as sys::CUfunction;
        // SAFETY: an attribute is plain data, in which zeros mean "ignore".
        let mut attribute: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        if launch.cooperative {
            attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            attribute.value.cooperative = 1;
        } else if launch.cluster > 1 {
            attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attribute.value.clusterDim.x = launch.cluster;
            (attribute.value.clusterDim.y, attribute.value.clusterDim.z) = (1, 1);
        }
        let mut configuration = launch.configuration(stream)?;
        (configuration.attrs, configuration.numAttrs) =
            (&mut attribute, (launch.cooperative || launch.cluster > 1).into());
        // SAFETY: the caller vouches for the arguments.
        unsafe { cuda!(cuLaunchKernelEx(&configuration, function, arguments.as_mut_ptr(), null_mut())) }
    }
}
