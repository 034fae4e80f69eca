//! The CPU back end. Its loops are compiled for several vector widths, chosen at run time. Only `gates` and
//! `gram` fuse multiply-adds, so the others give the same bits at every width.

mod draws;
mod gates;
mod gradient;
pub(crate) mod gram;
mod hadamard;
mod lanes;
mod layers;
pub(crate) mod normalise;
mod one_hot;
mod parts;
mod phase;
mod product;
mod real;
mod rows;
mod sites;
mod small;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::{cast_slice, cast_slice_mut, try_cast_slice_mut};

use self::gates::Circuit;
use self::gates::angles::{GivenWeights, Weights};
use self::real::Real;
use self::rows::Rows;
use super::{Backend, Backward, COPIES_BYTES, Features, Gram, Job, Task, host_array};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::{Error, Result};
use crate::base::trace;
use crate::base::workers::{Interrupt, Workers};
use crate::memory::array::{Array, Device, Place};
use crate::memory::host::{HostMemory, Scratch};
use crate::memory::pool::{MemoryStats, Pool};
use crate::memory::staging::{HostStaging, Staging};
use crate::memory::state::State;
use crate::program::family::Family;
use crate::program::gates::Gates;
use crate::program::plan::Plan;

pub(crate) struct Cpu {
    pool: Arc<Pool<HostMemory>>,
    copies: Arc<Pool<HostMemory>>,
}

impl Cpu {
    pub fn new(cache_limit: Option<usize>) -> Self {
        Self { pool: Pool::new(HostMemory, cache_limit), copies: Pool::new(HostMemory, Some(COPIES_BYTES)) }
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
        self.copies.empty();
    }

    fn check_room(&self, bytes: u128) -> Result<()> {
        self.pool.check_room(bytes)
    }

    fn check_tensor_cores(&self) -> Result<()> {
        Err(Error::device("a CPU has no tensor cores; use encode_batch, or backend=\"cuda\""))
    }

    fn room_for_copy(&self, shape: [usize; 2], dtype: Dtype) -> Result<Array> {
        host_array(&self.copies, shape, dtype)
    }

    fn start<'a>(&'a self, task: &'a Task, _: Place, out: Option<Array>) -> Result<Box<dyn Job + 'a>> {
        let out = match out {
            Some(out) => out,
            None => task.allocate(&self.pool, Device::Cpu)?.0,
        };
        Ok(Box::new(CpuJob { pool: &self.pool, task, out, staged: None }))
    }

    fn fidelities(&self, gram: &Gram, workers: &Workers, interrupt: Interrupt) -> Result<bool> {
        let run = if gram.out.dtype() == Dtype::F32 { gram::run::<f32> } else { gram::run::<f64> };
        let bond = if let Features::Sites { bond } = gram.features { bond } else { 1 };
        let work = (gram.out.rows() * gram.out.width()).saturating_mul(4 + gram.left.width() * bond / 4);
        workers.run(work, interrupt, |cancel| run(gram, cancel)).map(|()| true)
    }

    fn backward(&self, task: &Task, mut arrays: Backward) -> Result<()> {
        fn run<T: Real>(
            task: &Task,
            rows: &Rows,
            [given, states]: [&[u8]; 2],
            [out, weights_out]: [&mut [u8]; 2],
        ) -> Result<()> {
            match &task.plan.family {
                Family::Gates(gates) => {
                    let kept = task.states.and_then(Array::bytes).map_or(&[][..], cast_slice);
                    circuit(task, gates, rows, task.rows.len()).backward::<T>(
                        cast_slice(given),
                        kept,
                        floats(out),
                        floats(weights_out),
                    )
                }
                Family::Parts(own) => parts::Call::new(task, rows, own)?.backward::<T>(
                    cast_slice(given),
                    floats(out),
                    floats(weights_out),
                ),
                _ => gradient::run::<T>(rows, given, Some(states).filter(|states| !states.is_empty()), out),
            }
        }

        let [values, given, states] =
            [Some(&arrays.input), Some(&arrays.result_gradient), arrays.states.as_ref()]
                .map(|array| array.map_or(&[][..], |array| array.bytes().expect("the arrays were checked")));
        // SAFETY: whoever made them writable vouched that only this call touches them.
        let outs = [&mut arrays.out, &mut arrays.weights_out]
            .map(|out| out.as_mut().and_then(|out| unsafe { out.bytes_mut() }).unwrap_or_default());
        let run = if task.plan.precision == Precision::F32 { run::<f32> } else { run::<f64> };
        let row_work =
            if task.plan.family.signature().is_some() { work(task.plan) } else { task.plan.state_bytes() };
        task.workers.run(row_work.saturating_mul(4 * task.rows.len()), task.interrupt, |cancel| {
            let rows = Rows {
                plan: task.plan,
                dtype: arrays.input.dtype(),
                values,
                first: 0,
                validate: false,
                marks: &[],
                cancel,
            };
            run(task, &rows, [given, states], outs)
        })
    }
}

/// An empty slice need not be aligned.
fn floats<T: Real>(bytes: &mut [u8]) -> &mut [T] {
    try_cast_slice_mut(bytes).unwrap_or_default()
}

fn circuit<'a>(task: &'a Task, gates: &'a Gates, rows: &'a Rows, count: usize) -> Circuit<'a> {
    Circuit { gates, rows, weights: Weights::new(&gates.fused, GivenWeights::of(task, rows.plan)), count }
}

struct CpuJob<'a> {
    pool: &'a Arc<Pool<HostMemory>>,
    task: &'a Task<'a>,
    out: Array,
    staged: Option<Scratch>,
}

/// About the bytes whose filling takes as long as a row does.
fn work(plan: &Plan) -> usize {
    match &plan.family {
        Family::Layers(layers) => {
            let summed_bits = if layers.closing_transform { plan.qubits - plan.page_qubits } else { 0 };
            (plan.state_bytes() << summed_bits).saturating_mul(2 * layers.repeats as usize)
        }
        Family::Normalise(_) | Family::Product(_) | Family::OneHot { .. } => plan.state_bytes(),
        circuit => circuit_work(circuit),
    }
}

fn circuit_work(family: &Family) -> usize {
    match family {
        Family::Gates(gates) => gates::work(gates),
        Family::Draws(own) => draws::work(own),
        Family::Parts(own) => parts::work(own),
        _ => 0,
    }
}

/// Makes the result of these rows. `kept` takes the states of a read-out, unless it is empty.
fn fill<T: Real>(task: &Task, rows: &Rows, out: &mut [u8], kept: &mut [u8]) -> Result<()> {
    match &rows.plan.family {
        _ if small::takes(rows.plan) => small::encode::<T>(rows, cast_slice_mut(out)),
        Family::Normalise(family) => normalise::encode::<T>(rows, family, cast_slice_mut(out)),
        Family::Product(family) => product::encode::<T>(rows, family, cast_slice_mut(out)),
        Family::OneHot { .. } => one_hot::encode::<T>(rows, cast_slice_mut(out)),
        Family::Layers(family) => layers::encode::<T>(rows, family, cast_slice_mut(out)),
        Family::Gates(gates) => circuit(task, gates, rows, out.len() / rows.plan.result_bytes())
            .forward::<T>(cast_slice_mut(out), floats(kept)),
        Family::Draws(own) => draws::fill::<T>(task, rows, own, out),
        Family::Parts(own) => parts::Call::new(task, rows, own)?.forward::<T>(out),
    }
}

/// Encodes `rows` of the source, whose dense and aligned values start `values`, into their part of `out`.
fn encode(task: &Task, rows: Range<usize>, dtype: Dtype, values: &[u8], out: &mut Array) -> Result<()> {
    let _stage = trace::stage("compute");
    let (plan, validate) = (task.plan, task.validate);
    // SAFETY: the result is new, or else a caller's, who has vouched that only this call touches it.
    let out = unsafe { out.bytes_mut() }.expect("the result is dense and writable");
    let out =
        &mut out[(rows.start - task.rows.start) * plan.result_bytes()..][..rows.len() * plan.result_bytes()];
    let mut kept = task.states.map(|all| all.slice(rows.clone()));
    // SAFETY: as for the result.
    let kept = kept.as_mut().and_then(|own| unsafe { own.bytes_mut() }).unwrap_or_default();
    let values = &values[..rows.len() * plan.width * dtype.size()];
    let mut marks = Vec::new();
    marks.resize_with(if task.never_waits { rows.end } else { 0 }, AtomicBool::default);
    task.workers.run(work(plan).saturating_mul(rows.len()), task.interrupt, |cancel| {
        let rows = Rows { plan, dtype, values, first: rows.start, validate, marks: &marks, cancel };
        match plan.precision {
            Precision::F32 => fill::<f32>(task, &rows, out, kept),
            Precision::F64 => fill::<f64>(task, &rows, out, kept),
        }
    })?;
    for (mark, row) in marks.into_iter().skip(rows.start).zip(out.chunks_mut(plan.result_bytes())) {
        if mark.into_inner() {
            row.fill(u8::MAX); // NaN in either precision.
        }
    }
    Ok(())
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
