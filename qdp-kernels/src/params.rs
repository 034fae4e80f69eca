//! Kernel parameters. Each struct has a twin in `cuda/`, where its fields are described.

/// The most axes that [`Gather`] takes.
pub const MAX_AXES: usize = 48;
/// The most steps in one [`Pass`].
pub const MAX_STEPS: usize = 16;
/// Pairs among 40 qubits.
pub const MAX_PAIRS: usize = 780;
/// The [`Step::set`] of a step that applies no phase.
pub const NO_PHASE: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Batch {
    pub input: usize,
    pub row_stride: isize,
    pub column_stride: isize,
    pub output: usize,
    pub report: usize,
    pub first_row: usize,
    pub rows: usize,
    pub width: usize,
    pub limit: f64,
    pub page_start: usize,
    pub page_qubits: u32,
    pub dtype: u32,
    pub qubits: u32,
    pub marks: u32,
}

impl Batch {
    /// The same for some rows of the input. The output stays.
    pub fn of_rows(&self, rows: std::ops::Range<usize>) -> Self {
        let input = self.input.wrapping_add_signed(rows.start as isize * self.row_stride);
        Self { input, first_row: self.first_row + rows.start, rows: rows.len(), ..*self }
    }
}

#[repr(C)]
pub struct Gather {
    pub input: usize,
    pub output: usize,
    pub words: usize,
    pub word_bytes: u32,
    pub axes: u32,
    pub shape: [usize; MAX_AXES],
    pub strides: [isize; MAX_AXES],
}

#[repr(C)]
pub struct Product {
    pub mix: [[f64; 2]; 4],
    pub narrow_mix: [[f32; 2]; 4],
    pub scale: f64,
    pub layers: u32,
    pub symmetric: u32,
    pub reversed: u32,
    pub tile_bits: u32,
}

#[repr(C)]
pub struct Normalise {
    pub pad: [f64; 2],
    pub tolerance: f64,
    pub exchange: usize,
    pub checked: usize,
    pub lane_bits: u32,
    pub team: u32,
    pub tiles: u32,
    pub packed: u32,
    pub stashed: u32,
}

#[repr(C)]
pub struct Phase {
    pub scale: f64,
    pub shift: f64,
    pub single: [i32; 2],
    pub pair: [i32; 3],
    pub listed: u32,
    pub reversed: u32,
    pub pair_counts: [u8; MAX_PAIRS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub bits: u32,
    pub low: u32,
    pub start: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub position: u32,
    pub butterflies: u32,
    pub lanes: u32,
    pub set: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Pass {
    pub first_scale: f64,
    pub later_scale: f64,
    pub source: usize,
    pub window: Window,
    pub generate: u32,
    pub summed: u32,
    pub step_count: u32,
    pub steps: [Step; MAX_STEPS],
}

#[repr(C)]
pub struct Summed {
    pub pass: Pass,
    pub first: usize,
    pub end: usize,
}

#[repr(C)]
pub struct TwoPasses {
    pub passes: [Pass; 2],
    pub finished: usize,
    pub lag: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gradient {
    pub state_gradient: usize,
    pub states: usize,
    pub partials: usize,
    pub scale: f64,
    pub accumulate: u32,
    pub lane_bits: u32,
    pub joined: u32,
}

const _: () = {
    assert!(size_of::<Batch>() == 96);
    assert!(size_of::<Gather>() == 800);
    assert!(size_of::<Product>() == 120);
    assert!(size_of::<Normalise>() == 64);
    assert!(size_of::<Phase>() == 824);
    assert!(size_of::<Pass>() == 304);
    assert!(size_of::<Summed>() == 320);
    assert!(size_of::<TwoPasses>() == 624);
    assert!(size_of::<Gradient>() == 48);
};
