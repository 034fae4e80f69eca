//! The CPU back end. Its loops are compiled for several vector widths, chosen at run time, and use no fused
//! multiply-add, so every width gives the same bits.

mod gradient;
mod hadamard;
mod layers;
pub(crate) mod normalise;
mod one_hot;
mod phase;
mod product;
mod real;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use num_complex::Complex;

use self::real::Real;
use self::rows::Rows;
use super::{Backend, Backward, Job, Task};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::{Error, Result};
use crate::base::trace;
use crate::memory::array::{Array, Device, Place};
use crate::memory::host::{HostMemory, Scratch};
use crate::memory::pool::{MemoryStats, Pool};
use crate::memory::staging::{HostStaging, Staging};
use crate::memory::state::State;
use crate::program::family::Family;

pub(crate) struct Cpu {
    pool: Arc<Pool<HostMemory>>,
}

impl Cpu {
    pub fn new(cache_limit: Option<usize>) -> Self {
        Self { pool: Pool::new(HostMemory, cache_limit) }
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl Backend for Cpu {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn stats(&self) -> MemoryStats {
        self.pool.stats()
    }

    fn empty_cache(&self) {
        self.pool.empty();
    }

    fn check_room(&self, bytes: u128) -> Result<()> {
        self.pool.check_room(bytes)
    }

    fn check_tensor_cores(&self) -> Result<()> {
        Err(Error::device("a CPU has no tensor cores; use encode_batch, or backend=\"cuda\""))
    }

    fn start<'a>(&'a self, task: &'a Task, _: Place, out: Option<Array>) -> Result<Box<dyn Job + 'a>> {
        let out = match out {
            Some(out) => out,
            None => task.allocate(&self.pool, Device::Cpu)?.0,
        };
        Ok(Box::new(CpuJob { pool: &self.pool, task, out, staged: None }))
    }

    fn backward(&self, task: &Task, mut arrays: Backward) -> Result<()> {
        let dense = "the arrays were checked";
        let (values, state_gradient) =
            (arrays.input.bytes().expect(dense), arrays.state_gradient.bytes().expect(dense));
        let states = arrays.states.as_ref().and_then(Array::bytes);
        // SAFETY: whoever made `out` writable vouched that only this call touches it.
        let out = unsafe { arrays.out.bytes_mut() }.expect(dense);
        let run =
            if task.plan.precision == Precision::F32 { gradient::run::<f32> } else { gradient::run::<f64> };
        task.workers.run(4 * state_gradient.len(), task.interrupt, |cancel| {
            let rows = Rows {
                plan: task.plan,
                dtype: arrays.input.dtype(),
                values,
                first: 0,
                validate: false,
                cancel,
            };
            run(&rows, state_gradient, states, out)
        })
    }
}

struct CpuJob<'a> {
    pool: &'a Arc<Pool<HostMemory>>,
    task: &'a Task<'a>,
    out: Array,
    staged: Option<Scratch>,
}

/// Encodes `rows` of the source, whose dense and aligned values start `values`, into their part of `out`.
fn encode(task: &Task, rows: Range<usize>, dtype: Dtype, values: &[u8], out: &mut Array) -> Result<()> {
    fn fill<T: Real>(rows: &Rows, out: &mut [Complex<T>]) -> Result<()> {
        match &rows.plan.family {
            Family::Normalise(family) => normalise::encode(rows, family, out),
            Family::Product(family) => product::encode(rows, family, out),
            Family::OneHot { .. } => one_hot::encode(rows, out),
            Family::Layers(family) => layers::encode(rows, family, out),
        }
    }

    let _stage = trace::stage("compute");
    let (plan, validate) = (task.plan, task.validate);
    // SAFETY: the result is new, or else a caller's, who has vouched that only this call touches it.
    let out = unsafe { out.bytes_mut() }.expect("the result is dense and writable");
    let out =
        &mut out[(rows.start - task.rows.start) * plan.state_bytes()..][..rows.len() * plan.state_bytes()];
    let values = &values[..rows.len() * plan.width * dtype.size()];
    let passes = if let Family::Layers(layers) = &plan.family { 2 * layers.repeats as usize } else { 1 };
    let summed = matches!(&plan.family, Family::Layers(layers) if layers.closing_transform);
    let passes = passes << if summed { plan.qubits - plan.page_qubits } else { 0 };
    task.workers.run(out.len().saturating_mul(passes), task.interrupt, |cancel| {
        let rows = Rows { plan, dtype, values, first: rows.start, validate, cancel };
        match plan.precision {
            Precision::F32 => fill::<f32>(&rows, cast_slice_mut(out)),
            Precision::F64 => fill::<f64>(&rows, cast_slice_mut(out)),
        }
    })
}

impl Job for CpuJob<'_> {
    fn encode_in_place(&mut self, input: &Array) -> Result<bool> {
        let (rows, dtype) = (self.task.rows.clone(), input.dtype());
        let usable = dtype == dtype.as_float() && input.address().is_multiple_of(dtype.real().size());
        let Some(values) = input.bytes().filter(|_| usable) else { return Ok(false) };
        let values = &values[rows.start * input.width() * dtype.size()..];
        encode(self.task, rows, dtype, values, &mut self.out).map(|()| true)
    }

    fn staged_dtypes(&self, dtype: Dtype) -> [Dtype; 2] {
        [dtype.as_float(); 2]
    }

    fn stage(&mut self, bytes: usize) -> Result<Box<dyn Staging + '_>> {
        let scratch =
            match self.staged.take().and_then(|mut kept| (kept.bytes().len() >= bytes).then_some(kept)) {
                Some(kept) => kept,
                None => Scratch::take(self.pool, bytes)?,
            };
        Ok(Box::new(HostStaging::new(self.staged.insert(scratch).bytes())))
    }

    fn encode_staged(&mut self, rows: Range<usize>, dtype: Dtype) -> Result<()> {
        encode(
            self.task,
            rows,
            dtype,
            self.staged.as_mut().expect("a chunk was staged").bytes(),
            &mut self.out,
        )
    }

    fn poll(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<State> {
        Ok(State { array: self.out, pending: None })
    }
}
