//! What a call is asked to run: a program, or a way to make one once the row width is known.

use std::sync::Arc;

use super::Program;
use crate::base::error::Result;
use crate::base::sync::BriefMutex;

/// Takes the row width and any stated qubit count.
type Fit = Box<dyn Fn(usize, Option<u32>) -> Result<Method> + Send + Sync>;
type Fitted = ((usize, Option<u32>), Arc<Program>);

pub struct ByWidth {
    name: String,
    fit: Fit,
    last: BriefMutex<Option<Fitted>>,
}

#[derive(Clone)]
pub enum Method {
    Program(Arc<Program>),
    ByWidth(Arc<ByWidth>),
}

impl From<Arc<Program>> for Method {
    fn from(program: Arc<Program>) -> Self {
        Self::Program(program)
    }
}

impl Method {
    pub fn by_width(name: String, fit: Fit) -> Self {
        Self::ByWidth(Arc::new(ByWidth { name, fit, last: BriefMutex::default() }))
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Program(program) => &program.name,
            Self::ByWidth(own) => &own.name,
        }
    }

    pub(crate) fn fitted(&self, width: usize, qubits: Option<u32>) -> Result<Arc<Program>> {
        let own = match self {
            Self::Program(program) => return Ok(program.clone()),
            Self::ByWidth(own) => own,
        };
        let last = own.last.lock().clone();
        if let Some((_, program)) = last.filter(|last| last.0 == (width, qubits)) {
            return Ok(program);
        }
        let program = (own.fit)(width, qubits)?.fitted(width, qubits)?;
        // The former one is dropped outside the lock.
        let _former = own.last.lock().replace(((width, qubits), program.clone()));
        Ok(program)
    }
}
