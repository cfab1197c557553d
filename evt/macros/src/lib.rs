//! The procedural macros of evt. Depend on `evt-gemm`, which re-exports them.

mod epilogue;
mod fold_state;
mod kernels;
mod operand;
mod parameter;
mod ptx;
mod remedies;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Turns a function from operands to a tree into an epilogue, and derives its struct of arguments.
///
/// ```text
/// #[epilogue(Fc1)]
/// pub fn fc1(acc: AccFetch, bias: Option<PerCol>, d: Out<bf16>) -> impl Epilogue {
///     (acc + bias.or_zero()).activate(functor::Relu).store(d)
/// }
/// ```
///
/// This derives `Fc1<'a, S>`, with a public field for each operand but the accumulator. `S` is the
/// memory that the views are in, and the function's own generic parameters follow it.
/// `Fc1::new` takes the required operands in order, and each optional one has a method of its
/// name: `Fc1::new(d).bias(bias)`. Doc comments on the parameters go to the fields.
/// `#[non_exhaustive]` and `#[doc(..)]` on the function go to the struct.
///
/// An operand that the function never uses is a compile error, and so is a node or an output that
/// it drops. These attributes on an optional operand make an argument that would have no effect an
/// error at run time:
///
/// | attribute | meaning |
/// |---|---|
/// | `#[needs(other)]` | it may be given only with `other` |
/// | `#[needs_unless_zero(other)]` | the same, but a zero from the host needs nothing |
/// | `#[only_if(CONDITION, "text")]` | it may be given only if the constant holds, as the text says |
/// | `#[unread_if_zero(other)]` | this matrix counts as absent where the scalar `other` is zero |
/// | `#[columns(other)]` | this list has as many columns as the parameter `other` says |
#[proc_macro_attribute]
pub fn epilogue(name: TokenStream, function: TokenStream) -> TokenStream {
    let expanded = epilogue::expand(&parse_macro_input!(name), parse_macro_input!(function));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a struct of up to 14 `f32`, `i32`, `u32` or `bool` fields an operand that is passed by
/// value.
///
/// `#[parameter(check = function)]` names a `fn(&Self) -> Result<(), &'static str>` that refuses
/// bad values before the launch.
#[proc_macro_derive(Parameter, attributes(parameter))]
pub fn derive_parameter(input: TokenStream) -> TokenStream {
    parameter::expand(&parse_macro_input!(input))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Lets a struct of numbers and arrays of them, with no padding, be a fold's `State` or a value for
/// `Site::across_row`. It must also be `Clone` and `Copy`.
#[proc_macro_derive(FoldState)]
pub fn derive_fold_state(input: TokenStream) -> TokenStream {
    fold_state::expand(&parse_macro_input!(input))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Compiles epilogues into kernels, for given input types.
///
/// ```text
/// evt::kernels! {
///     /// One kernel.
///     pub FC1: Fc1, inputs = (e4m3, e4m3);
///
///     /// A family: a call picks the line whose types match its arguments.
///     pub LINEAR {
///         LinearCombination<bf16>, inputs = (bf16, bf16);
///         LinearCombination<f32>, inputs = (e4m3, e5m2), tiles = [(128, 128)];
///     }
/// }
/// ```
///
/// Write an epilogue's own type arguments, and leave out its lifetime and its memory. A line, or
/// a group of lines in braces, may have a `#[cfg(..)]`.
///
/// | option | meaning |
/// |---|---|
/// | `inputs = (A, B)` | the element types of A and B |
/// | `block_scaled` | fp8 inputs come with a scale for each 128 elements of K |
/// | `tiles = [(rows, cols), ..]` | the results that one warpgroup may hold, in place of the default set: 64 rows by 64, 96, 128, 224 or 256 columns, or 128 by 64, 128, 160 or 192; one of 96, 160, 192 or 224 columns needs another tile beside it. A tree that spans 96 or 192 columns takes only 64x96, 128x96 and 64x192. Most kernels also multiply some smaller tiles |
///
/// The kernels run on a GPU only if the crate's build script passes their file to
/// `evt_build::compile`; they run on the CPU regardless.
#[proc_macro]
pub fn kernels(input: TokenStream) -> TokenStream {
    kernels::expand(&parse_macro_input!(input)).into()
}
