//! The tables and parameters of the kernels for circuits of gates. Each struct has a twin in `cuda/`.
//! The CPU follows the same tables.

use bytemuck::{Pod, Zeroable};

/// A thread holds 2 to this power amplitudes.
pub const SLOTS: usize = 4;
pub const HELD: usize = 1 << SLOTS;
/// The most bits of a state's index.
pub const MAX_BITS: usize = 40;
/// Stands for no index.
pub const NONE: u32 = u32::MAX;

/// One operation of an expression. Operands are numbered: features, weights, constants, and then nodes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Node {
    pub function: u32,
    pub left: u32,
    pub right: u32,
    /// Its own place among the nodes.
    pub place: u32,
}

/// A factor of a fused gate or block, a part of a phase term's angle or of a shear, or a number in a given matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Factor {
    /// With u = `scale` × the operand, the factor is exp(−i u σ) or diag(1, e^iu).
    pub scale: f64,
    pub kind: u8,
    /// In a block, it acts on this bit of the block's index, where the bits `controls` have the values `wanted`. For a
    /// fixed one, bit k of those two bytes tells whether it has elements whose line and column differ by the bits of k.
    /// A fixed one or a number has [`factor::LOSSY`] or zero for its target.
    pub target: u8,
    pub controls: u8,
    pub wanted: u8,
    /// An operand, or the number of a fixed matrix.
    pub argument: u32,
}

impl Factor {
    /// Whether its block's adjoint may fail to undo that.
    pub fn needs_undoing(&self) -> bool {
        self.kind == factor::NUMBER || self.kind == factor::FIXED && self.target == factor::LOSSY
    }
}

/// The values of [`Factor::kind`].
pub mod factor {
    /// In a block it has the block's size, and fills as many 2 × 2 matrices as that takes, row by row.
    pub const FIXED: u8 = 0;
    pub const X: u8 = 1;
    pub const Y: u8 = 2;
    pub const Z: u8 = 3;
    pub const PHASE: u8 = 4;
    /// A given matrix has two of these for each element, row by row: its real and its imaginary part.
    pub const NUMBER: u8 = 5;
    /// No kind, but the mark of a channel. Such a fixed matrix is followed by the adjoint of its inverse. Such a given
    /// matrix is never undone: a backward pass has the state from before it.
    pub const LOSSY: u8 = 1;
}

/// What an entry of a circuit's tables is.
pub mod role {
    /// A 2 × 2 matrix, the product of its factors.
    pub const GATE: u8 = 0;
    /// A 2 × 2 matrix, the sum of its factors' generators. It adds to a derivative of the state.
    pub const SHEAR: u8 = 1;
    /// Four elements of a larger matrix. The first such entry has all of the factors.
    pub const BLOCK: u8 = 2;
    /// An angle, which has no matrix.
    pub const TERM: u8 = 3;
}

/// A dense matrix on up to [`SLOTS`] qubits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Block {
    pub entry: u32,
    /// That of the matrix whose adjoint undoes it. Only one that need not be unitary has a second.
    pub undo_entry: u32,
}

/// A place where an operand is read: a factor, or one side of a node.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Reader {
    /// 0 for a factor, 1 for a node's left side, and 2 for its right.
    pub kind: u32,
    pub index: u32,
}

/// An entry of a sparse matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    pub coefficient: f64,
    pub column: u64,
}

/// An element of an observable's matrix. It reads the amplitude whose index differs by `column` from the row's other bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Element {
    pub column: u64,
    pub value: [f64; 2],
}

/// The parity of some bits of a position, and what it belongs to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Parity {
    pub mask: u64,
    /// A qubit's start gate, a phase term or a word. For a control, bit j tells whether it lets the gate act on
    /// held amplitude j, where the parity of the first is even.
    pub index: u32,
    /// The sum that it gives, or [`NONE`]. For a control of a sign, it is one at the last of them and else zero. For
    /// one of a shrink, it is the entry at the last of them.
    pub sum: u32,
}

impl Parity {
    /// Bit j tells whether this control is met at held amplitude j, where the first has this position.
    #[inline(always)]
    pub fn met(&self, position: u64) -> u32 {
        self.index ^ ((self.mask & position).count_ones() % 2).wrapping_neg()
    }
}

/// A gate along one direction of a stage.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Slot {
    /// Its qubit's value at a position is the parity of these bits.
    pub mask: u64,
    /// Where its controls start and end among the parities.
    pub controls: [u32; 2],
}

/// The values of [`Stage::kind`].
pub mod stage {
    /// Makes a product state. The parities are the qubits that have no slot.
    pub const START: u16 = 0;
    /// Applies the signs and the phase terms, and then the gates. Real states have shrinks in the place of terms.
    pub const GATES: u16 = 1;
    /// Sums words of Z alone.
    pub const DIAGONAL_WORDS: u16 = 2;
    /// Sums words that flip the first direction.
    pub const FLIPPING_WORDS: u16 = 3;
    /// One or two blocks of two slots each, without controls. `gates` has their entries, and then those that undo them.
    /// On a real state, signs and shrinks may come first.
    pub const TWO_BLOCKS: u16 = 4;
    /// One block on all the slots that are used, with the first slot's controls. `gates` is as for two.
    pub const BLOCK: u16 = 5;
    /// The first direction leads from the state to a derivative, to which the other slots' matrices add.
    pub const SHEARS: u16 = 6;
}

/// The bits of [`Stage::flags`].
pub mod flag {
    /// A gate has controls.
    pub const CONTROLS: u16 = 1;
    /// A gate has sums.
    pub const SUMS: u16 = 2;
    /// Its gates are the first on their qubits of |0…0⟩, so a backward pass need not undo them.
    pub const LEADING: u16 = 4;
    /// It has a gate in every slot, and neither controls nor terms.
    pub const FULL: u16 = 8;
    /// It has signs.
    pub const SIGNS: u16 = 16;
    /// Its gates are real, although the state is not.
    pub const REAL_GATES: u16 = 32;
    /// A GPU can look up the product of its signs and its terms or shrinks, if all rows have the same weights.
    pub const TABLE: u16 = 64;
    /// A GPU can leave out some elements of its blocks. Real ones do not change their first amplitude, and complex ones
    /// keep the parity of their two qubits.
    pub const SPARSE: u16 = 128;
    /// Shifted by a slot's number, in a stage with controls: its gate only turns about this axis.
    pub const ABOUT_X: u16 = 1 << 8;
    pub const ABOUT_Y: u16 = 1 << 12;
}

/// What is done to a tile between two barriers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Stage {
    pub directions: [u16; SLOTS],
    pub kind: u16,
    pub flags: u16,
    pub used_slots: u16,
    pub parity_count: u16,
    /// Each slot's gate.
    pub gates: [u32; SLOTS],
    /// The part of each slot's mask that is in a tile's number.
    pub tile_masks: [u32; SLOTS],
    /// The first of the sums for each gate's gradient, or [`NONE`].
    pub sums: [u32; SLOTS],
    /// A thread's first address is the XOR of the entries for the two halves of its number.
    pub threads: [[u16; 16]; 2],
    pub slots: [Slot; SLOTS],
    /// The parities are sorted by the directions that flip them. This is where each such class ends.
    pub ends: [u16; HELD],
    pub first_parity: u32,
    /// Where a word for each thread starts, whose bit j negates held amplitude j; or [`NONE`].
    pub sign_table: u32,
    /// Where the controls of any other signs start and end among the parities.
    pub signs: [u32; 2],
    /// Its number among those with [`flag::TABLE`].
    pub factor_table: u32,
    pub unused: [u32; 3],
}

impl Stage {
    /// The first address of a thread.
    #[inline(always)]
    pub fn first(&self, thread: usize) -> usize {
        usize::from(self.threads[0][thread % 16] ^ self.threads[1][thread / 16 % 16])
    }
}

/// A circuit's tables on the device, and the working space of a chunk of rows.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Angles {
    pub nodes: usize,
    pub sorted_nodes: usize,
    pub level_starts: usize,
    pub constants: usize,
    pub checked: usize,
    pub factors: usize,
    pub factor_starts: usize,
    pub fixed: usize,
    pub roles: usize,
    pub readers: usize,
    pub reader_starts: usize,
    pub read_weights: usize,
    pub weights: usize,
    pub weight_stride: usize,
    pub values: usize,
    pub scales: usize,
    pub matrices: usize,
    pub turns: usize,
    pub adjoints: usize,
    pub weights_are_double: u32,
    pub feature_count: u32,
    pub weight_count: u32,
    pub constant_count: u32,
    pub node_count: u32,
    pub level_count: u32,
    pub checked_count: u32,
    pub factor_count: u32,
    pub gate_count: u32,
    pub shared_gates: u32,
    pub term_count: u32,
    pub lane_bits: u32,
    pub checks_features: u32,
    pub is_real: u32,
}

#[repr(C)]
pub struct Pass {
    pub stages: usize,
    pub parities: usize,
    pub sign_tables: usize,
    pub states: [usize; 2],
    pub gradients: [usize; 2],
    pub sums: usize,
    pub word_gradients: usize,
    pub factor_tables: usize,
    pub stage_count: u32,
    pub first_sum: u32,
    pub sum_stride: u32,
    pub word_count: u32,
    pub is_first: u32,
    /// The kernel's compiler cannot know that it is.
    pub zero: u32,
    pub spread: u32,
    pub idle_bits: u32,
    pub qubits: u32,
    pub last_tile: u32,
    pub lanes: u32,
    pub warps: u32,
    pub plain_tiles: usize,
    pub columns: [[u64; MAX_BITS]; 2],
}

/// Adds up runs of `count` values.
#[repr(C)]
#[derive(Default)]
pub struct Totals {
    pub input: usize,
    pub output: usize,
    pub places: usize,
    pub runs: usize,
    pub count: usize,
    pub runs_per_row: usize,
    pub row_stride: usize,
    pub lane_bits: u32,
    pub accumulate: u32,
}

/// The Pauli words of a read-out, or a sparse matrix between them and its observables.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Words {
    pub words: usize,
    pub start_gates: usize,
    pub starts: usize,
    pub entries: usize,
    pub input: usize,
    pub output: usize,
    pub input_width: u32,
    pub output_width: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reduced {
    pub states: usize,
    pub values: usize,
    pub gradients: usize,
    pub kept_mask: u64,
    pub parts: u64,
    pub kept_count: u32,
    pub is_matrix: u32,
    pub lane_bits: u32,
    pub part_bits: u32,
    pub kept: [u8; MAX_BITS],
}

/// A sparse matrix times the states.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Product {
    pub starts: usize,
    pub elements: usize,
    pub input: usize,
    pub states: usize,
    pub output: usize,
    pub factors: usize,
    pub mask: u64,
    pub written: u64,
    pub signs: u64,
    pub factor_stride: u32,
    pub lane_bits: u32,
    pub accumulate: u32,
    pub unused: u32,
}

/// A sparse matrix between Pauli coefficients and a read-out. Without `starts` it is the identity.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Picks {
    pub starts: usize,
    pub entries: usize,
    pub places: usize,
    pub input: usize,
    pub output: usize,
    pub input_stride: usize,
    pub output_stride: usize,
    pub count: u32,
    pub is_clamped: u32,
}

/// The density matrices of pure states.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Outer {
    pub amplitudes: usize,
    pub matrices: usize,
    pub gradients: usize,
    pub qubits: u32,
    pub orders: u32,
}

/// The blocks of one size. The first `shared` are the same for all rows.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Blocks {
    pub blocks: usize,
    pub sums: usize,
    pub sum_of_entry: usize,
    pub sum_count: u32,
    pub bits: u32,
    pub shared: u32,
    pub inverts: u32,
}

#[repr(C)]
pub struct Slopes {
    pub sums: usize,
    pub sum_of_entry: usize,
    pub features: usize,
    pub weights: usize,
    pub weight_places: usize,
    pub weight_strides: [usize; 2],
    pub sum_count: u32,
    pub adds_to_features: u32,
    pub takes_factors: u32,
    pub unused: u32,
}

const _: () = {
    assert!(size_of::<Stage>() == 256);
    assert!(size_of::<Angles>() == 208);
    assert!(size_of::<Pass>() == 776);
    assert!(size_of::<Totals>() == 64);
    assert!(size_of::<Words>() == 56);
    assert!(size_of::<Reduced>() == 96);
    assert!(size_of::<Product>() == 88);
    assert!(size_of::<Picks>() == 64);
    assert!(size_of::<Outer>() == 32);
    assert!(size_of::<Blocks>() == 40);
    assert!(size_of::<Slopes>() == 72);
};
