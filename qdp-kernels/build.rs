//! Compiles `cuda/all.cu` into the fatbin that the crate embeds, unless the build is for the CPU alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Machine code is shipped for those of these that nvcc knows, and PTX for the first so that any other GPU can run.
const ARCHITECTURES: [u32; 6] = [70, 75, 80, 90, 100, 120];
const NEWEST_SOURCE: u32 = 90;
/// What "native" means on a machine that has no GPU. It gets PTX alone, which a driver can still compile.
const WITHOUT_GPU: u32 = 90;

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

/// The architectures of this machine's GPUs.
fn native_architectures() -> BTreeSet<u32> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    let listing = Command::new("nvidia-smi").args(query).output().map(|done| done.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(|line| line.trim().replace('.', "").parse().ok())
        .collect()
}

fn ask(nvcc: &Path, question: &str) -> String {
    let done = Command::new(nvcc).arg(question).output().unwrap_or_else(|error| {
        panic!(
            "cannot run {}: {error}. Build through pip or make, set QDP_NVCC to nvcc 12.9 or 13.0, or set \
             QDP_CPU_ONLY=1 to build without CUDA",
            nvcc.display()
        )
    });
    String::from_utf8_lossy(&done.stdout).into()
}

fn version_of(nvcc: &Path) -> Option<(u32, u32)> {
    let answer = ask(nvcc, "--version");
    let (major, minor) = answer.split_once("release ")?.1.split(',').next()?.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// Those that get machine code, oldest first.
fn architectures(nvcc: &Path) -> BTreeSet<u32> {
    let listing = ask(nvcc, "--list-gpu-arch");
    let is_known = |arch: &u32| {
        *arch >= ARCHITECTURES[0] && listing.lines().any(|line| line == format!("compute_{arch}"))
    };
    match setting("QDP_CUDA_ARCHS").as_deref() {
        None => ARCHITECTURES.into_iter().filter(is_known).collect(),
        Some("native") => native_architectures().into_iter().filter(is_known).collect(),
        Some(list) => {
            list.split(',').map(|arch| arch.parse().expect("QDP_CUDA_ARCHS is like 80,90")).collect()
        }
    }
}

/// Returns the Rust expression that describes the image.
fn compile(image: &Path) -> String {
    let nvcc = setting("QDP_NVCC")
        .map(PathBuf::from)
        .or_else(nvcc_of_wheel)
        .or_else(|| setting("CUDA_HOME").map(|home| PathBuf::from(home).join("bin/nvcc")))
        .unwrap_or_else(|| "nvcc".into());
    let version = version_of(&nvcc).filter(|version| version.0 >= 12);
    let version =
        version.unwrap_or_else(|| panic!("{} is not nvcc 12 or later; set QDP_NVCC", nvcc.display()));
    let mut architectures = Vec::from_iter(architectures(&nvcc));

    let mut command = Command::new(&nvcc);
    command.args(["-std=c++17", "-O3", "-fatbin", "--threads=0", "-Wno-deprecated-gpu-targets"]);
    // Drivers before 550 cannot unpack this.
    command.args((version.0 >= 13).then_some("--compress-mode=size"));
    command.args(["cuda/all.cu", "-o"]).arg(image);
    // No kernel uses anything that came after sm_90, so later GPUs share its PTX, which is most of the build's time.
    for (position, arch) in architectures.iter().enumerate() {
        let source = arch.min(&NEWEST_SOURCE);
        let ptx = if position == 0 { format!(",compute_{source}") } else { String::new() };
        command.arg(format!("-gencode=arch=compute_{source},code=[sm_{arch}{ptx}]"));
    }
    if architectures.is_empty() {
        // A development build without a GPU only has to show that the kernels compile.
        let is_quick = env::var("OPT_LEVEL").is_ok_and(|level| level == "0") && version.0 >= 13;
        command.args(is_quick.then_some("--Ofast-compile=max"));
        architectures.push(WITHOUT_GPU);
        command.arg(format!("-gencode=arch=compute_{WITHOUT_GPU},code=compute_{WITHOUT_GPU}"));
    }
    assert!(
        command.status().is_ok_and(|status| status.success()),
        "{} could not compile the kernels",
        nvcc.display()
    );
    format!("Some(Build {{ toolkit: {version:?}, architectures: &{architectures:?} }})")
}

fn main() {
    println!("cargo::rerun-if-changed=cuda");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let image = out.join("kernels.fatbin");
    let is_asked = match setting("QDP_CPU_ONLY").as_deref() {
        None | Some("0") => false,
        Some("1") => true,
        Some(other) => panic!("QDP_CPU_ONLY must be 0 or 1, not {other:?}"),
    };
    let build = if is_asked || env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system != "linux") {
        fs::write(&image, []).expect("OUT_DIR is writable");
        "None".into()
    } else {
        compile(&image)
    };
    fs::write(out.join("build.rs"), build).expect("OUT_DIR is writable");
}
