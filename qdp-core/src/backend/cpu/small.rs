//! States of a few qubits, which are too short to fill a vector. Each lane holds another row.

use std::f64::consts::FRAC_1_SQRT_2;

use bytemuck::cast_slice;
use num_complex::{Complex, Complex64};

use super::lanes::{LANES, Lanes, Pairs, turns};
use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::simd::{prefetch, turn_by_turn, vectorised};
use crate::program::family::{self, Family, Layers, Product, Terms};
use crate::program::plan::Plan;
use crate::program::width::term_count;

/// The most qubits of a product state, and of phase layers.
const PRODUCT_QUBITS: u32 = 6;
const LAYERS_QUBITS: u32 = 7;
/// With more, a product's qubits are worked out in double.
const PRODUCT_LAYERS: u32 = 2;

type Turns<T> = Lanes<<T as Real>::Turn>;

#[inline(always)]
fn constant<T: Real>(z: Complex64) -> Pairs<T> {
    Pairs::new(Lanes::all(T::of(z.re)), Lanes::all(T::of(z.im)))
}

/// Calls `change` with each two items whose places differ in `bit` alone.
#[inline(always)]
fn each_pair<V>(items: &mut [V], bit: u32, change: impl Fn(&mut V, &mut V)) {
    for group in items.chunks_exact_mut(2 << bit) {
        let (lower, upper) = group.split_at_mut(1 << bit);
        for (lower, upper) in lower.iter_mut().zip(upper) {
            turn_by_turn();
            change(lower, upper);
        }
    }
}

/// Transposes `count` rows into `columns`, and checks them.
#[inline(always)]
fn load<V: Real>(rows: &Rows, first: usize, count: usize, columns: &mut [Lanes<f64>]) -> Result<()> {
    let (width, limit) = (rows.plan.width, rows.plan.limit);
    let (values, mut is_valid) = (&cast_slice::<u8, V>(rows.values)[first * width..][..count * width], true);
    for value in values {
        is_valid &= value.wide().abs() <= limit;
    }
    if is_valid && count == LANES {
        for (at, column) in columns.iter_mut().enumerate() {
            turn_by_turn();
            *column = Lanes::from_fn(
                #[inline(always)]
                |lane| values[lane * width + at],
            )
            .map(V::wide);
        }
        return Ok(());
    }
    (0..values.len()).try_for_each(|at| {
        rows.value(first + at / width, at % width).map(|value| columns[at % width].0[at / width] = value)
    })
}

#[inline(always)]
fn product<T: Real>(family: &Product, columns: &[Lanes<f64>], state: &mut [Pairs<T>]) {
    let (n, half) = (state.len().ilog2(), Lanes::all(T::of(FRAC_1_SQRT_2)));
    let [a, b, c, d] = family.mix.map(constant);
    for bit in 0..n {
        let feature = columns.get(if family.reversed { n - 1 - bit } else { bit } as usize);
        let up = Pairs::rotation(turns::<T>(feature.copied().unwrap_or_default() * Lanes::all(family.scale)));
        let down = if family.symmetric { up.conj() } else { constant(Complex64::ONE) };
        let (mut zero, mut one) = (down, up);
        for _ in 1..family.layers {
            (zero, one) = (zero.plus(one).scaled(half).times(down), zero.minus(one).scaled(half).times(up));
        }
        let (zero, one) = (a.times(zero).plus(b.times(one)), c.times(zero).plus(d.times(one)));
        match bit {
            0 => (state[0], state[1]) = (zero, one),
            _ => each_pair(
                &mut state[..2 << bit],
                bit,
                #[inline(always)]
                |x, y| (*x, *y) = (x.times(zero), x.times(one)),
            ),
        }
    }
}

/// The phase of each amplitude, from one set of a row's angles.
#[inline(always)]
fn phases<T: Real>(plan: &Plan, family: &Layers, angles: &[Lanes<f64>], table: &mut [Turns<T>]) {
    let (n, scale) = (plan.qubits as usize, Lanes::all(family.scale));
    let mask = |feature: usize| 1 << if family.reversed { n - 1 - feature } else { feature };
    // Each term goes to the index that has just its bits, and is then summed into all that have them.
    table.fill(Lanes::default());
    let mut add = |index: usize, weight: i32, turns: Turns<T>| {
        if weight != 0 {
            table[index] = table[index] + Lanes::all(T::weight(weight)) * turns;
        }
    };
    for j in 0..n {
        let own = turns::<T>(angles[j] * scale);
        add(0, family.single[0], own);
        add(mask(j), family.single[1], own);
        for i in 0..j {
            let position = family::Pairs::position(n as u32, i as u32, j as u32);
            let (angle, count) = match family.terms {
                Terms::Listed => (angles[n + position], 1),
                Terms::Derived { shift, .. } => (
                    (Lanes::all(shift) - angles[i]) * (Lanes::all(shift) - angles[j]),
                    plan.pair_counts[position].into(),
                ),
            };
            let (own, [neither, either, both]) = (turns::<T>(angle * scale), family.pair);
            add(0, count * neither, own);
            add(mask(i), count * either, own);
            add(mask(j), count * either, own);
            add(mask(i) | mask(j), count * both, own);
        }
    }
    for bit in 0..plan.qubits {
        each_pair(
            table,
            bit,
            #[inline(always)]
            |lower, upper| *upper = *upper + *lower,
        );
    }
}

#[inline(always)]
fn layers<T: Real>(
    plan: &Plan,
    family: &Layers,
    columns: &[Lanes<f64>],
    table: &mut [Turns<T>],
    state: &mut [Pairs<T>],
) {
    let (first_scale, later_scale) = family.scales(plan.qubits);
    for repeat in 0..family.repeats {
        if repeat == 0 || family.sets > 1 {
            let set = (repeat % family.sets) as usize;
            phases::<T>(plan, family, &columns[set * term_count(plan.qubits)..], table);
        }
        let scale = Lanes::all(T::of(if repeat == 0 { first_scale } else { later_scale }));
        for (own, turns) in state.iter_mut().zip(&*table) {
            turn_by_turn();
            let phase = Pairs::rotation(*turns).scaled(scale);
            *own = if repeat == 0 { phase } else { own.times(phase) };
        }
        for bit in (0..plan.qubits).filter(|_| repeat + 1 < family.repeats || family.closing_transform) {
            each_pair(
                state,
                bit,
                #[inline(always)]
                |x, y| (*x, *y) = (x.plus(*y), x.minus(*y)),
            );
        }
    }
}

/// Transposes `RUN` amplitudes of each row at a time.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the index runs along all of a run's amplitudes at once")]
fn store<T: Real, const RUN: usize>(state: &[Pairs<T>], out: &mut [Complex<T>]) {
    let mut joined = [[Complex::default(); LANES]; RUN];
    for (at, run) in state.as_chunks::<RUN>().0.iter().enumerate() {
        for (joined, own) in joined.iter_mut().zip(run) {
            turn_by_turn();
            for (lane, joined) in joined.iter_mut().enumerate() {
                *joined = Complex::new(own.re.0[lane], own.im.0[lane]);
            }
        }
        for lane in 0..LANES {
            turn_by_turn();
            let Some(row) =
                out.get_mut(lane * state.len() + at * RUN..).and_then(<[_]>::first_chunk_mut::<RUN>)
            else {
                break;
            };
            for place in 0..RUN {
                turn_by_turn();
                row[place] = joined[place][lane];
            }
        }
    }
}

#[inline(always)]
fn encode_task<T: Real>(rows: &Rows, first: usize, out: &mut [Complex<T>]) -> Result<()> {
    let (plan, size) = (rows.plan, rows.plan.amplitudes());
    let (mut state, mut table) = (vec![Pairs::<T>::default(); size], vec![Turns::<T>::default(); size]);
    let mut columns = vec![Lanes::default(); plan.width];
    for (row, out) in (first..).step_by(LANES).zip(out.chunks_mut(LANES * size)) {
        prefetch(out);
        match rows.dtype {
            Dtype::F32 => load::<f32>(rows, row, out.len() >> plan.qubits, &mut columns)?,
            _ => load::<f64>(rows, row, out.len() >> plan.qubits, &mut columns)?,
        }
        match &plan.family {
            Family::Product(family) => product(family, &columns, &mut state),
            Family::Layers(family) => layers(plan, family, &columns, &mut table, &mut state),
            _ => unreachable!("`takes` has chosen"),
        }
        if size >= 8 { store::<T, 8>(&state, out) } else { store::<T, 2>(&state, out) }
    }
    Ok(())
}

pub(super) fn takes(plan: &Plan) -> bool {
    let most = match &plan.family {
        Family::Product(family) if family.layers <= PRODUCT_LAYERS => PRODUCT_QUBITS,
        Family::Layers(_) => LAYERS_QUBITS,
        _ => 0,
    };
    plan.qubits <= most && !plan.is_paged()
}

pub(super) fn encode<T: Real>(rows: &Rows, out: &mut [Complex<T>]) -> Result<()> {
    rows.each_task(out, TASK, |row, _, out| vectorised!(encode_task(rows, row, out)))
}
