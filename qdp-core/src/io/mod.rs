//! Where rows come from. A source knows no encodings and no devices: it writes values to a sink.

pub(crate) mod array;
pub(crate) mod arrow;
pub(crate) mod data;
mod extent;
mod file;
mod files;
mod formats;
mod images;
pub(crate) mod input;
mod ipc;
pub(crate) mod lent;
mod numpy;
pub(crate) mod parquet;
mod partitions;
mod paths;
pub(crate) mod picked;
pub(crate) mod read_ahead;
mod remote;
mod safetensors;
pub(crate) mod selection;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod spill;
pub(crate) mod strips;
mod tensor;
mod text;
pub(crate) mod vocabulary;
