//! The C library's functions, or `libm`'s on Windows. MinGW's use x87 instructions, which give wrong
//! sines of large angles and lose digits of large powers.

macro_rules! functions {
    ($(fn $name:ident($($argument:ident),*: $real:ty) -> $result:ty = $system:expr;)*) => {$(
        #[inline]
        pub fn $name($($argument: $real),*) -> $result {
            if cfg!(windows) { libm::$name($($argument),*) } else { $system($($argument),*) }
        }
    )*};
}

functions! {
    fn sin(x: f64) -> f64 = f64::sin;
    fn cos(x: f64) -> f64 = f64::cos;
    fn tan(x: f64) -> f64 = f64::tan;
    fn sincos(x: f64) -> (f64, f64) = f64::sin_cos;
    fn pow(x, y: f64) -> f64 = f64::powf;
    fn powf(x, y: f32) -> f32 = f32::powf;
}
