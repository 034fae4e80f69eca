//! Sixteen values side by side: one for each of as many rows, or tiles of a large state. With fewer, the compiler
//! would mix real and imaginary parts in one AVX-512 vector, and spend its time on shuffles.

use std::ops::{Add, Mul, Neg, Sub};

use qdp_kernels::gates::{HELD, SLOTS};

use super::real::{LARGE_ANGLE, Real, fraction_of_small_turn, fraction_of_turn};
use crate::base::simd::Fma;

pub(super) const LANES: usize = 16;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Lanes<T>(pub [T; LANES]);

impl<T: Copy + Default> Lanes<T> {
    #[inline(always)]
    pub fn all(value: T) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> T) -> Self {
        let mut lanes = Self::default();
        for lane in 0..LANES {
            lanes.0[lane] = value(lane);
        }
        lanes
    }

    #[inline(always)]
    pub fn map<U: Copy + Default>(self, change: impl Fn(T) -> U) -> Lanes<U> {
        Lanes::from_fn(
            #[inline(always)]
            |lane| change(self.0[lane]),
        )
    }

    /// `other` in the lanes whose bits are set.
    #[inline(always)]
    pub fn or_where(self, lanes: u32, other: Self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |lane| if lanes >> lane & 1 == 1 { other.0[lane] } else { self.0[lane] },
        )
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Copy + Default + $trait<Output = T>> $trait for Lanes<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(#[inline(always)] |lane| self.0[lane].$method(other.0[lane]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);

impl<T: Copy + Default + Neg<Output = T>> Neg for Lanes<T> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(T::neg)
    }
}

/// Arithmetic in whole vectors. Adding −0 and multiplying by −1 take no instruction.
impl<T: Real> Lanes<T> {
    #[inline(always)]
    pub fn product(self, fma: Fma, other: Self) -> Self {
        Self::all(T::neg_zero()).plus_product(fma, self, other)
    }

    /// self + a × b.
    #[inline(always)]
    pub fn plus_product(self, fma: Fma, a: Self, b: Self) -> Self {
        Self(fma.of_lanes(a.0, b.0, self.0))
    }

    #[inline(always)]
    pub fn minus_product(self, fma: Fma, a: Self, b: Self) -> Self {
        self.plus_product(fma, a.product(fma, Self::all(-T::one())), b)
    }
}

#[inline(always)]
pub(super) fn turns<T: Real>(angles: Lanes<f64>) -> Lanes<T::Turn> {
    // Magnitudes are in the order of their bits, and so many of those can be compared without a branch.
    let mut beyond = 0;
    for angle in angles.0 {
        beyond |= LARGE_ANGLE.to_bits().wrapping_sub(angle.abs().to_bits());
    }
    if beyond >> 63 == 1 {
        return large_turns::<T>(angles);
    }
    angles.map(fraction_of_small_turn).map(T::turn_of_fraction)
}

#[cold]
fn large_turns<T: Real>(angles: Lanes<f64>) -> Lanes<T::Turn> {
    angles.map(fraction_of_turn).map(T::turn_of_fraction)
}

/// Complex lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Pairs<T> {
    pub re: Lanes<T>,
    pub im: Lanes<T>,
}

impl<T: Real> Pairs<T> {
    #[inline(always)]
    pub fn new(re: Lanes<T>, im: Lanes<T>) -> Self {
        Self { re, im }
    }

    #[inline(always)]
    pub fn plus(self, z: Self) -> Self {
        Self::new(self.re + z.re, self.im + z.im)
    }

    #[inline(always)]
    pub fn minus(self, z: Self) -> Self {
        Self::new(self.re - z.re, self.im - z.im)
    }

    #[inline(always)]
    pub fn times(self, z: Self) -> Self {
        Self::new(self.re * z.re - self.im * z.im, self.re * z.im + self.im * z.re)
    }

    /// self + a × b.
    #[inline(always)]
    pub fn plus_product(self, fma: Fma, a: Self, b: Self) -> Self {
        Self::new(
            self.re.plus_product(fma, a.re, b.re).minus_product(fma, b.im, a.im),
            self.im.plus_product(fma, a.re, b.im).plus_product(fma, a.im, b.re),
        )
    }

    /// The same as `times`, but for the rounding.
    #[inline(always)]
    pub fn product(self, fma: Fma, z: Self) -> Self {
        Self::new(
            self.re.product(fma, z.re).minus_product(fma, z.im, self.im),
            self.re.product(fma, z.im).plus_product(fma, self.im, z.re),
        )
    }

    #[inline(always)]
    pub fn scaled(self, factor: Lanes<T>) -> Self {
        Self::new(self.re * factor, self.im * factor)
    }

    #[inline(always)]
    pub fn conj(self) -> Self {
        Self::new(self.re, -self.im)
    }

    /// conj(self) × z.
    #[inline(always)]
    pub fn overlap(self, z: Self) -> Self {
        Self::new(self.re * z.re + self.im * z.im, self.re * z.im - self.im * z.re)
    }

    #[inline(always)]
    pub fn or_where(self, lanes: u32, other: Self) -> Self {
        Self::new(self.re.or_where(lanes, other.re), self.im.or_where(lanes, other.im))
    }

    /// e^(i turn).
    #[inline(always)]
    pub fn rotation(turns: Lanes<T::Turn>) -> Self {
        let mut z = Self::default();
        for lane in 0..LANES {
            let own = T::rotation(turns.0[lane]);
            (z.re.0[lane], z.im.0[lane]) = (own.re, own.im);
        }
        z
    }
}

/// The Walsh-Hadamard transform along the slots from `first` on.
#[inline(always)]
pub(super) fn transform<V: Copy + Add<Output = V> + Sub<Output = V>>(values: &mut [V; HELD], first: usize) {
    for slot in first..SLOTS {
        for low in 0..HELD {
            if low >> slot & 1 == 0 {
                let high = low | 1 << slot;
                (values[low], values[high]) = (values[low] + values[high], values[low] - values[high]);
            }
        }
    }
}
