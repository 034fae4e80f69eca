//! Pages of the normalise family. A first pass takes each row's norm. A page's values are then scaled as they
//! are read, and the back end only copies and pads them.

use std::ops::Range;
use std::sync::Arc;

use num_complex::Complex64;

use crate::backend::cpu::normalise::{in_range, padding, sum_of_squares};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::base::workers::{Cancel, each_item, pieces};
use crate::io::array::ArrayRows;
use crate::io::input::Input;
use crate::io::sink::Sink;
use crate::io::source::{Layout, Source};
use crate::io::strips::{RUN, Run, Strips};
use crate::program::family::{Family, Normalise};
use crate::program::plan::Plan;

/// Values whose runs are summed at a time.
const SUMMED_VALUES: usize = 1 << 22;

pub(super) struct Amplitudes {
    strips: Strips,
    pad: Complex64,
    /// Each row's values are multiplied by both of these, since their product might overflow.
    factors: Vec<[f64; 2]>,
}

/// The sum of the squares of each row's values times `boost`, in an order that depends on the width alone.
fn squares(strips: &mut Strips, rows: Range<usize>, boost: f64, cancel: &Cancel) -> Result<Vec<f64>> {
    let mut sums = vec![0.0; rows.len()];
    for columns in pieces(0..strips.source().layout().width, SUMMED_VALUES * 64) {
        let runs = columns.len().div_ceil(RUN);
        let parts = Mutex::new(vec![0.0; rows.len() * runs]);
        strips.each_run(rows.clone(), columns.clone(), cancel, &|run| {
            let sum = sum_of_squares(run.values, boost);
            parts.lock()[(run.row - rows.start) * runs + (run.column - columns.start) / RUN] = sum;
            Ok(())
        })?;
        sums.iter_mut()
            .zip(parts.into_inner().chunks(runs))
            .for_each(|(sum, parts)| *sum += parts.iter().sum::<f64>());
    }
    Ok(sums)
}

impl Amplitudes {
    pub fn measure(
        input: Input,
        plan: &Plan,
        family: &Normalise,
        samples: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (mut strips, mut factors) = (Strips::new(input)?, Vec::new());
        let padded = (1 << plan.qubits) - plan.width;
        let mut measure = |rows: Range<usize>| -> Result<()> {
            for (row, plain) in rows.clone().zip(squares(&mut strips, rows, 1.0, cancel)?) {
                let (boost, squared) = in_range(|boost| {
                    let given = if boost == 1.0 {
                        plain
                    } else {
                        squares(&mut strips, row..row + 1, boost, cancel)?[0]
                    };
                    Ok(given + padding(family, padded, boost))
                })?;
                if let Some(fault) = family.fault(boost, squared) {
                    return Err(plan.reject(row, fault));
                }
                factors.push([boost, family.scale(boost, squared)]);
            }
            Ok(())
        };
        match pieces(0..samples, SUMMED_VALUES / plan.width).try_for_each(&mut measure) {
            Err(error) if error.row.is_some() => Err(strips.source().locate(error)),
            measured => measured.map(|()| Self { strips, pad: family.pad, factors }),
        }
    }
}

/// A page of every sample, one after another, and cut into rows that suit the pipeline's chunks.
struct Scaled {
    amplitudes: Arc<Mutex<Amplitudes>>,
    layout: Layout,
    /// What is given of each sample. The back end pads the rest of the page with zeros.
    columns: Range<usize>,
    rows: usize,
}

/// The rows of a page, and the plan that turns them into its amplitudes.
pub(super) fn page(amplitudes: &Arc<Mutex<Amplitudes>>, plan: &Plan) -> (Input, Plan) {
    let held = amplitudes.lock();
    let given = plan.width.saturating_sub(plan.page_start).clamp(1, plan.amplitudes());
    let (length, width, qubits) = if given <= RUN && held.pad == Complex64::ZERO {
        (given, given, plan.page_qubits)
    } else {
        let width = plan.amplitudes().min(RUN);
        (plan.amplitudes(), width, width.ilog2())
    };
    let complex = held.strips.dtype().is_complex() || held.pad.im != 0.0;
    let dtype = if complex { plan.precision.dtype() } else { plan.precision.dtype().real() };
    let scaled = Scaled {
        amplitudes: amplitudes.clone(),
        layout: Layout::plain(dtype, width),
        columns: plan.page_start..plan.page_start + length,
        rows: held.factors.len().saturating_mul(length / width),
    };
    let family = Family::Normalise(Normalise { pad: Complex64::ZERO, tolerance: Some(f64::INFINITY) });
    let copying = Plan { family, qubits, width, ..plan.page(qubits, 0) };
    (Input::Source(Box::new(scaled)), copying)
}

impl Scaled {
    /// Writes these columns of these samples, row-major.
    fn write(&self, samples: Range<usize>, columns: Range<usize>, sink: Sink) -> Result<()> {
        let Amplitudes { strips, pad, factors } = &mut *self.amplitudes.lock();
        let dtype = if self.layout.dtype.is_complex() { Dtype::C128 } else { Dtype::F64 };
        let widened = dtype != strips.dtype();
        let end = strips.source().layout().width.clamp(columns.start, columns.end);
        let place =
            |row: usize, column: usize| (row - samples.start) * columns.len() + column - columns.start;
        strips.each_run(
            samples.clone(),
            columns.start..end,
            sink.cancel,
            &|Run { row, column, values }| {
                let [boost, scale] = factors[row];
                values.iter_mut().for_each(|value| *value = *value * boost * scale);
                match widened {
                    true => sink.put(
                        place(row, column),
                        dtype,
                        &values.iter().flat_map(|&re| [re, 0.0]).collect::<Vec<_>>(),
                    ),
                    false => sink.put(place(row, column), dtype, values),
                }
            },
        )?;
        let runs = samples.clone().flat_map(|row| pieces(end..columns.end, RUN).map(move |run| (row, run)));
        each_item(runs, |_, (row, run)| {
            let value = *pad * factors[row][0] * factors[row][1];
            sink.put(
                place(row, run.start),
                dtype,
                &[value.re, value.im][..dtype.size() / 8].repeat(run.len()),
            )
        })
    }
}

impl Source for Scaled {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn rows(&mut self, limit: usize) -> Result<usize> {
        Ok(self.rows.min(limit))
    }

    fn read(&mut self, rows: Range<usize>, sink: Sink) -> Result<()> {
        let (length, first) = (self.columns.len(), self.columns.start);
        let (start, end) = (rows.start * self.layout.width, rows.end * self.layout.width);
        // The end of one sample, whole samples, and the start of another.
        let head = start.next_multiple_of(length).min(end);
        let tail = (end / length * length).max(head);
        let write = |sink: Sink| {
            [start..head, head..tail, tail..end].into_iter().filter(|part| !part.is_empty()).try_for_each(
                |part| {
                    let from = first + part.start % length;
                    let samples = part.start / length..part.end.div_ceil(length);
                    self.write(samples, from..from + part.len().min(length), sink.skip(part.start - start))
                },
            )
        };
        if length >= RUN {
            return write(sink);
        }
        // Each short run would be an upload of its own.
        let (gathered, written) =
            sink.capture(self.layout.dtype, [rows.len(), self.layout.width], 0, write)?;
        written.and_then(|()| ArrayRows::new(gathered).read(0..rows.len(), sink))
    }
}
