//! States on their way through DLPack.

use std::sync::Arc;

use super::Engine;
use super::request::{Request, Settings};
use crate::circuit::encoding::Start;
use crate::io::data::Data;
use crate::memory::array::Array;
use crate::memory::dlpack::abi::{self, Legacy, Managed, Versioned};
use crate::memory::dlpack::export::export;
use crate::memory::dlpack::import::import;
use crate::memory::state::State;
use crate::program::Program;
use crate::program::definition::Definition;

fn encode(engine: &Engine, shape: &[usize]) -> State {
    let values = Array::from_vec(vec![1.0_f64; shape.iter().product()], shape).unwrap();
    let amplitude =
        Program::new(Definition::new("amplitude", Start::Normalise { pad: None, tolerance: None })).unwrap();
    engine.encode(Data::Array(values), &Request::new(Arc::new(amplitude))).unwrap()
}

fn describes_and_deletes<M: Managed>(input: &[usize], expected: [i64; 2]) {
    let engine = Engine::new(&Settings::default()).unwrap();
    let state = encode(&engine, input);
    let exports = [export::<M>(&state, false), export::<M>(&state, false)];
    drop(state);
    for managed in exports {
        assert!(engine.memory_stats().in_use_bytes > 0);
        // SAFETY: the export is live until it is released here.
        unsafe {
            let (tensor, _) = (*managed).contents().unwrap();
            assert_eq!((tensor.ndim, tensor.code, tensor.bits, tensor.device_type), (2, 5, 64, abi::CPU));
            assert_eq!(*tensor.shape.cast::<[i64; 2]>(), expected);
            assert_eq!(*tensor.strides.cast::<[i64; 2]>(), [expected[1], 1]);
            assert_eq!((tensor.data as usize % 256, *tensor.data.cast::<[f32; 2]>()), (0, [0.5, 0.0]));
            M::release(managed);
        }
    }
    assert_eq!(engine.memory_stats().in_use_bytes, 0);
}

#[test]
fn one_sample_is_a_batch_of_one() {
    describes_and_deletes::<Legacy>(&[4], [1, 4]);
    describes_and_deletes::<Versioned>(&[4], [1, 4]);
}

#[test]
fn a_batch_keeps_its_rows() {
    describes_and_deletes::<Legacy>(&[3, 4], [3, 4]);
    describes_and_deletes::<Versioned>(&[3, 4], [3, 4]);
}

#[test]
fn an_import_calls_the_deleter_with_its_last_array() {
    let engine = Engine::new(&Settings::default()).unwrap();
    // SAFETY: the export is valid and has no other owner.
    let array =
        unsafe { import(export::<Versioned>(&encode(&engine, &[3, 4]), false), |_| Ok(None)) }.unwrap();
    let slice = array.slice(1..3);
    drop(array);
    assert!(slice.writable() && slice.shape() == [2, 4] && engine.memory_stats().in_use_bytes > 0);
    drop(slice);
    assert_eq!(engine.memory_stats().in_use_bytes, 0);
}
