template <class T> __device__ inline T infinity() {
    return __uint_as_float(0x7f800000u);
}

// A little under the largest x whose exponential is finite.
template <class T> __device__ inline T exp_limit() {
    return sizeof(T) == 4 ? 88 : 709;
}

// The power of two by which to scale parts whose larger magnitude is `size`, so that their
// hypotenuse neither overflows nor loses bits. It is the square of a power of two.
template <class T> __device__ inline T range_scale(T size) {
    return size > T(0x1p100) ? T(0x1p-4) : size < T(0x1p-100) ? T(0x1p60) : T(1);
}

template <class T> __device__ inline Complex<T> complex_add(Complex<T> a, Complex<T> b) {
    return {add(a.re, b.re), add(a.im, b.im)};
}

template <class T> __device__ inline Complex<T> complex_negative(Complex<T> z) {
    return {-z.re, -z.im};
}

template <class T> __device__ inline Complex<T> complex_conj(Complex<T> z) {
    return {z.re, -z.im};
}

template <class T> __device__ inline Complex<T> complex_subtract(Complex<T> a, Complex<T> b) {
    return complex_add(a, complex_negative(b));
}

template <class T> __device__ inline Complex<T> complex_multiply(Complex<T> a, Complex<T> b) {
    return {add(multiply(a.re, b.re), -multiply(a.im, b.im)),
            add(multiply(a.re, b.im), multiply(a.im, b.re))};
}

template <class T>
__device__ inline Complex<T> complex_fma(Complex<T> a, Complex<T> b, Complex<T> c) {
    return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

template <class T> __device__ inline bool complex_equal(Complex<T> a, Complex<T> b) {
    return a.re == b.re && a.im == b.im;
}

template <class T> __device__ inline bool complex_not_equal(Complex<T> a, Complex<T> b) {
    return !complex_equal(a, b);
}

template <class T> __device__ inline T complex_abs(Complex<T> z) {
    return hypotenuse(z.re, z.im);
}

template <class T> __device__ inline T complex_real(Complex<T> z) {
    return z.re;
}

template <class T> __device__ inline T complex_imag(Complex<T> z) {
    return z.im;
}

template <class T> __device__ inline Complex<T> complex_round(Complex<T> z) {
    return {rint(z.re), rint(z.im)};
}

template <class T> __device__ inline Complex<T> complex_sign(Complex<T> z) {
    if (isinf(z.re) && !isinf(z.im)) return {copysign(T(1), z.re), 0};
    if (isinf(z.im) && !isinf(z.re)) return {0, copysign(T(1), z.im)};
    if (z.re == 0 && z.im == 0) return {0, 0};
    const T scale = range_scale(fmax(fabs(z.re), fabs(z.im)));
    const T size = hypot(z.re * scale, z.im * scale);
    return {z.re * scale / size, z.im * scale / size};
}

// Smith's method, which never squares the divisor.
template <class T> __device__ inline Complex<T> complex_divide(Complex<T> a, Complex<T> b) {
    if (!(fabs(b.re) >= fabs(b.im))) {
        a = {a.im, -a.re};
        b = {b.im, -b.re};
    }
    // The sums below are up to twice their larger term, so an operand that is near overflow is halved.
    const T large = sizeof(T) == 4 ? 0x1p126 : 0x1p1022;
    const bool halves_a = fmax(fabs(a.re), fabs(a.im)) > large, halves_b = fabs(b.re) > large;
    if (halves_a) a = {a.re * T(0.5), a.im * T(0.5)};
    if (halves_b) b = {b.re * T(0.5), b.im * T(0.5)};
    const T scale = halves_a == halves_b ? T(1) : halves_a ? T(2) : T(0.5);
    const bool by_zero = b.re == 0 && b.im == 0;
    const T ratio = by_zero ? T(0) : b.im / b.re;
    const T denominator = by_zero ? T(0) : fma(b.im, ratio, b.re);
    if (!by_zero) a = {fma(a.im, ratio, a.re), fma(-a.re, ratio, a.im)};
    return {a.re / denominator * scale, a.im / denominator * scale};
}

template <class T> __device__ inline Complex<T> complex_reciprocal(Complex<T> z) {
    return complex_divide({1, 0}, z);
}

template <class T> __device__ inline Complex<T> complex_sqrt(Complex<T> z) {
    if (isinf(z.im)) return {infinity<T>(), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const T scale = range_scale(fmax(fabs(z.re), fabs(z.im)));
    const T re = fabs(z.re) * scale;
    const T larger = sqrt((re + hypot(re, z.im * scale)) * T(0.5)) / sqrt(scale);
    const T smaller = fabs(z.im) / (2 * larger);
    if (z.re < 0) return {smaller, copysign(larger, z.im)};
    return {larger, copysign(smaller, z.im)};
}

template <class T> __device__ inline Complex<T> complex_rsqrt(Complex<T> z) {
    return complex_reciprocal(complex_sqrt(z));
}

// The cosine and the sine.
template <class T> __device__ inline Complex<T> on_unit_circle(T angle) {
    Complex<T> z;
    sincos(angle, &z.im, &z.re);
    return z;
}

// z times the exponential of x, which by itself may overflow where the product does not.
template <class T> __device__ inline Complex<T> times_exp(Complex<T> z, T x) {
    const bool is_large = x > exp_limit<T>();
    const T first = exp(is_large ? x * T(0.5) : x), second = is_large ? first : T(1);
    return {z.re * first * second, z.im * first * second};
}

template <class T> __device__ inline Complex<T> complex_exp(Complex<T> z) {
    if (isinf(z.re) && !isfinite(z.im)) {
        return z.re < 0 ? Complex<T>{0, 0} : Complex<T>{z.re, z.im - z.im};
    }
    const Complex<T> result = times_exp(on_unit_circle(z.im), z.re);
    return {result.re, z.im == 0 ? z.im : result.im};
}

template <class T> __device__ inline Complex<T> complex_expm1(Complex<T> z) {
    const Complex<T> whole = complex_exp(z);
    if (!(fabs(z.re) < 1)) return {whole.re - 1, whole.im};
    // The cosine less one is minus twice the squared sine of half the angle.
    const T half_sine = sin(z.im * T(0.5)), cosine_less_one = -2 * half_sine * half_sine;
    return {expm1(z.re) * (1 + cosine_less_one) + cosine_less_one, whole.im};
}

template <class T> __device__ inline Complex<T> complex_log(Complex<T> z) {
    const T larger = maximum(fabs(z.re), fabs(z.im)), smaller = minimum(fabs(z.re), fabs(z.im));
    const T angle = atan2(z.im, z.re);
    if (larger > T(0.5) && larger < 2) {
        return {T(0.5) * log1p(fma(larger - 1, larger + 1, smaller * smaller)), angle};
    }
    const T scale = range_scale(larger);
    const T log_scale = scale > 1 ? T(41.588830833596718) : scale < 1 ? T(-2.772588722239781) : 0;
    return {log(hypot(z.re * scale, z.im * scale)) - log_scale, angle};
}

template <class T> __device__ inline Complex<T> complex_log2(Complex<T> z) {
    const Complex<T> natural = complex_log(z);
    return {natural.re * T(1.4426950408889634), natural.im * T(1.4426950408889634)};
}

template <class T> __device__ inline Complex<T> complex_log10(Complex<T> z) {
    const Complex<T> natural = complex_log(z);
    return {natural.re * T(0.4342944819032518), natural.im * T(0.4342944819032518)};
}

template <class T> __device__ inline Complex<T> complex_exp2(Complex<T> z) {
    if (z.im == 0) return {exp2(z.re), z.im};
    // The exponential magnifies the rounding of these products, so they are never floats.
    const double ln_2 = 0.6931471805599453;
    const Complex<double> result = complex_exp(Complex<double>{z.re * ln_2, z.im * ln_2});
    return {T(result.re), T(result.im)};
}

template <class T> __device__ inline Complex<T> complex_log1p(Complex<T> z) {
    const Complex<T> plain = complex_log(Complex<T>{1 + z.re, z.im});
    if (!(fabs(z.re) < T(0.5) && fabs(z.im) < T(0.5))) return plain;
    return {T(0.5) * log1p(fma(z.re, 2 + z.re, z.im * z.im)), plain.im};
}

template <class T> __device__ inline Complex<T> complex_sigmoid(Complex<T> z) {
    const bool is_negative = z.re < 0;
    const Complex<T> small = complex_exp(is_negative ? z : complex_negative(z));
    return complex_divide(is_negative ? small : Complex<T>{1, 0}, {1 + small.re, small.im});
}

// The hyperbolic sine if `odd`, else the cosine.
template <bool odd, class T> __device__ inline Complex<T> hyperbolic(Complex<T> z) {
    const Complex<T> turn = on_unit_circle(z.im);
    const bool is_large = fabs(z.re) > exp_limit<T>();
    const T sine = is_large ? copysign(T(0.5), z.re) : sinh(z.re);
    const T cosine = is_large ? T(0.5) : cosh(z.re);
    const T re_factor = odd ? sine : cosine, im_factor = odd ? cosine : sine;
    Complex<T> result = {re_factor * turn.re, im_factor * turn.im};
    if (is_large) result = times_exp(result, fabs(z.re));
    // An exact zero or infinity outlasts a factor that is undefined.
    if (!isfinite(z.im)) {
        if (is_large && isinf(z.re)) result.re = re_factor * infinity<T>();
        if (z.re == 0) (odd ? result.re : result.im) = z.re;
    }
    if (z.im == 0) result.im = odd ? z.im : copysign(T(1), z.re) * z.im;
    return result;
}

template <class T> __device__ inline Complex<T> complex_sinh(Complex<T> z) {
    return hyperbolic<true>(z);
}

template <class T> __device__ inline Complex<T> complex_cosh(Complex<T> z) {
    return hyperbolic<false>(z);
}

template <class T> __device__ inline Complex<T> complex_tanh(Complex<T> z) {
    if (isinf(z.re) && !isfinite(z.im)) return {copysign(T(1), z.re), 0};
    if (z.re == 0 && !isfinite(z.im)) return {z.re, z.im - z.im};
    const Complex<T> turn = on_unit_circle(z.im);
    // Past this the real part rounds to 1, and the squares below would soon overflow.
    if (fabs(z.re) > 22 && isfinite(z.im)) {
        return {copysign(T(1), z.re), 4 * turn.re * turn.im * exp(-2 * fabs(z.re))};
    }
    const T sine = sinh(z.re), denominator = sine * sine + turn.re * turn.re;
    return {sine * cosh(z.re) / denominator, z.im == 0 ? z.im : turn.re * turn.im / denominator};
}

template <class T> __device__ inline Complex<T> complex_sin(Complex<T> z) {
    const Complex<T> turned = complex_sinh(Complex<T>{-z.im, z.re});
    return {turned.im, -turned.re};
}

template <class T> __device__ inline Complex<T> complex_cos(Complex<T> z) {
    return complex_cosh(Complex<T>{-z.im, z.re});
}

template <class T> __device__ inline Complex<T> complex_tan(Complex<T> z) {
    const Complex<T> turned = complex_tanh(Complex<T>{-z.im, z.re});
    return {turned.im, -turned.re};
}

// Kahan's method for the inverse sine and cosine. With z moved to the first quadrant, it gives a leg
// whose ratio to Re z is the cotangent of Re arcsin z, and then Im arcsin z.
template <class T> __device__ inline Complex<T> arc_parts(Complex<T> z) {
    const T x = fabs(z.re), y = fabs(z.im);
    if (x == 0 && y != y) return {1, y};
    // Past this, 1 is lost beside the square of z.
    if (!(x < T(1e9) && y < T(1e9))) return {y, complex_log(z).re + T(0.6931471805599453)};
    const Complex<T> below = complex_sqrt(Complex<T>{1 - x, -y});
    const Complex<T> above = complex_sqrt(Complex<T>{1 + x, y});
    return {below.re * above.re - below.im * above.im, asinh(below.re * above.im - below.im * above.re)};
}

template <class T> __device__ inline Complex<T> complex_arcsin(Complex<T> z) {
    const Complex<T> parts = arc_parts(z);
    return {atan2(z.re, parts.re), copysign(parts.im, z.im)};
}

template <class T> __device__ inline Complex<T> complex_arccos(Complex<T> z) {
    const Complex<T> parts = arc_parts(z);
    return {atan2(parts.re, z.re), -copysign(parts.im, z.im)};
}

template <class T> __device__ inline Complex<T> complex_arccosh(Complex<T> z) {
    const Complex<T> parts = arc_parts(z);
    return {parts.im, copysign(atan2(parts.re, z.re), z.im)};
}

template <class T> __device__ inline Complex<T> complex_arcsinh(Complex<T> z) {
    const Complex<T> mirrored = complex_arcsin(Complex<T>{z.im, z.re});
    return {mirrored.im, mirrored.re};
}

template <class T> __device__ inline Complex<T> complex_arctanh(Complex<T> z) {
    const T x = fabs(z.re), y = fabs(z.im), quarter_turn = copysign(T(1.5707963267948966), z.im);
    if (isinf(x) || isinf(y)) return {copysign(T(0), z.re), y != y ? y : quarter_turn};
    if (x == 0 && y != y) return z;
    if (x > T(1e9) || y > T(1e9)) {
        const Complex<T> inverse = complex_reciprocal(z);
        return {copysign(inverse.re, z.re), quarter_turn + inverse.im};
    }
    // At the pole the square of a small y would underflow.
    const T re = x == 1 && y < T(1e-9) ? (T(0.6931471805599453) - log(y)) * T(0.5)
                                       : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * T(0.25);
    return {copysign(re, z.re), atan2(2 * z.im, (1 - x) * (1 + x) - y * y) * T(0.5)};
}

template <class T> __device__ inline Complex<T> complex_arctan(Complex<T> z) {
    const Complex<T> mirrored = complex_arctanh(Complex<T>{z.im, z.re});
    return {mirrored.im, mirrored.re};
}

template <class T>
__device__ inline Complex<T> complex_power(Complex<T> base, Complex<T> exponent) {
    if (exponent.re == 0 && exponent.im == 0) return {1, 0};
    if (base.re == 0 && base.im == 0) {
        const T part = exponent.re > 0 ? T(0) : infinity<T>() - infinity<T>();
        return {part, part};
    }
    // Small whole powers are products, which are exact for small whole parts.
    if (exponent.im == 0 && exponent.re == rint(exponent.re) && fabs(exponent.re) < 100) {
        Complex<T> result = base;
        const u32 count = fabs(exponent.re);
#pragma unroll 1
        for (int bit = 30 - __clz(count); bit >= 0; --bit) {
            result = complex_multiply(result, result);
            if (count >> bit & 1) result = complex_multiply(result, base);
        }
        if (exponent.re > 0) return result;
        // The reciprocal of an overflow would be NaN.
        const bool is_finite = fabs(result.re) < infinity<T>() && fabs(result.im) < infinity<T>();
        if (is_finite) return complex_reciprocal(result);
    }
    return complex_exp(complex_multiply(exponent, complex_log(base)));
}
