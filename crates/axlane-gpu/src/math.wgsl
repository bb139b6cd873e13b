// WGSL leaves NaN, the infinities and the range of its own functions to the driver, so these test bits and do their own
// arithmetic. A blank line parts two functions, and each calls only those above it.
fn of_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn not_a_number() -> f32 { return of_bits(0x7fc00000u); }

fn infinity() -> f32 { return of_bits(0x7f800000u); }

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }

fn is_lowest(x: f32) -> bool { return bitcast<u32>(x) == 0xff800000u; }

fn is_zero(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0u; }

fn are_numbers(a: f32, b: f32) -> bool { return !is_nan(a) & !is_nan(b); }

fn with_sign_of(x: f32, like: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | (bitcast<u32>(like) & 0x80000000u)); }

fn larger(a: f32, b: f32) -> f32 { return select(select(a, b, b > a), not_a_number(), !are_numbers(a, b)); }

fn smaller(a: f32, b: f32) -> f32 { return select(select(a, b, b < a), not_a_number(), !are_numbers(a, b)); }

// A GPU's quotient may be 2.5 units off, which would put 6 / 3 below 2.
fn divide(a: f32, b: f32) -> f32 {
    let rough = a / b;
    let whole = round(rough);
    return select(rough, whole, (whole * b == a) & (abs(whole - rough) < 4e-7 * abs(rough)));
}

fn from_half(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    return bitcast<f32>(select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u) | ((bits & 0x8000u) << 16u));
}

fn to_half(x: f32) -> u32 {
    let size = bitcast<u32>(x) & 0x7fffffffu;
    var bits = (size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
    bits = select(bits, u32(round(abs(x) * 0x1p24f)), size < 0x38800000u);
    bits = select(bits, select(0x7c00u, 0x7e00u, is_nan(x)), size >= 0x477ff000u);
    return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn round_to_bf16(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    return bitcast<f32>(select((bits + 0x7fffu + ((bits >> 16u) & 1u)) & 0xffff0000u, 0x7fc00000u, is_nan(x)));
}

fn signum(x: f32) -> f32 { return select(select(with_sign_of(1.0, x), 0.0, is_zero(x)), x, is_nan(x)); }

fn root(x: f32) -> f32 { return select(select(x, sqrt(x), is_finite(x) & !is_zero(x)), not_a_number(), x < 0.0); }

// For sizes up to half of ln 2.
fn expm1_near_zero(x: f32) -> f32 {
    let high = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0));
    return x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * high)));
}

fn exponential(x: f32) -> f32 {
    let near = clamp(x, -104.0, 89.0);
    let twos = round(near * 1.442695041);
    // ln 2 is taken off in two parts, of which the first is exact. The clamp keeps a compiler from joining them.
    let rest = clamp(near - twos * 0.693359375, -1.0, 1.0) + twos * 2.12194440e-4;
    // The power of two is added to the exponent's bits, and in part multiplied in where the result is not normal.
    let aside = select(0, -64, twos < -64.0) + select(0, 64, twos > 64.0);
    let most = bitcast<f32>(bitcast<i32>(1.0 + expm1_near_zero(rest)) + ((i32(twos) - aside) << 23u));
    return select(select(most * bitcast<f32>((127 + aside) << 23u), 0.0, x < -103.98), x, is_nan(x));
}

fn exponentials(x: vec4f) -> vec4f { return vec4f(exponential(x.x), exponential(x.y), exponential(x.z), exponential(x.w)); }

fn expm1(x: f32) -> f32 { return select(exponential(x) - 1.0, expm1_near_zero(x), abs(x) < 0.3465); }

// ln((1 + s) / (1 - s)), for sizes up to 0.18.
fn twice_atanh(s: f32) -> f32 {
    let t = s * s;
    return 2.0 * s + 2.0 * s * t * (1.0 / 3.0 + t * (0.2 + t * (1.0 / 7.0 + t * (1.0 / 9.0))));
}

fn logarithm(x: f32) -> f32 {
    let is_tiny = bitcast<u32>(x) < 0x800000u;
    let bits = select(bitcast<i32>(x), bitcast<i32>(f32(bitcast<u32>(x))), is_tiny);
    let shift = (bits - 0x3f3504f3) >> 23u;
    let near = bitcast<f32>(bits - (shift << 23u));
    let twos = f32(shift - select(0, 149, is_tiny));
    let plain = fma(twos, 0.693147181, twice_atanh((near - 1.0) / (near + 1.0)));
    let outside = select(select(x, not_a_number(), bitcast<i32>(x) < 0), of_bits(0xff800000u), is_zero(x));
    return select(outside, plain, bitcast<u32>(x) - 1u < 0x7f7fffffu);
}

fn log1p(x: f32) -> f32 { return select(logarithm(1.0 + x), twice_atanh(x / (2.0 + x)), abs(x) < 0.3); }

fn hyperbolic_tangent(x: f32) -> f32 {
    let grown = expm1(2.0 * min(abs(x), 10.0));
    return select(with_sign_of(grown / (grown + 2.0), x), x, is_nan(x));
}

fn sigmoid(x: f32) -> f32 {
    let power = exponential(-abs(x));
    return select(power, 1.0, x > 0.0) / (1.0 + power);
}

// For x from 0 on, within 1.2e-7 of the result.
fn erfc_of_size(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.5 * min(x, 20.0));
    let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    let fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high))));
    return t * exponential(fit - x * x);
}

fn error_function(x: f32) -> f32 {
    let t = x * x;
    let series = 1.0 + t * (-1.0 / 3.0 + t * (0.1 + t * (-1.0 / 42.0 + t * (1.0 / 216.0 + t * (-1.0 / 1320.0)))));
    return select(with_sign_of(1.0 - erfc_of_size(abs(x)), x), 1.128379167 * x * series, abs(x) < 0.5);
}

fn gelu(x: f32) -> f32 {
    let beyond = 0.5 * erfc_of_size(abs(x) * 0.707106781);
    return x * select(1.0 - beyond, beyond, x < 0.0);
}

// For a softmax's peak, which a NaN may as well exceed: the sum is then NaN too.
fn as_peak(x: f32) -> f32 { return select(x, infinity(), is_nan(x)); }

fn as_peaks(x: vec4f) -> vec4f { return vec4f(as_peak(x.x), as_peak(x.y), as_peak(x.z), as_peak(x.w)); }

fn are_lowest(x: vec4f) -> vec4<bool> { return bitcast<vec4u>(x) == vec4u(0xff800000u); }

fn are_nan(x: vec4f) -> vec4<bool> { return (bitcast<vec4u>(x) & vec4u(0x7fffffffu)) > vec4u(0x7f800000u); }
