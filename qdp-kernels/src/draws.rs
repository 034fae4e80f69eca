//! What the host knows of the kernels that draw shots. `cuda/draws.cu` describes their parameters.

use bytemuck::{Pod, Zeroable};

/// A thread makes up to so many levels of a tree.
pub const LEVELS: u32 = 4;

/// The parity of some bits of one distribution's outcome, with its coefficient.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Term {
    pub coefficient: f64,
    pub mask: u64,
    pub distribution: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Draws {
    pub input: usize,
    pub sums: usize,
    pub tree: usize,
    pub items: usize,
    pub seeds: usize,
    pub columns: usize,
    pub starts: usize,
    pub terms: usize,
    pub seed: u64,
    pub first_row: u64,
    pub shots: u64,
    pub width: usize,
    pub negligible: f64,
    pub group: u32,
    pub distributions: u32,
    pub bits: u32,
    pub level: u32,
    pub splits: u32,
    pub output: u32,
    pub column_count: u32,
    pub lane_bits: u32,
}

const _: () = assert!(size_of::<Draws>() == 136);
