//! NVTX ranges, which show each stage on a profiler's timeline.

/// A range on the current thread that ends when this is dropped.
pub(crate) struct Stage(());

pub(crate) fn stage(name: &str) -> Stage {
    super::os::push_range(name);
    Stage(())
}

impl Drop for Stage {
    fn drop(&mut self) {
        super::os::pop_range();
    }
}
