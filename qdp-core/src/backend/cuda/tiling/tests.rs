use super::*;
use crate::program::family::Terms;

fn layers(repeats: u32, closing_transform: bool) -> Layers {
    let (single, pair, terms) = ([0, 1], [0, 0, 1], Terms::Listed);
    Layers { repeats, sets: 1, closing_transform, scale: 1.0, single, pair, terms, reversed: false }
}

/// Follows a schedule, and checks that each transform mixes each bit once and that the kernel's rules hold.
fn follow(stack: &Stack, n: u32, precision: Precision, shared_bytes: usize) {
    let schedule = choose(stack, n, precision, shared_bytes);
    let r = schedule.register_bits;
    let (mut done, mut mixed) = (Vec::new(), 0);
    for pass in &schedule.passes {
        let Window { bits, low, start } = pass.window;
        assert!(schedule.shared_bytes(pass) <= shared_bytes && (5..=MAX_THREAD_BITS).contains(&(bits - r)));
        assert!(low == bits || (low <= start && start + bits - low <= n));
        mixed |= mask(pass.summed) << bits;
        let steps = &pass.steps[..pass.step_count as usize];
        assert!(pass.generate == 0 || steps[0].position + r <= n);
        for step in steps {
            assert!(
                step.position + r <= bits
                    && if low == bits {
                        step.position == 0 || step.position >= r
                    } else {
                        step.position >= low
                    }
            );
            let (lanes, position) = (u64::from(step.lanes), step.position);
            assert!(lanes < if schedule.tensor_cores { 32 } else { 1 });
            let local = u64::from(step.butterflies) << position
                | lanes & mask(position)
                | lanes >> position << (position + r);
            assert!(low == bits || local & mask(low) == 0);
            // A warp shares a scale, so it must stay within one row.
            assert!(!schedule.tensor_cores || position + r <= n);
            let these = local << (start - low);
            assert_eq!(mixed & these, 0);
            mixed |= these;
            if mixed == mask(n) {
                done.push(Operation::Transform);
                mixed = 0;
            }
            if step.set != NO_PHASE {
                assert!(mixed == 0 && step.position + r <= n);
                done.push(Operation::Phase(step.set));
            }
        }
    }
    assert!(mixed == 0 && done == stack.operations);
}

fn follow_everywhere(stack: impl Fn(u32) -> Stack) {
    for (n, shared_kib) in (1..=40).flat_map(|n| [(n, 64), (n, 99), (n, 163), (n, 227)]) {
        follow(&stack(n), n, Precision::F32, shared_kib << 10);
        follow(&stack(n), n, Precision::F64, shared_kib << 10);
    }
}

#[test]
fn every_forward_schedule_is_the_circuit() {
    for family in [1, 2, 3, 4, 5, 8, 21].map(|reps| layers(reps, false)).into_iter().chain([layers(1, true)])
    {
        for tensor_cores in [false, true] {
            follow_everywhere(|n| Stack { tensor_cores, ..Stack::of(&family, n) });
        }
    }
}

#[test]
fn every_backward_schedule_is_the_circuit() {
    let whole = [Operation::Phase(0), Operation::Transform, Operation::Phase(0)];
    for operations in [&whole[..], &whole[1..], &whole[..2]] {
        follow_everywhere(|_| Stack {
            source: Some(8),
            operations: operations.into(),
            scales: (1.0, 1.0),
            tensor_cores: false,
        });
    }
}

/// Adds up the bounds that docs/tensor-cores.md derives.
#[test]
fn iqp_on_tensor_cores_is_within_its_error_bound() {
    let family = layers(1, true);
    for (n, shared_kib) in (10..=30).flat_map(|n| [99, 163, 227].map(|kib| (n, kib))) {
        let stack = Stack { tensor_cores: true, ..Stack::of(&family, n) };
        let steps = |precision| {
            let passes = choose(&stack, n, precision, shared_kib << 10).passes;
            passes.into_iter().flat_map(|pass| pass.steps).filter(|step| step.butterflies | step.lanes != 0)
        };
        let added_bits = |step: Step| f64::from((step.butterflies >> 3).count_ones());
        let single = 1.5e-6 + steps(Precision::F32).map(|step| 4.7e-7 + 1e-7 * added_bits(step)).sum::<f64>();
        let double = 1e-14 + 4.2e-13 * steps(Precision::F64).count() as f64;
        assert!(single <= 5e-6 && double <= 1e-11, "{single:e} and {double:e} for {n} qubits");
    }
}
