//! The two float types, and their sines and cosines of angles kept as integer fractions of a turn.

use std::f64::consts::TAU;
use std::num::Wrapping;
use std::ops::{AddAssign, Neg};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;
use num_complex::Complex;
use num_traits::{Float, NumAssign, NumOps};

use crate::memory::host;

pub(crate) trait Real: Float + NumAssign + Default + Pod + Send + Sync {
    /// An angle whose sums wrap exactly.
    type Turn: Pod + Default + Send + Sync + NumOps + AddAssign + Neg<Output = Self::Turn>;
    /// One that threads share.
    type Shared: Sync;

    fn shared(floats: &mut [Self]) -> &[Self::Shared];
    fn load(from: &Self::Shared) -> Self;
    fn store(self, to: &Self::Shared);
    fn narrowed_turn(turn: Wrapping<u64>) -> Self::Turn;
    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
    fn turn(angle: f64) -> Self::Turn;
    /// Free of conversions that do not vectorise.
    fn turn_of_fraction(fraction: f64) -> Self::Turn;
    /// A whole number to multiply turns by.
    fn weight(factor: i32) -> Self::Turn;
    /// e^(i turn), free of branches so that it vectorises.
    fn rotation(turn: Self::Turn) -> Complex<Self>;
}

/// Beyond this, an angle needs the standard library's reduction.
pub(super) const LARGE_ANGLE: f64 = 1e8;
/// Adding it leaves the nearest whole number in a double's low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;

#[inline(always)]
pub(super) fn fraction_of_small_turn(angle: f64) -> f64 {
    // 2π in three parts. The first two end in enough zero bits to be multiplied exactly.
    const PARTS: [f64; 3] = [6.283_185_303_211_212, 3.968_374_073_792_802e-9, 2.449_293_598_294_706_4e-16];
    let whole = (angle * (1.0 / TAU) + ROUNDER) - ROUNDER;
    (angle - whole * PARTS[0] - whole * PARTS[1] - whole * PARTS[2]) * (1.0 / TAU)
}

/// The angle in turns, from about −½ to ½.
#[inline]
pub(super) fn fraction_of_turn(angle: f64) -> f64 {
    if angle.abs() > LARGE_ANGLE {
        angle.sin().atan2(angle.cos()) / TAU
    } else {
        fraction_of_small_turn(angle)
    }
}

/// Taylor coefficients ±1/k! for k = first, first + 2, …, with alternating signs.
const fn taylor<const TERMS: usize>(first: usize) -> [f64; TERMS] {
    let mut coefficients = [1.0; TERMS];
    let mut term = 1;
    while term < TERMS {
        let k = (first + 2 * term) as f64;
        coefficients[term] = -coefficients[term - 1] / (k * (k - 1.0));
        term += 1;
    }
    coefficients
}

macro_rules! real {
    ($float:ty, $unsigned:ty, $signed:ty, $terms:literal, $atomic:ty, $shared:path) => {
        impl Real for $float {
            type Turn = Wrapping<$unsigned>;
            type Shared = $atomic;

            fn shared(floats: &mut [Self]) -> &[$atomic] {
                $shared(floats)
            }

            #[inline(always)]
            fn load(from: &$atomic) -> Self {
                Self::from_bits(from.load(Relaxed))
            }

            #[inline(always)]
            fn store(self, to: &$atomic) {
                to.store(self.to_bits(), Relaxed);
            }

            #[inline(always)]
            fn narrowed_turn(turn: Wrapping<u64>) -> Self::Turn {
                let dropped = 64 - <$unsigned>::BITS;
                Wrapping((turn.0.wrapping_add((1 << dropped) >> 1) >> dropped) as $unsigned)
            }

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }

            #[inline]
            fn turn(angle: f64) -> Self::Turn {
                Self::narrowed_turn(Wrapping(
                    ((fraction_of_turn(angle) * (1_u64 << 63) as f64) as i64 as u64) << 1,
                ))
            }

            #[inline(always)]
            fn turn_of_fraction(fraction: f64) -> Self::Turn {
                const HALF_WORD: f64 = (1_u64 << 32) as f64;
                let high = fraction * HALF_WORD + ROUNDER;
                if <$unsigned>::BITS == 32 {
                    return Wrapping(high.to_bits() as $unsigned);
                }
                let low = (fraction * HALF_WORD - (high - ROUNDER)) * HALF_WORD + ROUNDER;
                Wrapping((high.to_bits() << 32).wrapping_add(low.to_bits().wrapping_sub(ROUNDER.to_bits()))
                    as $unsigned)
            }

            #[inline(always)]
            fn weight(factor: i32) -> Self::Turn {
                Wrapping(<$signed>::from(factor) as $unsigned)
            }

            #[inline(always)]
            fn rotation(turn: Self::Turn) -> Complex<Self> {
                const BITS: u32 = <$unsigned>::BITS;
                const SIGN: $unsigned = 1 << (BITS - 1);
                const SINE: [f64; $terms] = taylor(1);
                const COSINE: [f64; $terms] = taylor(0);
                // The top two bits of `shifted` are the nearest quarter turn, and `x` is the rest.
                let shifted = turn.0.wrapping_add(SIGN >> 2);
                let x = ((turn.0 << 2) as $signed) as Self * (TAU / 8.0 / SIGN as f64) as Self;
                let (mut sine, mut cosine) = (SINE[$terms - 1] as Self, COSINE[$terms - 1] as Self);
                for term in (0..$terms - 1).rev() {
                    sine = sine * (x * x) + SINE[term] as Self;
                    cosine = cosine * (x * x) + COSINE[term] as Self;
                }
                let (re, im) =
                    if shifted & (SIGN >> 1) == 0 { (cosine, sine * x) } else { (sine * x, cosine) };
                let flip = |value: Self, sign: $unsigned| Self::from_bits(value.to_bits() ^ (sign & SIGN));
                Complex::new(flip(re, shifted ^ (shifted << 1)), flip(im, shifted))
            }
        }
    };
}

real!(f32, u32, i32, 5, AtomicU32, host::shared_singles);
real!(f64, u64, i64, 9, AtomicU64, host::shared_doubles);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_match_the_standard_library() {
        let small = (-5000..5000).map(|step| f64::from(step) * 0.2001);
        for angle in small.chain([0.0, 9.9e7, -1.1e8, 1e300]) {
            let exact = Complex::new(angle.cos(), angle.sin());
            let single = f32::rotation(f32::turn(angle));
            assert!((f64::rotation(f64::turn(angle)) - exact).norm() < 2e-15, "{angle}");
            assert!((Complex::new(single.re.wide(), single.im.wide()) - exact).norm() < 2e-7, "{angle}");
        }
    }
}
