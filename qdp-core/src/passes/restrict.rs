//! Leaves out the qubits of a product state that a distribution or a density matrix does not read.

use crate::circuit::encoding::Start;
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::operation::{Gate, Operation};
use crate::circuit::{Circuit, Measurement};

/// The circuit must have been expanded. The angles of the gates that go stay as phases of zero, and so are checked.
pub(super) fn restrict(mut circuit: Circuit) -> Circuit {
    let is_product = matches!(circuit.start, Start::Zero { .. })
        && circuit
            .operations
            .iter()
            .all(|Operation(_, qubits, controls, ..)| qubits.len() <= 1 && controls.is_empty())
        && !circuit.operations.iter().any(|each| each.0 == Gate::Unitary && each.4.is_none());
    let count = circuit.size().0 as usize;
    let read = match &mut circuit.readout {
        Some(Measurement::Probabilities(read) | Measurement::DensityMatrix(read))
            if is_product && read.len() < count =>
        {
            let places = (0..read.len() as u32).collect();
            std::mem::replace(read, places)
        }
        _ => return circuit,
    };
    let (mut expressions, mut operations) = (circuit.expressions, Vec::new());
    let zero = expressions.len() as u32;
    expressions.push(Expression(Symbol::Constant, 0.0, 0));
    for mut operation in circuit.operations {
        if let Some(place) = read.iter().position(|qubit| operation.1.contains(qubit)) {
            operation.1 = vec![place as u32];
            operations.push(operation);
            continue;
        }
        for angle in operation.3 {
            expressions.push(Expression(Symbol::Multiply, zero.into(), angle));
            operations.push(Operation::new(Gate::GlobalPhase, &[], &[expressions.len() as u32 - 1]));
        }
    }
    Circuit { qubits: Some(read.len() as u32), expressions, operations, ..circuit }
}
