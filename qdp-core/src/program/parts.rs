//! A wide circuit as narrow ones. A step runs one of those, with several instances for each row. Its rows are gathered from the
//! wide circuit's rows and weights and from the results of earlier steps, and the wide result is gathered from all of those.
//! The backward pass gathers along the same wires the other way.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};

use qdp_kernels::parts::{Entry, source};

use super::Program;
use super::cache::Cache;
use super::family::Signature;
use crate::base::error::{Error, ErrorKind};
use crate::circuit::{Circuit, Measurement};

pub(crate) const ADVICE: &str = "make the circuit shallower or its gates more local, or use fewer qubits";

/// Each has some values for each row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Buffer {
    /// All its values are one.
    One,
    Rows,
    Weights,
    Result,
    /// The rows and the results of a step's instances, one after another.
    Input(usize),
    Output(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Place(pub Buffer, pub usize);

impl Place {
    pub const ONE: Self = Self(Buffer::One, 0);
}

/// Adds some consecutive values, times a factor, to as many others. Wires that overlap have the same place and length.
pub(crate) struct Wire {
    pub from: Place,
    pub to: Place,
    pub length: usize,
    pub factor: f64,
}

/// Lines of one length. Each is the sum of its entries.
#[derive(Default)]
pub(crate) struct Gather {
    pub length: usize,
    pub places: Vec<u64>,
    pub starts: Vec<u32>,
    pub entries: Vec<Entry>,
}

pub(crate) struct Step {
    pub program: usize,
    pub instances: usize,
    /// For each row: the values that its instances take, and the reals that they give.
    pub sizes: [usize; 2],
    /// Where the gradient of the former is on the tape, and where the latter are. They count for each row of a chunk.
    pub offsets: [usize; 2],
    pub inputs: Vec<Gather>,
    /// Those of the gradient of its results. A step with none only checks values.
    pub gradients: Vec<Gather>,
    /// The next step reads its results.
    pub is_followed: bool,
}

pub(crate) struct Parts {
    pub programs: Vec<Program>,
    pub steps: Vec<Step>,
    pub result: Vec<Gather>,
    pub by_rows: Vec<Gather>,
    pub by_weights: Vec<Gather>,
    pub signature: Signature,
    /// Of a row's result.
    pub reals: usize,
    pub is_complex: bool,
    /// They are probabilities, which rounding must not make negative.
    pub is_clamped: bool,
    /// The reals on a row's tape, in a forward and in a backward pass.
    pub tape: [usize; 2],
    /// What needs the largest state.
    need: String,
    pub cache: Cache,
}

impl Debug for Parts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} steps of {} shapes", self.steps.len(), self.programs.len())
    }
}

/// The gathers that fill each buffer. A wire comes as where it goes, where it comes from, its length and its factor.
fn gathers(
    steps: &[Step],
    wires: impl Iterator<Item = (Place, Place, usize, f64)>,
) -> BTreeMap<Buffer, Vec<Gather>> {
    let (mut wires, mut all) = (Vec::from_iter(wires), BTreeMap::<_, Vec<_>>::new());
    wires.sort_by_key(|&(Place(buffer, place), _, length, _)| (buffer, length, place));
    let entry = |&(_, Place(buffer, index), _, factor): &(_, _, _, f64)| {
        let (source, first, size) = match buffer {
            Buffer::One => (source::ONE, 0, 0),
            Buffer::Rows => (source::ROWS, 0, 0),
            Buffer::Weights => (source::WEIGHTS, 0, 0),
            Buffer::Result => (source::GRADIENT, 0, 0),
            Buffer::Input(step) => (source::TAPE, steps[step].offsets[0], steps[step].sizes[0]),
            Buffer::Output(step) => (source::TAPE, steps[step].offsets[1], steps[step].sizes[1]),
        };
        Entry { factor, source, first: first as u64, size: size as u64, index: index as u64 }
    };
    for own in wires.chunk_by(|a, b| (a.0.0, a.2) == (b.0.0, b.2)) {
        let mut gather = Gather { length: own[0].2, starts: vec![0], ..Gather::default() };
        for line in own.chunk_by(|a, b| a.0.1 == b.0.1) {
            gather.places.push(line[0].0.1 as u64);
            gather.entries.extend(line.iter().map(entry));
            gather.starts.push(gather.entries.len() as u32);
        }
        all.entry(own[0].0.0).or_default().push(gather);
    }
    all
}

impl Parts {
    /// A step comes as its program and the count of its instances.
    pub fn new(
        wide: &Circuit,
        programs: Vec<Program>,
        steps: impl Iterator<Item = (usize, usize)>,
        wires: &[Wire],
        reals: usize,
        need: String,
    ) -> Self {
        let step = |(program, instances): (usize, usize)| {
            let (sizes, (inputs, gradients)) =
                (programs[program].row_sizes().map(|own| instances * own), Default::default());
            Step { program, instances, sizes, offsets: [0; 2], inputs, gradients, is_followed: false }
        };
        let (mut steps, mut tape, mut end) = (Vec::from_iter(steps.map(step)), [0; 2], 0);
        for side in [1, 0] {
            for step in &mut steps {
                // A multiple of four keeps the results aligned.
                (step.offsets[side], end) = (end, end + step.sizes[side].next_multiple_of(4));
            }
            tape[1 - side] = end;
        }
        let mut has_gradient = vec![false; steps.len()];
        for wire in wires.iter().filter(|wire| wire.factor != 0.0) {
            if let Buffer::Output(step) = wire.from.0 {
                has_gradient[step] = true;
                steps[step].is_followed |= wire.to.0 != Buffer::Result;
            }
        }
        let goes_back = |wire: &&Wire| {
            wire.factor != 0.0
                && wire.from.0 != Buffer::One
                && !matches!(wire.to.0, Buffer::Input(step) if !has_gradient[step])
        };
        let mut forward = gathers(&steps, wires.iter().map(|own| (own.to, own.from, own.length, own.factor)));
        let mut backward = gathers(
            &steps,
            wires.iter().filter(goes_back).map(|own| (own.from, own.to, own.length, own.factor)),
        );
        let mut back = |buffer| backward.remove(&buffer).unwrap_or_default();
        for (number, step) in steps.iter_mut().enumerate() {
            (step.inputs, step.gradients) =
                (forward.remove(&Buffer::Input(number)).unwrap_or_default(), back(Buffer::Output(number)));
        }
        let orders = |of: fn(&crate::circuit::Derivative) -> bool| {
            wide.derivatives.iter().filter(|own| of(own)).count()
        };
        let signature = Signature {
            qubits: programs
                .iter()
                .filter_map(|own| own.family.signature())
                .map(|own| own.qubits)
                .fold(1, u32::max),
            width: wide.size().1 << orders(|own| own.by_features),
            weights: (wide.weights as usize) << orders(|own| own.by_weights),
            takes_complex: false,
        };
        Self {
            result: forward.remove(&Buffer::Result).unwrap_or_default(),
            by_rows: back(Buffer::Rows),
            by_weights: back(Buffer::Weights),
            is_complex: matches!(wide.readout, Some(Measurement::DensityMatrix(_) | Measurement::Sites(_))),
            is_clamped: matches!(wide.readout, Some(Measurement::Probabilities(_)))
                && wide.derivatives.is_empty(),
            cache: Cache::default(),
            programs,
            steps,
            signature,
            reals,
            tape,
            need,
        }
    }

    /// For one row, the bytes of the tape, of any step's rows, and of the gradient of any step's results.
    pub fn row_bytes(&self, real_bytes: usize, is_backward: bool) -> [usize; 3] {
        let [inputs, outputs] =
            [0, 1].map(|side| self.steps.iter().map(|step| step.sizes[side]).max().unwrap_or(0));
        [
            self.tape[usize::from(is_backward)] * real_bytes,
            8 * inputs,
            usize::from(is_backward) * outputs * real_bytes,
        ]
    }

    /// Tells what has run out of memory.
    pub fn explained(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::OutOfMemory => Error {
                message: format!("{}, and there is not enough free memory for that; {ADVICE}", self.need),
                ..error
            },
            _ => error,
        }
    }
}
