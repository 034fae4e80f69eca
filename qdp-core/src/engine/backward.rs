//! The engine's backward pass.

use super::Engine;
use super::request::Request;
use crate::backend::{Backward, Task};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::trace;
use crate::memory::array::Array;
use crate::program::family::Family;
use crate::program::plan::Plan;

impl Engine {
    /// Writes the gradients of the input and the weights, given that of the result. Of `request`, the selection,
    /// `out` and `validate` are not used. Values are not checked again.
    pub fn backward(&self, arrays: Backward, request: &Request) -> Result<()> {
        let _stage = trace::stage("backward");
        let (input, weights) = (&arrays.input, request.weights.as_ref());
        let [rows @ 1..=usize::MAX, width] = input.shape()[..] else { return Err(Error::no_rows()) };
        let program = &*request.program;
        if program.map.is_some() || matches!(program.family, Family::OneHot { .. } | Family::Draws(_)) {
            return Err(Error::invalid(format_args!(
                "this {} encoding cannot be differentiated",
                program.name
            )));
        }
        let plan = Plan::new(program, request.qubits, width, input.dtype(), self.precision)?;
        self.check_weights(weights, &plan, rows, self.backend.device())?;
        let real = self.precision.dtype().real();
        let is = |array: &Array, dtype: Dtype, shape: &[usize]| {
            (array.dtype(), array.place().device) == (dtype, self.backend.device())
                && array.shape() == shape
                && array.is_dense()
                && array.address().is_multiple_of(dtype.size())
        };
        let is_result = |array: &Array| is(array, plan.result_dtype(), &[rows, plan.result_width()]);
        let is_input = |array: &Array| is(array, input.dtype(), &[rows, width]);
        let is_float = matches!(input.dtype().real(), Dtype::F32 | Dtype::F64);
        let fit = (input.dtype().real() == real || is_float && arrays.out.is_none())
            && is_input(input)
            && is_result(&arrays.result_gradient)
            && arrays.states.as_ref().map_or(!program.backward_needs_states(), is_result)
            && arrays.out.as_ref().map_or(program.has_gates(), |out| out.writable() && is_input(out))
            && arrays
                .weights_out
                .as_ref()
                .is_none_or(|out| out.writable() && weights.is_some_and(|own| is(out, real, &own.shape())));
        if !fit {
            return Err(Error::invalid(
                "a backward pass takes dense arrays of the forward pass's shapes, precision and device",
            ));
        }
        let Request { interrupt, allocator, .. } = *request;
        let task = Task {
            plan: &plan,
            rows: 0..rows,
            validate: false,
            never_waits: true,
            workers: &self.workers,
            interrupt,
            weights,
            allocator,
            states: self.checked_states(request.states.as_ref(), &plan, rows)?,
            seeds: None,
        };
        self.backend.backward(&task, arrays)
    }
}
