//! Matrices of fidelities on the GPU. They are queued on the caller's stream.

use qdp_kernels::gram::{
    self, DEPTH, GramKernel, OVERLAPS_SIDE, PATCH_SIDE, PATCH_STEP, POINTS_SIDE, SHORT_WIDTH, SITES_SIDE,
};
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
/// The warps of patches that keep a multiprocessor busy, and the fewest floats in one's part of a row.
const PATCH_WARPS: usize = 16;
const LEAST_PATCH_PART: usize = 8 * PATCH_STEP;

/// Nanoseconds of a multiprocessor on an H200: for a step of a tile, for one of a patch, and for adding up a tile's
/// parts. Only their ratios matter.
const TILE_STEP_COST: usize = 2000;
const PATCH_STEP_COST: usize = 45;
const TOTALS_COST: usize = 12_000;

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
    let matrix = Matrix { cuda, stream, real, own, is_complex: gram.left.dtype().is_complex() };
    if gram.features == Features::Points {
        // SAFETY: there is a block for each tile.
        unsafe { matrix.launch(GramKernel::Points, [tile_count(&own, POINTS_SIDE), 0], &own, 0)? };
    } else if let Features::Sites { bond: bond @ (2 | 4) } = gram.features {
        let kernel = if bond == 2 { GramKernel::Sites2 } else { GramKernel::Sites4 };
        // SAFETY: there is a block for each tile.
        unsafe { matrix.launch(kernel, [tile_count(&own, SITES_SIDE), 0], &own, 0)? };
    } else if gram.features == Features::Amplitudes && has_overlaps(cuda, gram, &own)? {
        matrix.overlaps()?;
    } else {
        return Ok(false);
    }
    gram.out.place().stream.map_or_else(|| stream.synchronize(), |_| Ok(())).map(|()| true)
}

struct Matrix<'a> {
    cuda: &'a Cuda,
    stream: Stream,
    real: &'static str,
    own: gram::Gram,
    is_complex: bool,
}

impl Matrix<'_> {
    /// # Safety
    /// The blocks, their shared memory, `count` and the sums that `own` names must be what the kernel expects.
    unsafe fn launch(
        &self,
        kernel: GramKernel,
        [blocks, shared_bytes]: [usize; 2],
        own: &gram::Gram,
        count: usize,
    ) -> Result<()> {
        let launch = Launch { shared_bytes, ..Launch::new(Kernel::Gram { kernel, real: self.real }, blocks) };
        let count = count as u32;
        // SAFETY: the engine has checked the arrays, whose owner releases them in the stream's order.
        unsafe { self.cuda.context.launch(&launch, self.stream, &mut [argument(own), argument(&count)]) }
    }

    /// Takes the quickest of three ways.
    fn overlaps(&self) -> Result<()> {
        let (width, multiprocessors) = (self.own.width, self.cuda.limits.multiprocessors);
        let (tiles, patches) = (tile_count(&self.own, OVERLAPS_SIDE), tile_count(&self.own, PATCH_SIDE));
        let part_width =
            width.div_ceil(part_count(tiles, multiprocessors)).max(LEAST_PART).next_multiple_of(DEPTH);
        let of_tiles = |part: usize| {
            (tiles * width.div_ceil(part)).div_ceil(multiprocessors)
                * (part.div_ceil(DEPTH) + 4)
                * TILE_STEP_COST
        };
        let whole = if width <= SHORT_WIDTH { of_tiles(width) } else { usize::MAX };
        let in_parts = of_tiles(part_width) + TOTALS_COST;
        let in_patches = patches * (width.div_ceil(PATCH_STEP) + 2) * PATCH_STEP_COST / multiprocessors;
        let kernel = if self.is_complex { GramKernel::Complex } else { GramKernel::Real };
        if in_patches < whole.min(in_parts) && patches < 1 << 30 {
            self.in_patches(patches)
        } else if whole <= in_parts {
            // SAFETY: there is a block for each tile, and the rows are short enough to need no sums.
            unsafe { self.launch(kernel, [tiles, gram::OVERLAPS_SHARED_BYTES], &self.own, 0) }
        } else {
            self.in_parts(kernel, tiles, part_width)
        }
    }

    fn in_parts(&self, products: GramKernel, tiles: usize, part_width: usize) -> Result<()> {
        let totals = if self.is_complex { GramKernel::ComplexTotals } else { GramKernel::RealTotals };
        let (room, parts) = (ROUNDS * self.cuda.limits.multiprocessors, self.own.width.div_ceil(part_width));
        let count = OVERLAPS_SIDE.pow(2) << usize::from(self.is_complex);
        let sums = self.cuda.take_for(self.stream, room.min(tiles * parts) * count * size_of::<f64>())?;
        pieces(0..tiles, room / parts).try_for_each(|some| {
            let (sums, first_tile) = (sums.address(), some.start);
            let own = gram::Gram { sums, part_width, parts: parts as u32, first_tile, ..self.own };
            // SAFETY: there is a block for each part of these tiles, and room for its sums.
            unsafe {
                self.launch(products, [some.len() * parts, gram::OVERLAPS_SHARED_BYTES], &own, count)?;
                if parts > 1 {
                    self.launch(GramKernel::Fold, [some.len() * count / THREADS as usize, 0], &own, count)?;
                }
                self.launch(totals, [some.len(), gram::TOTALS_SHARED_BYTES], &own, count)
            }
        })
    }

    fn in_patches(&self, patches: usize) -> Result<()> {
        let kernel = if self.is_complex { GramKernel::ComplexPatches } else { GramKernel::RealPatches };
        let wanted = (ROUNDS * PATCH_WARPS * self.cuda.limits.multiprocessors / patches).clamp(1, 2048);
        let part_width = self.own.width.div_ceil(wanted).max(LEAST_PATCH_PART).next_multiple_of(PATCH_STEP);
        let parts = self.own.width.div_ceil(part_width);
        let sums =
            (parts > 1).then(|| self.cuda.take_for(self.stream, patches * parts * 32 * size_of::<f64>()));
        let sums = sums.transpose()?;
        let address = sums.as_ref().map_or(0, |sums| sums.address());
        let own = gram::Gram { sums: address, part_width, parts: parts as u32, ..self.own };
        // SAFETY: there is a warp for each part of a patch, and room for the sums of its lanes if there are several.
        unsafe {
            self.launch(kernel, [(patches * parts).div_ceil(THREADS as usize / 32), 0], &own, patches)?;
            if parts > 1 { self.launch(GramKernel::PatchTotals, [patches, 0], &own, patches) } else { Ok(()) }
        }
    }
}

/// Few tiles are cut along their rows, so that every multiprocessor has work. Each part costs a little.
fn part_count(tiles: usize, multiprocessors: usize) -> usize {
    let time = |&parts: &usize| (tiles * parts).div_ceil(multiprocessors) * (1000 + parts) * 1000 / parts;
    (1..=(ROUNDS * multiprocessors / tiles).max(1)).min_by_key(time).unwrap_or(1)
}
