// Functions that give NumPy's answers on any driver.
//
// F, U, I and B stand for f32, u32, i32 and bool, or for vectors of them. WGSL lets a compiler
// assume that no value is NaN or infinite, and reassociate, as Metal's fast math does. So special
// values are told and chosen by their bits, and a step whose order matters is taken in integers or
// hidden by `np_opaque`. Nothing loops: Mesa 22 gives an invocation 65,535 iterations in all, and a
// fused reduction needs them. The polynomials for sine, cosine, atan and tanh have Cephes'
// coefficients, and those for erf have Norbert Juffa's.

// Bits

fn np_float(bits: U) -> F { return bitcast<F>(bits); }

fn np_magnitude(x: F) -> U { return bitcast<U>(x) & U(0x7fffffffu); }

// An optimisation barrier. It is `x`, but a compiler cannot tell, since it changes one NaN's payload.
fn np_opaque(x: F) -> F { return np_float(min(bitcast<U>(x), U(0xfffffffeu))); }

// A `select` that keeps NaN, infinities and the sign of zero.
fn np_select(no: F, yes: F, flag: B) -> F {
    return np_float(select(bitcast<U>(no), bitcast<U>(yes), flag));
}

fn np_inf_if(x: F, flag: B) -> F { return np_float(select(bitcast<U>(x), U(0x7f800000u), flag)); }

fn np_nan_if(x: F, flag: B) -> F { return np_float(select(bitcast<U>(x), U(0x7fc00000u), flag)); }

fn np_isnan(x: F) -> B { return np_magnitude(x) > U(0x7f800000u); }

fn np_isinf(x: F) -> B { return np_magnitude(x) == U(0x7f800000u); }

fn np_isfinite(x: F) -> B { return np_magnitude(x) < U(0x7f800000u); }

fn np_nonzero(x: F) -> B { return np_magnitude(x) != U(0u); }

fn np_signbit(x: F) -> B { return bitcast<I>(x) < I(0); }

fn np_unordered(a: F, b: F) -> B { return max(np_magnitude(a), np_magnitude(b)) > U(0x7f800000u); }

fn np_copysign(x: F, like: F) -> F {
    // Not `magnitude | sign`, which Mesa 22 miscompiles for AVX-512.
    return np_float(select(np_magnitude(x), bitcast<U>(x) | U(0x80000000u), np_signbit(like)));
}

fn np_negate_if(x: F, flag: B) -> F { return np_float(bitcast<U>(x) ^ (U(flag) << U(31u))); }

fn np_keep_nan(result: F, x: F) -> F { return np_select(result, x, np_isnan(x)); }

// Extends to `x` an odd function whose value at `abs(x)` is `result`.
fn np_odd(result: F, x: F) -> F { return np_keep_nan(np_copysign(result, x), x); }

fn np_nextafter(x: F, toward: F) -> F {
    let grows = (x < toward) != np_signbit(x);
    let moved = np_float(select(bitcast<U>(x) - 1u, bitcast<U>(x) + 1u, grows));
    let result = np_select(np_copysign(np_float(U(1u)), toward), moved, np_nonzero(x));
    return np_nan_if(np_select(result, toward, x == toward), np_unordered(x, toward));
}

// Conversions

// The nearest float16, with ties to even. `quantizeToF16` may truncate, or flush small values.
fn np_round_half(x: F) -> F {
    let bits = np_magnitude(x);
    let normal = np_float((bits + 0xfffu + ((bits >> U(13u)) & U(1u))) & U(0xffffe000u));
    let finite = select(normal, round(abs(x) * 0x1p24) * 0x1p-24, bits < U(0x38800000u));
    return np_odd(np_inf_if(finite, bits >= U(0x477ff000u)), x);
}

fn np_nextafter_half(x: F, toward: F) -> F {
    let start = clamp(x, F(-65536.0), F(65536.0));
    let inside = np_nextafter(start, toward);
    let gap = max(np_float(bitcast<U>(inside) & U(0x7f800000u)) * 0x1p-10, F(0x1p-24));
    let moved = np_copysign(np_round_half(start + select(-gap, gap, x < toward)), inside);
    return np_nan_if(np_select(moved, toward, x == toward), np_unordered(x, toward));
}

// What does not fit becomes the lowest integer, as in NumPy on x86.
fn np_to_int(x: F) -> I {
    return select(I(-2147483648), I(x), np_magnitude(x) < U(0x4f000000u));
}

fn np_to_uint(x: F) -> U {
    let fits = select(U(x), bitcast<U>(np_to_int(x)), np_signbit(x));
    return select(U(0u), fits, np_magnitude(x) < U(0x4f800000u));
}

// Order

fn np_equal(a: F, b: F) -> B { return (a == b) & !np_unordered(a, b); }

fn np_not_equal(a: F, b: F) -> B { return (a != b) | np_unordered(a, b); }

fn np_less(a: F, b: F) -> B { return (a < b) & !np_unordered(a, b); }

fn np_less_equal(a: F, b: F) -> B { return (a <= b) & !np_unordered(a, b); }

fn np_maximum(a: F, b: F) -> F { return np_nan_if(max(a, b), np_unordered(a, b)); }

fn np_minimum(a: F, b: F) -> F { return np_nan_if(min(a, b), np_unordered(a, b)); }

fn np_sign(x: F) -> F { return np_select(F(0.0), np_odd(F(1.0), x), np_nonzero(x)); }

// Roots

fn np_sqrt(x: F) -> F { return np_nan_if(np_select(x, sqrt(x), np_nonzero(x)), x < F(0.0)); }

fn np_rsqrt(x: F) -> F { return np_nan_if(inverseSqrt(x), x < F(0.0)); }

fn np_hypot(a: F, b: F) -> F {
    let larger = max(abs(a), abs(b));
    let raise = select(F(1.0), F(0x1p90), larger < F(0x1p-50));
    let scale = select(raise, F(0x1p-70), larger > F(0x1p50));
    let x = np_opaque(a * scale);
    let y = np_opaque(b * scale);
    let result = np_nan_if(sqrt(x * x + y * y) / scale, np_unordered(a, b));
    return np_inf_if(result, np_isinf(a) | np_isinf(b));
}

// Exponentials

fn np_exp(x: F) -> F { return np_keep_nan(exp(x), x); }

fn np_expm1(x: F) -> F {
    let high = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    let near = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * high))));
    return np_odd(select(exp(x) - 1.0, near, abs(x) < F(0.5)), x);
}

fn np_sigmoid(x: F) -> F {
    let decay = exp(-abs(x));
    return np_keep_nan(select(F(1.0), decay, np_signbit(x)) / (1.0 + decay), x);
}

fn np_sinh(x: F) -> F {
    let s = x * x;
    let near = x + x * s * (1.0 / 6.0 + s * (1.0 / 120.0 + s * (1.0 / 5040.0 + s / 362880.0)));
    let grown = exp(np_opaque(abs(x) - 0.69314718056));
    return np_odd(select(grown - 0.25 / grown, near, s < F(1.0)), x);
}

fn np_cosh(x: F) -> F {
    let grown = exp(np_opaque(abs(x) - 0.69314718056));
    return np_keep_nan(select(grown + 0.25 / grown, F(1.0), abs(x) < F(0x1p-12)), x);
}

fn np_tanh(x: F) -> F {
    let a = min(abs(x), F(10.0));
    let s = a * a;
    let high = -5.37397155531e-2 + s * (2.06390887954e-2 - s * 5.70498872745e-3);
    let near = a + a * s * (-3.33332819422e-1 + s * (1.33314422036e-1 + s * high));
    return np_odd(select(1.0 - 2.0 / (exp(2.0 * a) + 1.0), near, a < F(0.625)), x);
}

fn np_erf(x: F) -> F {
    let a = min(abs(x), F(4.0));
    let s = a * a;
    let near_high = -2.67681349e-2 + s * (4.99119423e-3 - s * 5.96761703e-4);
    let near = a + a * (1.28379166e-1 + s * (-3.76125336e-1 + s * (1.12819925e-1 + s * near_high)));
    let far_high = 2.42546219e-2 + a * (-3.88396438e-3 + a * (3.83197126e-4 - a * 1.72853470e-5));
    let far = a * (-1.128717512 + a * (-6.34846687e-1 + a * (-1.06777877e-1 + a * far_high)));
    return np_odd(select(1.0 - exp(far), near, a < F(0.927734375)), x);
}

// Logarithms. The built-in one promises no relative accuracy near 1.

// `log(1 + x)` for `1 + x` between the square roots of 1/2 and 2, by the series of `2 * atanh`.
fn np_log_near_one(x: F) -> F {
    let r = x / (2.0 + x);
    let s = r * r;
    return x - r * (x - s * (2.0 / 3.0 + s * (2.0 / 5.0 + s * (2.0 / 7.0 + s * (2.0 / 9.0)))));
}

// The bits of `abs(x)`, offset so that the exponent steps at the square root of 2.
fn np_log_bits(x: F) -> I {
    let bits = np_magnitude(x);
    let normal = select(bits, bitcast<U>(F(bits)) - (149u << 23u), bits < U(0x800000u));
    return bitcast<I>(normal - 0x3f3504f3u);
}

fn np_log_exponent(x: F) -> F { return F(np_log_bits(x) >> U(23u)); }

fn np_log_mantissa(x: F) -> F {
    let mantissa = bitcast<F>((np_log_bits(x) & I(0x7fffff)) + 0x3f3504f3);
    return np_log_near_one(np_opaque(mantissa - 1.0));
}

fn np_log_domain(result: F, x: F) -> F {
    let signed_result = np_nan_if(np_select(x, result, np_isfinite(x)), np_signbit(x));
    return np_float(select(U(0xff800000u), bitcast<U>(signed_result), np_nonzero(x)));
}

fn np_log(x: F) -> F {
    return np_log_domain(np_log_exponent(x) * 0.69314718056 + np_log_mantissa(x), x);
}

fn np_log2(x: F) -> F {
    return np_log_domain(np_log_exponent(x) + np_log_mantissa(x) * 1.44269504089, x);
}

// `log10(2)` is in two parts, of which the first multiplies exactly.
fn np_log10(x: F) -> F {
    let exponent = np_log_exponent(x);
    let small = exponent * 2.48745663981e-4 + np_log_mantissa(x) * 0.434294481903;
    return np_log_domain(exponent * 0.30078125 + np_opaque(small), x);
}

fn np_log1p(x: F) -> F {
    return np_odd(select(np_log(1.0 + x), np_log_near_one(x), abs(x - 0.06) < F(0.35)), x);
}

fn np_logaddexp(a: F, b: F) -> F {
    let gap = select(abs(a - b), F(0.0), bitcast<U>(a) == bitcast<U>(b));
    return np_nan_if(max(a, b) + np_log1p(exp(-gap)), np_unordered(a, b));
}

fn np_asinh(x: F) -> F {
    let a = abs(x);
    let near = np_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a)));
    return np_odd(select(near, np_log(a) + 0.69314718056, a > F(4096.0)), x);
}

fn np_acosh(x: F) -> F {
    let excess = np_opaque(x - 1.0);
    let near = np_log1p(excess + sqrt(excess * (x + 1.0)));
    let result = select(near, np_log(x) + 0.69314718056, x > F(4096.0));
    return np_nan_if(result, np_isnan(x) | (x < F(1.0)));
}

fn np_atanh(x: F) -> F {
    let a = abs(x);
    let inside = 0.5 * np_log1p(2.0 * a / np_opaque(1.0 - a));
    return np_odd(np_nan_if(np_inf_if(inside, a == F(1.0)), a > F(1.0)), x);
}

// Powers

// `result ** 16 * x ** (n & 15)`
fn np_power_step(result: F, x: F, n: U) -> F {
    var r = result * result * select(F(1.0), x, (n & U(8u)) != U(0u));
    r = r * r * select(F(1.0), x, (n & U(4u)) != U(0u));
    r = r * r * select(F(1.0), x, (n & U(2u)) != U(0u));
    return r * r * select(F(1.0), x, (n & U(1u)) != U(0u));
}

// `abs(x) ** y`, for finite operands. The whole part of `y * log2(x)` is taken off exactly.
fn np_power_finite(x: F, y: F) -> F {
    let exponent = np_log_exponent(x);
    let fraction = np_log_mantissa(x) * 1.44269504089;
    let y_high = np_float(bitcast<U>(y) & U(0xfffff000u));
    let estimate = y * (exponent + fraction);
    let whole = round(estimate);
    let small = np_opaque(y - y_high) * exponent + y * fraction;
    let rest = np_opaque(y_high * exponent - whole) + small;
    let first = I(whole) >> U(1u);
    let scaled = bitcast<F>(bitcast<I>(exp2(rest)) + (first << U(23u)));
    let result = scaled * bitcast<F>((I(whole) - first + 127) << U(23u));
    return np_select(np_inf_if(F(0.0), estimate > F(0.0)), result, abs(estimate) < F(200.0));
}

fn np_pow(x: F, y: F) -> F {
    if all(bitcast<U>(y) == U(0x40000000u)) {
        return x * x;
    }
    let is_whole = y == trunc(y);
    let is_finite = np_isfinite(x) & np_isfinite(y) & np_nonzero(x);
    let extreme = np_inf_if(F(0.0), (abs(x) > F(1.0)) != np_signbit(y));
    var result = np_select(extreme, np_power_finite(x, y), is_finite);
    // Small whole and half powers are products, which are exact where the result can be.
    let root = select(sqrt(abs(x)), F(1.0), is_whole);
    let product = np_power_step(F(1.0), abs(x), U(abs(y))) * root;
    let is_small = is_finite & (y + y == trunc(y + y)) & (abs(y) < F(16.0));
    result = np_select(result, select(product, 1.0 / product, np_signbit(y)), is_small);
    result = np_select(result, F(1.0), abs(x) == F(1.0));
    result = np_negate_if(result, np_signbit(x) & is_whole & (y * 0.5 != trunc(y * 0.5)));
    result = np_nan_if(result, np_unordered(x, y) | (is_finite & np_signbit(x) & !is_whole));
    return np_select(result, F(1.0), !np_nonzero(y) | (bitcast<U>(x) == U(0x3f800000u)));
}

fn np_power_step_uint(result: U, x: U, n: U) -> U {
    var r = result * result * select(U(1u), x, (n & U(8u)) != U(0u));
    r = r * r * select(U(1u), x, (n & U(4u)) != U(0u));
    r = r * r * select(U(1u), x, (n & U(2u)) != U(0u));
    return r * r * select(U(1u), x, (n & U(1u)) != U(0u));
}

fn np_pow_uint(x: U, n: U) -> U {
    var r = U(1u);
    if any(n > U(15u)) {
        r = np_power_step_uint(np_power_step_uint(r, x, n >> U(28u)), x, n >> U(24u));
        r = np_power_step_uint(np_power_step_uint(r, x, n >> U(20u)), x, n >> U(16u));
        r = np_power_step_uint(np_power_step_uint(r, x, n >> U(12u)), x, n >> U(8u));
        r = np_power_step_uint(r, x, n >> U(4u));
    }
    return np_power_step_uint(r, x, n);
}

// NumPy refuses a negative power. A kernel cannot, and gives the truncated quotient.
fn np_pow_int(x: I, n: I) -> I {
    let whole = bitcast<I>(np_pow_uint(bitcast<U>(x), bitcast<U>(n)));
    return select(whole, I(0), (n < I(0)) & (x != I(1)) & (x != I(-1)));
}

// Trigonometry. The built-in sine is accurate only between -pi and pi, and only absolutely.

// The upper word of `a * b`, where `a` has 24 bits.
fn np_multiply_high(a: U, b: U) -> U {
    let low = U(0xffffu);
    let half_word = U(16u);
    let first = (a & low) * (b >> half_word) + (((a & low) * (b & low)) >> half_word);
    let second = (a >> half_word) * (b & low) + (first & low);
    return (a >> half_word) * (b >> half_word) + (first >> half_word) + (second >> half_word);
}

// Word `i` of the binary expansion of `1 / (2 * pi)`, whose whole part is word 0.
fn np_turn_word(i: U) -> U {
    let odd = (i & U(1u)) != U(0u);
    let upper = (i & U(2u)) != U(0u);
    let a = select(U(0u), U(0x28be60dbu), odd);
    let b = select(U(0x9391054au), U(0x7f09d5f4u), odd);
    let c = select(U(0x7d4d3770u), U(0x36d8a566u), odd);
    let d = select(U(0x4f10e410u), U(0x7f9458eau), odd);
    return select(select(a, b, upper), select(c, d, upper), i >= U(4u));
}

// The 32 bits of that expansion from bit `start`.
fn np_turn_bits(start: U) -> U {
    let i = start >> U(5u);
    let shift = start & U(31u);
    return (np_turn_word(i) << shift) | ((np_turn_word(i + 1u) >> U(1u)) >> (31u - shift));
}

// `sin(abs(x) + quarters * pi / 2)`. Payne and Hanek's reduction gives the turn to 64 bits.
fn np_sine(x: F, quarters: u32) -> F {
    let bits = np_magnitude(x);
    let mantissa = (bits & U(0x7fffffu)) | U(0x800000u);
    let start = (bits >> U(23u)) - 118u;
    let middle = np_turn_bits(start + 32u);
    let carried = np_multiply_high(mantissa, np_turn_bits(start + 64u));
    let low = mantissa * middle + carried;
    let overflow = np_multiply_high(mantissa, middle) + U(low < carried);
    let high = mantissa * np_turn_bits(start) + overflow;
    let nearest = (high + 0x20000000u) >> U(30u);
    let rest = high - (nearest << U(30u));
    let flip = bitcast<U>(bitcast<I>(rest) >> U(31u));
    let reduced = (F(rest ^ flip) + F(low ^ flip) * 0x1p-32) * 1.46291807927e-9;

    let is_small = bits < U(0x3f490fdbu);
    let r = select(np_negate_if(reduced, flip != U(0u)), abs(x), is_small);
    let quadrant = select(nearest, U(0u), is_small) + quarters;
    let s = r * r;
    let sine = r + r * s * (-1.6666654611e-1 + s * (8.3321608736e-3 - s * 1.9515295891e-4));
    let bend = 4.166664568298827e-2 + s * (-1.388731625493765e-3 + s * 2.443315711809948e-5);
    let result = select(sine, 1.0 + s * (s * bend - 0.5), (quadrant & U(1u)) != U(0u));
    return np_nan_if(np_negate_if(result, (quadrant & U(2u)) != U(0u)), !np_isfinite(x));
}

fn np_sin(x: F) -> F { return np_negate_if(np_sine(x, 0u), np_signbit(x)); }

fn np_cos(x: F) -> F { return np_sine(x, 1u); }

fn np_tan(x: F) -> F { return np_sin(x) / np_cos(x); }

fn np_atan2(y: F, x: F) -> F {
    let smaller = np_float(min(np_magnitude(x), np_magnitude(y)));
    let larger = np_float(max(np_magnitude(x), np_magnitude(y)));
    let quotient = np_select(smaller / larger, F(1.0), np_isinf(smaller));
    let ratio = select(F(0.0), quotient, larger > F(0.0));
    let is_wide = ratio > F(0.41421356237);
    let r = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_wide);
    let s = r * r;
    let high = -1.38776856032e-1 + s * 8.05374449538e-2;
    var angle = r + r * s * (-3.33329491539e-1 + s * (1.99777106478e-1 + s * high));
    angle = select(angle, 0.78539816340 + angle, is_wide);
    angle = select(angle, 1.57079632679 - angle, abs(y) > abs(x));
    angle = select(angle, 3.14159265359 - angle, np_signbit(x));
    return np_nan_if(np_copysign(angle, y), np_unordered(x, y));
}

fn np_atan(x: F) -> F { return np_atan2(x, F(1.0)); }

// `sqrt(1 - x * x)`, without its cancellation.
fn np_other_leg(x: F) -> F { return np_sqrt(np_opaque(1.0 - x) * np_opaque(1.0 + x)); }

fn np_asin(x: F) -> F { return np_atan2(x, np_other_leg(x)); }

fn np_acos(x: F) -> F { return np_atan2(np_other_leg(x), x); }

// Division, which rounds down. An integer divided by zero gives zero.

fn np_floor_divide_uint(a: U, b: U) -> U { return select(a / max(b, U(1u)), U(0u), b == U(0u)); }

fn np_remainder_uint(a: U, b: U) -> U { return a % max(b, U(1u)); }

// In unsigned arithmetic, since drivers disagree on negative operands.
fn np_floor_divide_int(a: I, b: I) -> I {
    let size = bitcast<U>(abs(a));
    let divisor = bitcast<U>(abs(b));
    let is_negative = (a ^ b) < I(0);
    let quotient = np_floor_divide_uint(select(size, size + divisor - 1u, is_negative), divisor);
    return bitcast<I>(select(quotient, 0u - quotient, is_negative));
}

fn np_remainder_int(a: I, b: I) -> I {
    return select(a - b * np_floor_divide_int(a, b), I(0), b == I(0));
}

// `a * b % m`, for `a, b < m < 2**24`. The estimated quotient is within 64 of the true one.
fn np_multiply_modulo(a: U, b: U, m: U) -> U {
    return (a * b - (U(F(a) * F(b) / F(m)) - 64u) * m) % m;
}

// C's exact `fmod`: the mantissa of `a`, times a power of two, modulo the mantissa of `b`.
fn np_fmod(a: F, b: F) -> F {
    let a_exponent = max(np_magnitude(a) >> U(23u), U(1u));
    let b_exponent = max(np_magnitude(b) >> U(23u), U(1u));
    let a_mantissa = np_magnitude(a) - ((a_exponent - 1u) << U(23u));
    let m = max(np_magnitude(b) - ((b_exponent - 1u) << U(23u)), U(1u));
    let gap = a_exponent - b_exponent;
    var power = (U(1u) << ((gap >> U(3u)) & U(31u))) % m;
    power = (np_multiply_modulo(power, power, m) << ((gap >> U(2u)) & U(1u))) % m;
    power = (np_multiply_modulo(power, power, m) << ((gap >> U(1u)) & U(1u))) % m;
    power = (np_multiply_modulo(power, power, m) << (gap & U(1u))) % m;
    let mantissa = F(np_multiply_modulo(a_mantissa % m, power, m));
    let rest = np_copysign(np_opaque(mantissa * 0x1p-23) * np_float(b_exponent << U(23u)), a);
    let result = np_select(rest, a, np_magnitude(a) < np_magnitude(b));
    return np_nan_if(result, !np_isfinite(a) | !np_nonzero(b) | np_isnan(b));
}

fn np_remainder(a: F, b: F) -> F {
    let rest = np_fmod(a, b);
    let wraps = np_nonzero(rest) & (np_signbit(a) != np_signbit(b));
    return np_copysign(select(rest, rest + b, wraps), b);
}

fn np_floor_divide(a: F, b: F) -> F {
    let rest = np_fmod(a, b);
    let is_negative = np_signbit(a) != np_signbit(b);
    let size = round(abs(np_opaque(a - rest) / np_opaque(b))) + F(np_nonzero(rest) & is_negative);
    return np_select(a / b, np_keep_nan(np_negate_if(size, is_negative), rest), np_nonzero(b));
}

// Shifts, which WGSL takes modulo 32

fn np_left_shift_uint(x: U, n: U) -> U { return select(U(0u), x << n, n < U(32u)); }

fn np_right_shift_uint(x: U, n: U) -> U { return select(U(0u), x >> n, n < U(32u)); }

fn np_left_shift_int(x: I, n: I) -> I {
    return bitcast<I>(np_left_shift_uint(bitcast<U>(x), bitcast<U>(n)));
}

fn np_right_shift_int(x: I, n: I) -> I { return x >> min(bitcast<U>(n), U(31u)); }

// Random bits

fn np_rotate(x: U, n: u32) -> U { return (x << U(n)) | (x >> U(32u - n)); }

// Four rounds of Threefry-2x32, and then two words of the key.
fn np_threefry_group(x: array<U, 2>, turns: vec4<u32>, first: u32, second: u32) -> array<U, 2> {
    var left = x[0] + x[1];
    var right = np_rotate(x[1], turns.x) ^ left;
    left += right;
    right = np_rotate(right, turns.y) ^ left;
    left += right;
    right = np_rotate(right, turns.z) ^ left;
    left += right;
    right = np_rotate(right, turns.w) ^ left;
    return array(left + first, right + second);
}

fn np_threefry(a: u32, b: u32, counter: U, stream: u32) -> U {
    let c = a ^ b ^ 0x1bd11bdau;
    let even = vec4(13u, 15u, 26u, 6u);
    let odd = vec4(17u, 29u, 16u, 24u);
    let x1 = np_threefry_group(array(counter + a, U(stream + b)), even, b, c + 1u);
    let x2 = np_threefry_group(x1, odd, c, a + 2u);
    let x3 = np_threefry_group(x2, even, a, b + 3u);
    let x4 = np_threefry_group(x3, odd, b, c + 4u);
    return np_threefry_group(x4, even, c, a + 5u)[0];
}
