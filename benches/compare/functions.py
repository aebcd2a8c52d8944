"""Each element-wise function alone, in each type that has it."""

from collections.abc import Iterator

from .cases import Case, Fused

# The operands stay in the second cache, so the function and not the memory sets the speed.
LENGTH = 1 << 15
FLOATS = "f16 f32 f64"
INEXACT = f"{FLOATS} c32 c64"
INTEGERS = "i8 u8 i16 u16 i32 u32 i64 u64"
REALS = f"{INTEGERS} {FLOATS}"

UNARY = {
    "negative abs sign square": f"{INTEGERS} {INEXACT}",
    "sqrt reciprocal exp exp2 expm1 log log2 log10 log1p rint isnan isinf isfinite": INEXACT,
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh": INEXACT,
    "floor ceil trunc signbit": FLOATS,
    "conj": "c32 c64",
    "invert": f"bool {INTEGERS}",
}
BINARY = {
    "add multiply equal": f"bool {INTEGERS} {INEXACT}",
    "subtract power": f"{INTEGERS} {INEXACT}",
    "divide": INEXACT,
    "less minimum maximum fmin fmax floor_divide remainder fmod": REALS,
    "arctan2 hypot copysign nextafter heaviside logaddexp": FLOATS,
    "bitwise_and bitwise_or bitwise_xor": f"bool {INTEGERS}",
    "left_shift right_shift": INTEGERS,
}
OTHERS = {"a//7 a%7 clip(a,1,3) where(a>b,a,b)": REALS, "round(a,2)": INEXACT}
# Outside its domain NumPy takes a slow path, which would flatter us.
ABOVE_ONE = ("sqrt", "log", "power", "arccosh")


def functions() -> Iterator[Case]:
    for table, call in [(UNARY, "(a)"), (BINARY, "(a, b)"), (OTHERS, "")]:
        for names, dtypes in table.items():
            for text in (name + call for name in names.split()):
                inputs = "ab" if "b)" in text else "a"
                for dtype in dtypes.split():
                    centre = 2 if dtype[0] == "f" and text.startswith(ABOVE_ONE) else 0
                    shapes: list[tuple[int, ...]] = [(LENGTH,)] * len(inputs)
                    yield Fused(f"{text} {dtype}", inputs, [("y", text)], shapes, dtype, (), centre)
