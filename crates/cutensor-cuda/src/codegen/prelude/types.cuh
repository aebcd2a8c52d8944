typedef unsigned char u8;

typedef unsigned short u16;

typedef unsigned u32;

typedef unsigned long long u64;

typedef signed char i8;

typedef short i16;

typedef int i32;

typedef long long i64;

// The bits of a half, which is only loaded, converted and stored.
typedef unsigned short f16;

typedef unsigned short bf16;

template <class T> struct alignas(2 * sizeof(T)) Complex {
    T re, im;
};

typedef Complex<float> c32;

typedef Complex<double> c64;

__device__ inline float f16_to_float(f16 half) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
}

__device__ inline float bf16_to_float(bf16 half) {
    return __uint_as_float((u32)half << 16);
}

__device__ inline f16 float_to_f16(float x) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}

__device__ inline f16 double_to_f16(double x) {
    f16 half;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half) : "d"(x));
    return half;
}

__device__ inline bf16 float_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
    bf16 half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
#else
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// An inexact float is made odd, so that the second rounding cannot mistake it for a tie.
__device__ inline bf16 double_to_bf16(double x) {
    const float truncated = __double2float_rz(x);
    return float_to_bf16(__uint_as_float(__float_as_uint(truncated) | (truncated != x)));
}

template <class Integer> __device__ inline bf16 integer_to_bf16(Integer x) {
    const float truncated = (Integer)-1 < (Integer)1 ? __ll2float_rz(x) : __ull2float_rz(x);
    return float_to_bf16(__uint_as_float(__float_as_uint(truncated) | ((Integer)truncated != x)));
}

template <class Integer, class T>
__device__ inline Integer saturating_cast(T x, Integer lowest, Integer highest) {
    return x != x ? 0 : x <= (T)lowest ? lowest : x >= (T)highest ? highest : (Integer)x;
}
