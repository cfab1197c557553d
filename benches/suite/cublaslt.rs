//! cuBLASLt as a peer, with each algorithm that its heuristics put first.
//!
//! cuBLASLt is column-major, so it computes the transpose of D: its A is our B, and its B our A.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{from_ref, without_provenance_mut};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self as Attribute, *};
use cudarc::cublaslt::sys::cublasLtMatmulMatrixScale_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::{self, cudaDataType_t::*};
use cudarc::driver::CudaStream;

use crate::cases::{Fusion, Mainloop, Scales};
use crate::contender::Contender;
use crate::element::Element;
use crate::gpu::{Buffer, Gpu};
use crate::problem::{Operands, Problem, address_or_null};
use crate::shapes::Shape;

const HEURISTICS: usize = 8;
/// Twice what NVIDIA recommends for Hopper, so that no algorithm is left out for want of it.
const WORKSPACE_BYTES: usize = 64 << 20;
/// `CUBLAS_OP_T`, which cudarc declares only beside cuBLAS proper.
const TRANSPOSE: i32 = 1;

/// A cuBLASLt object and the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and nothing else destroys it.
        let _ = unsafe { self.1(self.0) };
    }
}

pub struct CublasLt {
    handle: Owned<sys::cublasLtHandle_t>,
    workspace: Buffer,
    pub version: String,
}

impl CublasLt {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of us.
        ensure!(unsafe { sys::is_culib_present() }, "libcublasLt is not on the library path");
        // SAFETY: the library is there, and the call has no arguments.
        let version = unsafe { sys::cublasLtGetVersion() };
        Ok(Self {
            handle: Owned(lt::create_handle()?, lt::destroy_handle),
            workspace: Buffer::zeroed(gpu, WORKSPACE_BYTES)?,
            version: format!("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
        })
    }

    pub fn contenders<'a>(&'a self, problem: &'a Problem) -> Result<Vec<Contender<'a>>> {
        let matmul = Rc::new(Matmul::new(self, problem)?);
        let scales = match problem.recipe.scales() {
            None => "",
            Some(Scales::Tensor) => "per-tensor ",
            Some(Scales::Row) => "row-wise ",
            Some(Scales::Block) => "block-scaled ",
        };
        let contender = |(rank, algorithm)| {
            let matmul = Rc::clone(&matmul);
            Contender::new(format!("{scales}heuristic {rank}"), move |stream, copy| {
                matmul.enqueue(stream, copy, &algorithm)
            })
        };
        Ok(matmul.algorithms()?.into_iter().enumerate().map(contender).collect())
    }
}

/// A problem in cuBLASLt's terms.
struct Matmul<'a> {
    library: &'a CublasLt,
    problem: &'a Problem<'a>,
    /// One for each copy of the operands, since it holds the addresses of scales and bias.
    descriptions: Vec<Description>,
    a: Owned<sys::cublasLtMatrixLayout_t>,
    b: Owned<sys::cublasLtMatrixLayout_t>,
    d: Owned<sys::cublasLtMatrixLayout_t>,
}

impl<'a> Matmul<'a> {
    fn new(library: &'a CublasLt, problem: &'a Problem<'a>) -> Result<Self> {
        let Shape { m, n, k } = problem.shape;
        let layout = |element, rows: usize, width: usize| {
            let data_type = match element {
                Element::E4m3 => CUDA_R_8F_E4M3,
                Element::Bf16 => CUDA_R_16BF,
                Element::F16 => CUDA_R_16F,
                Element::F32 => CUDA_R_32F,
                Element::I32 => CUDA_R_32I,
                Element::I8 => CUDA_R_8I,
            };
            lt::create_matrix_layout(data_type, width as u64, rows as u64, width as i64)
                .map(|layout| Owned(layout, lt::destroy_matrix_layout))
        };
        let input = |side: usize, rows| match problem.recipe.transposed()[side] {
            true => layout(problem.recipe.input(), k, rows),
            false => layout(problem.recipe.input(), rows, k),
        };
        let describe = |operands| Description::new(problem, operands);
        Ok(Self {
            library,
            problem,
            descriptions: problem.copies.iter().map(describe).collect::<Result<_>>()?,
            a: input(0, m)?,
            b: input(1, n)?,
            d: layout(problem.copies[0].gemm_output().element, m, n)?,
        })
    }

    fn algorithms(&self) -> Result<Vec<sys::cublasLtMatmulAlgo_t>> {
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let mut results =
            [MaybeUninit::<sys::cublasLtMatmulHeuristicResult_t>::uninit(); HEURISTICS];
        let mut count = 0;
        // SAFETY: every object is live, the limit is the 64-bit value that its attribute takes,
        // and `results` has room for as many as are asked for.
        unsafe {
            lt::set_matmul_pref_attribute(
                preference.0,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                from_ref(&(WORKSPACE_BYTES as u64)).cast(),
                size_of::<u64>(),
            )?;
            sys::cublasLtMatmulAlgoGetHeuristic(
                self.library.handle.0,
                self.descriptions[0].raw(),
                self.b.0,
                self.a.0,
                self.d.0,
                self.d.0,
                preference.0,
                HEURISTICS as i32,
                results.as_mut_ptr().cast(),
                &mut count,
            )
            .result()?;
        }
        ensure!(count > 0, "it has no algorithm for this problem");
        // SAFETY: the call set the algorithm of the first `count` results.
        Ok(results[..count as usize].iter().map(|x| unsafe { (*x.as_ptr()).algo }).collect())
    }

    fn enqueue(
        &self,
        stream: &CudaStream,
        copy: usize,
        algorithm: &sys::cublasLtMatmulAlgo_t,
    ) -> Result<()> {
        let (problem, operands) = (self.problem, &self.problem.copies[copy]);
        let pointer = |address: u64| without_provenance_mut::<c_void>(address as usize);
        let (addend, d) = (operands.c.filter(|_| problem.beta != 0.0), operands.gemm_output());
        // SAFETY: the layouts and the description were made from these operands, the algorithm
        // was offered for them, and the workspace is as large as it was told.
        unsafe {
            lt::matmul(
                self.library.handle.0,
                self.descriptions[copy].raw(),
                from_ref(&problem.alpha).cast(),
                from_ref(&problem.beta).cast(),
                pointer(operands.b.address),
                self.b.0,
                pointer(operands.a.address),
                self.a.0,
                pointer(addend.map_or(d.address, |c| c.address)),
                self.d.0,
                pointer(d.address),
                self.d.0,
                algorithm,
                pointer(self.library.workspace.address),
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )?;
        }
        Ok(())
    }
}

/// The scales and the epilogue of one call.
struct Description(Owned<sys::cublasLtMatmulDesc_t>);

impl Description {
    fn new(problem: &Problem, operands: &Operands) -> Result<Self> {
        let raw = lt::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, CUDA_R_32F)?;
        let this = Self(Owned(raw, lt::destroy_matmul_desc));
        let [a_is_transposed, b_is_transposed] = problem.recipe.transposed();
        this.set(CUBLASLT_MATMUL_DESC_TRANSA, TRANSPOSE * i32::from(!b_is_transposed))?;
        this.set(CUBLASLT_MATMUL_DESC_TRANSB, TRANSPOSE * i32::from(a_is_transposed))?;

        if let Some(scales) = problem.recipe.scales() {
            let fast = matches!(problem.recipe.mainloop, Mainloop::Fast(_));
            this.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, i8::from(fast))?;
            this.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, address_or_null(operands.scale_b))?;
            this.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, address_or_null(operands.scale_a))?;
            let [of_a, of_b] = match scales {
                Scales::Tensor => [CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F; 2],
                Scales::Row => [CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F; 2],
                Scales::Block => [
                    CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
                    CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
                ],
            };
            this.set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, of_b)?;
            this.set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, of_a)?;
        }

        let epilogue = match problem.recipe.fusion {
            Fusion::Plain | Fusion::LinearCombination => CUBLASLT_EPILOGUE_DEFAULT,
            // Another kernel does the rest.
            Fusion::SwiGlu | Fusion::SwiGluQuantised => CUBLASLT_EPILOGUE_DEFAULT,
            Fusion::Bias => CUBLASLT_EPILOGUE_BIAS,
            Fusion::BiasGelu => CUBLASLT_EPILOGUE_GELU_BIAS,
            Fusion::DGeluDBias(Element::Bf16) => {
                this.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, address_or_null(operands.c))?;
                this.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.shape.n as i64)?;
                CUBLASLT_EPILOGUE_DGELU_BGRAD
            }
            _ => bail!("it has no such epilogue"),
        };
        this.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        // One attribute serves the bias and its gradient. Both default to the type of D.
        if let Some(vector) = operands.bias.map(|x| x.address).or(operands.dbias.map(|x| x.address))
        {
            this.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, vector)?;
        }
        Ok(this)
    }

    fn raw(&self) -> sys::cublasLtMatmulDesc_t {
        self.0.0
    }

    fn set<T>(&self, attribute: Attribute, value: T) -> Result<(), CublasError> {
        let (pointer, size) = (from_ref(&value).cast(), size_of::<T>());
        // SAFETY: the description is live, and the library copies `size` bytes or refuses them.
        unsafe { lt::set_matmul_desc_attribute(self.raw(), attribute, pointer, size) }
    }
}
