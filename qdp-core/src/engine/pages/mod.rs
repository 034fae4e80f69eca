//! Slices of states that need never be whole.

mod amplitudes;

use std::sync::Arc;

use self::amplitudes::Amplitudes;
use super::Engine;
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;
use crate::base::workers::Interrupt;
use crate::io::input::{Input, load};
use crate::memory::state::State;
use crate::program::family::Family;
use crate::program::plan::Plan;

/// Stored rows up to this size are read once, and not for each page.
const KEPT_BYTES: usize = 64 << 20;

enum Rows {
    /// The back end makes a page from whole rows. They are checked along with the first page.
    Features {
        input: Input,
        checked: bool,
    },
    Amplitudes(Arc<Mutex<Amplitudes>>),
}

/// Makes any page of the states of some rows.
pub struct Pages {
    engine: Engine,
    plan: Plan,
    samples: usize,
    rows: Rows,
}

impl Pages {
    pub(crate) fn start(
        engine: Engine,
        mut input: Input,
        plan: &Plan,
        page_qubits: u32,
        interrupt: Interrupt,
    ) -> Result<Self> {
        if plan.family.signature().is_some() {
            return Err(Error::invalid(
                "a circuit's gates may mix every amplitude into each page; use encode() or measure()",
            ));
        }
        let qubits = plan.qubits;
        if !(1..=qubits).contains(&page_qubits) {
            return Err(Error::invalid(format_args!(
                "page_qubits must be from 1 to the {qubits} qubits of the state, not {page_qubits}"
            )));
        }
        let plan = plan.page(page_qubits, 0);
        if plan.is_paged() && matches!(&plan.family, Family::Layers(layers) if layers.repeats > 1) {
            return Err(Error::invalid(
                "with several repeats, a Hadamard transform between them mixes every amplitude into each page, so a \
                 page needs the whole state; use one repeat, or encode()",
            ));
        }
        let samples = engine.count(&mut input, &plan, interrupt)?;
        engine.check_room(samples, &plan)?;
        let workers = engine.workers();
        if let Input::Source(source) = &mut input
            && (source.is_forward_only() || samples.saturating_mul(source.layout().row_bytes()) <= KEPT_BYTES)
        {
            let dtype = source.layout().dtype;
            let kept = load(&mut **source, std::slice::from_ref(&(0..samples)), dtype, &workers, interrupt)?;
            input = Input::Array(kept);
        }
        let rows = match &plan.family {
            Family::Normalise(family) => {
                let measured = workers.run(usize::MAX, interrupt, |cancel| {
                    Amplitudes::measure(input, &plan, family, samples, cancel)
                })?;
                Rows::Amplitudes(Arc::new(Mutex::new(measured)))
            }
            _ => Rows::Features { input, checked: false },
        };
        Ok(Self { engine, plan, samples, rows })
    }

    /// The pages in a state.
    pub fn count(&self) -> usize {
        1 << (self.plan.qubits - self.plan.page_qubits)
    }

    pub fn page(&mut self, number: usize, interrupt: Interrupt) -> Result<State> {
        if number >= self.count() {
            return Err(Error::invalid(format_args!(
                "the pages are 0 to {}, so there is no page {number}",
                self.count() - 1
            )));
        }
        let plan = self.plan.page(self.plan.page_qubits, number << self.plan.page_qubits);
        match &mut self.rows {
            Rows::Features { input, checked } => {
                let page = self.engine.run(input, &plan, 0..self.samples, !*checked, interrupt)?;
                *checked = true;
                Ok(page)
            }
            Rows::Amplitudes(amplitudes) => {
                let (mut input, copying) = amplitudes::page(amplitudes, &plan);
                let rows = input.rows(usize::MAX)?;
                let page = self.engine.run(&mut input, &copying, 0..rows, false, interrupt)?;
                Ok(page.reshaped([self.samples, plan.amplitudes()]))
            }
        }
    }
}
