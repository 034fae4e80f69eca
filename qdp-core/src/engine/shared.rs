//! The engines that frameworks' calls share. They last as long as the process.

use super::Engine;
use super::request::{BackendKind, Settings};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::sync::BriefMutex;

/// Results are the framework's. What such an engine keeps for reuse is working space.
const CACHE_BYTES: usize = 1 << 30;

static ENGINES: BriefMutex<Vec<(Option<u32>, Engine)>> = BriefMutex::new(Vec::new());

impl Engine {
    /// The one for this GPU, or for the CPU.
    pub fn shared(gpu: Option<u32>, precision: Precision) -> Result<Self> {
        let find = |engines: &[(Option<u32>, Self)]| {
            engines
                .iter()
                .find(|(own, engine)| (*own, engine.precision) == (gpu, precision))
                .map(|found| found.1.clone())
        };
        if let Some(engine) = find(&ENGINES.lock()) {
            return Ok(engine);
        }
        let made = Self::new(&Settings {
            backend: gpu.map_or(BackendKind::Cpu, |_| BackendKind::Cuda),
            device_id: gpu.unwrap_or(0),
            precision,
            workers: None,
            cache_limit: Some(CACHE_BYTES),
        })?;
        let mut engines = ENGINES.lock();
        Ok(find(&engines).unwrap_or_else(|| {
            engines.push((gpu, made.clone()));
            made.clone()
        }))
    }

    /// Those that have been made.
    pub fn all_shared() -> Vec<Self> {
        ENGINES.lock().iter().map(|(_, engine)| engine.clone()).collect()
    }
}
