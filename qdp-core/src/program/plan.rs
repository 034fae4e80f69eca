//! A program, fitted to a row width, a qubit count and a precision.

use qdp_kernels::params::MAX_PAIRS;

use super::family::{Family, Fault, Normalise, Terms};
use super::width::{MAX_QUBITS, Width, term_count};
use super::{Bound, Program};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::{Error, Result};

/// The largest feature of a map that scales or multiplies features, so that no angle overflows.
pub(crate) const FEATURE_LIMIT: f64 = 1e100;

#[derive(Clone)]
pub(crate) struct Plan {
    pub family: Family,
    pub bound: Bound,
    pub qubits: u32,
    /// The result has 2 to the power `page_qubits` amplitudes of each state, from `page_start` on.
    pub page_qubits: u32,
    pub page_start: usize,
    /// Values in each row that the back end is given.
    pub width: usize,
    pub precision: Precision,
    /// Hadamard transforms run on tensor cores.
    pub tensor_cores: bool,
    /// The most memory that staged rows should take, as a share of their states'.
    pub staged_share: f64,
    /// The largest valid magnitude of an angle or index.
    pub limit: f64,
    /// How often each pair acts, where phase layers derive their pairs' angles.
    pub pair_counts: [u8; MAX_PAIRS],
}

fn fit_qubits(program: &Program, stated: Option<u32>, width: usize) -> Result<u32> {
    let (name, rule) = (&program.name, program.width);
    if let (Some(own), Width::Exactly(features)) = (program.family.signature(), rule) {
        return match stated.unwrap_or(own.qubits) {
            _ if features != width => Err(Error::invalid(format_args!(
                "{name} takes rows of {features} values, but these have {width}"
            ))),
            qubits if qubits == own.qubits => Ok(qubits),
            qubits => Err(Error::invalid(format_args!(
                "{name} has {} qubits, but num_qubits is {qubits}",
                own.qubits
            ))),
        };
    }
    if let Some(features) = program.features.filter(|&features| features != width) {
        return Err(Error::invalid(format_args!(
            "{name} has feature_dimension={features}, but the rows have {width} values"
        )));
    }
    let fits = |qubits: &u32| rule.range(*qubits).contains(&width);
    let misfit = |qubits: std::fmt::Arguments| {
        Error::invalid(format_args!(
            "{name} on n qubits takes rows of {}, but these have {width}, {qubits}",
            rule.rule()
        ))
    };
    match stated {
        Some(qubits @ 1..=MAX_QUBITS) if fits(&qubits) => Ok(qubits),
        Some(qubits @ 1..=MAX_QUBITS) => {
            Err(misfit(format_args!("and n = {qubits} allows {}", rule.range(qubits).end())))
        }
        Some(qubits) => {
            Err(Error::invalid(format_args!("num_qubits must be from 1 to {MAX_QUBITS}, not {qubits}")))
        }
        None if rule == Width::Index => {
            Err(Error::invalid("basis indices do not tell the qubit count; set num_qubits"))
        }
        None => (1..=MAX_QUBITS)
            .find(fits)
            .ok_or_else(|| misfit(format_args!("which fits no n up to {MAX_QUBITS}"))),
    }
}

impl Plan {
    pub fn new(
        program: &Program,
        qubits: Option<u32>,
        width: usize,
        dtype: Dtype,
        precision: Precision,
    ) -> Result<Self> {
        let mut family = program.family.clone();
        if let Family::Gates(gates) = &mut family {
            gates.is_real &= gates.is_mixed() || !dtype.is_complex();
        }
        let signature = family.signature();
        let takes_complex = signature.map_or(matches!(family, Family::Normalise(_)), |own| own.takes_complex);
        if dtype.is_complex() && !takes_complex {
            return Err(Error::unsupported(format_args!(
                "{} takes real values, but the data is {}; only amplitude encoding takes complex ones, and gates after it \
                 may then use no features",
                program.name,
                dtype.name()
            )));
        }
        let qubits = fit_qubits(program, qubits, width)?;
        let mut plan = Self {
            family,
            bound: program.bound.clone(),
            qubits,
            page_qubits: qubits,
            page_start: 0,
            width: signature.map_or(width, |own| own.width),
            precision,
            tensor_cores: false,
            staged_share: f64::INFINITY,
            limit: f64::MAX,
            pair_counts: [0; MAX_PAIRS],
        };
        match &plan.family {
            Family::OneHot { bits: true } => plan.limit = 1.0,
            Family::OneHot { bits: false } => plan.limit = (plan.amplitudes() - 1) as f64,
            Family::Product(product) if product.scale.abs() > 1.0 => plan.limit = FEATURE_LIMIT,
            Family::Layers(layers) => {
                match &layers.terms {
                    Terms::Listed => plan.width = layers.sets as usize * term_count(qubits),
                    Terms::Derived { pairs, option, .. } => {
                        plan.pair_counts = pairs.counts(qubits, option)?
                    }
                }
                if program.width != Width::Terms || layers.scale.abs() > 1.0 {
                    plan.limit = FEATURE_LIMIT;
                }
            }
            _ => {}
        }
        Ok(plan)
    }

    /// The plan for a circuit that this one is made of, on rows of this dtype.
    pub fn of_part(&self, part: &Program, dtype: Dtype) -> Result<Self> {
        let width = part.family.signature().expect("it is a circuit").width;
        Ok(Self { bound: self.bound.clone(), ..Self::new(part, None, width, dtype, self.precision)? })
    }

    /// The plan for the page of this size that has the amplitude `index`.
    pub fn page(&self, page_qubits: u32, index: usize) -> Self {
        Self { page_qubits, page_start: index >> page_qubits << page_qubits, ..self.clone() }
    }

    /// The plan for the states that a circuit starts from.
    pub fn of_start(&self, family: Normalise) -> Self {
        let qubits =
            if let Family::Gates(gates) = &self.family { gates.fused.given_qubits() } else { self.qubits };
        Self {
            family: Family::Normalise(family),
            bound: Bound::default(),
            qubits,
            page_qubits: qubits,
            ..*self
        }
    }

    pub fn is_paged(&self) -> bool {
        self.page_qubits < self.qubits
    }

    /// Amplitudes in one row of the result.
    pub fn amplitudes(&self) -> usize {
        1 << self.page_qubits
    }

    pub fn state_bytes(&self) -> usize {
        self.amplitudes() * self.precision.dtype().size()
    }

    /// The values in one row of the result, which are the amplitudes unless there is a read-out, and their type.
    fn result(&self) -> (usize, Dtype) {
        let (width, is_complex) = match &self.family {
            Family::Gates(gates) => gates.readout.shape(self.qubits),
            Family::Parts(parts) => (parts.reals >> u32::from(parts.is_complex), parts.is_complex),
            Family::Draws(draws) => return (draws.width, draws.dtype(self.precision)),
            _ => (self.amplitudes(), true),
        };
        (width, if is_complex { self.precision.dtype() } else { self.precision.dtype().real() })
    }

    pub fn result_width(&self) -> usize {
        self.result().0
    }

    pub fn result_dtype(&self) -> Dtype {
        self.result().1
    }

    pub fn result_bytes(&self) -> usize {
        self.result_width() * self.result_dtype().size()
    }

    /// The half-size dtype that `dtype` may be rounded to without harm to the result, range permitting.
    /// Angles and indices never are: they lose their meaning long before they overflow.
    pub fn narrowed(&self, dtype: Dtype) -> Option<Dtype> {
        match (&self.family, self.precision, dtype) {
            (Family::Normalise(_), Precision::F32, Dtype::F64) => Some(Dtype::F32),
            (Family::Normalise(_), Precision::F32, Dtype::C128) => Some(Dtype::C64),
            _ => None,
        }
    }

    /// Checks an angle or an index.
    pub fn check(&self, value: f64) -> Result<f64, Fault> {
        let valid = match self.family {
            Family::OneHot { .. } => value >= 0.0 && value <= self.limit && value == (value as u64) as f64,
            _ => value.abs() <= self.limit,
        };
        match valid {
            true => Ok(value),
            false if value.is_finite() => Err(Fault::OutOfRange),
            false => Err(Fault::NotFinite),
        }
    }

    pub fn reject(&self, row: usize, fault: Fault) -> Error {
        let message = match (fault, &self.family) {
            (Fault::NotFinite, _) => NOT_FINITE.into(),
            (Fault::ZeroNorm, _) => {
                "all values are zero, so there is no state; a row needs a value other than zero".into()
            }
            (Fault::NotUnit, _) => "the norm is not 1; normalise the row, or set normalize=True".into(),
            (Fault::OutOfRange, Family::OneHot { bits: true }) => {
                "a value is not a bit; use only 0 and 1".into()
            }
            (Fault::OutOfRange, Family::OneHot { .. }) => {
                format!(
                    "the index must be a whole number from 0 to {} for {} qubits",
                    self.limit, self.qubits
                )
            }
            (Fault::OutOfRange, family) => family
                .fault()
                .unwrap_or_else(|| format!("a value is beyond ±{:e}; scale the features down", self.limit)),
        };
        Error::invalid(message).at_row(row)
    }
}

pub(crate) const NOT_FINITE: &str = "a value is NaN or infinite; every value must be finite";
