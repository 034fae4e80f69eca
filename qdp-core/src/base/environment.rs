//! Settings that come from environment variables.

use super::error::{Error, Result};

/// Lowers a limit to the value of an environment variable, so that one device can take a lesser one's paths.
pub(crate) fn limit_from_env(limit: usize, variable: &str, least: usize) -> Result<usize> {
    let Ok(text) = std::env::var(variable) else { return Ok(limit) };
    match text.parse() {
        Ok(cap) if cap >= least => Ok(limit.min(cap)),
        _ => Err(Error::invalid(format_args!(
            "{variable} must be a whole number of at least {least}, not {text:?}"
        ))),
    }
}
