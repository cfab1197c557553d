//! Any problem for the epilogue `Layer`, on small integers, so that every result is exact.

use super::{Layout, Matrix, Place, Placed, Random, seed};
use evt::__private::Provides;
use evt::element::DType;
use evt::prelude::*;
use evt::view::Host;
use evt::{Error, Input};
use evt_test_kernels::{LAYER, Layer};
use std::marker::PhantomData;
use std::ops::Range;

/// How a problem is divided.
#[derive(Clone, Debug)]
pub enum Groups {
    Batches(usize),
    /// Each group's number of rows.
    Rows(Vec<usize>),
    /// Each group's share of K.
    Depth(Vec<usize>),
    /// Each batch's M, N and K.
    Shapes(Vec<[usize; 3]>),
}

/// Where C is.
#[derive(Clone, Copy, Debug)]
pub enum SourceAt {
    Nowhere,
    Apart(Layout),
    InPlace,
}

/// A problem. Each group has its own alpha, beta, bias and results.
#[derive(Clone, Debug)]
pub struct Case {
    pub shape: [usize; 3],
    pub groups: Groups,
    pub valid_rows: Option<Vec<usize>>,
    /// Whether A, B, C and D are given as arrays of pointers.
    pub pointers: bool,
    pub a: Layout,
    pub b: Layout,
    pub c: SourceAt,
    pub d: Layout,
    /// Of the block scales, if there are any.
    pub scales: Layout,
    /// Whether B has block scales for each of its rows, or for each 128.
    pub scale_each_col: bool,
    pub options: Options,
}

/// The part of the problem that one group computes.
struct Group {
    rows: Range<usize>,
    cols: usize,
    depth: Range<usize>,
}

impl Case {
    /// One product, which TMA can serve.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            shape: [m, n, k],
            groups: Groups::Batches(1),
            valid_rows: None,
            pointers: false,
            a: Layout::ALIGNED,
            b: Layout::ALIGNED,
            c: SourceAt::Apart(Layout::ALIGNED),
            d: Layout::ALIGNED,
            scales: Layout::PACKED,
            scale_each_col: false,
            options: Options::default(),
        }
    }

    fn each_group(&self) -> Vec<Group> {
        let [m, n, k] = self.shape;
        let group = |rows, cols, depth| Group { rows, cols, depth };
        let mut groups: Vec<_> = match &self.groups {
            Groups::Batches(count) => (0..*count).map(|_| group(0..m, n, 0..k)).collect(),
            Groups::Rows(sizes) => ranges(sizes).map(|rows| group(rows, n, 0..k)).collect(),
            Groups::Depth(sizes) => ranges(sizes).map(|depth| group(0..m, n, depth)).collect(),
            Groups::Shapes(all) => all.iter().map(|&[m, n, k]| group(0..m, n, 0..k)).collect(),
        };
        for (Group { rows, .. }, valid) in groups.iter_mut().zip(self.valid_rows.iter().flatten()) {
            rows.end = rows.end.min(rows.start + valid);
        }
        groups
    }

    /// How many there are of A, of B and of D.
    fn batches(&self) -> [usize; 3] {
        match &self.groups {
            Groups::Batches(count) => [*count; 3],
            Groups::Rows(sizes) => [1, sizes.len(), 1],
            Groups::Depth(sizes) => [1, 1, sizes.len()],
            Groups::Shapes(shapes) => [shapes.len(); 3],
        }
    }

    /// The ends or the shapes, as the kernel takes them.
    fn sizes(&self) -> Matrix {
        match &self.groups {
            Groups::Batches(_) => Matrix::scalar(0.0),
            Groups::Rows(sizes) | Groups::Depth(sizes) => {
                Matrix::vector(ranges(sizes).map(|range| range.end as f64))
            }
            Groups::Shapes(all) => Matrix::from_fn(all.len(), 3, |at, axis| all[at][axis] as f64),
        }
    }
}

fn ranges(sizes: &[usize]) -> impl Iterator<Item = Range<usize>> {
    sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end))
}

/// A case's inputs and its right results. Inputs that no group reads are NaN.
struct Values {
    a: Matrix,
    b: Matrix,
    scale_a: Matrix,
    scale_b: Matrix,
    alpha: Matrix,
    beta: Matrix,
    row_scale: Matrix,
    bias: Matrix,
    c: Matrix,
    d: Matrix,
    amax: Matrix,
    row_max: Matrix,
    col_sum: Matrix,
}

impl Values {
    fn new(case: &Case, a_type: DType, block_scaled: bool) -> Self {
        let ([m, n, k], [a_count, b_count, d_count]) = (case.shape, case.batches());
        let (groups, mut random) = (case.each_group(), Random::new(seed()));
        let (count, steps) = (groups.len(), k.div_ceil(128));
        let b_block = if case.scale_each_col { 1 } else { 128 };
        let b_blocks = n.div_ceil(b_block);
        let a = random.integers(a_count * m, k, if a_type == DType::U8 { 0..=3 } else { -2..=2 });
        let b = random.integers(b_count * n, k, -2..=2);
        let c = random.integers(d_count * m, n, -8..=8);
        let in_place = matches!(case.c, SourceAt::InPlace);
        let mut values = Self {
            a: a.map(|_| f64::NAN),
            b: b.map(|_| f64::NAN),
            scale_a: random.scales(a_count * m, steps),
            scale_b: random.scales(b_count * b_blocks, steps),
            alpha: random.scales(count, 1),
            // One group in three has a beta of zero, and must not read its C.
            beta: Matrix::from_fn(count, 1, |group, _| [2.0, -1.0, 0.0][group % 3]),
            row_scale: random.scales(d_count, m),
            bias: random.integers(count, n, -8..=8),
            c: if in_place { c.clone() } else { c.map(|_| f64::NAN) },
            d: if in_place { c.clone() } else { c.map(|_| f64::NAN) },
            amax: Matrix::filled(count, 1, 0.0),
            row_max: Matrix::filled(d_count, m, f64::NEG_INFINITY),
            col_sum: Matrix::filled(count, n, 0.0),
        };
        for (index, Group { rows, cols, depth }) in groups.into_iter().enumerate() {
            let [in_a, in_b, in_d] = case.batches().map(|count| index.min(count - 1));
            let factor = |scales: &Matrix, at| if block_scaled { scales[at] } else { 1.0 };
            let scaled_a = Matrix::from_fn(rows.len(), depth.len(), |row, col| {
                let at = [in_a * m + rows.start + row, depth.start + col];
                values.a[at] = a[at];
                a[at] * factor(&values.scale_a, [at[0], at[1] / 128])
            });
            let scaled_b = Matrix::from_fn(cols, depth.len(), |row, col| {
                let at = [in_b * n + row, depth.start + col];
                values.b[at] = b[at];
                b[at] * factor(&values.scale_b, [in_b * b_blocks + row / b_block, at[1] / 128])
            });
            let acc = scaled_a.product(&scaled_b);
            let (alpha, beta) = (values.alpha[[index, 0]], values.beta[[index, 0]]);
            for (row, col) in itertools::iproduct!(rows.clone(), 0..cols) {
                let at = [in_d * m + row, col];
                let mut z = alpha * values.row_scale[[in_d, row]] * acc[[row - rows.start, col]];
                z += values.bias[[index, col]];
                if beta != 0.0 && !matches!(case.c, SourceAt::Nowhere) {
                    values.c[at] = c[at];
                    z += beta * c[at];
                }
                values.d[at] = z;
                values.amax[[index, 0]] = values.amax[[index, 0]].max(z.abs());
                values.row_max[[in_d, row]] = values.row_max[[in_d, row]].max(z);
                values.col_sum[[index, col]] += z;
            }
        }
        values
    }
}

/// Gives an input its block scales, or not, as a kernel's type says.
pub trait Scaling<const BLOCK_SCALED: bool> {
    fn input<'a, T, S>(
        matrix: MatRef<'a, T, S>,
        scales: MatRef<'a, f32, S>,
    ) -> Input<'a, T, S, BLOCK_SCALED>;
}

impl Scaling<false> for Case {
    fn input<'a, T, S>(matrix: MatRef<'a, T, S>, _: MatRef<'a, f32, S>) -> Input<'a, T, S> {
        matrix.into()
    }
}

impl Scaling<true> for Case {
    fn input<'a, T, S>(
        matrix: MatRef<'a, T, S>,
        scales: MatRef<'a, f32, S>,
    ) -> Input<'a, T, S, true> {
        matrix.block_scaled(scales)
    }
}

/// A matrix operand, given either directly or through an array of pointers.
struct Operand<'b, T, On: Backend> {
    placed: Placed<'b, T, On>,
    pointers: Option<Buffer<u64, On::Space>>,
}

impl<'b, T: Element, On: Backend> Operand<'b, T, On> {
    fn new(on: &On, case: &Case, placed: Placed<'b, T, On>) -> Result<Self, Error> {
        let pointers = case.pointers.then(|| on.upload(&placed.addresses())).transpose()?;
        Ok(Self { placed, pointers })
    }

    fn matrix(&self) -> MatRef<'_, T, On::Space> {
        let ([row_stride, col_stride], direct) = (self.placed.strides(), self.placed.matrix());
        let Some(pointers) = &self.pointers else { return direct };
        // SAFETY: the addresses are those of matrices of this shape and these strides, which
        // `self` owns, and `Line::check` waits for the launch.
        unsafe { MatRef::from_pointers(pointers.vector(), None, direct.rows(), direct.cols()) }
            .with_strides(row_stride, col_stride)
    }

    fn matrix_mut(&mut self) -> MatMut<'_, T, On::Space> {
        let ([row_stride, col_stride], direct) = (self.placed.strides(), self.placed.matrix_mut());
        let Some(pointers) = &self.pointers else { return direct };
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { MatMut::from_pointers(pointers.vector(), None, direct.rows(), direct.cols()) }
            .with_strides(row_stride, col_stride)
    }
}

/// One line of a family: the types of A, B and D.
pub struct Line<F, A, B, D, const BLOCK_SCALED: bool = false>(pub F, PhantomData<(A, B, D)>);

impl<F, A: Element, B: Element, D: Element, const BLOCK_SCALED: bool> Line<F, A, B, D, BLOCK_SCALED>
where
    F: Provides<Layer<'static, Host, D>, A, B, BLOCK_SCALED>,
    Case: Scaling<BLOCK_SCALED>,
{
    pub const fn of(family: F) -> Self {
        Self(family, PhantomData)
    }

    /// Runs the case, compares every output with f64, and gives what the plan says of itself.
    pub fn check<On: Backend>(&self, on: &On, case: &Case) -> Result<String, Error> {
        let values = Values::new(case, A::DTYPE, BLOCK_SCALED);
        let ([m, n, _], [a_count, b_count, d_count]) = (case.shape, case.batches());
        let a = Operand::new(on, case, on.input_in::<A>(&values.a, case.a.batched(a_count)))?;
        let b = Operand::new(on, case, on.input_in::<B>(&values.b, case.b.batched(b_count)))?;
        let scale_a = on.input_in(&values.scale_a, case.scales.batched(a_count));
        let scale_b = on.input_in(&values.scale_b, case.scales.batched(b_count));
        let [alpha, beta, row_scale, bias] =
            [&values.alpha, &values.beta, &values.row_scale, &values.bias]
                .map(|values| on.input::<f32>(values));
        let c_layout = if let SourceAt::Apart(layout) = case.c { layout } else { Layout::PACKED };
        let c = Operand::new(on, case, on.input_in::<bf16>(&values.c, c_layout.batched(d_count)))?;
        let mut d = on.output_in::<D>(d_count * m, n, case.d.batched(d_count));
        if let SourceAt::InPlace = case.c {
            d.write(&values.c);
        }
        let mut d = Operand::new(on, case, d)?;
        let [mut amax, mut row_max, mut col_sum] = [&values.amax, &values.row_max, &values.col_sum]
            .map(|values| on.output::<f32>(values.rows, values.cols));

        let sizes = on.input::<i32>(&case.sizes());
        let valid_rows = case.valid_rows.iter().flatten().map(|&count| count as f64);
        let valid_rows = on.input::<i32>(&Matrix::vector(valid_rows));
        let b = Case::input(b.matrix(), scale_b.matrix());
        let a = Case::input(a.matrix(), scale_a.matrix());
        let a = match case.groups {
            Groups::Batches(_) => a,
            Groups::Rows(_) => a.row_groups(sizes.vector()),
            Groups::Depth(_) => a.depth_groups(sizes.vector()),
            Groups::Shapes(_) => a.group_shapes(sizes.matrix()),
        };
        let a = if case.valid_rows.is_some() { a.valid_rows(valid_rows.vector()) } else { a };
        macro_rules! arguments {
            () => {{
                let all = Layer::new(d.matrix_mut())
                    .alpha(alpha.vector())
                    .row_scale(row_scale.vector())
                    .bias(bias.vector())
                    .amax(amax.vector_mut())
                    .row_max(row_max.vector_mut())
                    .col_sum(col_sum.vector_mut());
                match case.c {
                    SourceAt::Nowhere => all,
                    SourceAt::Apart(_) => all.c(c.matrix()).beta(beta.vector()),
                    SourceAt::InPlace => all.c(Source::InPlace).beta(beta.vector()),
                }
            }};
        }
        let plan = self.0.plan(on, a, b, arguments!(), &case.options)?;
        let what = format!("{} x {} to {}, {case:?}\n{plan}", A::DTYPE, B::DTYPE, D::DTYPE);
        let launched = plan.launch(on, a, b, arguments!()).and_then(|()| on.synchronize());
        launched.inspect_err(|_| eprintln!("{what}"))?;
        d.placed.expect(&format!("{what}\nd"), &values.d);
        amax.expect(&format!("{what}\namax"), &values.amax);
        row_max.expect(&format!("{what}\nrow_max"), &values.row_max);
        col_sum.expect(&format!("{what}\ncol_sum"), &values.col_sum);
        Ok(plan.to_string())
    }
}

/// Whether bf16 runs on the multistage kernel: on a GPU that is no Hopper, or under `EVT_CARD`.
pub fn is_multistage(on: &impl Backend) -> bool {
    let plan = Line::<_, bf16, bf16, f32>::of(LAYER).check(on, &Case::new(1, 1, 8));
    plan.expect("the smallest product").starts_with("multistage")
}
