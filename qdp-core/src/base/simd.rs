//! Chooses the vector width at run time. One generic loop is compiled for each width, and for the target's
//! baseline, which is NEON on Arm.

use std::sync::LazyLock;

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

/// Runs `work`, which must be inlined all the way down, compiled for the width in use.
#[inline(always)]
pub(crate) fn dispatch<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw")]
        fn avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        match *BITS {
            // SAFETY: the processor has these features.
            Ok(512) => return unsafe { avx512(work) },
            // SAFETY: likewise.
            Ok(256) => return unsafe { avx2(work) },
            _ => {}
        }
    }
    work()
}

/// In a loop whose body fills vectors already, this keeps the compiler from also vectorising across its turns,
/// which it would do with slow gathers.
#[inline(always)]
pub(crate) fn turn_by_turn() {
    std::hint::black_box(());
}

/// Evaluates a call of an `#[inline(always)]` function with [`dispatch`].
macro_rules! vectorised {
    ($call:expr) => {
        crate::base::simd::dispatch(
            #[inline(always)]
            || $call,
        )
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
