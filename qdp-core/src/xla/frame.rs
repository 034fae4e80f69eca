//! One call from XLA, as arrays and attributes.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::abi::{self, Buffer, Bytes, CallFrame, Function, Header, NewError, Question, Scalar};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, ErrorKind, Result, catch_panic};
use crate::driver::stream::Stream;
use crate::memory::array::{Array, Device, Place, row_major};

/// XLA's codes of errors.
const INVALID_ARGUMENT: c_int = 3;
const RESOURCE_EXHAUSTED: c_int = 8;

/// Its arrays must not outlive it.
pub(super) struct Frame<'a> {
    call: &'a CallFrame,
    place: Place,
}

/// # Safety
/// Unless `count` is zero, there must be so many items at `start`, for `'a`.
unsafe fn slice<'a, T>(start: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the caller vouches for them.
        Ok(count @ 1..) => unsafe { std::slice::from_raw_parts(start, count) },
        _ => &[],
    }
}

fn dtype(code: c_int) -> Result<Dtype> {
    use Dtype::*;
    let known = [(4, I32), (5, I64), (8, U32), (9, U64), (11, F32), (12, F64), (15, C64), (18, C128)];
    let found = known.into_iter().find(|(own, _)| *own == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| Dtype::refuse(format!("XLA's type {code}")))
}

impl<'a> Frame<'a> {
    /// Answers XLA's first question, about the handler itself, or calls `run`. It gives null or an error of XLA's.
    ///
    /// # Safety
    /// The frame must be XLA's, with buffers on a GPU or on the host as `on_gpu` says.
    pub unsafe fn handle(
        call: &'a CallFrame,
        on_gpu: bool,
        is_replayed: bool,
        run: fn(&Frame) -> Result<()>,
    ) -> *mut c_void {
        let extension = call.header.extension;
        // SAFETY: the frame's pointers are null or valid, and its functions take what `abi` says.
        unsafe {
            if !extension.is_null() && (*extension).kind == abi::METADATA_EXTENSION {
                let metadata = &mut *(*extension).metadata;
                metadata.version =
                    abi::Version { header: Header::of::<abi::Version>(), numbers: abi::VERSION };
                metadata.traits = if is_replayed { abi::COMMAND_BUFFER_COMPATIBLE } else { 0 };
                return null_mut();
            }
            let (api, mut place) = (&*call.api, Place::HOST);
            if on_gpu {
                let (stream, ordinal) =
                    match (ask(call, api.stream, null_mut()), ask(call, api.device_ordinal, 0)) {
                        (Ok(stream), Ok(ordinal)) => (stream as usize, ordinal as u32),
                        (Err(error), _) | (_, Err(error)) => return error,
                    };
                place = Place { device: Device::Cuda(ordinal), stream: Some(Stream::from_raw(stream)) };
            }
            let Err(error) = catch_panic(|| run(&Frame { call, place })) else { return null_mut() };
            let code = if matches!(error.kind, ErrorKind::OutOfMemory) {
                RESOURCE_EXHAUSTED
            } else {
                INVALID_ARGUMENT
            };
            let message = CString::new(error.message.replace('\0', " ")).expect("it has no zero");
            (api.new_error)(&mut NewError {
                header: Header::of::<NewError>(),
                message: message.as_ptr(),
                code,
            })
        }
    }

    fn attribute<T>(&self, name: &str, kind: c_int) -> Result<&'a T> {
        let all = &self.call.attributes;
        // SAFETY: there are so many names, kinds and items, and an item of this kind is a `T`.
        unsafe {
            let is_named = |own: &*const Bytes| slice((**own).start, (**own).len) == name.as_bytes();
            let place = slice(all.names, all.count).iter().position(is_named);
            let place = place.filter(|&place| *all.kinds.add(place) == kind);
            place.map(|place| &*(*all.items.add(place)).cast::<T>())
        }
        .ok_or_else(|| Error::invalid(format_args!("XLA's call lacks the attribute {name}")))
    }

    pub fn text(&self, name: &str) -> Result<&'a [u8]> {
        // SAFETY: a string has so many bytes.
        self.attribute::<Bytes>(name, abi::STRING_ATTRIBUTE)
            .map(|text| unsafe { slice(text.start, text.len) })
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        match self.attribute::<Scalar>(name, abi::SCALAR_ATTRIBUTE)? {
            // SAFETY: the value has the scalar's type.
            &Scalar { dtype: abi::INT64, value } => Ok(unsafe { value.cast::<i64>().read_unaligned() }),
            _ => Err(Error::invalid(format_args!("the attribute {name} of XLA's call is no int64"))),
        }
    }

    fn array(&self, buffer: &Buffer, is_result: bool) -> Result<Array> {
        let dtype = dtype(buffer.dtype)?;
        // SAFETY: a buffer is row-major, and only this call writes to a result.
        unsafe {
            let shape: Vec<_> =
                slice(buffer.dims, buffer.rank).iter().map(|&length| length as usize).collect();
            Array::from_raw(buffer.data as usize, dtype, row_major(&shape, dtype), self.place, Arc::new(()))
                .map(|array| array.with_writable(is_result))
        }
    }

    /// The operands and then the results, at the places whose bits `present` has.
    pub fn arrays<const N: usize>(&self, present: i64) -> Result<[Option<Array>; N]> {
        let (operands, results) = (&self.call.operands, &self.call.results);
        let mut buffers = [(operands, false), (results, true)].into_iter().flat_map(|(list, is_result)| {
            // SAFETY: the list has so many buffers.
            unsafe { slice(list.items, list.count).iter().map(move |&buffer| (&*buffer, is_result)) }
        });
        let mut arrays = [const { None }; N];
        for (_, array) in arrays.iter_mut().enumerate().filter(|(place, _)| present >> place & 1 == 1) {
            *array = buffers.next().map(|(buffer, is_result)| self.array(buffer, is_result)).transpose()?;
        }
        Ok(arrays)
    }

    /// The same buffer, whose rows are words, as wider values. Only a forward pass, whose result it is, writes to it.
    pub fn joined(&self, words: &Array, dtype: Dtype) -> Result<Array> {
        let shape = [words.rows(), words.width() * words.dtype().size() / dtype.size()];
        // SAFETY: it has no more bytes than the buffer.
        unsafe {
            Array::from_raw(words.address(), dtype, row_major(&shape, dtype), self.place, Arc::new(()))
                .map(|array| array.with_writable(true))
        }
    }

    /// The rows of a circuit that has no features.
    pub fn without_values(&self, rows: usize, dtype: Dtype) -> Result<Array> {
        // SAFETY: it has no element.
        unsafe {
            Array::from_raw(align_of::<u128>(), dtype, row_major(&[rows, 0], dtype), self.place, Arc::new(()))
        }
    }
}

/// # Safety
/// The function must be of the frame's table.
unsafe fn ask<T>(call: &CallFrame, function: Function<Question<T>>, answer: T) -> Result<T, *mut c_void> {
    let mut question = Question { header: Header::of::<Question<T>>(), context: call.context, answer };
    // SAFETY: it writes only the answer.
    let error = unsafe { function(&mut question) };
    if error.is_null() { Ok(question.answer) } else { Err(error) }
}
