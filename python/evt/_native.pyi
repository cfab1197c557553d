"""Written by the tests from the kernels' descriptions; see `python/tests/stub.py`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ._launch.arrays import Array
from ._catalogue import Fusion, Kernel

DType: TypeAlias = Any

__version__: str
_fusions: list[Fusion]

def _compile(source: str, family: str, kit: str | None, on_cpu: bool) -> Kernel: ...
def _compile_ahead(kernels: Sequence[tuple[Kernel, bool]], gpu: int | None) -> None: ...
def _scale_rows(x: Array, **operands: Any) -> Any: ...
def _scale_tiles(x: Array, **operands: Any) -> Any: ...
def _measure_tiles(x: Array, **operands: Any) -> Any: ...
def _choose_experts(logits: Array, **operands: Any) -> Any: ...
def _group_by_expert(chosen: Array, **operands: Any) -> Any: ...
def _combine_experts(y: Array, **operands: Any) -> Any: ...

__all__ = [
    "cross_entropy",
    "delayed_scale",
    "elt_act_block_quant",
    "elt_act_dropout",
    "gated_act",
    "gated_act_backward",
    "gated_act_block_quant",
    "lin_comb_de_elt_act",
    "lin_comb_de_elt_act_de_per_col_bias",
    "lin_comb_de_elt_act_de_per_row_bias",
    "lin_comb_elt_act",
    "lin_comb_per_col_bias",
    "lin_comb_per_col_bias_elt_act",
    "lin_comb_per_col_bias_elt_act_aux",
    "lin_comb_per_row_bias",
    "lin_comb_per_row_bias_elt_act",
    "lin_comb_per_row_bias_elt_act_aux",
    "lin_comb_stochastic_round",
    "lin_comb_top_k_softmax_col",
    "linear_combination",
    "linear_combination_grouped_wgrad",
    "per_col_lin_comb_per_col_bias_elt_act",
    "per_col_res_add_per_col_bias_elt_act",
    "per_row_lin_comb_per_row_bias_elt_act",
    "quantize_blocks",
    "quantize_rows",
    "requantize",
    "residual_sum_squares",
    "rms_scaled",
    "rms_scaled_gated_act",
    "rotary_embedding",
    "row_amax",
    "rowwise_scaled",
    "rowwise_scaled_elt_act",
    "rowwise_scaled_zero_point",
    "scaled_acc",
    "scaled_lin_comb_per_col_bias_elt_act",
    "scaled_lin_comb_per_col_bias_elt_act_amax_aux",
    "scaled_lin_comb_per_row_bias_elt_act",
    "scaled_lin_comb_per_row_bias_elt_act_amax_aux",
    "top_k_router",
]

def cross_entropy(
    a: Array,
    b: Array,
    *,
    targets: Array | float,
    ignore_index: int | None = None,
    alpha: Array | float | None = None,
    bias: Array | float | None = None,
    log_sum_exp: Array | bool | None = None,
    target_logit: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """With `Z = alpha * acc + bias[n]`, which is never stored: `log_sum_exp[m] = ln Σ exp(Z)` and
    `target_logit[m] = Z[m, targets[m]]`. Their difference is the row's cross-entropy loss.

    Both are 0 in a row whose target is the ignore index. Any other target that is not a column
    gives a logit of -∞.

    `acc` is `a @ b.mT`.
    """

def delayed_scale(
    amax: Array | float,
    *,
    largest: Array | float,
    scale: Array | bool | None = None,
    inverse: Array | bool | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`scale = largest / amax` and `inverse = 1 / scale`, so that one step's amax can set the next
    step's scales without leaving the device.

    The scale is 1 where `amax` is zero or not finite, and both results are always normal numbers.
    """

def elt_act_block_quant(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    power_of_two: bool | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    scales: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`scales * D = act(scale_a[m] * scale_b[n] * acc + bias[n])`, with a scale for each 1x128 block:
    its amax over D's largest value.

    `acc` is `a @ b.mT`.
    """

def elt_act_dropout(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    dropout: float | tuple[Any, ...] | dict[str, Any],
    seed: Array | float,
    alpha: Array | float | None = None,
    bias: Array | float | None = None,
    residual: Array | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    mask: Array | bool | None = None,
    mask_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = dropout(act(alpha * acc + bias[n])) + residual`.

    `acc` is `a @ b.mT`.
    """

def gated_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    order: str = 'gate_first',
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    pre_activation: Array | bool | None = None,
    pre_activation_dtype: DType | None = None,
    row_amax: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(gate) * up`, where the gates and ups are the columns of
    `Z = scale_a[m] * scale_b[n] * acc + bias[n]`.

    It is SwiGLU with `Silu`, GeGLU with either GELU, and ReGLU with `Relu`.

    `acc` is `a @ b.mT`.
    """

def gated_act_backward(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    order: str = 'gate_first',
    pre_activation: Array,
    alpha: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """The backward step of `gated_act`, where `g = alpha * acc` is the gradient of its result:
    `d_gate = g * up * act'(gate)` and `d_up = g * act(gate)`.

    `acc` is `a @ b.mT`.
    """

def gated_act_block_quant(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    order: str = 'gate_first',
    alpha: Array | float | None = None,
    bias: Array | float | None = None,
    power_of_two: bool | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    scales: Array | bool | None = None,
    pre_activation: Array | bool | None = None,
    pre_activation_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`scales * D = act(gate) * up`, where the gates and ups are the columns of
    `Z = alpha * acc + bias[n]`. Each 1x128 block has a scale, so a block-scaled product can read
    the result as it is.

    `acc` is `a @ b.mT`.
    """

def lin_comb_de_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    aux: Array,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = (alpha * acc + beta * C) * act'(Aux)`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_de_elt_act_de_per_col_bias(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    aux: Array,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    dbias: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = (alpha * acc + beta * C) * act'(Aux)`, and
    `dbias[n]`, the sum of D along the other axis before it is rounded.

    `acc` is `a @ b.mT`.
    """

def lin_comb_de_elt_act_de_per_row_bias(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    aux: Array,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    dbias: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = (alpha * acc + beta * C) * act'(Aux)`, and
    `dbias[m]`, the sum of D along the other axis before it is rounded.

    `acc` is `a @ b.mT`.
    """

def lin_comb_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(alpha * acc + beta * C)`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_col_bias(
    a: Array,
    b: Array,
    *,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc + beta * C + bias[n]`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_col_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(alpha * acc + beta * C + bias[n])`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_col_bias_elt_act_aux(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    aux: Array | bool | None = None,
    aux_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`Aux = alpha * acc + beta * C + bias[n]` and `D = act(Aux)`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_row_bias(
    a: Array,
    b: Array,
    *,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc + beta * C + bias[m]`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_row_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(alpha * acc + beta * C + bias[m])`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_per_row_bias_elt_act_aux(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    aux: Array | bool | None = None,
    aux_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`Aux = alpha * acc + beta * C + bias[m]` and `D = act(Aux)`.

    `acc` is `a @ b.mT`.
    """

def lin_comb_stochastic_round(
    a: Array,
    b: Array,
    *,
    seed: Array | float,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc + beta * C`, rounded up or down at random so that the mean is exact.

    `acc` is `a @ b.mT`.
    """

def lin_comb_top_k_softmax_col(
    a: Array,
    b: Array,
    *,
    top: float | tuple[Any, ...] | dict[str, Any],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    indices: Array | bool | None = None,
    weights: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """In each row, D is the softmax of the k greatest of `alpha * acc + beta * C`, and zero elsewhere.

    N is at most 256, and ties go to the lower column.

    `acc` is `a @ b.mT`.
    """

def linear_combination(
    a: Array,
    b: Array,
    *,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc + beta * C`.

    `acc` is `a @ b.mT`.
    """

def linear_combination_grouped_wgrad(
    a: Array,
    b: Array,
    *,
    groups: int,
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc + beta * C` over the diagonal blocks alone, which is the weight gradient of a
    grouped 1x1 convolution. With G groups, C and D are M x N/G.

    `acc` is `a @ b.mT`.
    """

def per_col_lin_comb_per_col_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(alpha[n] * acc + beta[n] * C + bias[n])`.

     `alpha` and `beta` may each be a vector or a single value.

    `acc` is `a @ b.mT`.
    """

def per_col_res_add_per_col_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = beta[n] * C + act(alpha[n] * acc + bias[n])`.

    `acc` is `a @ b.mT`.
    """

def per_row_lin_comb_per_row_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(alpha[m] * acc + beta[m] * C + bias[m])`.

     `alpha` and `beta` may each be a vector or a single value.

    `acc` is `a @ b.mT`.
    """

def quantize_blocks(
    x: Array,
    *,
    power_of_two: bool | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    scales: Array | bool | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`scales * D = X`, with a scale for each 1x128 block.
    """

def quantize_rows(
    x: Array,
    *,
    row_amax: Array | float,
    power_of_two: bool | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    scales: Array | bool | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`scales[m] * D = X`, where `scales[m]` is `row_amax[m]` over D's largest value.
    """

def requantize(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    bias: Array | float | None = None,
    scale: Array | float | None = None,
    scale_d: Array | float | None = None,
    zero_point: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_d * act(scale[n] * (acc + bias[n])) + zero_point`, from integer inputs to an integer
    result, which rounds to nearest even and saturates.

    `acc` is `a @ b.mT`.
    """

def residual_sum_squares(
    a: Array,
    b: Array,
    *,
    residual: Array,
    gamma: Array | float,
    alpha: Array | float | None = None,
    bias: Array | float | None = None,
    y: Array | bool | None = None,
    y_dtype: DType | None = None,
    weighted: Array | bool | None = None,
    weighted_dtype: DType | None = None,
    sum_squares: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`Y = alpha * acc + bias[n] + residual`, `weighted = Y * gamma[n]` and
    `sum_squares[m] = Σ Y²`: the first half of a residual connection with RMSNorm.

    `acc` is `a @ b.mT`.
    """

def rms_scaled(
    a: Array,
    b: Array,
    *,
    sum_squares: Array | float,
    norm: float | tuple[Any, ...] | dict[str, Any],
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = acc / sqrt(sum_squares[m] / width + epsilon) + bias[n]`, which completes the RMSNorm that
    `residual_sum_squares` began.

    `acc` is `a @ b.mT`.
    """

def rms_scaled_gated_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    order: str = 'gate_first',
    sum_squares: Array | float,
    norm: float | tuple[Any, ...] | dict[str, Any],
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(gate) * up`, where the gates and ups are the columns of `rms_scaled`'s result.

    `acc` is `a @ b.mT`.
    """

def rotary_embedding(
    a: Array,
    b: Array,
    *,
    rotary: float | tuple[Any, ...] | dict[str, Any],
    cos_sin: Array,
    positions: Array | float,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    head_size: int | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_a[m] * scale_b[n] * acc + bias[n]`, with rotary position embedding on a range of
    heads. The first `HEAD` columns of each are rotated: 96, 192 or a power of two from 16 to 256.
    A position outside the table gives NaN.

    `acc` is `a @ b.mT`.
    """

def row_amax(
    x: Array,
    *,
    row_amax: Array | bool | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`row_amax[m] = max |X|`, for `quantize_rows`.
    """

def rowwise_scaled(
    a: Array,
    b: Array,
    *,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    scale_d: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_d * (scale_a[m] * scale_b[n] * acc + bias[n])`.

    `acc` is `a @ b.mT`.
    """

def rowwise_scaled_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    row_amax: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = act(scale_a[m] * scale_b[n] * acc + bias[n])` and `row_amax[m] = max |D|`.

    `acc` is `a @ b.mT`.
    """

def rowwise_scaled_zero_point(
    a: Array,
    b: Array,
    *,
    zero_point: Array | float,
    weight_sums: Array | float,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    bias: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_a[m] * scale_b[n] * (acc - zero_point[m] * weight_sums[n]) + bias[n]`, for integer
    inputs. The subtraction is exact.

    `acc` is `a @ b.mT`.
    """

def scaled_acc(
    a: Array,
    b: Array,
    *,
    alpha: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = alpha * acc`.

    `acc` is `a @ b.mT`.
    """

def scaled_lin_comb_per_col_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    scale_c: Array | float | None = None,
    bias: Array | float | None = None,
    scale_d: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_d * act(scale_a * scale_b * alpha * acc + scale_c * beta * C +
    bias[n])`.

    `acc` is `a @ b.mT`.
    """

def scaled_lin_comb_per_col_bias_elt_act_amax_aux(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    scale_c: Array | float | None = None,
    bias: Array | float | None = None,
    scale_d: Array | float | None = None,
    scale_aux: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    amax_d: Array | bool | None = None,
    aux: Array | bool | None = None,
    aux_dtype: DType | None = None,
    amax_aux: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """A scaled fp8 layer that also keeps its pre-activation and both outputs' amax.

    Z   = scale_a * scale_b * alpha * acc + scale_c * beta * C + bias[n]
    D   = scale_d * act(Z)     amax_d   = max |act(Z)|
    Aux = scale_aux * Z        amax_aux = max |Z|

    `acc` is `a @ b.mT`.
    """

def scaled_lin_comb_per_row_bias_elt_act(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    scale_c: Array | float | None = None,
    bias: Array | float | None = None,
    scale_d: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """`D = scale_d * act(scale_a * scale_b * alpha * acc + scale_c * beta * C +
    bias[m])`.

    `acc` is `a @ b.mT`.
    """

def scaled_lin_comb_per_row_bias_elt_act_amax_aux(
    a: Array,
    b: Array,
    *,
    activation: str | tuple[Any, ...],
    alpha: Array | float | None = None,
    scale_a: Array | float | None = None,
    scale_b: Array | float | None = None,
    c: Array | None = None,
    beta: Array | float | None = None,
    scale_c: Array | float | None = None,
    bias: Array | float | None = None,
    scale_d: Array | float | None = None,
    scale_aux: Array | float | None = None,
    out: Array | bool | None = None,
    out_dtype: DType | None = None,
    amax_d: Array | bool | None = None,
    aux: Array | bool | None = None,
    aux_dtype: DType | None = None,
    amax_aux: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """A scaled fp8 layer that also keeps its pre-activation and both outputs' amax.

    Z   = scale_a * scale_b * alpha * acc + scale_c * beta * C + bias[m]
    D   = scale_d * act(Z)     amax_d   = max |act(Z)|
    Aux = scale_aux * Z        amax_aux = max |Z|

    `acc` is `a @ b.mT`.
    """

def top_k_router(
    a: Array,
    b: Array,
    *,
    top: float | tuple[Any, ...] | dict[str, Any],
    alpha: Array | float | None = None,
    bias: Array | float | None = None,
    indices: Array | bool | None = None,
    weights: Array | bool | None = None,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    valid_rows: Array | None = None,
    row_groups: Array | None = None,
    depth_groups: Array | None = None,
    group_shapes: Array | None = None,
    gather_rows: Array | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    read_as: str | tuple[str, str] | None = None,
    max_sms: int | None = None,
    stream: int | None = None,
) -> Any:
    """The columns of the k greatest of `alpha * acc + bias[n]` in each row, and their softmax: a
    mixture of experts' router.

    N is at most 256, and ties go to the lower column. The routine `choose_experts` takes more
    experts and a greater k.

    `acc` is `a @ b.mT`.
    """
