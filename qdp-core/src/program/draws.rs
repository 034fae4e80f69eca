//! A read-out that is estimated from shots. Each group of words that share their shots has a program that gives their
//! distribution, and back ends draw from that.
//!
//! A distribution becomes a binary tree of sums. Few shots each find their way down it. With more shots than outcomes,
//! each node splits its shots between its two halves by one binomial draw, so the time does not grow with them.

use std::fmt::{self, Debug};

use qdp_kernels::draws::Term;

use super::Program;
use super::cache::Cache;
use crate::base::dtype::{Dtype, Precision};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Output {
    /// Of observables.
    Means,
    Frequencies,
    Counts,
    Samples,
}

pub(crate) struct Group {
    /// It gives so many independent distributions for a row, each of so many bits.
    pub program: Program,
    pub distributions: usize,
    pub bits: u32,
    /// Its probabilities are sums with signs, and not sums of squares.
    pub is_rough: bool,
    /// The observables that it adds to, and where the terms of each start and the last ends.
    pub columns: Vec<u32>,
    pub starts: Vec<u32>,
    pub terms: Vec<Term>,
}

impl Group {
    /// A half of a node that is less than this times the other is what rounding has left of zero, and is never drawn.
    pub fn negligible(&self, precision: Precision) -> f64 {
        let rounding = if precision == Precision::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        if self.is_rough { 16.0 * rounding } else { (64.0 * rounding).powi(2) }
    }
}

pub(crate) struct Draws {
    pub shots: u64,
    /// With one, the groups' programs start from its states, and not from the rows.
    pub source: Option<Program>,
    pub groups: Vec<Group>,
    pub output: Output,
    /// The values of a row's result.
    pub width: usize,
    pub cache: Cache,
}

impl Debug for Draws {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} shots for each of {} groups", self.shots, self.groups.len())
    }
}

impl Draws {
    /// One that takes the rows and the weights.
    pub fn first(&self) -> &Program {
        self.source.as_ref().unwrap_or(&self.groups[0].program)
    }

    pub fn dtype(&self, precision: Precision) -> Dtype {
        if matches!(self.output, Output::Counts | Output::Samples) {
            Dtype::I64
        } else {
            precision.dtype().real()
        }
    }

    /// Whether its shots are split binomially, and not drawn one by one.
    pub fn splits(&self, group: &Group) -> bool {
        self.output != Output::Samples && self.shots > 1 << group.bits
    }

    /// The most outcomes that a group has for a row.
    pub fn outcomes(&self) -> usize {
        self.groups.iter().map(|group| group.distributions << group.bits).max().unwrap_or(0)
    }
}
