//! Handlers that XLA calls directly, with no Python in between. A compiled step holds a circuit's text, so it can be
//! cached on disk or exported, and run by another process.
//!
//! A call has the attributes `circuit`, `qubits` (0 where the circuit has its own count) and `present`. The
//! bits of that tell which of the rows, the weights, the result, its gradient, the gradients of the rows and of the
//! weights, working space and a read-out's states are among the operands and then the results. An array without values
//! is left out. The states are words whose contents are the core's own, and its backward pass takes them for the result.

mod abi;
mod frame;

use std::ffi::c_void;
use std::sync::Arc;

pub use self::abi::CallFrame;
use self::frame::Frame;
use crate::backend::{Allocator, Backward};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::{Error, Result};
use crate::base::sync::BriefMutex;
use crate::circuit::Circuit;
use crate::engine::Engine;
use crate::engine::request::Request;
use crate::io::data::Data;
use crate::memory::array::{Array, Device};
use crate::program::Program;

/// So many programs are kept, as long as their texts have no more than so many bytes.
const KEPT: (usize, usize) = (256, 64 << 20);

/// The program of a text. The least recently used makes room.
fn program(text: &[u8]) -> Result<Arc<Program>> {
    type Loaded = (Box<[u8]>, Arc<Program>);
    static PROGRAMS: BriefMutex<Vec<Loaded>> = BriefMutex::new(Vec::new());
    let mut programs = PROGRAMS.lock();
    if let Some(place) = programs.iter().position(|(own, _)| **own == *text) {
        programs[..=place].rotate_right(1);
        return Ok(programs[0].1.clone());
    }
    drop(programs);
    let made = Arc::new(Circuit::parse(&String::from_utf8_lossy(text))?.compile(None)?);
    let (mut programs, mut bytes) = (PROGRAMS.lock(), 0);
    programs.insert(0, (text.into(), made.clone()));
    let is_kept = |(own, _): &&Loaded| {
        bytes += own.len();
        bytes <= KEPT.1
    };
    let count = programs.iter().take(KEPT.0).take_while(is_kept).count().max(1);
    let evicted = programs.split_off(count);
    drop(programs);
    drop(evicted);
    Ok(made)
}

fn engine(like: &Array, precision: Precision) -> Result<Engine> {
    Engine::shared(
        if let Device::Cuda(ordinal) = like.place().device { Some(ordinal) } else { None },
        precision,
    )
}

fn run(frame: &Frame) -> Result<()> {
    let missing = || Error::invalid("XLA's call lacks an array");
    let [rows, weights, result, gradient, by_rows, by_weights, space, kept] =
        frame.arrays(frame.number("present")?)?;
    let like = gradient.as_ref().or(result.as_ref()).ok_or_else(missing)?;
    let input = rows.map_or_else(|| frame.without_values(like.rows(), like.dtype().real()), Ok)?;
    let precision = if like.dtype().real() == Dtype::F64 { Precision::F64 } else { Precision::F32 };
    let (engine, qubits) = (engine(like, precision)?, frame.number("qubits")? as u32);
    let allocate = space.map(|space| move |_| Ok(space.clone()));
    let (kept, result) = match result {
        Some(own) if own.dtype() == Dtype::U32 => (Some(own), None),
        _ => (kept, result),
    };
    let request = Request {
        states: kept.map(|own| frame.joined(&own, precision.dtype())).transpose()?,
        allocator: allocate.as_ref().map(|own| own as Allocator),
        qubits: (qubits > 0).then_some(qubits),
        weights,
        validate: false,
        never_waits: true,
        ..Request::new(program(frame.text("circuit")?)?)
    };
    match gradient {
        None => engine.encode_batch(Data::Array(input), &Request { out: result, ..request }).map(drop),
        Some(result_gradient) => engine.backward(
            Backward { input, states: result, result_gradient, out: by_rows, weights_out: by_weights },
            &request,
        ),
    }
}

/// The arrays are the rows, the weights, a seed for each row in two words, and the result. Whole numbers are two words each
/// too, since JAX may lack 64 bits. So the attribute `double` tells the precision.
fn draw(frame: &Frame) -> Result<()> {
    let [rows, weights, seeds, Some(out)] = frame.arrays(frame.number("present")?)? else {
        return Err(Error::invalid("XLA's call lacks an array"));
    };
    let precision = if frame.number("double")? == 1 { Precision::F64 } else { Precision::F32 };
    let input = rows.map_or_else(|| frame.without_values(out.rows(), precision.dtype().real()), Ok)?;
    let engine = engine(&out, precision)?;
    let request = Request {
        out: Some(if out.dtype() == Dtype::U32 { frame.joined(&out, Dtype::I64)? } else { out }),
        weights,
        seeds,
        validate: false,
        never_waits: true,
        ..Request::new(program(frame.text("circuit")?)?)
    };
    engine.encode_batch(Data::Array(input), &request).map(drop)
}

/// A read-out with shots.
///
/// # Safety
/// As for [`handler`].
pub unsafe extern "C" fn drawing_handler<const ON_GPU: bool>(frame: *mut CallFrame) -> *mut c_void {
    // SAFETY: XLA gives a whole frame, which lasts for the call.
    unsafe { Frame::handle(&*frame, ON_GPU, false, draw) }
}

/// The forward pass or, with the result's gradient, the backward pass. With `IS_REPLAYED`, XLA may record the call in
/// a CUDA graph, so it must give the working space of [`gpu_space`](crate::gpu_space).
///
/// # Safety
/// It must be called by XLA, for buffers on a GPU or on the host as `ON_GPU` says.
pub unsafe extern "C" fn handler<const ON_GPU: bool, const IS_REPLAYED: bool>(
    frame: *mut CallFrame,
) -> *mut c_void {
    // SAFETY: XLA gives a whole frame, which lasts for the call.
    unsafe { Frame::handle(&*frame, ON_GPU, IS_REPLAYED, run) }
}
