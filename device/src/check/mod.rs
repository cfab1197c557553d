//! From a caller's views to a [`Call`]. Whatever is wrong with them is found here, before anything
//! is written. Nothing is allocated unless the call is refused.

mod convolution;
mod memory;
mod operands;
mod overlap;
mod packed;
mod product;
mod routines;
mod rules;
mod tree;

pub(crate) use convolution::filter_alone;
pub(crate) use overlap::Access;
pub(crate) use rules::is_zero;

use crate::Error;
use crate::call::Call;
use crate::error::ensure;
use crate::input::{Input, RawInput};
use arrayvec::ArrayVec;
use evt_core::__private::{Argument, Arguments, Location, MAX_OPERANDS, RawView, TypeSet};
use evt_core::element::DType;
use evt_core::operand::GateOrder;
use evt_kernels::instance::Description;
use evt_kernels::spec::{Grouping, Problem, Slot, View};

/// M, N and K are below this, so that a tile past the edge still has `i32` coordinates.
pub(crate) const SIZE_LIMIT: usize = (1 << 31) - 1024;
const MAX_GROUPS: usize = 1 << 24;
const WORKSPACE_ALIGNMENT: u64 = 256;
/// An array of pointers counts twice. Beside the operands there are the inputs, their scales, the
/// sizes, the valid rows, A's two lists and the workspace.
const MAX_ACCESSES: usize = 2 * (MAX_OPERANDS + 8);

/// All that a caller passes, with its types erased.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// A, which is M x K.
    pub a: &'a RawInput<'a>,
    /// B, which is N x K.
    pub b: &'a RawInput<'a>,
    /// One for each of the epilogue's operands.
    pub arguments: &'a [Argument<'a>],
}

impl Request<'_> {
    /// Erases the types of a call, and gives it to `then`.
    #[inline]
    pub fn with<'a, A, B, S, R, const BLOCK_SCALED: bool>(
        a: impl Into<Input<'a, A, S, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, S, BLOCK_SCALED>>,
        arguments: impl Arguments<'a, S>,
        then: impl FnOnce(Request<'_>) -> R,
    ) -> R {
        let (a, b, list) = (a.into(), b.into(), arguments.into_list());
        then(Request { a: &a.raw, b: &b.raw, arguments: list.as_ref() })
    }
}

/// One launch.
pub(crate) struct Job<'a> {
    pub call: &'a Call,
    /// The caller's workspace, if any: aligned to 256 bytes, and large enough.
    pub workspace: Option<u64>,
    /// Everything that the launch touches, the caller's workspace included.
    pub accesses: &'a [Access<'a>],
}

/// A call as it is checked. It is large, and so is filled in where it lies.
pub(crate) struct Checker<'a> {
    description: &'static Description,
    location: Location,
    /// The number of diagonal blocks: 1 for an ordinary product.
    blocks: usize,
    call: Call,
    workspace: Option<u64>,
    accesses: ArrayVec<Access<'a>, MAX_ACCESSES>,
}

impl<'a> Checker<'a> {
    #[inline]
    pub fn new(description: &'static Description, location: Location) -> Self {
        let problem = Problem {
            rows: 0,
            cols: 0,
            depth: 0,
            groups: 1,
            grouping: Grouping::Batches,
            gate: GateOrder::default(),
            gated: false,
            scale_b_shift: 0,
            group_shift: 0,
            sizes: 0,
            valid_rows: 0,
            valid_rows_stride: 0,
            a: View::NONE,
            b: View::NONE,
            scale_a: View::NONE,
            scale_b: View::NONE,
            a_rows: 0,
            a_cols: 0,
        };
        let call =
            Call { problem, slots: [Slot::ABSENT; MAX_OPERANDS], scalars: 0, convolution: None };
        Self { description, location, blocks: 1, call, workspace: None, accesses: ArrayVec::new() }
    }

    /// Checks a request, and the caller's workspace with the bytes that it needs. Call it once.
    pub fn check(
        &mut self,
        request: Request<'a>,
        workspace: Option<(&RawView<'a>, usize)>,
    ) -> Result<Job<'_>, Error> {
        let Description { epilogue, operands, .. } = self.description;
        let (expected, found) = (operands.len(), request.arguments.len());
        ensure!(found == expected, epilogue, "{expected} arguments", "{found}");
        if let Some(routine) = self.description.routine {
            self.routine(routine, request.arguments)?;
        } else {
            self.product(request)?;
            self.operands(request.arguments)?;
            rules::check(self.description, request.arguments)?;
            tree::check(self.description, &self.call.problem, request.arguments)?;
        }
        if let Some((view, needed)) = workspace {
            self.workspace(view, needed)?;
        }
        overlap::check(&self.accesses)?;
        Ok(Job { call: &self.call, workspace: self.workspace, accesses: &self.accesses })
    }

    fn workspace(&mut self, view: &RawView<'a>, needed: usize) -> Result<(), Error> {
        let name = "workspace";
        let address = self.place(name, view, TypeSet::One(DType::U8), true)?.address;
        memory::check_packed(name, view)?;
        let found = view.shape.iter().product::<usize>();
        ensure!(found >= needed, name, "at least {needed} bytes", "{found}");
        ensure!(
            needed == 0 || address.is_multiple_of(WORKSPACE_ALIGNMENT),
            name,
            "an address that is a multiple of {WORKSPACE_ALIGNMENT}",
            "{address:#x}"
        );
        self.workspace = Some(address);
        Ok(())
    }
}
