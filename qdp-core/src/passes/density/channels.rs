//! Channels on Pauli coefficients. A channel with controls measures them, and acts where all are one.

use qdp_kernels::gates::SLOTS;

use super::{TO_PROBABILITIES, Writer, transfer};
use crate::base::error::{Error, Result};
use crate::circuit::Circuit;
use crate::circuit::encoding::Pauli;
use crate::circuit::expression::Symbol::{self, Add, Divide, Exp, Multiply, Sqrt, Subtract, Within};
use crate::circuit::operation::{Argument, Gate, Operation};
use crate::program::gates::list::bits;

/// A Pauli channel has a factor for each way to commute with its words.
const MAX_INDEPENDENT_WORDS: usize = 12;
/// Probabilities in single precision may add up to this.
const WHOLE: f64 = 1.0 + 1e-6;

impl Writer {
    fn of(&mut self, symbol: Symbol, left: u32, right: u32) -> u32 {
        self.graph.function(symbol, left, right)
    }

    /// The same value, or NaN unless it is from zero to `most`.
    fn within(&mut self, value: u32, most: f64) -> u32 {
        let most = self.graph.constant(most);
        self.of(Within, value, most)
    }

    /// 1 − `factor` × `value`.
    fn rest(&mut self, factor: f64, value: u32) -> u32 {
        let [one, factor] = [1.0, factor].map(|own| self.graph.constant(own));
        let product = if factor == one { value } else { self.of(Multiply, factor, value) };
        self.of(Subtract, one, product)
    }

    fn diagonal(&mut self, factors: &[u32]) -> Vec<u32> {
        let (size, zero) = (factors.len(), self.graph.constant(0.0));
        (0..size * size).map(|at| if at % (size + 1) == 0 { factors[at / size] } else { zero }).collect()
    }

    /// What is left of X and Y, what is left of Z, and what Z gains.
    fn relaxation(&mut self, gate: Gate, strengths: &[u32]) -> [u32; 3] {
        let [zero, one, half] = [0.0, 1.0, 0.5].map(|own| self.graph.constant(own));
        let (across, along, excited) = match (gate, strengths) {
            (Gate::Measure, _) => return [zero, one, zero],
            (Gate::Reset, _) => return [zero, zero, one],
            (Gate::ResetError | Gate::ReadoutError, &[first, second]) => {
                let [first, second] = [first, second].map(|own| self.within(own, 1.0));
                let sum = self.of(Add, first, second);
                let (sum, to_zero, to_one) = match gate {
                    Gate::ResetError => (self.within(sum, WHOLE), first, second),
                    _ => (sum, second, first),
                };
                let left = self.rest(1.0, sum);
                return [left, left, self.of(Subtract, to_zero, to_one)];
            }
            (Gate::ThermalRelaxation, &[t1, t2, time, excited]) => {
                let (time, halved) = (self.within(time, f64::MAX), self.of(Multiply, half, t2));
                let (past, halved) = (self.of(Subtract, zero, time), self.of(Within, halved, t1));
                let t2 = self.of(Add, halved, halved);
                let [across, along] = [t2, t1].map(|own| {
                    let exponent = self.of(Divide, past, own);
                    self.of(Exp, exponent, exponent)
                });
                (across, along, excited)
            }
            _ => {
                let gamma = self.within(strengths[0], 1.0);
                let left = self.rest(1.0, gamma);
                let along = if gate == Gate::PhaseDamping { one } else { left };
                (self.of(Sqrt, left, left), along, strengths.get(1).copied().unwrap_or(zero))
            }
        };
        let excited = self.within(excited, 1.0);
        let (lost, bias) = (self.rest(1.0, along), self.rest(2.0, excited));
        [across, along, self.of(Multiply, lost, bias)]
    }

    /// A word changes the sign of a coefficient where the bits of its mask are odd.
    fn pauli_channel(
        &mut self,
        own: &[u32],
        masks: &[u64],
        probabilities: &[u32],
        controls: u64,
    ) -> Result<()> {
        // Each one's lowest bit is in no other, and is given its parity for a while.
        let mut basis: Vec<u64> =
            if own.len() <= SLOTS { own.iter().map(|bit| 1 << bit).collect() } else { Vec::new() };
        let has = |mask: u64, vector: u64| mask >> vector.trailing_zeros() & 1 == 1;
        for &mask in masks {
            let rest =
                basis.iter().fold(mask, |rest, &vector| if has(rest, vector) { rest ^ vector } else { rest });
            if rest != 0 {
                basis.iter_mut().filter(|vector| has(**vector, rest)).for_each(|vector| *vector ^= rest);
                basis.push(rest);
            }
        }
        if basis.len() > MAX_INDEPENDENT_WORDS {
            return Err(Error::invalid(format_args!(
                "a pauli_channel can have {MAX_INDEPENDENT_WORDS} words of which none is a product of the others, not {}; \
                 write independent errors as channels of their own",
                basis.len()
            )));
        }
        let [zero, one] = [0.0, 1.0].map(|value| self.graph.constant(value));
        let mut table = vec![zero; 1 << basis.len()];
        for (&mask, &probability) in masks.iter().zip(probabilities) {
            let at: usize = (0..).zip(&basis).map(|(at, &vector)| usize::from(has(mask, vector)) << at).sum();
            let probability = self.within(probability, 1.0);
            table[at] = self.of(Add, table[at], probability);
        }
        for step in (0..basis.len()).map(|bit| 1 << bit) {
            for at in (0..table.len()).filter(|at| at & step == 0) {
                [table[at], table[at | step]] =
                    [Add, Subtract].map(|symbol| self.of(symbol, table[at], table[at | step]));
            }
        }
        let total = self.within(table[0], WHOLE);
        let idle = self.rest(1.0, total);
        table.iter_mut().for_each(|factor| *factor = self.of(Add, idle, *factor));
        table[0] = one;

        let pivots: Vec<_> = basis.iter().map(|vector| vector.trailing_zeros()).collect();
        let gather = |writer: &mut Self| {
            for (vector, &pivot) in basis.iter().zip(&pivots) {
                bits(*vector).skip(1).for_each(|bit| writer.add_bit(bit as u32, pivot));
            }
        };
        let (inside, outside) = pivots.split_at(pivots.len().min(SLOTS));
        let chosen =
            |values: usize| (0..).zip(outside).map(|(at, bit)| (values as u64 >> at & 1) << bit).sum::<u64>();
        gather(self);
        for (values, factors) in table.chunks(1 << inside.len()).enumerate().filter(|_| !inside.is_empty()) {
            let elements = self.diagonal(factors);
            self.block(inside.into(), &elements, controls | chosen(usize::MAX), chosen(!values));
        }
        gather(self);
        Ok(())
    }

    fn controlled_channel(&mut self, circuit: &Circuit, operation: &Operation, controls: u64) -> Result<()> {
        let (Operation(gate, qubits, _, strengths, argument), one) = (operation, self.graph.constant(1.0));
        let own = self.pairs(&circuit.bits(qubits));
        let elements = match argument {
            Some(Argument::Words(words)) => {
                let part = |(&qubit, letter): (&u32, &Option<Pauli>)| {
                    let [x, z] = self.pair(circuit.bit(qubit));
                    letter.map_or(0, |own| u64::from(own != Pauli::X) << x | u64::from(own != Pauli::Z) << z)
                };
                let masks: Vec<u64> =
                    words.iter().map(|word| qubits.iter().zip(word).map(part).sum()).collect();
                return self.pauli_channel(&own, &masks, strengths, controls);
            }
            Some(Argument::Matrix(matrices)) => {
                let values = transfer::of_constants(matrices, qubits.len() as u32);
                values.into_iter().map(|value| self.graph.constant(value)).collect()
            }
            _ if *gate == Gate::Depolarizing => {
                let words = 1 << own.len();
                let strength = self.within(strengths[0], WHOLE * words as f64 / (words - 1) as f64);
                let mut factors = vec![self.rest(1.0, strength); words];
                factors[0] = one;
                self.diagonal(&factors)
            }
            _ => {
                let [across, along, gain] = self.relaxation(*gate, strengths);
                let mut elements = self.diagonal(&[one, across, along, across]);
                let letters = if *gate == Gate::ReadoutError { 1..4 } else { 2..3 };
                letters.for_each(|letter| elements[4 * letter] = gain);
                elements
            }
        };
        self.block(own, &elements, controls, 0);
        Ok(())
    }

    pub(super) fn channel(&mut self, circuit: &Circuit, operation: &Operation) -> Result<()> {
        let controls: Vec<_> = operation.2.iter().map(|&qubit| self.pair(circuit.bit(qubit))).collect();
        let measured: Vec<_> =
            (0..).zip(TO_PROBABILITIES).map(|(at, own)| own * f64::from(at % 2 == 0)).collect();
        controls.iter().for_each(|&own| self.constant(own.into(), &measured));
        self.controlled_channel(circuit, operation, controls.iter().map(|[_, z]| 1 << z).sum())?;
        controls.iter().for_each(|&own| self.constant(own.into(), &TO_PROBABILITIES.map(|own| 2.0 * own)));
        Ok(())
    }
}
