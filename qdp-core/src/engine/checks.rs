//! Checks of the arrays that a call is given besides its data. Back ends trust what passes.

use super::Engine;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::io::input::Input;
use crate::memory::array::{Array, Device};
use crate::program::family::Family;
use crate::program::gates::readout::Readout;
use crate::program::plan::Plan;

impl Engine {
    pub(super) fn check_out(&self, out: &Array, input: &Input, plan: &Plan, rows: usize) -> Result<()> {
        let (shape, dtype, device) =
            ([rows, plan.result_width()], plan.result_dtype(), self.backend.device());
        if out.place().device != device {
            return Err(Error::device(format_args!(
                "out is on {}, but the result is on {device}",
                out.place().device
            )));
        }
        if out.dtype() != dtype || out.shape() != shape {
            return Err(Error::invalid(format_args!(
                "out must be {} of shape {shape:?}, but is {} of shape {:?}",
                dtype.name(),
                out.dtype().name(),
                out.shape()
            )));
        }
        let alignment = if device == Device::Cpu { dtype.real().size() } else { dtype.size() };
        let overlaps =
            |data: &Array| data.span().start < out.span().end && out.span().start < data.span().end;
        let problem = match input {
            _ if !out.writable() => "is read-only; give a writable tensor",
            _ if !out.is_dense() || !out.address().is_multiple_of(alignment) => {
                "must be contiguous, row-major, aligned and in native byte order"
            }
            Input::Array(data) if overlaps(data) => "shares memory with the data; give it memory of its own",
            _ => return Ok(()),
        };
        Err(Error::invalid(format_args!("out {problem}")))
    }

    pub(super) fn checked_states<'a>(
        &self,
        states: Option<&'a Array>,
        plan: &Plan,
        rows: usize,
    ) -> Result<Option<&'a Array>> {
        let (device, dtype) = (self.backend.device(), self.precision.dtype());
        let fits = |own: &Array| {
            matches!(&plan.family, Family::Gates(gates) if !matches!(*gates.readout, Readout::States))
                && (own.place().device, own.dtype()) == (device, dtype)
                && own.shape() == [rows, plan.amplitudes()]
                && (own.writable() && own.is_dense() && own.address().is_multiple_of(dtype.size()))
        };
        match states.is_none_or(fits) {
            // Whoever calls need not know whether the states are ever whole.
            _ if matches!(plan.family, Family::Parts(_)) => Ok(None),
            true => Ok(states),
            false => Err(Error::invalid("only a read-out keeps its states, in a dense array of their shape")),
        }
    }

    pub(super) fn checked_seeds<'a>(
        &self,
        seeds: Option<&'a Array>,
        rows: usize,
    ) -> Result<Option<&'a Array>> {
        let fits = |own: &Array| {
            own.place().device == self.backend.device()
                && own.is_dense()
                && own.address().is_multiple_of(8)
                && own.span().len() == 8 * rows
        };
        match seeds.is_none_or(fits) {
            true => Ok(seeds),
            false => Err(Error::invalid(
                "seeds must be a dense array of 64 bits for each row, on the engine's device",
            )),
        }
    }

    /// `input` is the device of the rows.
    pub(super) fn check_weights(
        &self,
        weights: Option<&Array>,
        plan: &Plan,
        rows: usize,
        input: Device,
    ) -> Result<()> {
        let count = plan.family.signature().map_or(0, |own| own.weights);
        let Some(weights) = weights else {
            return if plan.bound.weights.is_some() || count == 0 {
                Ok(())
            } else {
                Err(Error::invalid(format_args!(
                    "the circuit has {count} weights with no values; give circuit.bind(weights)"
                )))
            };
        };
        if weights.shape() != [count] && weights.shape() != [rows, count] {
            return Err(Error::invalid(format_args!(
                "weights must have the shape [{count}] or [{rows}, {count}], not {:?}",
                weights.shape()
            )));
        }
        let is_plain = matches!(weights.dtype(), Dtype::F32 | Dtype::F64)
            && weights.is_dense()
            && weights.address().is_multiple_of(weights.dtype().size());
        match is_plain && [Device::Cpu, input].contains(&weights.place().device) {
            true => Ok(()),
            false => Err(Error::invalid(
                "weights must be contiguous floats, on the host or on the device of the rows",
            )),
        }
    }
}
