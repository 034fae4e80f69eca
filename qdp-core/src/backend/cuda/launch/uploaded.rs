//! Tables that are uploaded once, and live as long as their program.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::error::Result;
use crate::driver::context::Context;
use crate::memory::device::{DeviceMemory, upload_lasting};
use crate::memory::pool::Block;

/// Tables on the device, and what tells where each is.
pub(super) struct Uploaded<T> {
    pub tables: T,
    _block: Block<DeviceMemory>,
    is_captured: AtomicBool,
}

/// `describe` is given a function from a table to its address, and must show it the same tables each time.
pub(super) fn upload<T>(
    context: &'static Context,
    describe: impl Fn(&mut dyn FnMut(&[u8]) -> usize) -> T,
) -> Result<Uploaded<T>> {
    let mut bytes = Vec::new();
    describe(&mut |table| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        bytes.extend_from_slice(table);
        0
    });
    let block = upload_lasting(context, &bytes)?;
    let mut end = 0_usize;
    let tables = describe(&mut |table| {
        end = end.next_multiple_of(16) + table.len();
        block.address() + end - table.len()
    });
    Ok(Uploaded { tables, _block: block, is_captured: AtomicBool::new(false) })
}

impl<T> Uploaded<T> {
    /// A CUDA graph may be replayed at any later time, so what it reads is never freed.
    pub fn keep_for_graph(self: &Arc<Self>) {
        if !self.is_captured.swap(true, Relaxed) {
            std::mem::forget(self.clone());
        }
    }
}
