//! Recording the built-in ops and views.

use std::mem::MaybeUninit;

use tensorway::Tensor;
use tensorway::graph::{Binary, Op, Reduction, Unary};

use super::{make, record, tw_extent, tw_flow, tw_tensor};
use crate::arguments::array;
use crate::error::{Outcome, invalid, tw_result};
use crate::message::read_dtype;

/// A function of one element. Only the first three take integers. It is passed as a uint32_t.
#[repr(u32)]
#[expect(dead_code, reason = "only the header uses it")]
pub enum tw_unary_function {
    /// -x.
    TW_UNARY_NEG,
    /// |x|.
    TW_UNARY_ABS,
    /// max(x, 0).
    TW_UNARY_RELU,
    /// 1 / x.
    TW_UNARY_RECIP,
    /// The square root.
    TW_UNARY_SQRT,
    /// 1 / sqrt(x).
    TW_UNARY_RSQRT,
    /// e^x.
    TW_UNARY_EXP,
    /// The natural logarithm.
    TW_UNARY_LOG,
    /// The sine.
    TW_UNARY_SIN,
    /// The cosine.
    TW_UNARY_COS,
    /// The hyperbolic tangent.
    TW_UNARY_TANH,
    /// 1 / (1 + e^-x).
    TW_UNARY_SIGMOID,
    /// The error function.
    TW_UNARY_ERF,
    /// Rounds down.
    TW_UNARY_FLOOR,
    /// x times the normal distribution function of x.
    TW_UNARY_GELU,
    /// GPT-2's approximation of that.
    TW_UNARY_GELU_TANH,
    /// x sigmoid(x).
    TW_UNARY_SILU,
}

/// A function of two elements of one dtype. Integers wrap. It is passed as a uint32_t.
#[repr(u32)]
#[expect(dead_code, reason = "only the header uses it")]
pub enum tw_binary_function {
    /// x + y.
    TW_BINARY_ADD,
    /// x - y.
    TW_BINARY_SUB,
    /// x * y.
    TW_BINARY_MUL,
    /// x / y. Integers round towards zero, and a divisor of zero leaves them as they are.
    TW_BINARY_DIV,
    /// The lesser.
    TW_BINARY_MINIMUM,
    /// The greater.
    TW_BINARY_MAXIMUM,
    /// x^y, of floats.
    TW_BINARY_POW,
    /// One where x < y, and zero elsewhere.
    TW_BINARY_LESS,
    /// One where x == y, and zero elsewhere.
    TW_BINARY_EQUAL,
}

/// What is made of the elements along an axis. It is passed as a uint32_t.
#[repr(u32)]
#[expect(dead_code, reason = "only the header uses it")]
pub enum tw_reduction {
    /// Their sum.
    TW_REDUCE_SUM,
    /// Their mean, of floats.
    TW_REDUCE_MEAN,
    /// The greatest.
    TW_REDUCE_MAX,
    /// The first index of the greatest, as a U32.
    TW_REDUCE_ARGMAX,
}

fn pick<T: Copy>(all: &[T], code: u32, name: &str) -> Outcome<T> {
    let unknown = || invalid(format_args!("{code} is not a {name}"));
    all.get(code as usize).copied().ok_or_else(unknown)
}

fn read_binary(function: u32) -> Outcome<Binary> {
    pick(&Binary::ALL, function, "tw_binary_function")
}

/// Applies a tw_unary_function to each element.
#[unsafe(no_mangle)]
pub extern "C" fn tw_unary(
    flow: tw_flow,
    function: u32,
    x: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        Ok(it[0].unary(pick(&Unary::ALL, function, "tw_unary_function")?))
    })
}

/// Applies a tw_binary_function to each pair of elements. The two are broadcast as in NumPy.
#[unsafe(no_mangle)]
pub extern "C" fn tw_binary(
    flow: tw_flow,
    function: u32,
    x: tw_tensor,
    y: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, y], result, |it| {
        Ok(it[0].binary(read_binary(function)?, it[1]))
    })
}

/// tw_binary() with a number, which takes the dtype of `x`.
#[unsafe(no_mangle)]
pub extern "C" fn tw_binary_number(
    flow: tw_flow,
    function: u32,
    x: tw_tensor,
    y: f64,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        Ok(it[0].binary(read_binary(function)?, y))
    })
}

/// The elements in another dtype. Floats saturate towards zero as integers.
#[unsafe(no_mangle)]
pub extern "C" fn tw_cast(
    flow: tw_flow,
    x: tw_tensor,
    dtype: u32,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| Ok(it[0].cast(read_dtype(dtype)?)))
}

/// [.., m, k] by [.., k, n], with the batches broadcast. The result has the dtype of `x`, and `y`
/// may have any float dtype. A transposed view of either costs nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tw_matmul(
    flow: tw_flow,
    x: tw_tensor,
    y: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, y], result, |it| Ok(it[0].matmul(it[1])))
}

/// tw_matmul() and a bias of any dtype, in one kernel.
#[unsafe(no_mangle)]
pub extern "C" fn tw_linear(
    flow: tw_flow,
    x: tw_tensor,
    weight: tw_tensor,
    bias: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, weight, bias], result, |it| {
        Ok(it[0].linear(it[1], it[2]))
    })
}

/// The softmax of `scale` times the elements, along the last axis. If it is causal, the last row sees
/// every column, and each row before it one fewer.
#[unsafe(no_mangle)]
pub extern "C" fn tw_softmax(
    flow: tw_flow,
    x: tw_tensor,
    scale: f32,
    is_causal: bool,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        Ok(it[0].flow().record(Op::Softmax { scale, is_causal }, it))
    })
}

/// Gives the last axis a mean of 0 and a variance of 1, and applies `weight` and `bias`.
#[unsafe(no_mangle)]
pub extern "C" fn tw_layer_norm(
    flow: tw_flow,
    x: tw_tensor,
    weight: tw_tensor,
    bias: tw_tensor,
    epsilon: f32,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, weight, bias], result, |it| {
        Ok(it[0].layer_norm(it[1], it[2], epsilon))
    })
}

/// Gives the last axis a mean square of 1, and applies `weight`.
#[unsafe(no_mangle)]
pub extern "C" fn tw_rms_norm(
    flow: tw_flow,
    x: tw_tensor,
    weight: tw_tensor,
    epsilon: f32,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, weight], result, |it| {
        Ok(it[0].rms_norm(it[1], epsilon))
    })
}

/// Rotary position embedding of [.., tokens, width], whose first token is at `position`. It pairs
/// element i with i + width / 2, or else 2i with 2i + 1.
#[unsafe(no_mangle)]
pub extern "C" fn tw_rope(
    flow: tw_flow,
    x: tw_tensor,
    base: f32,
    position: tw_extent,
    is_interleaved: bool,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        Ok(match is_interleaved {
            true => it[0].rope_interleaved(base, position),
            false => it[0].rope(base, position),
        })
    })
}

/// A tw_reduction along an axis, which the result lacks.
#[unsafe(no_mangle)]
pub extern "C" fn tw_reduce(
    flow: tw_flow,
    reduction: u32,
    x: tw_tensor,
    axis: usize,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    use Reduction::{ArgMax, Max, Mean, Sum};
    record(flow, &[x], result, |it| {
        let reduction = pick(&[Sum, Mean, Max, ArgMax], reduction, "tw_reduction")?;
        Ok(it[0].reduce(reduction, axis))
    })
}

/// Picks along an axis, which the dimensions of `indices` replace. An index that is out of range fails
/// the result.
#[unsafe(no_mangle)]
pub extern "C" fn tw_gather(
    flow: tw_flow,
    x: tw_tensor,
    axis: usize,
    indices: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, indices], result, |it| {
        Ok(it[0].gather(axis, it[1]))
    })
}

/// Joins parts along an axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_concat(
    flow: tw_flow,
    axis: usize,
    parts: *const tw_tensor,
    count: usize,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, result, |it| {
        // SAFETY: the header's conventions.
        let parts = unsafe { array(parts, count, "parts") }?;
        it.derive(parts, |parts| Ok(Tensor::concat(axis, parts)))
    })
}

/// `x` with `part` in place of its slice from `start` along an axis. That is written in place if
/// nothing else can see `x`.
#[unsafe(no_mangle)]
pub extern "C" fn tw_write(
    flow: tw_flow,
    x: tw_tensor,
    axis: usize,
    start: tw_extent,
    part: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x, part], result, |it| {
        Ok(it[0].write(axis, start, it[1]))
    })
}

/// A view of the same elements in the same order. A dimension that depends on a parameter stays one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_reshape(
    flow: tw_flow,
    x: tw_tensor,
    sizes: *const tw_extent,
    count: usize,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        // SAFETY: the header's conventions.
        Ok(it[0].reshape(unsafe { array(sizes, count, "sizes") }?))
    })
}

/// A view that repeats `x` along new leading axes, and along those of size 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_broadcast(
    flow: tw_flow,
    x: tw_tensor,
    sizes: *const tw_extent,
    count: usize,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        // SAFETY: the header's conventions.
        Ok(it[0].broadcast(unsafe { array(sizes, count, "sizes") }?))
    })
}

/// A view whose axis i is axis `axes[i]` of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_permute(
    flow: tw_flow,
    x: tw_tensor,
    axes: *const usize,
    count: usize,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| {
        // SAFETY: the header's conventions.
        Ok(it[0].permute(unsafe { array(axes, count, "axes") }?))
    })
}

/// A view with the last two axes swapped.
#[unsafe(no_mangle)]
pub extern "C" fn tw_transpose(
    flow: tw_flow,
    x: tw_tensor,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[x], result, |it| Ok(it[0].transpose()))
}

/// A view of `length` elements from `start` along an axis.
#[unsafe(no_mangle)]
pub extern "C" fn tw_slice(
    flow: tw_flow,
    x: tw_tensor,
    axis: usize,
    start: tw_extent,
    length: tw_extent,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(
        flow,
        &[x],
        result,
        |it| Ok(it[0].slice(axis, start, length)),
    )
}
