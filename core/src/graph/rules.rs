//! What each op demands of its inputs, and the shape that it gives.

use super::{Binary, GraphError, Node, Op, Parameters, Reduction, Shape, Size, Unary, View};
use crate::{DIMENSIONS_MAX, DType};

type Rule<T = ()> = Result<T, &'static str>;

const TOO_MANY: &str = "a tensor has at most 8 dimensions";
const MOVING_STRIDES: &str = "only the outermost dimension can depend on a parameter here";
/// Far from overflow in any sum of offsets.
const BYTES_MAX: u64 = 1 << 46;

pub(super) fn infer(op: &Op, inputs: &[Shape]) -> Result<Shape, GraphError> {
    let shape = result(op, inputs).and_then(|shape| {
        for it in inputs.iter().chain([&shape]) {
            let is_stored = is_float(it) || matches!(it.dtype, DType::I32 | DType::U32);
            demand(is_stored, "graphs take f32, f16, bf16, i32 and u32")?;
            demand(it.place == shape.place, "they are on different devices")?;
        }
        let has_overflowed = shape.sizes().iter().any(Size::has_overflowed);
        demand(!has_overflowed, "a size adds one parameter too many times")?;
        let bounds = shape.sizes().iter().map(|it| it.bound().max(1));
        let bytes = bounds.fold(shape.dtype.bytes(), u64::saturating_mul);
        demand(bytes < BYTES_MAX, "the result is too large").and(Ok(shape))
    });
    let shape = shape.map_err(|problem| {
        let asked = match op {
            Op::Reshape(asked) => Some(asked),
            _ => op.declared(),
        };
        let mut shown = inputs.iter().chain(asked).copied();
        let (op, shapes) = (op.name(), [shown.next(), shown.next()]);
        GraphError::Unsuitable {
            op,
            shapes,
            problem,
        }
    })?;
    let check_fixed = |range: [Size; 3]| match range.iter().all(Size::is_fixed) {
        true => check_range(op, range, &Parameters::default()),
        false => Ok(()),
    };
    ranges(&Node { op: *op, shape }, |it| &inputs[it], check_fixed)?;
    Ok(shape)
}

pub(super) fn check_run<'a>(
    node: &Node,
    inputs: impl Fn(usize) -> &'a Shape,
    parameters: &Parameters,
) -> Result<(), GraphError> {
    ranges(node, inputs, |it| check_range(&node.op, it, parameters))
}

/// Shows each start, length and limit that has to fit. Every size comes from one of these.
fn ranges<'a>(
    Node { op, shape }: &Node,
    inputs: impl Fn(usize) -> &'a Shape,
    check: impl Fn([Size; 3]) -> Result<(), GraphError>,
) -> Result<(), GraphError> {
    let bounded = |size: Size| check([0.into(), size, size.bound().into()]);
    match *op {
        Op::Slice { axis, start, .. } => {
            let length = shape.sizes()[axis];
            check([start, length, inputs(0).sizes()[axis]]).and(bounded(length))
        }
        Op::Write { axis, start } => check([start, inputs(1).sizes()[axis], shape.sizes()[axis]]),
        Op::Rope { position, .. } => bounded(position),
        Op::Reduce { reduction, axis } if reduction != Reduction::Sum => {
            check([0.into(), 1.into(), inputs(0).sizes()[axis]])
        }
        _ if op.declared().is_some() || matches!(op, Op::Reshape(_)) => {
            shape.sizes().iter().copied().try_for_each(bounded)
        }
        _ => Ok(()),
    }
}

fn check_range(op: &Op, range: [Size; 3], parameters: &Parameters) -> Result<(), GraphError> {
    let [start, length, limit] = range.map(|it| it.at(parameters));
    if start >= 0 && length >= 0 && start.saturating_add(length) <= limit {
        return Ok(());
    }
    Err(GraphError::OutOfRange {
        op: op.name(),
        start,
        length,
        limit,
    })
}

fn result(op: &Op, inputs: &[Shape]) -> Rule<Shape> {
    match (*op, inputs) {
        (Op::Input(shape), []) | (Op::Custom(shape, _), _) => {
            let mut all = inputs.iter().chain([&shape]);
            demand(all.all(Shape::has_fixed_strides), MOVING_STRIDES).and(Ok(shape))
        }
        (Op::Constant(shape, value), []) => {
            let fits = match shape.dtype {
                DType::I32 => f64::from(value as i32) == value,
                DType::U32 => f64::from(value as u32) == value,
                _ => true,
            };
            demand(fits, "the number is not one of that dtype").and(Ok(shape))
        }
        (Op::Unary(Unary::Neg | Unary::Abs | Unary::Relu), [x]) => Ok(*x),
        (Op::Unary(_), [x]) => floats(x, 0),
        (Op::Binary(function), [x, y]) => {
            demand(x.dtype == y.dtype, "the dtypes differ; cast one")?;
            if function == Binary::Pow {
                floats(x, 0)?;
            }
            broadcast(x, y, 0)
        }
        (Op::Cast(dtype), &[mut x]) => {
            x.dtype = dtype;
            Ok(x)
        }
        (Op::Matmul, [x, y]) => matmul(&floats(x, 2)?, &floats(y, 2)?),
        (Op::Softmax { is_causal, .. }, [x]) => floats(x, 1 + usize::from(is_causal)),
        (Op::Normalize { .. }, [x]) => floats(x, 1),
        (Op::Rope { base, .. }, [x]) => {
            let width = floats(x, 2)?.sizes()[x.rank() - 1];
            let is_even = width.is_fixed() && width.bound().is_multiple_of(2);
            demand(base > 0.0, "the base must be positive")?;
            demand(is_even, "the last dimension must be fixed and even").and(Ok(*x))
        }
        (Op::Reduce { reduction, axis }, [x]) => {
            let mut shape = replace(x, axis, &[])?;
            match reduction {
                Reduction::Mean => _ = floats(x, 0)?,
                Reduction::ArgMax => shape.dtype = DType::U32,
                Reduction::Sum | Reduction::Max => {}
            }
            Ok(shape)
        }
        (Op::Gather { axis }, [table, indices]) => {
            demand(!is_float(indices), "indices are i32 or u32")?;
            replace(table, axis, indices.sizes())
        }
        (Op::Concat { axis }, [first, ..]) => {
            let length = inputs.iter().try_fold(Size::from(0), |sum, part| {
                check_part(first, part, axis).map(|()| sum + part.sizes()[axis])
            })?;
            replace(first, axis, &[length])
        }
        (Op::Write { axis, .. }, [whole, part]) => check_part(whole, part, axis).and(Ok(*whole)),
        (Op::Reshape(asked), [x]) => reshape(x, &asked),
        (Op::Permute(axes), [x]) => {
            let axes = &axes[..x.rank()];
            let has_all = (0..x.rank() as u8).all(|axis| axes.contains(&axis));
            demand(has_all, "each axis must be named once")?;
            let sizes = axes.iter().map(|&axis| x.sizes()[usize::from(axis)]);
            x.with_sizes(sizes).ok_or(TOO_MANY)
        }
        (Op::Slice { axis, length, .. }, [x]) => {
            let whole = x.sizes().get(axis).map_or(0, Size::bound);
            replace(x, axis, &[length.at_most(whole)])
        }
        (Op::Broadcast(asked), [x]) => {
            let shape = broadcast(x, &asked, 0)?;
            let is_asked = shape.sizes() == asked.sizes();
            demand(is_asked, "only dimensions of 1 can grow").and(Ok(shape))
        }
        _ => Err("it has the wrong number of inputs"),
    }
}

fn demand(holds: bool, problem: &'static str) -> Rule {
    if holds { Ok(()) } else { Err(problem) }
}

fn is_float(shape: &Shape) -> bool {
    matches!(shape.dtype, DType::F32 | DType::F16 | DType::BF16)
}

fn floats(shape: &Shape, rank_min: usize) -> Rule<Shape> {
    demand(is_float(shape), "it takes f32, f16 and bf16")?;
    demand(shape.rank() >= rank_min, "it needs more dimensions").and(Ok(*shape))
}

/// The shape with `sizes` in place of one axis.
fn replace(shape: &Shape, axis: usize, sizes: &[Size]) -> Rule<Shape> {
    demand(axis < shape.rank(), "there is no such axis")?;
    let parts = [&shape.sizes()[..axis], sizes, &shape.sizes()[axis + 1..]];
    (shape.with_sizes(parts.into_iter().flatten().copied())).ok_or(TOO_MANY)
}

fn check_part(whole: &Shape, part: &Shape, axis: usize) -> Rule {
    demand(whole.dtype == part.dtype, "the dtypes differ; cast one")?;
    let is_alike = replace(whole, axis, &[])?.sizes() == replace(part, axis, &[])?.sizes();
    demand(is_alike, "they differ in a dimension besides the axis")
}

/// What both shapes grow to. The last `kept` dimensions are those of `x`.
fn broadcast(x: &Shape, y: &Shape, kept: usize) -> Rule<Shape> {
    let rank = x.rank().max(y.rank());
    let mut sizes = [Size::from(1); DIMENSIONS_MAX];
    sizes[rank - x.rank()..rank].copy_from_slice(x.sizes());
    for (size, &other) in sizes[rank - y.rank()..rank - kept]
        .iter_mut()
        .zip(y.sizes())
    {
        if size.is_one() {
            *size = other;
        } else if !other.is_one() {
            demand(*size == other, "the dimensions do not broadcast")?;
            *size = size.at_most(other.bound());
        }
    }
    x.with_sizes(sizes.into_iter().take(rank)).ok_or(TOO_MANY)
}

fn matmul(x: &Shape, y: &Shape) -> Rule<Shape> {
    let is_joined = x.sizes()[x.rank() - 1] == y.sizes()[y.rank() - 2];
    demand(is_joined, "the inner dimensions differ")?;
    let shape = broadcast(x, y, 2)?;
    replace(&shape, shape.rank() - 1, &y.sizes()[y.rank() - 1..])
}

fn reshape(x: &Shape, asked: &Shape) -> Rule<Shape> {
    const MOVED: &str = "a dimension that depends on a parameter cannot be split or merged";
    let mut shape = (x.with_sizes(asked.sizes().iter().copied())).ok_or(TOO_MANY)?;
    let mut had = x.sizes().iter().filter(|it| !it.is_fixed());
    for size in shape.sizes_mut().iter_mut().filter(|it| !it.is_fixed()) {
        *size = *had.next().filter(|it| *it == size).ok_or(MOVED)?;
    }
    demand(had.next().is_none(), MOVED)?;
    let is_whole = shape.bound().elements() == x.bound().elements();
    demand(is_whole, "the numbers of elements differ")?;
    View::dense(0, x)
        .reshape(&shape)
        .ok_or(MOVED)
        .and(Ok(shape))
}
