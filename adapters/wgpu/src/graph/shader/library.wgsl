// The functions that kernels may call. A shader gets only those that it names, so each is one
// paragraph, and comes after those that it calls. `F`, `I`, `U` and `B` have one part or four.

// A constant that the shader compiler does not evaluate: it refuses infinities and overflow.
fn opaque(bits: u32) -> u32 {
    return bits;
}

fn widen_bf16(bits: vec4u) -> vec4f {
    return bitcast<vec4f>(bits << vec4(16u));
}

fn narrow_bf16(value: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(value);
    let high = bits >> vec4(16u);
    let rounded = (bits + 0x7fffu + (high & vec4(1u))) >> vec4(16u);
    let nan = high | select(vec4(0u), vec4(0x40u), (high & vec4(0x7fu)) == vec4(0u));
    return select(rounded, nan, (bits & vec4(0x7fffffffu)) > vec4(0x7f800000u));
}

// The built-in conversions may flush small values, and round either way.
fn widen_f16(bits: vec4u) -> vec4f {
    let size = bits & vec4(0x7fffu);
    let bias = select(vec4(0x38000000u), vec4(0x70000000u), size >= vec4(0x7c00u));
    let tiny = bitcast<vec4u>(vec4f(size) * 0x1p-24f);
    let wide = select((size << vec4(13u)) + bias, tiny, size < vec4(0x400u));
    return bitcast<vec4f>(wide | ((bits & vec4(0x8000u)) << vec4(16u)));
}

fn narrow_f16(value: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(value);
    let size = bits & vec4(0x7fffffffu);
    let normal = (size - 0x37fff001u + ((size >> vec4(13u)) & vec4(1u))) >> vec4(13u);
    let tiny = vec4u(round(bitcast<vec4f>(min(size, vec4(0x38800000u))) * 0x1p24f));
    let number = select(min(normal, vec4(0x7c00u)), tiny, size < vec4(0x38800000u));
    let narrow = select(number, vec4(0x7e00u), size > vec4(0x7f800000u));
    return narrow | ((bits >> vec4(16u)) & vec4(0x8000u));
}

// By its bits, since a shader compiler may assume that there is none.
fn is_nan(x: F) -> B {
    return (bitcast<U>(x) & U(0x7fffffffu)) > U(0x7f800000u);
}

// The built-in `min` and `max` may hide a NaN.
fn or_nan(result: F, x: F, y: F) -> F {
    return select(select(result, y, is_nan(y)), x, is_nan(x));
}

fn without_nan(x: F) -> F {
    return select(x, F(0.0), is_nan(x));
}

// The built-in conversions stop at the greatest float below the limit.
fn saturate_i32(x: F) -> I {
    return select(I(without_nan(x)), I(2147483647), x >= F(2147483648.0));
}

fn saturate_u32(x: F) -> U {
    return select(U(without_nan(x)), U(4294967295u), x >= F(4294967296.0));
}

// Devices promise sines only between -π and π. The first part of 2π multiplies exactly.
fn within_a_turn(x: F) -> F {
    let turns = round(x * 0.15915494309189535);
    return fma(turns, F(-0.0019353071795864769), fma(turns, F(-6.28125), x));
}

// e^-x for x >= 0. Everything below is built on it, so that nothing overflows.
fn decay(x: F) -> F {
    return select(exp(-x), F(0.0), x > F(104.0));
}

fn unary_tanh(x: F) -> F {
    let e = decay(2.0 * abs(x));
    let far = (1.0 - e) / (1.0 + e);
    let s = x * x;
    let series = 1.0 + s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    return select(select(far, -far, x < F(0.0)), x * series, abs(x) < F(0.25));
}

fn unary_sigmoid(x: F) -> F {
    let e = decay(abs(x));
    return select(F(1.0), e, x < F(0.0)) / (1.0 + e);
}

// 1 - erf(x) for x >= 0, by a Chebyshev fit whose relative error is 1.2e-7.
fn erf_tail(x: F) -> F {
    let t = 1.0 / (1.0 + 0.5 * x);
    let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    let fit = 1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high)));
    return t * decay(x * x + 1.26551223 - t * fit);
}

fn unary_erf(x: F) -> F {
    let far = 1.0 - erf_tail(abs(x));
    let s = x * x;
    let series = 1.0 + s * (-1.0 / 3.0 + s * (0.1 + s * (-1.0 / 42.0 + s * (1.0 / 216.0 - s / 1320.0))));
    return select(select(far, -far, x < F(0.0)), 1.1283791670955126 * x * series, abs(x) < F(0.5));
}

// A shut gate gives zero, for minus infinity too.
fn gated(x: F, gate: F) -> F {
    return select(x * gate, F(0.0), gate == F(0.0));
}

fn unary_gelu(x: F) -> F {
    let tail = 0.5 * erf_tail(abs(x) * 0.7071067811865476);
    return gated(x, select(1.0 - tail, tail, x < F(0.0)));
}

fn unary_gelu_tanh(x: F) -> F {
    return gated(x, unary_sigmoid(1.5957691216057308 * x * (1.0 + 0.044715 * x * x)));
}

fn unary_silu(x: F) -> F {
    return gated(x, unary_sigmoid(x));
}

// The built-in function takes only positive bases.
fn binary_pow(x: F, y: F) -> F {
    let infinity = F(bitcast<f32>(opaque(0x7f800000u)));
    let of_zero = select(F(0.0), infinity, y < F(0.0));
    let size = select(select(pow(abs(x), y), of_zero, x == F(0.0)), F(1.0), abs(x) == F(1.0));
    let signed = bitcast<F>(bitcast<U>(size) | (bitcast<U>(x) & U(0x80000000u)));
    let of_whole = select(size, signed, fract(0.5 * y) == F(0.5));
    let of_part = select(size, F(bitcast<f32>(opaque(0x7fc00000u))), (x < F(0.0)) & (x > -infinity));
    let power = or_nan(select(of_part, of_whole, floor(y) == y), x, y);
    let is_one = ((x == F(1.0)) & !is_nan(x)) | ((y == F(0.0)) & !is_nan(y));
    return select(power, F(1.0), is_one);
}
