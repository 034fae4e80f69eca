//! Compiles `cuda/all.cu` into the fatbin that the crate embeds.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Machine code is shipped for each of these, and PTX for the first so that any other GPU can run.
const ARCHITECTURES: &str = "75,80,90,100,120";
const OLDEST: u32 = 75;
/// What "native" means on a machine that has no GPU.
const WITHOUT_GPU: &str = "90";

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The build requirement's nvcc. An isolated build puts it on `sys.path` but outside `purelib`.
fn nvcc_of_wheel() -> Option<PathBuf> {
    let python = env::var("PYO3_PYTHON").unwrap_or_else(|_| "python3".into());
    let listing =
        Command::new(python).args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output().ok()?;
    let folders = String::from_utf8_lossy(&listing.stdout);
    folders
        .lines()
        .map(|folder| PathBuf::from(folder).join("nvidia/cu13/bin/nvcc"))
        .find(|nvcc| nvcc.is_file())
}

/// The architectures of this machine's GPUs, oldest first.
fn native_architectures() -> Option<String> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    let listing = Command::new("nvidia-smi").args(query).output().ok()?.stdout;
    let found: BTreeSet<u32> = String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(|line| line.trim().replace('.', "").parse().ok())
        .collect();
    let supported: Vec<_> = found.range(OLDEST..).map(u32::to_string).collect();
    (!supported.is_empty()).then(|| supported.join(","))
}

fn main() {
    println!("cargo::rerun-if-changed=cuda");
    let nvcc = setting("QDP_NVCC")
        .map(PathBuf::from)
        .or_else(nvcc_of_wheel)
        .or_else(|| setting("CUDA_HOME").map(|home| PathBuf::from(home).join("bin/nvcc")))
        .unwrap_or_else(|| "nvcc".into());
    let architectures = match setting("QDP_CUDA_ARCHS") {
        Some(chosen) if chosen == "native" => native_architectures().unwrap_or_else(|| WITHOUT_GPU.into()),
        chosen => chosen.unwrap_or_else(|| ARCHITECTURES.into()),
    };

    let mut command = Command::new(&nvcc);
    command.args([
        "-std=c++17",
        "-O3",
        "-fatbin",
        "--threads=0",
        "--compress-mode=size",
        "cuda/all.cu",
        "-o",
    ]);
    command.arg(PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernels.fatbin"));
    for (position, arch) in architectures.split(',').enumerate() {
        let ptx = if position == 0 { format!(",compute_{arch}") } else { String::new() };
        command.arg(format!("-gencode=arch=compute_{arch},code=[sm_{arch}{ptx}]"));
    }
    let status = command.status().unwrap_or_else(|error| {
        panic!(
            "cannot run {}: {error}. Build through pip or make, or set QDP_NVCC to nvcc 13.0",
            nvcc.display()
        )
    });
    assert!(status.success(), "{} could not compile the kernels", nvcc.display());
}
