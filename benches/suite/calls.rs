//! A problem as a call of one of evt's prebuilt kernels.

use evt::__private::{Arguments, Handle, Machine, Provides, Request, Work};
use evt::functor::{GeluTanh, InverseRms, Silu};
use evt::fusions::{self, *};
use evt::node::Rotary;
use evt::operand::GateOrder::GateFirst;
use evt::prelude::*;
use evt::view::Device;
use evt::{Error, Prebuilt, Stream};

use crate::cases::{Fusion, Mainloop, Scales};
use crate::memory::{Input, Output, POSITIONS};
use crate::problem::{EPSILON, HEAD, Operands, Problem, SCALE_BLOCK};
use crate::shapes::Shape;

type Line<E, T, const BLOCK_SCALED: bool> = <Prebuilt as Provides<E, T, T, BLOCK_SCALED>>::Instance;

/// What to do with a call. Each has a place for its result.
pub enum Action<'a> {
    Plan(&'a Stream, &'a Options, &'a mut Option<Plan<Stream>>),
    Weigh(&'a Machine, &'a Options, &'a mut Vec<Work>),
    Launch(&'a Stream, &'a Plan<Stream>),
}

impl Action<'_> {
    fn on<'a, T: Element, Args: Arguments<'a, Device>, const BLOCK_SCALED: bool>(
        self,
        [a, b]: [impl Into<evt::Input<'a, T, Device, BLOCK_SCALED>>; 2],
        arguments: Args,
    ) -> Result<(), Error>
    where
        Prebuilt: Provides<Args::Signature, T, T, BLOCK_SCALED>,
    {
        match self {
            Self::Plan(stream, options, plan) => {
                *plan = Some(Prebuilt.plan(stream, a, b, arguments, options)?);
            }
            Self::Weigh(machine, options, work) => {
                let kernel = Handle::gpu_only::<Line<Args::Signature, T, BLOCK_SCALED>>();
                *work = Request::with(a, b, arguments, |call| kernel.work(machine, call, options))?;
            }
            Self::Launch(stream, plan) => plan.launch(stream, a, b, arguments)?,
        }
        Ok(())
    }
}

/// Applies `action` to the call that computes `problem` on one copy of its operands.
pub fn apply(action: Action, problem: &Problem, copy: usize) -> anyhow::Result<()> {
    use Fusion::*;
    use Mainloop::*;
    let (x, Shape { m, n, k }) = (&problem.copies[copy], problem.shape);
    let wide = || inputs::<bf16>(problem, x);
    let fp8 = || inputs::<e4m3>(problem, x);
    let block_scaled = || {
        let ([a, b], blocks) = (fp8(), k.div_ceil(SCALE_BLOCK));
        let of_b = matrix(given(x.scale_b), n.div_ceil(SCALE_BLOCK), blocks);
        [
            a.block_scaled(matrix(given(x.scale_a), blocks, m).t()),
            b.block_scaled(of_b.with_strides(problem.scale_b_stride(), 1)),
        ]
    };
    let d = || matrix_mut::<bf16>(x.d, m);
    let c = || matrix::<bf16>(given(x.c), m, n);
    let bias = || vector::<bf16>(x.bias);
    let scale = vector::<f32>;
    let indices = || vector::<i32>(x.indices);
    let row_fold = || vector_mut::<f32>(given(x.row_fold));

    match (problem.recipe.mainloop, problem.recipe.fusion) {
        (Bf16, Plain) => action.on(wide(), ScaledAcc::new(d())),
        (F16, Plain) => {
            action.on(inputs::<f16>(problem, x), ScaledAcc::new(matrix_mut::<f16>(x.d, m)))
        }
        (Int8, Plain) => action.on(inputs::<i8>(problem, x), RowwiseScaled::new(d())),
        (Bf16, LinearCombination) => {
            let arguments = fusions::LinearCombination::new(d()).c(c());
            action.on(wide(), arguments.alpha(problem.alpha).beta(problem.beta))
        }
        (Bf16, BiasGelu) => {
            action.on(wide(), LinCombPerColBiasEltAct::new(d(), GeluTanh).bias(bias()))
        }
        (Bf16, DGeluDBias(_)) => {
            let dbias = vector_mut::<f32>(given(x.dbias));
            action.on(wide(), LinCombDeEltActDePerColBias::new(d(), GeluTanh, c(), dbias))
        }
        (Bf16, Flagship) => {
            let arguments = ScaledLinCombPerColBiasEltActAmaxAux::new(d(), GeluTanh).bias(bias());
            action.on(wide(), arguments.aux(matrix_mut::<bf16>(given(x.aux), m)))
        }
        (Fast(Scales::Tensor) | Promoted(Scales::Tensor), Plain) => {
            // The plain kernel takes one factor, where cuBLASLt reads two.
            let alpha = given(x.scale_a).at(0) * given(x.scale_b).at(0);
            action.on(fp8(), ScaledAcc::new(d()).alpha(alpha as f32))
        }
        (Fast(Scales::Tensor) | Promoted(Scales::Tensor), Flagship) => {
            let amax = |at: usize| vector_mut::<f32>(given(x.amax)).slice(at..at + 1);
            let [d, aux] = [x.d, given(x.aux)].map(|output| matrix_mut::<e4m3>(output, m));
            let arguments = ScaledLinCombPerColBiasEltActAmaxAux::new(d, GeluTanh)
                .scale_a(scale(x.scale_a))
                .scale_b(scale(x.scale_b))
                .bias(bias())
                .scale_d(scale(x.scale_d))
                .amax_d(amax(0))
                .aux(aux)
                .scale_aux(scale(x.scale_aux))
                .amax_aux(amax(1));
            action.on(fp8(), arguments)
        }
        (Fast(Scales::Row) | Promoted(Scales::Row), Bias) => {
            let arguments = RowwiseScaled::new(d()).bias(bias());
            action.on(fp8(), arguments.scale_a(scale(x.scale_a)).scale_b(scale(x.scale_b)))
        }
        (Promoted(Scales::Block), Plain) => action.on(block_scaled(), ScaledAcc::new(d())),
        (Promoted(Scales::Block), SwiGluQuantised) => {
            let blocks = problem.output_cols().div_ceil(SCALE_BLOCK);
            let scales = matrix_mut::<f32>(given(x.block_scales), blocks).t();
            let d = matrix_mut::<e4m3>(x.d, m);
            action.on(block_scaled(), GatedActBlockQuant::new(d, scales, Silu, GateFirst))
        }
        (Fast(Scales::Row) | Promoted(Scales::Row), SwiGlu) => {
            let arguments = GatedAct::new(d(), Silu, GateFirst);
            action.on(fp8(), arguments.scale_a(scale(x.scale_a)).scale_b(scale(x.scale_b)))
        }
        (Bf16, ResidualSumSquares) => {
            let (gamma, weighted) = (vector::<bf16>(x.gamma), matrix_mut::<bf16>(given(x.aux), m));
            let arguments = fusions::ResidualSumSquares::new(d(), c(), gamma, weighted, row_fold());
            action.on(wide(), arguments)
        }
        (Bf16, RmsScaled) => {
            let norm = InverseRms { width: 1, epsilon: EPSILON };
            action.on(wide(), fusions::RmsScaled::new(d(), scale(x.sum_squares), norm))
        }
        (Bf16, Rope) => {
            let heads = Rotary::<HEAD>::split_halves(0..(n - n % HEAD).try_into()?);
            let cos_sin = matrix::<f32>(given(x.cos_sin), POSITIONS, HEAD);
            action.on(wide(), RotaryEmbedding::new(d(), heads, cos_sin, indices()))
        }
        (Bf16, CrossEntropy) => {
            let logits = vector_mut::<f32>(given(x.target_logit));
            action.on(wide(), fusions::CrossEntropy::new(indices(), row_fold(), logits))
        }
        _ => anyhow::bail!("evt has no prebuilt kernel for this case"),
    }?;
    Ok(())
}

fn inputs<'a, T: Element>(problem: &Problem, of: &Operands<'a>) -> [MatRef<'a, T, Device>; 2] {
    let (Shape { m, n, k }, [a, b]) = (problem.shape, problem.input_strides());
    [(of.a, m, a), (of.b, n, b)]
        .map(|(input, rows, [down, along])| matrix(input, rows, k).with_strides(down, along))
}

fn given<T>(operand: Option<T>) -> T {
    operand.expect("a problem has the operands of its recipe")
}

fn matrix<T: Element>(input: Input<'_>, rows: usize, cols: usize) -> MatRef<'_, T, Device> {
    assert_eq!(size_of::<T>(), input.element.bytes());
    // SAFETY: the pools outlast all work on the stream, and nothing writes them. Imaginary ones are
    // only planned for.
    unsafe { MatRef::from_device_ptr(0, input.address, input.len, rows, cols) }
}

fn vector<T: Element>(input: Option<Input<'_>>) -> VecRef<'_, T, Device> {
    let input = given(input);
    VecRef::from_raw(matrix::<T>(input, 1, input.len).into_raw())
}

fn matrix_mut<T: Element>(output: Output<'_>, rows: usize) -> MatMut<'_, T, Device> {
    assert_eq!(size_of::<T>(), output.element.bytes());
    // SAFETY: the outputs outlast all work on the stream, which orders every use of them.
    unsafe {
        MatMut::from_device_ptr(0, output.address, output.len, rows, output.len / rows.max(1))
    }
}

fn vector_mut<T: Element>(output: Output<'_>) -> VecMut<'_, T, Device> {
    VecMut::from_raw(matrix_mut::<T>(output, 1).into_raw())
}
