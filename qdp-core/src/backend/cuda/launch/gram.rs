//! Matrices of fidelities on the GPU. They are queued on the caller's stream.

use qdp_kernels::gram::{self, DEPTH, GramKernel, OVERLAPS_SIDE, POINTS_SIDE, SHORT_WIDTH};
use qdp_kernels::{Kernel, THREADS};

use crate::backend::cuda::Cuda;
use crate::backend::{Features, Gram};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::{Launch, argument};
use crate::driver::stream::Stream;
use crate::memory::array::Array;

/// Blocks for each multiprocessor in one launch, where their sums go through memory.
const ROUNDS: usize = 4;
/// A row is not cut into parts of fewer floats.
const LEAST_PART: usize = 16 * DEPTH;

fn parameters(gram: &Gram) -> gram::Gram {
    let (left, right) = (&gram.left, gram.right.as_ref().unwrap_or(&gram.left));
    let mirror = if gram.right.is_some() { gram.mirror.as_ref() } else { Some(&gram.out) };
    let size = gram.out.dtype().size();
    let width = left.width() * left.dtype().size() / size;
    gram::Gram {
        left: left.address(),
        right: right.address(),
        out: gram.out.address(),
        mirror: mirror.map_or(0, Array::address),
        sums: 0,
        strides: [Some(left), Some(right), Some(&gram.out), mirror]
            .map(|array| array.map_or(0, |array| array.axes()[0].1 / size as isize)),
        width,
        part_width: width,
        parts: 1,
        rows: left.rows() as u32,
        columns: right.rows() as u32,
        is_square: gram.right.is_none().into(),
        first_tile: 0,
    }
}

fn tile_count(gram: &gram::Gram, side: usize) -> usize {
    let [down, across] = [gram.rows, gram.columns].map(|count| (count as usize).div_ceil(side));
    if gram.is_square == 1 { down * (down + 1) / 2 } else { down * across }
}

/// Overlaps need float32, asynchronous copies of 16 bytes, and more shared memory than a desktop GPU has.
fn has_overlaps(cuda: &Cuda, gram: &Gram, own: &gram::Gram) -> Result<bool> {
    let floats = [own.left / 4, own.right / 4, own.width, own.strides[0] as usize, own.strides[1] as usize];
    Ok(gram.out.dtype() == Dtype::F32
        && floats.iter().all(|count| count.is_multiple_of(4))
        && cuda.limits.shared_bytes >= gram::OVERLAPS_SHARED_BYTES
        && cuda.context.function(Kernel::Check)?.architecture >= 80)
}

pub(in crate::backend::cuda) fn run(cuda: &Cuda, gram: &Gram) -> Result<bool> {
    let _scope = cuda.context.enter()?;
    let (stream, own) = (gram.out.place().stream.unwrap_or(Stream::LEGACY), parameters(gram));
    stream.refuse_capture()?;
    let real = if gram.out.dtype() == Dtype::F32 { "f32" } else { "f64" };
    let sum_count = OVERLAPS_SIDE.pow(2) << usize::from(gram.left.dtype().is_complex());
    let launch = |kernel, blocks, shared_bytes, own: &gram::Gram| {
        let launch = Launch { shared_bytes, ..Launch::new(Kernel::Gram { kernel, real }, blocks) };
        // SAFETY: the engine has checked the arrays, whose owner releases them in the stream's order. Each launch
        // below has a block for each part of its tiles, and room for their sums.
        unsafe { cuda.context.launch(&launch, stream, &mut [argument(own), argument(&(sum_count as u32))]) }
    };
    if gram.features == Features::Points {
        launch(GramKernel::Points, tile_count(&own, POINTS_SIDE), 0, &own)?;
    } else if has_overlaps(cuda, gram, &own)? {
        let (products, totals) = match gram.left.dtype().is_complex() {
            true => (GramKernel::Complex, GramKernel::ComplexTotals),
            false => (GramKernel::Real, GramKernel::RealTotals),
        };
        let (tiles, multiprocessors) = (tile_count(&own, OVERLAPS_SIDE), cuda.limits.multiprocessors);
        if own.width <= SHORT_WIDTH {
            launch(products, tiles, gram::OVERLAPS_SHARED_BYTES, &own)?;
        } else {
            let room = ROUNDS * multiprocessors;
            let part_width = own
                .width
                .div_ceil(part_count(tiles, multiprocessors))
                .max(LEAST_PART)
                .next_multiple_of(DEPTH);
            let parts = own.width.div_ceil(part_width);
            let blocks = room.min(tiles * parts);
            let sums = cuda.take_for(stream, blocks * sum_count * size_of::<f64>())?;
            for some in pieces(0..tiles, room / parts) {
                let (sums, parts, first_tile) = (sums.address(), parts as u32, some.start);
                let own = gram::Gram { sums, part_width, parts, first_tile, ..own };
                launch(products, some.len() * parts as usize, gram::OVERLAPS_SHARED_BYTES, &own)?;
                if parts > 1 {
                    launch(GramKernel::Fold, some.len() * sum_count / THREADS as usize, 0, &own)?;
                }
                launch(totals, some.len(), gram::TOTALS_SHARED_BYTES, &own)?;
            }
        }
    } else {
        return Ok(false);
    }
    gram.out.place().stream.map_or_else(|| stream.synchronize(), |_| Ok(())).map(|()| true)
}

/// Few tiles are cut along their rows, so that every multiprocessor has work. Each part costs a little.
fn part_count(tiles: usize, multiprocessors: usize) -> usize {
    let time = |&parts: &usize| (tiles * parts).div_ceil(multiprocessors) * (1000 + parts) * 1000 / parts;
    (1..=(ROUNDS * multiprocessors / tiles).max(1)).min_by_key(time).unwrap_or(1)
}
