//! What the host knows of the kernels of fidelities. `cuda/gram.cuh` describes their parameters.

/// The side of a block's tile of product states, and of overlaps.
pub const POINTS_SIDE: usize = 64;
pub const OVERLAPS_SIDE: usize = 128;
/// The same for matrix product states.
pub const SITES_SIDE: usize = 16;
/// A block takes so many floats of a row at a time.
pub const DEPTH: usize = 32;
/// The most floats in a row whose sums need no second launch.
pub const SHORT_WIDTH: usize = 128 * DEPTH;
/// The side of a warp's patch, and the floats of a row that it takes at a time.
pub const PATCH_SIDE: usize = 4;
pub const PATCH_STEP: usize = 128;
/// The shared memory of a block of overlaps, and of their totals.
pub const OVERLAPS_SHARED_BYTES: usize = 128 << 10;
pub const TOTALS_SHARED_BYTES: usize = 4 * OVERLAPS_SIDE * (OVERLAPS_SIDE + 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GramKernel {
    Points,
    Real,
    Complex,
    Fold,
    RealTotals,
    ComplexTotals,
    RealPatches,
    ComplexPatches,
    PatchTotals,
    /// For matrix product states of this bond dimension.
    Sites2,
    Sites4,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gram {
    pub left: usize,
    pub right: usize,
    pub out: usize,
    pub mirror: usize,
    pub sums: usize,
    /// Of those four arrays.
    pub strides: [isize; 4],
    pub width: usize,
    pub part_width: usize,
    pub parts: u32,
    pub rows: u32,
    pub columns: u32,
    pub is_square: u32,
    pub first_tile: usize,
}

const _: () = assert!(size_of::<Gram>() == 112);
