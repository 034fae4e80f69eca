//! Unitary gates on Pauli coefficients. A gate with controls becomes rotations between CNOTs or CZs.

use std::f64::consts::PI;

use super::{Writer, transfer};
use crate::base::error::{Error, Result};
use crate::passes::decompose::{Draft, HADAMARD};
use crate::passes::givens;
use crate::program::gates::list::{Body, Instruction, Kind, Matrix, bits, is_odd};

/// A wider gate has no block of its own.
const MAX_BLOCK_QUBITS: usize = 2;

impl Writer {
    fn cnot(&mut self, control: u32, target: u32) {
        let ([control_x, control_z], [target_x, target_z]) = (self.pair(control), self.pair(target));
        // XZ and YY change their signs.
        self.add_bit(target_x, control_z);
        self.sign(1 << control_x | 1 << target_z, 1 << control_z);
        self.add_bit(target_x, control_z);
        self.add_bit(control_x, target_x);
        self.add_bit(target_z, control_z);
    }

    fn cz(&mut self, first: u32, second: u32) {
        let ([first_x, first_z], [second_x, second_z]) = (self.pair(first), self.pair(second));
        // XY and YX change their signs.
        self.add_bit(first_z, second_z);
        self.sign(1 << first_x | 1 << second_x | 1 << second_z, 0);
        self.add_bit(first_z, second_z);
        self.add_bit(first_x, second_z);
        self.add_bit(second_x, first_z);
    }

    /// It turns the two coefficients that do not commute with its axis, by twice the angle.
    fn rotation(&mut self, each: Instruction) {
        let [x, z] = self.pair(each.target.into());
        let (target, control, scale) = match each.kind {
            Kind::RotateX => (x, z, -2.0),
            Kind::RotateY => (x, z, 2.0),
            _ => (z, x, 2.0),
        };
        let turn = Instruction::new(Kind::RotateY, target, 1 << control);
        let around = (each.kind == Kind::RotateY).then(|| Instruction::new(Kind::Not, z, 1 << x));
        let all = [
            around,
            Some(Instruction { scale: scale * each.scale, argument: each.argument, ..turn }),
            around,
        ];
        self.list.instructions.extend(all.into_iter().flatten());
    }

    /// A control is (1 ∓ Z) / 2, so each subset of them gives a rotation. They come in Gray code order.
    fn controlled_rotation(&mut self, each: Instruction) {
        let controls: Vec<_> = bits(each.controls).map(|bit| bit as u32).collect();
        let (scale, mut subset) = (each.scale / (controls.len() as f64).exp2(), 0);
        for step in 1..=1_u64 << controls.len() {
            self.rotation(Instruction {
                scale: if is_odd(subset & !each.zeros) { -scale } else { scale },
                ..each
            });
            if let Some(&control) = controls.get(step.trailing_zeros() as usize).or(controls.last()) {
                subset ^= 1 << control;
                let join = if each.kind == Kind::RotateZ { Self::cnot } else { Self::cz };
                join(self, control, each.target.into());
            }
        }
    }

    /// e^iu where the controls are met.
    fn phase(&mut self, mut each: Instruction) {
        while let Some(target) = each.controls.checked_ilog2() {
            (each.controls, each.scale) = (each.controls ^ 1 << target, each.scale / 2.0);
            let scale = if each.zeros >> target & 1 == 1 { -each.scale } else { each.scale };
            self.controlled_rotation(Instruction {
                kind: Kind::RotateZ,
                target: target as u16,
                scale,
                ..each
            });
        }
    }

    fn with_angle(&mut self, kind: Kind, angle: f64, like: Instruction) -> Instruction {
        Instruction { kind, scale: 1.0, argument: self.graph.constant(angle), ..like }
    }

    fn matrix(&mut self, matrix: Matrix, like: Instruction) {
        if like.controls == 0 {
            return self.constant(self.pair(like.target.into()).into(), &transfer::of_constants(&matrix, 1));
        }
        let [a, b, c, d] = matrix;
        let half = (a * d - b * c).arg() / 2.0;
        let (top, bottom) = (a.arg() - half, c.arg() - half);
        let turns = [
            (Kind::RotateZ, -(bottom + top) / 2.0),
            (Kind::RotateY, c.norm().atan2(a.norm())),
            (Kind::RotateZ, (bottom - top) / 2.0),
            (Kind::Phase, half),
        ];
        for (kind, angle) in turns.into_iter().filter(|turn| turn.1 != 0.0) {
            let each = self.with_angle(kind, angle, like);
            if kind == Kind::Phase { self.phase(each) } else { self.controlled_rotation(each) }
        }
    }

    fn dense(&mut self, own: &[u32], body: &Body, controls: u64) -> Result<()> {
        let (is_small, qubits) = (own.len() <= MAX_BLOCK_QUBITS && controls == 0, own.len() as u32);
        match body {
            Body::Constant(elements) if is_small => {
                self.constant(self.pairs(own), &transfer::of_constants(elements, qubits))
            }
            Body::Constant(elements) => {
                for (matrix, target, values) in givens::rotations(elements) {
                    let others = |wanted: usize| {
                        let chosen =
                            own.iter().enumerate().filter(|(at, _)| *at != target && wanted >> at & 1 == 1);
                        chosen.map(|(_, bit)| 1 << bit).sum::<u64>()
                    };
                    let like = Instruction::new(Kind::Fixed, own[target], controls | others(usize::MAX));
                    self.matrix(matrix, Instruction { zeros: others(!values), ..like });
                }
            }
            Body::Given(parts) if is_small => {
                let elements = transfer::of_expressions(&mut self.graph, parts, qubits);
                self.block(self.pairs(own), &elements, 0, 0);
            }
            _ => {
                return Err(Error::invalid(
                    "with noise, a matrix of inputs can have two qubits and no controls",
                ));
            }
        }
        Ok(())
    }

    /// Adds an instruction of the list for pure states.
    pub(super) fn gate(&mut self, pure: &Draft, each: &Instruction) -> Result<()> {
        let (target, controls) = (u32::from(each.target), each.controls);
        let with_target = Instruction { controls: controls | 1 << target, ..*each };
        match each.kind {
            Kind::Block => {
                let block = &pure.blocks[each.argument as usize];
                return self.dense(&block.bits, &block.body, controls);
            }
            Kind::GlobalPhase => {}
            Kind::RotateX | Kind::RotateY | Kind::RotateZ => self.controlled_rotation(*each),
            Kind::Phase => self.phase(with_target),
            Kind::Not if controls.is_power_of_two() => self.cnot(controls.ilog2(), target),
            Kind::Sign if controls.is_power_of_two() => self.cz(controls.ilog2(), target),
            Kind::Not | Kind::Sign if controls != 0 => {
                let sign = self.with_angle(Kind::Phase, PI, with_target);
                let around = (each.kind == Kind::Not).then(|| Instruction::new(Kind::Fixed, target, 0));
                around.into_iter().for_each(|like| self.matrix(HADAMARD, like));
                self.phase(sign);
                around.into_iter().for_each(|like| self.matrix(HADAMARD, like));
            }
            _ => self.matrix(pure.matrix(each, 0.0), *each),
        }
        Ok(())
    }
}
