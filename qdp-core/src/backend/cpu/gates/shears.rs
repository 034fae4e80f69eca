//! A stage of shears. Its even held amplitudes are the state, and the odd ones the derivative that gains each matrix
//! times it.

use super::amplitude::{Amplitude, Matrices, Overlaps};
use super::stage::{Gate, add_to};
use super::walk::{Emit, Group, Tiles, Walk};
use crate::backend::cpu::lanes::{LANES, Lanes};
use crate::backend::cpu::real::Real;
use crate::base::simd::Fma;

#[inline(always)]
fn add_product<A: Amplitude>(
    fma: Fma,
    matrices: &Matrices<A>,
    (x, y): (A, A),
    tile: &mut [A],
    [zero, one]: [usize; 2],
) {
    let [a, b, c, d] = matrices.0;
    tile[zero] = tile[zero].plus_product(fma, a, x).plus_product(fma, b, y);
    tile[one] = tile[one].plus_product(fma, c, x).plus_product(fma, d, y);
}

/// Zero in the other lanes.
#[inline(always)]
fn pair_in<A: Amplitude>(lanes: u32, tile: &[A], [zero, one]: [usize; 2]) -> (A, A) {
    match lanes == (1 << LANES) - 1 {
        true => (tile[zero], tile[one]),
        false => (A::default().or_where(lanes, tile[zero]), A::default().or_where(lanes, tile[one])),
    }
}

impl<A: Amplitude> Tiles<A> {
    pub fn shears(&mut self, walk: &Walk, emit: Emit) {
        let (is_backward, slots) = (self.gradients.len() > 0, walk.stage.used_slots as usize);
        let sign = Lanes::all(A::Real::of(if is_backward { -1.0 } else { 1.0 }));
        let shear =
            |gate: &Gate<'_, A>| (Matrices(gate.matrices.0.map(|z| z.scaled(sign))), gate.matrices.adjoint());
        let shears: Vec<_> =
            (1..slots).map(|slot| walk.gate::<A>(slot, false)).map(|gate| (shear(&gate), gate)).collect();
        // In these lanes, the tile's number makes the odd amplitudes the state.
        debug_assert_eq!(walk.odd_lanes(walk.stage.slots[0].mask), 0);
        let sums = self.each_group(
            walk,
            0..2,
            4 * slots * usize::from(is_backward),
            #[inline(always)]
            |fma, [states, gradients]: [&mut [A]; 2], group: Group, all: &mut [Lanes<A::Real>]| {
                for ((on_states, on_gradients), gate) in &shears {
                    let mut sums = Overlaps::default();
                    for &(low, offset) in gate.lows.iter().step_by(2) {
                        let (at, lanes) =
                            (group.first ^ usize::from(offset), gate.controls.enabled(group, low.into()));
                        if lanes == 0 {
                            continue;
                        }
                        let (from, to) = (
                            [at, at ^ gate.direction],
                            [at ^ walk.offsets[1], at ^ walk.offsets[1] ^ gate.direction],
                        );
                        let pair = pair_in(lanes, states, from);
                        add_product(fma, on_states, pair, states, to);
                        if is_backward {
                            let after = pair_in(lanes, gradients, to);
                            A::add_overlaps(fma, &mut sums, pair, after);
                            add_product(fma, on_gradients, after, gradients, from);
                        }
                    }
                    if let Some(place) = gate.sums {
                        add_to::<A>(&mut all[place..], &sums);
                    }
                }
            },
        );
        walk.emit_overlaps::<A>(&sums, emit);
    }
}
