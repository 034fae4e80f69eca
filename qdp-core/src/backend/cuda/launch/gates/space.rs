//! The working space of a circuit on a GPU, and how many rows fit in it at a time.

use super::tables;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::error::Result;
use crate::program::gates::Gates;
use crate::program::gates::fused::Fused;
use crate::program::gates::readout::Readout;
use crate::program::plan::Plan;

/// What a chunk of rows may take in all, if it gives the states and if it does not.
const BYTES: [usize; 2] = [128 << 20, 512 << 20];
/// What it may take of the tables that grow with depth, unless it would then leave the GPU idle.
const TABLE_BYTES: usize = 64 << 20;
const BUSY_AMPLITUDES: usize = 1 << 20;
/// Fewer rows work out their diagonal factors faster than a table of them is made.
const TABLED_ROWS: usize = 3;
const ALIGNMENT: usize = 256;

/// The sums of a row are made in 2 to this power parts, one for each warp.
pub(super) fn part_bits(fused: &Fused) -> u32 {
    fused.held_qubits().saturating_sub(9)
}

/// The same for a density matrix or its diagonal.
pub(super) fn reduced_part_bits(fused: &Fused, kept: usize) -> u32 {
    (fused.qubits - kept as u32).saturating_sub(11)
}

/// The offset of each buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Space {
    pub rows: usize,
    pub bytes: usize,
    pub values: usize,
    pub scales: usize,
    pub matrices: usize,
    pub turns: usize,
    pub sums: usize,
    pub adjoints: usize,
    pub word_gradients: usize,
    pub by_weights: usize,
    pub parts: usize,
    /// A backward pass has the states of each slot in turn, so many bytes apart.
    pub states: usize,
    pub slot_bytes: usize,
    pub gradients: usize,
    /// For the overlaps with a projector's vector.
    pub projected: usize,
    /// Those that a mixed start is made of, and their gradient.
    pub amplitudes: [usize; 2],
    /// None where given states can be loaded from the place that they are stored to.
    pub given: Option<usize>,
    /// For the stages that are run forward, and for those that are undone.
    pub factor_tables: [Option<usize>; 2],
}

/// The schedule of a forward pass.
pub(super) fn forward_purpose(gates: &Gates) -> Purpose {
    if gates.readout.value_count() == 0 && !gates.is_mixed() { Purpose::States } else { Purpose::Words }
}

impl Space {
    pub fn new(
        plan: &Plan,
        gates: &Gates,
        rows: usize,
        shares_weights: bool,
        purpose: Purpose,
    ) -> Result<Self> {
        let (fused, real, words) =
            (&*gates.fused, plan.precision.dtype().real().size(), gates.readout.value_count());
        let (is_backward, shared_gates) =
            (purpose.is_backward(), fused.gate_ends[usize::from(shares_weights)]);
        let schedule = (!gates.has_closed_form())
            .then(|| tables::schedule(gates, plan.precision, purpose))
            .transpose()?;
        let schedule: Option<&Schedule> = schedule.as_deref();
        let (state, gives_states) = (
            schedule.map_or(0, |_| plan.state_bytes() >> u32::from(gates.is_packed())),
            matches!(*gates.readout, Readout::States),
        );
        let is_whole = fused.held_qubits() <= tables::geometry(gates, plan.precision).tile_bits;
        let moves_start = schedule
            .is_some_and(|own| is_backward || !is_whole && own.given_columns != own.passes[0].columns);
        let holds_states = is_backward
            || (!gives_states && (!gates.readout.has_only_words() || !is_whole || fused.given.is_some()));
        let most_sums =
            schedule.and_then(|own| own.passes.iter().map(|pass| pass.sums.len()).max()).unwrap_or(0);
        let (sums, parts) = match (&*gates.readout, schedule) {
            (_, None) => (words.max(4 * fused.qubits as usize), 0),
            (Readout::Reduced { bits, .. }, _) if !is_backward => {
                match reduced_part_bits(fused, bits.len()) {
                    0 => (0, 0),
                    part_bits => (0, plan.result_bytes() << part_bits),
                }
            }
            (_, Some(own)) => (
                own.sum_count as usize,
                if part_bits(fused) == 0 { 0 } else { (most_sums * real) << part_bits(fused) },
            ),
        };
        // An operator's value is summed in parts too, which have 256 threads each, and up to 32 of them for an amplitude.
        let operators = gates.readout.operators();
        let parts = parts.max(if operators.is_empty() { 0 } else { real << fused.qubits.saturating_sub(3) });
        let backward = |bytes: usize| if is_backward { bytes } else { 0 };
        let (nodes, matrix) =
            (fused.expressions.nodes.len(), 4 * tables::amplitude_bytes(gates, plan.precision));
        let pure =
            if gates.is_mixed() && fused.given.is_some() { (2 * real) << fused.given_qubits() } else { 0 };
        let row_bytes = [
            (fused.gate_count() - shared_gates) as usize * matrix,
            nodes * 8,
            real,
            (fused.entry_count() - fused.gate_count()) as usize * real,
            sums * real,
            backward((fused.factors.len() + nodes) * 8),
            backward(words * real),
            backward(fused.expressions.read_weights.len() * real),
            parts,
            if holds_states { state * schedule.map_or(0, |own| own.slots) } else { 0 },
            backward(state),
            if operators.iter().any(|own| own.inner.is_some()) { state } else { 0 },
            pure,
            backward(pure),
            if fused.given.is_some() && moves_start { state } else { 0 },
        ];
        let (tables, all) = (
            row_bytes[..if is_whole && parts <= state { 9 } else { 8 }].iter().sum::<usize>(),
            row_bytes.iter().sum::<usize>(),
        );
        let wanted = (TABLE_BYTES / tables).max(BUSY_AMPLITUDES >> fused.held_qubits());
        let mut table_bytes = [0; 2];
        let has_many = rows >= TABLED_ROWS && rows.saturating_mul(1 << fused.qubits) >= BUSY_AMPLITUDES / 4;
        if has_many && schedule.is_some() && (shares_weights || gates.is_mixed()) {
            let purposes: &[_] = if is_backward { &[Purpose::States, purpose] } else { &[purpose] };
            for (bytes, &purpose) in table_bytes.iter_mut().zip(purposes) {
                let count = tables::tabled(&*tables::schedule(gates, plan.precision, purpose)?).count();
                *bytes = count * tables::table_bytes(gates, plan.precision);
            }
        }
        let room = BYTES[usize::from(is_backward || !gives_states)] - table_bytes.iter().sum::<usize>();
        let most = wanted.min(room / all).max(1);
        let rows = rows.div_ceil(rows.div_ceil(most));
        let mut bytes = shared_gates as usize * matrix;
        let [
            _,
            values,
            scales,
            turns,
            sums,
            adjoints,
            word_gradients,
            by_weights,
            parts,
            states,
            gradients,
            projected,
            amplitudes,
            amplitude_gradients,
            given,
        ] = row_bytes.map(|own| {
            let start = bytes;
            bytes = (bytes + rows * own).next_multiple_of(ALIGNMENT);
            start
        });
        let given = (bytes > given).then_some(given);
        let factor_tables = table_bytes.map(|own| {
            bytes += own;
            (own > 0).then_some(bytes - own)
        });
        Ok(Self {
            rows,
            bytes,
            matrices: 0,
            values,
            scales,
            turns,
            sums,
            adjoints,
            word_gradients,
            by_weights,
            parts,
            states,
            gradients,
            projected,
            amplitudes: [amplitudes, amplitude_gradients],
            slot_bytes: rows * state,
            given,
            factor_tables,
        })
    }
}

/// The working space of a call. For a backward pass, `by_rows` tells whether the rows get a gradient.
pub(crate) fn working_bytes(
    plan: &Plan,
    gates: &Gates,
    rows: usize,
    shares_weights: bool,
    by_rows: Option<bool>,
) -> Result<usize> {
    let purpose = by_rows.map_or_else(|| forward_purpose(gates), Purpose::backward);
    Space::new(plan, gates, rows, shares_weights, purpose).map(|space| space.bytes)
}
