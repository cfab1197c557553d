//! Builds the CUDA kernels that the benchmarks compare with.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use evt_build::internal::{Cache, digest};
use fs_err as fs;

use crate::shell::{self, Workspace, progress, root};
use crate::tools::conda_prefix;

const CUTLASS_SOURCE: &str = "benches/peers/cutlass.cu";
const CUTLASS_SM80_SOURCE: &str = "benches/peers/cutlass_sm80.cu";
const SHARED_HEADER: &str = "benches/peers/call.h";
const SWIGLU_SOURCE: &str = "benches/peers/swiglu.cu";

/// Both are pinned, so that every machine times the same peer.
const CUDA: &str = "13.0";
const CUTLASS: &str = "4.3.5";

const FLAGS: [&str; 7] = [
    "-std=c++17",
    "-O3",
    // An assertion in device code makes ptxas serialise wgmma.
    "-DNDEBUG",
    "-gencode=arch=compute_90a,code=sm_90a",
    "--expt-relaxed-constexpr",
    "-shared",
    "-Xcompiler=-fPIC,-fvisibility=hidden",
];

/// The name, element type, schedule and tile of each kernel. The suite finds a kernel by the start
/// of its name.
const KERNELS: [(&str, &str, &str, [u32; 2]); 6] = [
    ("e4m3-fast-pingpong", "float_e4m3_t", "PingpongFP8FastAccum", [128, 128]),
    ("e4m3-fast-cooperative", "float_e4m3_t", "CooperativeFP8FastAccum", [128, 256]),
    ("e4m3-promoted-pingpong", "float_e4m3_t", "Pingpong", [64, 128]),
    ("e4m3-promoted-cooperative", "float_e4m3_t", "Cooperative", [128, 128]),
    ("bf16-pingpong", "bfloat16_t", "Pingpong", [128, 128]),
    ("bf16-cooperative", "bfloat16_t", "Cooperative", [128, 256]),
];

/// The name and element type of each sm80 computation, and whether it has the visitor tree.
const SM80_KERNELS: [(&str, &str, bool); 3] = [
    ("plain-bf16", "cutlass::bfloat16_t", false),
    ("plain-int8", "int8_t", false),
    ("fused-bf16", "cutlass::bfloat16_t", true),
];

/// Each is built with these tiles, bytes of K in a stage, and stages.
const SM80_TILES: [[u32; 4]; 5] = [
    [128, 256, 128, 3],
    [256, 128, 128, 3],
    [128, 128, 128, 3],
    [128, 128, 64, 5],
    [256, 128, 64, 4],
];

/// Puts a shared object for each kernel in `target/peers`, compiling those that are not cached.
pub fn run() -> Result<()> {
    let cache = Cache::per_user()?;
    let folder = Workspace::read()?.target_dir().join("peers");
    fs::create_dir_all(&folder)?;
    let build = |file: &str, source: &str, macros: &[String]| -> Result<()> {
        let source = root().join(source);
        let texts = (fs::read(&source)?, fs::read(root().join(SHARED_HEADER))?);
        let key = digest((file, texts, macros, FLAGS, CUDA, CUTLASS));
        let entry = cache.ensure(&format!("peers/{key}"), |entry| {
            progress(format_args!("compiling {file}, which may take a minute"));
            compile(&source, macros, &entry.join(file)).map(|()| Vec::new())
        })?;
        fs::copy(entry.path().join(file), folder.join(file))?;
        Ok(())
    };
    build("swiglu.so", SWIGLU_SOURCE, &[])?;
    for (name, element, schedule, [m, n]) in KERNELS {
        let macros = [
            format!("-DELEMENT={element}"),
            format!("-DMAINLOOP=KernelTmaWarpSpecialized{schedule}"),
            format!("-DTILE_M={m}"),
            format!("-DTILE_N={n}"),
        ];
        build(&format!("cutlass-{name}-{m}x{n}.so"), CUTLASS_SOURCE, &macros)?;
    }
    for (name, element, is_fused) in SM80_KERNELS {
        for [m, n, line, stages] in SM80_TILES {
            let macros = [
                format!("-DELEMENT={element}"),
                format!("-DFUSED={}", u8::from(is_fused)),
                format!("-DTILE_M={m}"),
                format!("-DTILE_N={n}"),
                format!("-DLINE={line}"),
                format!("-DSTAGES={stages}"),
                "-gencode=arch=compute_80,code=[sm_80,compute_80]".into(),
            ];
            let file = format!("cutlass-sm80-{name}-{m}x{n}x{line}B-{stages}.so");
            build(&file, CUTLASS_SM80_SOURCE, &macros)?;
        }
    }
    println!("The peers, with CUTLASS {CUTLASS}, are in {}", folder.display());
    Ok(())
}

/// Runs nvcc, which needs the system's C++ compiler and nothing else from it.
fn compile(source: &Path, macros: &[String], output: &Path) -> Result<()> {
    let version = format!("cuda-version={CUDA}");
    let packages =
        [&version, "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-cccl"];
    let cuda = conda_prefix(&format!("nvcc-{CUDA}"), &packages)?;
    let cutlass = conda_prefix(&format!("cutlass-{CUTLASS}"), &[&format!("cutlass={CUTLASS}")])?;
    shell::run(
        Command::new(cuda.join("bin/nvcc"))
            .args(FLAGS)
            .args(macros)
            .arg("-I")
            .arg(cutlass.join("include"))
            .arg(source)
            .arg("-o")
            .arg(output),
    )
}
