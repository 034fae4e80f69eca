//! What the host knows of the kernels of wide circuits. `cuda/parts.cu` describes their parameters.

use bytemuck::{Pod, Zeroable};

/// What an entry reads.
pub mod source {
    pub const ONE: u64 = 0;
    pub const ROWS: u64 = 1;
    pub const WEIGHTS: u64 = 2;
    /// That of the result.
    pub const GRADIENT: u64 = 3;
    pub const TAPE: u64 = 4;
}

/// On the tape, it is at `first` × the chunk's rows + `size` × its row + `index`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    pub factor: f64,
    pub source: u64,
    pub first: u64,
    pub size: u64,
    pub index: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Lines {
    pub places: usize,
    pub starts: usize,
    pub entries: usize,
    pub weights: usize,
    pub gradient: usize,
    pub tape: usize,
    pub output: usize,
    pub strides: [usize; 2],
    pub lines: usize,
    pub length: usize,
    pub weight_stride: usize,
    pub gradient_stride: usize,
    pub weights_are_double: u32,
    pub writes_doubles: u32,
    pub is_result: u32,
    pub is_clamped: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Carry {
    pub states: usize,
    pub given_bits: u32,
    pub orders: u32,
}

const _: () = assert!(size_of::<Lines>() == 120 && size_of::<Carry>() == 16);
