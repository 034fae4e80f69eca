//! Conversion of runs of values, which may be unaligned, between dtypes.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::dtype::Dtype;
use super::simd::vectorised;

#[inline(always)]
fn map<A: Pod, B: Pod>(from: &[u8], to: &mut [u8], mut change: impl FnMut(A) -> B) {
    for (from, to) in from.chunks_exact(size_of::<A>()).zip(to.chunks_exact_mut(size_of::<B>())) {
        to.copy_from_slice(bytes_of(&change(pod_read_unaligned(from))));
    }
}

#[inline(always)]
fn widen<B: Pod>(dtype: Dtype, from: &[u8], to: &mut [u8], finish: impl Fn(f64) -> B) {
    #[inline(always)]
    fn via<A: Pod + AsPrimitive<f64>, B: Pod>(from: &[u8], to: &mut [u8], finish: impl Fn(f64) -> B) {
        map(from, to, |value: A| finish(value.as_()));
    }
    match dtype {
        Dtype::Bool => map(from, to, |value: u8| finish(f64::from(u8::from(value != 0)))),
        Dtype::U8 => via::<u8, B>(from, to, finish),
        Dtype::I8 => via::<i8, B>(from, to, finish),
        Dtype::U16 => via::<u16, B>(from, to, finish),
        Dtype::I16 => via::<i16, B>(from, to, finish),
        Dtype::F16 => map(from, to, |value: f16| finish(value.to_f32().into())),
        Dtype::BF16 => map(from, to, |value: bf16| finish(value.to_f32().into())),
        Dtype::F32 | Dtype::C64 => via::<f32, B>(from, to, finish),
        Dtype::U32 => via::<u32, B>(from, to, finish),
        Dtype::I32 => via::<i32, B>(from, to, finish),
        Dtype::U64 => via::<u64, B>(from, to, finish),
        Dtype::I64 => via::<i64, B>(from, to, finish),
        Dtype::F64 | Dtype::C128 => via::<f64, B>(from, to, finish),
    }
}

/// Converts `from` into `to`, whose dtype is the same or one of the four float types.
///
/// Returns false if a double was narrowed that a float cannot hold to its full precision.
pub(crate) fn convert(from_dtype: Dtype, from: &[u8], to_dtype: Dtype, to: &mut [u8]) -> bool {
    vectorised!(convert_values(from_dtype, from, to_dtype, to))
}

#[inline(always)]
fn convert_values(from_dtype: Dtype, from: &[u8], to_dtype: Dtype, to: &mut [u8]) -> bool {
    let mut in_range = true;
    match (from_dtype, to_dtype) {
        _ if from_dtype == to_dtype => to.copy_from_slice(from),
        (Dtype::F64, Dtype::F32) | (Dtype::C128, Dtype::C64) => map(from, to, |value: f64| {
            let narrow = value as f32;
            in_range &= (narrow.abs() <= f32::MAX) & ((narrow.abs() >= f32::MIN_POSITIVE) | (value == 0.0));
            narrow
        }),
        (_, Dtype::F32) => widen(from_dtype, from, to, |value| value as f32),
        (_, Dtype::F64) | (Dtype::C64, Dtype::C128) => widen(from_dtype, from, to, |value| value),
        _ => unreachable!("no conversion from {from_dtype:?} to {to_dtype:?}"),
    }
    in_range
}

/// Reverses the byte order of each value.
pub(crate) fn swap_bytes(dtype: Dtype, values: &mut [u8]) {
    match dtype.real().size() {
        2 => values.as_chunks_mut::<2>().0.iter_mut().for_each(|value| value.reverse()),
        4 => values.as_chunks_mut::<4>().0.iter_mut().for_each(|value| value.reverse()),
        8 => values.as_chunks_mut::<8>().0.iter_mut().for_each(|value| value.reverse()),
        _ => {}
    }
}

/// Evaluates `$body` with the constant `$size` set to the size of a dtype, so that values move as arrays.
macro_rules! with_size {
    ($bytes:expr, $size:ident => $body:expr) => {
        match $bytes {
            1 => {
                const $size: usize = 1;
                $body
            }
            2 => {
                const $size: usize = 2;
                $body
            }
            4 => {
                const $size: usize = 4;
                $body
            }
            8 => {
                const $size: usize = 8;
                $body
            }
            _ => {
                const $size: usize = 16;
                $body
            }
        }
    };
}
pub(crate) use with_size;

#[cfg(test)]
mod tests {
    use super::*;

    fn narrows(value: f64) -> bool {
        convert(Dtype::F64, bytes_of(&value), Dtype::F32, &mut [0; 4])
    }

    #[test]
    fn narrowing_tells_when_a_value_leaves_the_range() {
        assert!([0.0, -0.0, 1.0, -3e38, 2e-38].into_iter().all(narrows));
        assert!(![3e200, -4e38, 1e-39, 3e-200].into_iter().any(narrows));
    }
}
