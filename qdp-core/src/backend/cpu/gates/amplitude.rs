//! An amplitude in each lane: a complex number or, in a real circuit, a plain one.

use crate::backend::cpu::lanes::{Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::base::simd::Fma;

/// What a gate's gradient is made from: Im ⟨gradient|σ|state⟩ after it, for σ = |0⟩⟨0|, |1⟩⟨1|, X and Y.
pub(super) type Overlaps<T> = [Lanes<T>; 4];

pub(super) trait Amplitude: Copy + Default + Send + Sync {
    type Real: Real;
    /// Its floats.
    const PARTS: usize;
    /// The first of the [`Overlaps`] that it has. A real gate turns only about Y.
    const FIRST_OVERLAP: usize;

    /// A plain one drops the imaginary part.
    fn of(z: Pairs<Self::Real>) -> Self;
    fn complex(self) -> Pairs<Self::Real>;
    fn product(self, fma: Fma, z: Self) -> Self;
    /// self + a × b.
    fn plus_product(self, fma: Fma, a: Self, b: Self) -> Self;
    /// `other` in the lanes whose bits are set.
    fn or_where(self, lanes: u32, other: Self) -> Self;
    /// Adds those of one pair of amplitudes and their gradient.
    fn add_overlaps(fma: Fma, sums: &mut Overlaps<Self::Real>, pair: (Self, Self), gradients: (Self, Self));

    #[inline(always)]
    fn conj(self) -> Self {
        Self::of(self.complex().conj())
    }

    #[inline(always)]
    fn plus(self, z: Self) -> Self {
        Self::of(self.complex().plus(z.complex()))
    }

    #[inline(always)]
    fn scaled(self, factor: Lanes<Self::Real>) -> Self {
        Self::of(self.complex().scaled(factor))
    }
}

impl<T: Real> Amplitude for Lanes<T> {
    type Real = T;
    const PARTS: usize = 1;
    const FIRST_OVERLAP: usize = 3;

    #[inline(always)]
    fn of(z: Pairs<T>) -> Self {
        z.re
    }

    #[inline(always)]
    fn complex(self) -> Pairs<T> {
        Pairs::new(self, Lanes::default())
    }

    #[inline(always)]
    fn product(self, fma: Fma, z: Self) -> Self {
        Lanes::product(self, fma, z)
    }

    #[inline(always)]
    fn plus_product(self, fma: Fma, a: Self, b: Self) -> Self {
        Lanes::plus_product(self, fma, a, b)
    }

    #[inline(always)]
    fn or_where(self, lanes: u32, other: Self) -> Self {
        Lanes::or_where(self, lanes, other)
    }

    #[inline(always)]
    fn add_overlaps(fma: Fma, sums: &mut Overlaps<T>, (x, y): (Self, Self), (g, h): (Self, Self)) {
        sums[3] = sums[3] + h.product(fma, x).minus_product(fma, g, y);
    }
}

impl<T: Real> Amplitude for Pairs<T> {
    type Real = T;
    const PARTS: usize = 2;
    const FIRST_OVERLAP: usize = 0;

    #[inline(always)]
    fn of(z: Self) -> Self {
        z
    }

    #[inline(always)]
    fn complex(self) -> Self {
        self
    }

    #[inline(always)]
    fn product(self, fma: Fma, z: Self) -> Self {
        Pairs::product(self, fma, z)
    }

    #[inline(always)]
    fn plus_product(self, fma: Fma, a: Self, b: Self) -> Self {
        Pairs::plus_product(self, fma, a, b)
    }

    #[inline(always)]
    fn or_where(self, lanes: u32, other: Self) -> Self {
        Pairs::or_where(self, lanes, other)
    }

    #[inline(always)]
    fn add_overlaps(fma: Fma, sums: &mut Overlaps<T>, (x, y): (Self, Self), (g, h): (Self, Self)) {
        let [zero, one, across, around] = *sums;
        // No sum waits for more than two products in a row.
        let (real, imaginary) = (
            h.re.product(fma, x.re).plus_product(fma, h.im, x.im).minus_product(fma, g.re, y.re),
            h.re.product(fma, x.im).minus_product(fma, h.im, x.re).plus_product(fma, g.re, y.im),
        );
        let unit = Lanes::all(T::one());
        *sums = [
            zero.plus_product(fma, g.re, x.im).minus_product(fma, g.im, x.re),
            one.plus_product(fma, h.re, y.im).minus_product(fma, h.im, y.re),
            across.minus_product(fma, g.im, y.re).plus_product(fma, imaginary, unit),
            around.minus_product(fma, g.im, y.im).plus_product(fma, real, unit),
        ];
    }
}

/// A 2 × 2 matrix in each lane, row by row.
#[derive(Clone, Copy, Default)]
pub(super) struct Matrices<A>(pub [A; 4]);

/// Complex ones in double.
pub(super) type Exact = Matrices<Pairs<f64>>;

impl<A: Amplitude> Matrices<A> {
    #[inline(always)]
    pub fn apply(&self, fma: Fma, x: A, y: A) -> (A, A) {
        let [a, b, c, d] = self.0;
        (a.product(fma, x).plus_product(fma, b, y), c.product(fma, x).plus_product(fma, d, y))
    }

    #[inline(always)]
    pub fn times(&self, fma: Fma, other: &Self) -> Self {
        let ((a, c), (b, d)) =
            (self.apply(fma, other.0[0], other.0[2]), self.apply(fma, other.0[1], other.0[3]));
        Self([a, b, c, d])
    }

    #[inline(always)]
    pub fn adjoint(&self) -> Self {
        let [a, b, c, d] = self.0;
        Self([a.conj(), c.conj(), b.conj(), d.conj()])
    }

    /// With zero and one exchanged in these lanes.
    #[inline(always)]
    pub fn flipped(&self, lanes: u32) -> Self {
        let [a, b, c, d] = self.0;
        Self([a.or_where(lanes, d), b.or_where(lanes, c), c.or_where(lanes, b), d.or_where(lanes, a)])
    }
}
