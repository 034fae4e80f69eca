//! The CUDA kernels of qdp: their compiled image, their names and their parameters.

pub mod draws;
pub mod gates;
pub mod gram;
pub mod params;
pub mod parts;

#[repr(C, align(16))]
struct Aligned<Bytes: ?Sized>(Bytes);

static IMAGE: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// What the image was compiled with, and for.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    /// nvcc's version.
    pub toolkit: (u32, u32),
    /// Oldest first.
    pub architectures: &'static [u32],
}

/// A build for the CPU alone has none, and an empty image.
pub const BUILD: Option<Build> = include!(concat!(env!("OUT_DIR"), "/build.rs"));

impl Build {
    /// The oldest driver that loads it: machine code runs on any driver of its toolkit's major version.
    pub fn driver(self) -> String {
        match self.toolkit.0 {
            12 => "525".into(),
            13 => "580".into(),
            major => format!("for CUDA {major}"),
        }
    }
}

/// The fatbin, aligned as the driver needs it.
pub fn image() -> &'static [u8] {
    &IMAGE.0
}

/// Threads in a block of every kernel but [`Kernel::Layers`] and a circuit's passes.
pub const THREADS: u32 = 256;
/// A block of [`Kernel::OneHot`] writes 2 to this power amplitudes.
pub const ONE_HOT_TILE_BITS: u32 = 11;
/// What a thread of [`Kernel::WholeProduct`] writes. It is at least half a state.
pub const WHOLE_PRODUCT_BYTES: usize = 128;
/// Rows that each thread of [`NormaliseForm::Short`] takes part in.
pub const SHORT_ROWS: u32 = 4;
/// Bytes of input that each thread of [`NormaliseForm::Long`] holds.
pub const HELD_BYTES: u32 = 128;
/// The tiles that a block of [`NormaliseForm::Spread`] has in its registers.
pub const HELD_TILES: usize = 3;
/// The most blocks in a cluster.
pub const MAX_CLUSTER: usize = 16;
/// A block of [`Kernel::Layers`] has at most 2 to this power threads.
pub const MAX_THREAD_BITS: u32 = 9;
pub const NARROW_THREAD_BITS: u32 = 7;
/// The most bits that the complex64 [`Kernel::Layers`] can transform by summing over them.
pub const MAX_SUMMED_BITS: u32 = 3;

/// A warp of a backward pass reduces 2 to this power amplitudes.
pub const SEGMENT_BITS: u32 = 10;
/// A warp of [`GradientStage::Product`] takes up to 2 to this power such segments.
pub const MAX_JOINED_BITS: u32 = 3;
/// The sums that [`GradientStage::Moments`] makes of a segment.
pub const MOMENTS: usize = 56;
/// Bytes of input that each thread holds in the backward pass of the normalise family.
pub const GRADIENT_HELD_BYTES: usize = 64;

/// The forms of the normalise kernel. `Ahead` and `Spread` run in teams, and the last three together take any other row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NormaliseForm {
    Short,
    Long,
    Ahead,
    Spread,
    Sums,
    Check,
    Scale,
}

/// The forms of the phase-layers kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LayersForm {
    /// A thread's registers hold a whole state.
    Whole,
    /// Two threads' do.
    Halves,
    General,
    /// No step applies a phase.
    Plain,
    /// The same, in blocks of at most 2 to the power [`NARROW_THREAD_BITS`] threads, of which more fit.
    Narrow,
    /// One layer, stored as it is made.
    Single,
    /// A page of one layer, summed over the bits above the page.
    Page,
}

/// The kernels of the backward passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GradientStage {
    Product,
    ProductTotals,
    Moments,
    PhaseTotals,
    RealRows,
    ComplexRows,
}

/// The kernels of circuits of gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GatesKernel {
    Expressions,
    Matrices,
    Blocks,
    Factors,
    Forward,
    Backward,
    RealForward,
    RealBackward,
    Totals,
    Combine,
    ProductWords,
    ProductOverlaps,
    Reduce,
    Expand,
    Product,
    Pick,
    Outer,
    OuterSlopes,
    FactorSlopes,
    BlockSlopes,
    OperandSlopes,
    Tree,
    Shots,
    Split,
    Outcomes,
    Means,
    Gather,
    Carry,
    CarryBack,
}

/// A variant's name in snake case, as the kernels spell it.
fn spelled(variant: impl std::fmt::Debug) -> String {
    let name = format!("{variant:?}");
    let parts = name.char_indices().map(|(at, letter)| match letter.is_uppercase() && at > 0 {
        true => format!("_{letter}"),
        false => letter.into(),
    });
    parts.collect::<String>().to_lowercase()
}

/// A kernel of the image. `real` names the output's float type and `held` the type that holds input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Check,
    Gather,
    Spoil,
    OneHot {
        real: &'static str,
    },
    Product {
        real: &'static str,
    },
    WholeProduct {
        real: &'static str,
    },
    Normalise {
        form: NormaliseForm,
        held: &'static str,
        real: &'static str,
    },
    /// `Narrow` and `Plain` may either run two passes or use tensor cores. `General` may use tensor cores.
    Layers {
        form: LayersForm,
        fused: bool,
        tensor_cores: bool,
        register_bits: u32,
        real: &'static str,
    },
    Gradient {
        stage: GradientStage,
        real: &'static str,
    },
    Gates {
        kernel: GatesKernel,
        real: &'static str,
    },
    Gram {
        kernel: gram::GramKernel,
        real: &'static str,
    },
}

impl Kernel {
    pub fn takes_clusters(self) -> bool {
        use GradientStage::{ComplexRows, RealRows};
        matches!(
            self,
            Self::Normalise { form: NormaliseForm::Long, .. }
                | Self::Gradient { stage: RealRows | ComplexRows, .. }
        )
    }

    /// The name under which the image exports the kernel.
    pub fn name(self) -> String {
        match self {
            Self::Check => "check".into(),
            Self::Spoil => "spoil".into(),
            Self::Gather => "gather".into(),
            Self::Gradient { stage, real } => format!("gradient_{}_{real}", spelled(stage)),
            Self::Gates { kernel, real } => format!("gates_{}_{real}", spelled(kernel)),
            Self::Gram { kernel, real } => format!("gram_{}_{real}", spelled(kernel)),
            Self::OneHot { real } => format!("one_hot_{real}"),
            Self::WholeProduct { real } => format!("product_whole_{real}"),
            Self::Product { real } => format!("product_{real}"),
            Self::Normalise { form, held, real } => format!("normalise_{}_{held}_{real}", spelled(form)),
            Self::Layers { form, fused, tensor_cores, register_bits, real } => {
                let (fused, tensor) =
                    (if fused { "fused_" } else { "" }, if tensor_cores { "tensor_" } else { "" });
                format!("layers_{fused}{tensor}{}_{register_bits}_{real}", spelled(form))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{GradientStage, Kernel};

    #[test]
    fn a_name_is_in_snake_case() {
        let kernel = Kernel::Gradient { stage: GradientStage::ProductTotals, real: "f32" };
        assert_eq!(kernel.name(), "gradient_product_totals_f32");
    }

    #[test]
    fn the_image_is_an_aligned_fatbin() {
        let image = super::image();
        assert_eq!(image.first_chunk().copied(), super::BUILD.map(|_| 0xba55_ed50_u32.to_le_bytes()));
        assert_eq!(image.as_ptr() as usize % 16, 0);
    }
}
