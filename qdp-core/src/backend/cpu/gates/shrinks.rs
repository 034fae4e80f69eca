//! The factors that noise puts on the Pauli coefficients of a mixed state.

use qdp_kernels::gates::{HELD, NONE, Parity};

use super::amplitude::Amplitude;
use super::walk::{Group, Walk};
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::Real;
use crate::base::simd::turn_by_turn;

/// Those of a stage.
pub(super) struct Shrinks<'a, T> {
    /// Each with the lanes in which it is odd. The last of a shrink's has its factor.
    controls: Vec<(&'a Parity, u32, Lanes<T>)>,
    /// All lanes have the same factors.
    is_uniform: bool,
}

impl<'a, T: Real> Shrinks<'a, T> {
    /// Complex states have none.
    pub fn new<A: Amplitude<Real = T>>(walk: &Walk<'a>) -> Self {
        let factor = |entry| walk.context.angles.matrices::<A>(entry).0[0].complex().re;
        let control = |own: &'a Parity| {
            (own, walk.odd_lanes(own.mask), if own.sum == NONE { Lanes::default() } else { factor(own.sum) })
        };
        let controls: Vec<_> = walk.parities().iter().filter(|_| A::PARTS == 1).map(control).collect();
        Self { is_uniform: controls.iter().all(|own| own.1 == 0), controls }
    }

    pub fn is_empty(&self) -> bool {
        self.controls.is_empty()
    }

    /// That of each held amplitude.
    #[inline(always)]
    fn factors(&self, group: Group) -> [Lanes<T>; HELD] {
        let one = Lanes::all(T::of(1.0));
        if self.is_uniform {
            // The lanes stand for the held amplitudes here.
            let (mut product, mut met) = (one, u32::MAX);
            for &(control, _, factor) in &self.controls {
                met &= control.met(group.position);
                if control.sum != NONE {
                    (product, met) = (product * factor.or_where(met, one), u32::MAX);
                }
            }
            return product.0.map(Lanes::all);
        }
        let (mut products, mut met) = ([one; HELD], Lanes::all(u32::MAX));
        for &(control, odd, factor) in &self.controls {
            let own = control.met(group.position);
            met = Lanes::from_fn(|held| met.0[held] & (odd ^ (own >> held & 1).wrapping_neg()));
            if control.sum != NONE {
                for (product, lanes) in products.iter_mut().zip(met.0) {
                    *product = *product * factor.or_where(lanes, one);
                    turn_by_turn();
                }
                met = Lanes::all(u32::MAX);
            }
        }
        products
    }

    /// Multiplies `forward` by them, and divides `undone` by them unless that is empty.
    #[inline(always)]
    pub fn apply<A: Amplitude<Real = T>>(
        &self,
        walk: &Walk,
        group: Group,
        forward: &mut [A],
        undone: &mut [A],
    ) {
        for (offset, factor) in walk.offsets.iter().zip(self.factors(group)) {
            let at = group.first ^ offset;
            forward[at] = forward[at].scaled(factor);
            if let Some(own) = undone.get_mut(at) {
                *own = own.scaled(factor.map(T::recip));
            }
            turn_by_turn();
        }
    }
}
