// The intrinsics are never contracted into an FMA, so a value has the same bits wherever it is
// computed.
__device__ inline float add(float a, float b) { return __fadd_rn(a, b); }
__device__ inline double add(double a, double b) { return __dadd_rn(a, b); }

__device__ inline float multiply(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double multiply(double a, double b) { return __dmul_rn(a, b); }

// -0 counts as less than 0, so that the order of a reduction does not matter.
template <class T> __device__ inline T minimum(T a, T b) {
    return a < b || a != a || (a == b && signbit(a)) ? a : b;
}

template <class T> __device__ inline T maximum(T a, T b) {
    return a > b || a != a || (a == b && signbit(b)) ? a : b;
}

template <class T> __device__ inline T fmin_ordered(T a, T b) {
    return a != a ? b : b != b ? a : minimum(a, b);
}

template <class T> __device__ inline T fmax_ordered(T a, T b) {
    return a != a ? b : b != b ? a : maximum(a, b);
}

template <class T> __device__ inline T sign(T x) {
    return x > 0 ? T(1) : x < 0 ? T(-1) : fabs(x);
}

// Where one leg is lost beside the other, CUDA's rounding could take the largest number to infinity.
template <class T> __device__ inline T hypotenuse(T a, T b) {
    const T larger = maximum(fabs(a), fabs(b)), smaller = minimum(fabs(a), fabs(b));
    return smaller < larger * T(0x1p-28) ? larger : hypot(a, b);
}

template <class T> __device__ inline T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) / add(T(1), small);
}

template <class T> __device__ inline T softplus(T x) {
    return add(x > 0 ? x : T(0), log1p(exp(-fabs(x))));
}

template <class T> __device__ inline T logaddexp(T a, T b) {
    // Equal infinities have no difference.
    const T gap = a == b ? T(0) : fabs(add(a, -b));
    return add(a > b ? a : b, log1p(exp(-gap)));
}

// Taking off the exact remainder first keeps a quotient just under a whole number from rounding
// up to it.
template <class T> __device__ inline T floor_divide(T a, T b) {
    const T remainder = fmod(a, b);
    const bool borrows = remainder != 0 && (remainder < 0) != (b < 0);
    const T quotient = add(a, -remainder) / b - T(borrows);
    const T below = floor(quotient);
    const T whole = quotient - below > T(0.5) ? below + 1 : below;
    const T plain = a / b;
    return b == 0 ? plain : whole == 0 ? copysign(T(0), plain) : whole;
}

template <class T> __device__ inline T floor_remainder(T a, T b) {
    const T rest = fmod(a, b);
    return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? add(rest, b) : rest;
}

template <class T> __device__ inline T signed_fmod(T a, T b) {
    // The most negative value over -1 overflows in a division.
    return b == 0 || b == -1 ? 0 : a % b;
}

template <class T> __device__ inline T signed_remainder(T a, T b) {
    const T rest = signed_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class Unsigned, class T> __device__ inline T signed_floor_divide(T a, T b) {
    // The most negative value over -1 overflows in a division.
    if (b == 0 || b == -1) return (T)((Unsigned)a * (Unsigned)b);
    const T quotient = a / b;
    return quotient - (quotient * b != a && (a < 0) != (b < 0));
}

template <class Unsigned, class T> __device__ inline T unsigned_power(T base, T exponent) {
    Unsigned result = 1, square = (Unsigned)base;
#pragma unroll 1
    for (Unsigned bits = (Unsigned)exponent; bits != 0; bits >>= 1) {
        if (bits & 1) result *= square;
        square *= square;
    }
    return (T)result;
}

template <class Unsigned, class T> __device__ inline T signed_power(T base, T exponent) {
    if (exponent >= 0) return unsigned_power<Unsigned>(base, exponent);
    return base != 1 && base != -1 ? 0 : exponent & 1 ? base : 1;
}
