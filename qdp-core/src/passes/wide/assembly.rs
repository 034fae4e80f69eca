//! Joins narrow circuits into one program. Those of one shape are compiled once, and run as more rows of one batch.

use std::collections::HashMap;

use super::cost::Need;
use super::narrow::Narrow;
use crate::base::error::Result;
use crate::circuit::encoding::{Pauli, Start};
use crate::circuit::expression::{Expression, Symbol};
use crate::circuit::observable::Term;
use crate::circuit::operation::{Gate, Operation};
use crate::circuit::{Circuit, Derivative, Measurement};
use crate::passes::whole;
use crate::program::Program;
use crate::program::parts::{Buffer, Parts, Place, Wire};

/// Some consecutive reals of a narrow circuit's result, which are added to the wide one's.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub from: usize,
    pub to: usize,
    pub length: usize,
    pub factor: f64,
}

struct Instance {
    leaves: Vec<Expression>,
    /// Of a link but the first: the instance of the step before that it goes on from, and the place in its result.
    start: Option<(usize, usize)>,
    outputs: Vec<Output>,
}

struct Shape {
    circuit: Circuit,
    /// The values of a row that come before its leaves.
    given: usize,
    /// For each leaf, the constant that all instances have there, if they do.
    constants: Vec<Option<f64>>,
    /// Unless it is a link, its one step.
    step: Option<usize>,
}

pub(super) struct Assembly<'a> {
    wide: &'a Circuit,
    shapes: Vec<Shape>,
    by_text: HashMap<String, usize>,
    steps: Vec<(usize, Vec<Instance>)>,
    /// Whether some narrow circuit has an expression, and whether one has an operation whole.
    has_expression: Vec<bool>,
    has_operation: Vec<bool>,
    need: Need,
}

impl Shape {
    fn compile(&self, orders: usize) -> Result<Program> {
        let (mut circuit, mut width) = (self.circuit.clone(), self.given);
        for own in circuit.expressions.iter_mut().filter(|own| own.0 == Symbol::Feature) {
            let constant = self.constants[own.1 as usize];
            *own = constant.map_or(Expression(Symbol::Feature, width as f64, 0), |value| {
                Expression(Symbol::Constant, value, 0)
            });
            width += usize::from(constant.is_none());
        }
        let derivatives = vec![Derivative { by_features: true, by_weights: false }; orders];
        whole(&Circuit { features: Some(width.max(1)), derivatives, ..circuit })
    }
}

/// Where a leaf is, or its direction for the orders of a derivative that `part` has. With it comes a factor.
fn source(wide: &Circuit, Expression(symbol, value, _): Expression, part: usize) -> (Place, f64) {
    let (buffer, mut count) = match symbol {
        Symbol::Feature => (Buffer::Rows, wide.size().1),
        Symbol::Weight => (Buffer::Weights, wide.weights as usize),
        _ => return (Place::ONE, if part == 0 { value } else { 0.0 }),
    };
    let mut index = value as usize;
    for (order, own) in wide.derivatives.iter().enumerate() {
        match (if buffer == Buffer::Rows { own.by_features } else { own.by_weights }, part >> order & 1) {
            (true, bit) => (index, count) = (index + bit * count, 2 * count),
            (false, 1) => return (Place::ONE, 0.0),
            _ => {}
        }
    }
    (Place(buffer, index), 1.0)
}

impl<'a> Assembly<'a> {
    pub fn new(wide: &'a Circuit) -> Self {
        let [has_expression, has_operation] =
            [wide.expressions.len(), wide.operations.len()].map(|count| vec![false; count]);
        let (shapes, by_text, steps, need) = Default::default();
        Self { wide, shapes, by_text, steps, has_expression, has_operation, need }
    }

    /// These operations, on these qubits.
    pub fn narrow(&mut self, operations: impl Iterator<Item = usize>, qubits: &[u32]) -> Narrow {
        let mut narrow = Narrow::new(self.wide, qubits.len());
        for number in operations {
            let own = &self.wide.operations[number];
            narrow.add(self.wide, own, qubits);
            self.has_operation[number] |= own.1.iter().all(|qubit| qubits.contains(qubit));
        }
        narrow.places.keys().for_each(|&place| self.has_expression[place as usize] = true);
        narrow
    }

    pub fn needs(&mut self, need: Need) {
        if need.bits > self.need.bits {
            self.need = need;
        }
    }

    fn shape(&mut self, circuit: Circuit, given: usize, leaves: &[Expression]) -> usize {
        let constants = leaves.iter().map(|own| (own.0 == Symbol::Constant).then_some(own.1));
        let shape = *self.by_text.entry(circuit.text()).or_insert_with(|| {
            self.shapes.push(Shape { circuit, given, constants: constants.clone().collect(), step: None });
            self.shapes.len() - 1
        });
        self.shapes[shape]
            .constants
            .iter_mut()
            .zip(constants)
            .for_each(|(all, own)| *all = all.filter(|_| *all == own));
        shape
    }

    /// One that starts from zero.
    pub fn add(&mut self, Narrow { circuit, leaves, .. }: Narrow, outputs: Vec<Output>) {
        let shape = self.shape(circuit, 0, &leaves);
        let step = *self.shapes[shape].step.get_or_insert_with(|| {
            self.steps.push((shape, Vec::new()));
            self.steps.len() - 1
        });
        self.steps[step].1.push(Instance { leaves, start: None, outputs });
    }

    /// The next link of a sweep, which is given so many of its qubits.
    pub fn add_link(
        &mut self,
        Narrow { mut circuit, leaves, .. }: Narrow,
        given: u32,
        instances: impl Iterator<Item = (Option<(usize, usize)>, Vec<Output>)>,
    ) {
        (circuit.ancillas, circuit.qubits) = (circuit.size().0 - given, Some(given));
        circuit.start = Start::Normalise { pad: None, tolerance: None };
        let shape = self.shape(circuit, 1 << (2 * given), &leaves);
        self.steps.push((
            shape,
            instances.map(|(start, outputs)| Instance { leaves: leaves.clone(), start, outputs }).collect(),
        ));
    }

    /// What the result does not depend on can still make a row bad. So each such strength, and each function that may be
    /// undefined, gets a circuit of its own, whose value is added to the result with a factor of zero.
    fn add_checks(&mut self, reals: usize) {
        let wide = self.wide;
        let is_constant = |angle: &u32| wide.expressions[*angle as usize].0 == Symbol::Constant;
        let channels = wide.operations.iter().zip(&self.has_operation);
        let channels = channels
            .filter(|(own, is_had)| own.0.is_channel() && !**is_had && !own.3.iter().all(is_constant));
        let is_total = |own: &Expression| {
            own.operands().is_none() || matches!(own.0, Symbol::Add | Symbol::Subtract | Symbol::Multiply)
        };
        let functions = (0..)
            .zip(wide.expressions.iter().zip(&self.has_expression))
            .filter(|(_, (own, is_had))| !(**is_had || is_total(own)));
        let checks: Vec<_> = channels
            .map(|(own, _)| Operation(own.0, own.1.clone(), Vec::new(), own.3.clone(), own.4.clone()))
            .chain(functions.map(|(place, _)| Operation::new(Gate::Rx, &[0], &[place])))
            .collect();
        for (number, operation) in checks.iter().enumerate() {
            let mut narrow = Narrow::new(wide, operation.1.len());
            narrow.add(wide, operation, &operation.1);
            narrow.circuit.readout =
                Some(Measurement::Expectations(vec![vec![Term(vec![(0, Pauli::Z)], 1.0, None)]]));
            self.add(narrow, vec![Output { from: 0, to: number % reals, length: 1, factor: 0.0 }]);
        }
    }

    /// A row's result has so many `reals`. The `constants` are added to them.
    pub fn finish(mut self, reals: usize, constants: &[(usize, f64)]) -> Result<Parts> {
        self.add_checks(reals);
        let (wide, orders) = (self.wide, self.wide.derivatives.len());
        let programs = self.shapes.iter().map(|shape| shape.compile(orders)).collect::<Result<Vec<_>>>()?;
        let single = |(from, factor), to| Wire { from, to, length: 1, factor };
        let mut wires: Vec<_> = constants
            .iter()
            .filter(|_| orders == 0)
            .map(|&(to, value)| single((Place::ONE, value), Place(Buffer::Result, to)))
            .collect();
        let weights = wide.expressions.iter().filter(|own| own.0 == Symbol::Weight).map(|own| own.1 as usize);
        wires.extend(weights.map(|number| {
            single((Place(Buffer::Weights, number), 0.0), Place(Buffer::Result, number % reals))
        }));
        // A link gives each part of a derivative in turn, and any other circuit only the last.
        let output = |step: usize, instance: usize, part: usize, index: usize| {
            let (shape, reals) =
                (&self.shapes[self.steps[step].0], programs[self.steps[step].0].row_sizes()[1]);
            Place(
                Buffer::Output(step),
                instance * reals + if shape.given > 0 { part * (reals >> orders) } else { 0 } + index,
            )
        };
        for (step, (shape, instances)) in self.steps.iter().enumerate() {
            let (width, Shape { given, constants, .. }) =
                (programs[*shape].row_sizes()[0] >> orders, &self.shapes[*shape]);
            for (instance, Instance { leaves, start, outputs }) in instances.iter().enumerate() {
                for part in 0..1 << orders {
                    let input =
                        |index| Place(Buffer::Input(step), ((instance << orders) + part) * width + index);
                    let (from, factor) = match *start {
                        Some((before, index)) => (output(step - 1, before, part, index), 1.0),
                        None => (Place::ONE, f64::from(part == 0)),
                    };
                    let varying = || {
                        leaves
                            .iter()
                            .zip(constants)
                            .filter(|own| own.1.is_none())
                            .map(|own| source(wide, *own.0, part))
                    };
                    let length = width - varying().count();
                    wires.extend((length > 0).then_some(Wire { from, to: input(0), length, factor }));
                    wires.extend((*given..).zip(varying()).map(|(index, from)| single(from, input(index))));
                }
                wires.extend(outputs.iter().map(|&Output { from, to, length, factor }| Wire {
                    from: output(step, instance, (1 << orders) - 1, from),
                    to: Place(Buffer::Result, to),
                    length,
                    factor,
                }));
            }
        }
        let steps = self.steps.iter().map(|(shape, instances)| (*shape, instances.len()));
        Ok(Parts::new(wide, programs, steps, &wires, reals, self.need.to_string()))
    }
}
