//! Chooses the vector width at run time. One generic loop is compiled for each width, and for the target's
//! baseline, which is NEON on Arm.

use std::sync::LazyLock;

use bytemuck::Pod;
use num_traits::Float;

use super::environment::limit_from_env;
use super::error::Result;

const CAP: &str = "QDP_MAX_VECTOR_BITS";
const BASELINE_BITS: usize = 128;

static BITS: LazyLock<Result<usize>> =
    LazyLock::new(|| limit_from_env(widest(), CAP, BASELINE_BITS).map(|bits| 1 << bits.ilog2()));

fn widest() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512vl") && has!("avx512dq") && has!("avx512bw") {
            return 512;
        } else if has!("avx2") && has!("fma") {
            return 256;
        }
    }
    BASELINE_BITS
}

/// The width of the vectors that this process uses.
pub fn vector_bits() -> Result<usize> {
    BITS.clone()
}

/// The multiply-adds of the width that the code is compiled for, which is a constant once it is inlined. They are
/// fused wherever there is an instruction for that, so results differ in their last bits on x86 without AVX2.
#[derive(Clone, Copy)]
pub(crate) struct Fma {
    bits: usize,
}

impl Fma {
    /// For code outside [`dispatch`].
    pub const BASELINE: Self = Self { bits: BASELINE_BITS };

    /// a × b + c.
    #[inline(always)]
    pub fn of<T: Float>(self, a: T, b: T, c: T) -> T {
        if self.bits > BASELINE_BITS || cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c }
    }

    /// The same for each of several floats. The compiler would vectorise a loop over them too, but in a long
    /// formula it then mixes up the lanes of several values, and spends most of its time on shuffles.
    #[inline(always)]
    pub fn of_lanes<T: Float + Pod, const N: usize>(self, a: [T; N], b: [T; N], mut c: [T; N]) -> [T; N] {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm256_fmadd_pd, _mm256_fmadd_ps, _mm512_fmadd_pd, _mm512_fmadd_ps};
            macro_rules! in_vectors {
                ($instruction:ident, $count:literal) => {{
                    for at in (0..N / $count).map(|vector| vector * $count) {
                        // SAFETY: only `dispatch` states a width, and the vectors lie within the arrays.
                        unsafe {
                            let own = $instruction(vector(&a[at..]), vector(&b[at..]), vector(&c[at..]));
                            std::ptr::write_unaligned(c[at..].as_mut_ptr().cast(), own);
                        }
                    }
                    return c;
                }};
            }
            #[inline(always)]
            unsafe fn vector<T, V>(floats: &[T]) -> V {
                // SAFETY: the caller vouches for their number.
                unsafe { floats.as_ptr().cast::<V>().read_unaligned() }
            }
            match (self.bits, size_of::<T>()) {
                _ if !size_of::<[T; N]>().is_multiple_of(self.bits / 8) => {}
                (512, 4) => in_vectors!(_mm512_fmadd_ps, 16),
                (512, 8) => in_vectors!(_mm512_fmadd_pd, 8),
                (256, 4) => in_vectors!(_mm256_fmadd_ps, 8),
                (256, 8) => in_vectors!(_mm256_fmadd_pd, 4),
                _ => {}
            }
        }
        for lane in 0..N {
            c[lane] = self.of(a[lane], b[lane], c[lane]);
        }
        c
    }
}

/// Runs `work`, which must be inlined all the way down, compiled for the width in use.
#[inline(always)]
pub(crate) fn dispatch<T>(work: impl FnOnce(Fma) -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw")]
        fn avx512<T>(work: impl FnOnce(Fma) -> T) -> T {
            work(Fma { bits: 512 })
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(work: impl FnOnce(Fma) -> T) -> T {
            work(Fma { bits: 256 })
        }
        match *BITS {
            // SAFETY: the processor has these features.
            Ok(512) => return unsafe { avx512(work) },
            // SAFETY: likewise.
            Ok(256) => return unsafe { avx2(work) },
            _ => {}
        }
    }
    work(Fma::BASELINE)
}

/// In a loop whose body fills vectors already, this keeps the compiler from also vectorising across its turns,
/// which it would do with slow gathers.
#[inline(always)]
pub(crate) fn turn_by_turn() {
    std::hint::black_box(());
}

/// The columns of a block, which is the first four floats of four rows. The compiler would move them one by one.
#[inline(always)]
pub(crate) fn transposed<T: Pod>(rows: [&[T]; 4]) -> [[T; 4]; 4] {
    let four = |row: usize| *rows[row].first_chunk::<4>().expect("a row has four more");
    let rows = [four(0), four(1), four(2), four(3)];
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        let [mut a, mut b, mut c, mut d]: [std::arch::x86_64::__m128; 4] = bytemuck::cast(rows);
        // SAFETY: every x86-64 processor has these instructions.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        return bytemuck::cast([a, b, c, d]);
    }
    let column = |at: usize| [rows[0][at], rows[1][at], rows[2][at], rows[3][at]];
    [column(0), column(1), column(2), column(3)]
}

/// Starts to bring memory into the cache, so that it arrives during the arithmetic. Only x86 has a stable way.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(items: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in items.chunks(64 / size_of::<T>()) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
    }
}

/// Evaluates a call of an `#[inline(always)]` function with [`dispatch`].
macro_rules! vectorised {
    (|$fma:pat_param| $call:expr) => {
        crate::base::simd::dispatch(
            #[inline(always)]
            |$fma| $call,
        )
    };
    ($call:expr) => {
        vectorised!(|_| $call)
    };
}
pub(crate) use vectorised;

/// Evaluates an inlined call with `$bits` as a constant where that is small, so that short loops unroll.
macro_rules! unrolled {
    ($bits:ident, $call:expr) => {
        unrolled!($bits, $call, 1 2 3 4 5)
    };
    ($bits:ident, $call:expr, $($small:literal)+) => {
        match $bits {
            $($small => {
                let $bits = $small;
                $call
            })+
            _ => $call,
        }
    };
}
pub(crate) use unrolled;

/// The same for one line, and into the second-level cache. The address need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch_far(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: as above.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address)) }
    }
}
