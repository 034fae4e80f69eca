//! Plans the passes of the phase-layers kernel: which index bits each tile spans, and the steps inside it.

use std::collections::BTreeMap;

use qdp_kernels::params::{MAX_STEPS, NO_PHASE, Pass, Step, Window};
use qdp_kernels::{LayersForm, MAX_SUMMED_BITS, MAX_THREAD_BITS, NARROW_THREAD_BITS};

use crate::base::dtype::Precision;
use crate::base::sync::Mutex;
use crate::program::family::{Layers, Operation};
use crate::program::width::term_count;

const LANE_BITS: u32 = 5;
/// A block has at least 2 to this power threads.
const MIN_THREAD_BITS: u32 = 6;
/// A block that runs no transform has at most 2 to this power threads.
const SINGLE_THREAD_BITS: u32 = 8;
/// A tile that strides through a state is made of runs of at least this many bytes.
const RUN_BYTES: usize = 128;

/// Loads of angles may run this many words past a row's.
const SPARE_WORDS: usize = 128;

/// Times as multiples of a fill on an H200. Only their order matters.
const PASS_COST: f32 = 2.15;
const FUSED_SAVING: f32 = 1.3;
const SUMMED_TERM_COST: f32 = 0.22;
/// For each doubling of a block beyond a narrow one: where it makes phases, and where it waits for memory.
const WIDENING_COST: [f32; 2] = [0.5, 0.15];

/// Phase layers and transforms, to be applied in turn.
pub(super) struct Stack {
    /// The address of the states to start from. Without one, the start is the first phase layer.
    pub source: Option<usize>,
    pub operations: Vec<Operation>,
    /// What that first layer and each [`Operation::Phase`] are multiplied by.
    pub scales: (f64, f64),
    /// Transforms run on tensor cores, if a state fills a warp.
    pub tensor_cores: bool,
}

impl Stack {
    pub fn of(family: &Layers, qubits: u32) -> Self {
        let operations = family.operations().collect();
        Self { source: None, operations, scales: family.scales(qubits), tensor_cores: false }
    }
}

pub(super) struct Schedule {
    pub register_bits: u32,
    pub passes: Vec<Pass>,
    /// Steps transform a warp's lane bits as well as the register bits.
    pub tensor_cores: bool,
    qubits: u32,
    amplitude_bytes: usize,
}

fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// The shared memory for the angles of a tile's rows.
pub(super) fn angle_bytes(qubits: u32, tile_bits: u32, amplitude_bytes: usize) -> usize {
    let row_words = (term_count(qubits) + 2 * qubits as usize) | 1;
    ((row_words << tile_bits.saturating_sub(qubits)) + SPARE_WORDS) * amplitude_bytes / 2
}

/// The bits of the tiles for the low index bits and for the others, and the bits that are summed over.
type Tiling = (u32, u32, u32);

/// The fastest schedule whose tiles fit in `shared_bytes`.
pub(super) fn choose(stack: &Stack, qubits: u32, precision: Precision, shared_bytes: usize) -> Schedule {
    /// Comparing the tilings takes longer than a small batch does.
    static CHOSEN: Mutex<BTreeMap<[usize; 5], Tiling>> = Mutex::new(BTreeMap::new());
    let amplitude_bytes = precision.dtype().size();
    let register_bits = qubits.min(if precision == Precision::F32 { 5 } else { 4 });
    let tensor_cores =
        stack.tensor_cores && qubits >= register_bits + LANE_BITS && !stack.operations.is_empty();
    let empty = || Schedule { register_bits, tensor_cores, passes: Vec::new(), qubits, amplitude_bytes };
    let narrow = register_bits + NARROW_THREAD_BITS;
    if qubits <= narrow || stack.operations.is_empty() {
        let bits = qubits.clamp(register_bits + MIN_THREAD_BITS, register_bits + SINGLE_THREAD_BITS);
        return empty().with_passes(stack, (bits, bits, 0));
    }

    let fastest = || {
        let sizes = || {
            (narrow..=register_bits + MAX_THREAD_BITS)
                .filter(|&bits| bits <= qubits && empty().exchange_bytes(bits) <= shared_bytes)
        };
        let max_summed =
            if precision == Precision::F32 && stack.source.is_none() { MAX_SUMMED_BITS } else { 0 };
        let tilings = sizes().flat_map(|low| {
            sizes().flat_map(move |high| {
                (0..=max_summed.min(qubits - low)).map(move |summed| (low, high, summed))
            })
        });
        let cost = |pass: &Pass| {
            let widening =
                WIDENING_COST[usize::from(pass.generate == 0)] * (pass.window.bits - narrow) as f32;
            PASS_COST + SUMMED_TERM_COST * mask(pass.summed) as f32 + widening
        };
        let costed = tilings.map(|tiling| {
            let schedule = empty().with_passes(stack, tiling);
            let fused = schedule.passes.chunks(2).filter(|pair| schedule.can_fuse(pair)).count();
            (schedule.passes.iter().map(cost).sum::<f32>() - FUSED_SAVING * fused as f32, tiling)
        });
        costed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a narrow tile fits").1
    };
    let start = usize::from(stack.source.is_some())
        + 2 * usize::from(stack.operations[0] == Operation::Transform)
        + 4 * usize::from(tensor_cores);
    let key = [stack.operations.len(), start, qubits as usize, amplitude_bytes, shared_bytes];
    let tiling = *CHOSEN.lock().entry(key).or_insert_with(fastest);
    empty().with_passes(stack, tiling)
}

impl Schedule {
    fn exchange_bytes(&self, tile_bits: u32) -> usize {
        ((1 << tile_bits) + (1 << tile_bits >> self.register_bits)) * self.amplitude_bytes
    }

    /// The leanest form of the kernel that can run the pass.
    pub fn form(&self, pass: &Pass) -> LayersForm {
        match &pass.steps[..pass.step_count as usize] {
            _ if self.qubits == self.register_bits => LayersForm::Whole,
            _ if self.qubits == self.register_bits + 1 => LayersForm::Halves,
            steps if steps.iter().any(|step| step.set != NO_PHASE) => LayersForm::General,
            [Step { butterflies: 0, lanes: 0, .. }] if pass.generate == 1 => LayersForm::Single,
            _ if pass.window.bits <= self.register_bits + NARROW_THREAD_BITS => LayersForm::Narrow,
            _ => LayersForm::Plain,
        }
    }

    /// Whether these are two passes that gain from sharing a launch. That takes several blocks on a
    /// multiprocessor, and passes that wait for memory.
    pub fn can_fuse(&self, passes: &[Pass]) -> bool {
        let [first, second] = passes else { return false };
        !self.tensor_cores
            && first.window.bits == second.window.bits
            && first.window.bits < self.qubits.min(self.register_bits + MAX_THREAD_BITS)
            && passes.iter().all(|pass| self.form(pass) != LayersForm::General)
    }

    /// The angles of a tile's rows and its exchanges take turns in the same shared memory.
    pub fn shared_bytes(&self, pass: &Pass) -> usize {
        let whole = matches!(self.form(pass), LayersForm::Whole | LayersForm::Halves);
        let angles = if whole { 0 } else { angle_bytes(self.qubits, pass.window.bits, self.amplitude_bytes) };
        let steps = &pass.steps[..pass.step_count as usize];
        let exchanges = steps.iter().any(|step| step.position != steps[0].position);
        angles.max(if exchanges { self.exchange_bytes(pass.window.bits) } else { 0 })
    }

    fn with_passes(mut self, stack: &Stack, (low_bits, high_bits, summed): Tiling) -> Self {
        let (n, r) = (self.qubits, self.register_bits);
        let low = Window { bits: low_bits, low: low_bits, start: low_bits };
        // The highest position of the low tile, kept inside a row where the row is long enough.
        let low_top = (n - r).clamp(r, low_bits - r);
        let (first_scale, later_scale) = stack.scales;
        let blank = Pass { first_scale, later_scale, ..Pass::default() };
        let (source, generate) = (stack.source.unwrap_or(0), stack.source.is_none());
        // At position 0 a warp's loads and stores would be scattered.
        let coalesced = !generate || self.tensor_cores || (stack.operations.is_empty() && n >= 2 * r);
        self.open(
            Pass { window: low, source, generate: generate.into(), summed, ..blank },
            if coalesced { low_top } else { 0 },
        );

        // The index bits that the current transform has yet to mix, and those that the first need not.
        let (mut pending, mut mixed_already) = (0, mask(summed) << low_bits);
        let mut operations = stack.operations.iter();
        while pending != 0 || operations.len() > 0 {
            let (window, position) = (self.pass().window, self.step().position);
            let (first, shift, top) = if window == low {
                (0, 0, low_top)
            } else {
                (window.low, window.start - window.low, window.bits - r)
            };
            let in_tile = pending >> shift & mask(window.bits) & !mask(first);
            if self.pass().step_count as usize + 2 > MAX_STEPS {
                self.open(Pass { window, ..blank }, if self.tensor_cores { top } else { window.bits - r });
            } else if in_tile != 0 {
                let lowest = in_tile.trailing_zeros();
                let position = match in_tile & self.reach(position) {
                    0 if window == low && lowest < r && !self.tensor_cores => 0,
                    0 if window == low => lowest.max(r).min(top),
                    0 => lowest.min(top),
                    _ => position,
                };
                let taken = in_tile & self.reach(position);
                let step = self.step_at(position);
                step.butterflies |= (taken >> position & mask(r)) as u32;
                step.lanes |= (taken & mask(position) | taken >> (position + r) << position) as u32;
                pending &= !(taken << shift);
            } else if pending != 0 {
                let window =
                    if pending & mask(low_bits) != 0 { low } else { self.high_window(pending, high_bits) };
                self.open(Pass { window, ..blank }, window.bits - r);
            } else if let Some(&Operation::Phase(set)) = operations.next() {
                self.step_at(if position + r <= n { position } else { 0 }).set = set;
            } else {
                pending = mask(n) & !std::mem::take(&mut mixed_already);
            }
        }
        self.close();
        self
    }

    /// The tile bits that a step at `position` can transform.
    fn reach(&self, position: u32) -> u64 {
        let lanes = if self.tensor_cores { mask(LANE_BITS) } else { 0 };
        mask(self.register_bits) << position
            | lanes & mask(position)
            | lanes >> position << (position + self.register_bits)
    }

    /// A tile for the lowest run of pending bits, or for an even share of it.
    fn high_window(&self, pending: u64, bits: u32) -> Window {
        let lowest = pending.trailing_zeros();
        let run = (pending >> lowest).trailing_ones();
        let widest = bits - (RUN_BYTES / self.amplitude_bytes).ilog2();
        let taken = run.div_ceil(run.div_ceil(widest));
        // The registers must not straddle the gap, so a narrow window takes in bits that are already done.
        let width = taken.max(self.register_bits);
        let bits = bits.min(lowest + taken);
        Window { bits, low: bits - width, start: lowest + taken - width }
    }

    fn pass(&mut self) -> &mut Pass {
        self.passes.last_mut().expect("a pass is open")
    }

    fn step(&mut self) -> &mut Step {
        let pass = self.pass();
        &mut pass.steps[pass.step_count as usize - 1]
    }

    /// The last step if it is at `position` and has not applied a phase yet, or else a new one.
    fn step_at(&mut self, position: u32) -> &mut Step {
        if self.pass().step_count == 0 || self.step().position != position || self.step().set != NO_PHASE {
            self.pass().step_count += 1;
            *self.step() = Step { position, butterflies: 0, lanes: 0, set: NO_PHASE };
        }
        self.step()
    }

    fn open(&mut self, pass: Pass, position: u32) {
        self.close();
        self.passes.push(pass);
        self.step_at(position);
    }

    /// At position 0 a warp's stores would be scattered.
    fn close(&mut self) {
        if !self.passes.is_empty() && self.step().position == 0 {
            let top = self.pass().window.bits - self.register_bits;
            self.step_at(top);
        }
    }
}

#[cfg(test)]
mod tests;
