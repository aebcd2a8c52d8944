use super::ParsedProgram;
use crate::DType::{self, *};
use crate::{ErrorKind, Fused, TensorDescriptor};

const INPUTS: [(&str, DType); 12] = [
    ("a", F32),
    ("b", F32),
    ("c", F32),
    ("double", F64),
    ("h", F16),
    ("i", I32),
    ("k", I8),
    ("u", U8),
    ("big", U64),
    ("p", Bool),
    ("q", Bool),
    ("z", ComplexF32),
];

fn parse(text: &str) -> Fused {
    Fused::parse(text, &INPUTS).unwrap_or_else(|error| panic!("{error}"))
}

fn mistake(text: &str) -> String {
    let error = Fused::parse(text, &INPUTS).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.to_string()
}

#[test]
fn precedence_is_pythons() {
    for (bare, explicit) in [
        ("a - b - c", "(a - b) - c"),
        ("a + b * c", "a + (b * c)"),
        ("a / b // c * a", "((a / b) // c) * a"),
        ("a ** b ** c", "a ** (b ** c)"),
        ("-a ** b", "-(a ** b)"),
        ("a ** -b * c", "(a ** (-b)) * c"),
        ("-a * b", "(-a) * b"),
        ("a + b > c * a", "(a + b) > (c * a)"),
        ("a < b <= c", "(a < b) & (b <= c)"),
        ("p | q & ~p", "p | (q & (~p))"),
        ("u >> u + 1 & 15 | u << 2", "bitwise_or(bitwise_and(right_shift(u, u + 1), 15), u << 2)"),
        ("i & 1 == 0", "(i & 1) == 0"),
        ("not a > b or p and q", "(~(a > b)) | (p & q)"),
        ("a if p else b if q else c", "where(p, a, where(q, b, c))"),
    ] {
        assert_eq!(parse(&format!("y = {bare}")), parse(&format!("y = {explicit}")), "{bare}");
    }
}

#[test]
fn programs_are_read_as_people_type_them() {
    let plain = parse("t = a * 0.5; y = f16(exp(t) + b)");
    for text in [
        "\u{feff}t = a * .5\r\ny = f16(exp(t) + b);\r\n",
        "# scale\n\n  t=a*5e-1 # half; really\n\ty = np.float16(numpy.exp(t,) + b);;",
        "t = a * \\\r\n (1 / 2)\ny = (t.exp() # first\n  + b).astype(np.float16)",
        "σ²\u{a0}=\u{a0}a * 0.5\ry = torch.exp(σ²) + b\ry = f16(y) # done\r",
        "größe = a; größe *= 0.5_0; y = float16(math.exp(größe) + b)",
    ] {
        assert_eq!(parse(text), plain, "{text:?}");
    }
}

#[test]
fn literals_are_computed_as_python_does_and_rounded_once() {
    for (expression, value) in [
        ("1 / 3", "0.3333333333333333"),
        ("-2 ** 2", "-4"),
        ("2 ** -1", "0.5"),
        ("-7 // 2", "-4"),
        ("0x10 + 1_000 + True", "1017"),
        ("sqrt(2 / pi)", "0.7978845608028654"),
        ("1e300 * 1e-299", "10"),
        ("10 ** 40 / 10 ** 39", "10"),
        ("300 % 1000", "300"),
        ("where(1 < 2, 3, 0.5)", "3.0"),
        ("log10(1000)", "3"),
        ("-np.inf", "-1e999"),
    ] {
        assert_eq!(parse(&format!("y = a * ({expression})")), parse(&format!("y = a * {value}")));
    }
    assert_eq!(mistake("y = u + 300 % 1000").lines().next(), mistake("y = u + 300").lines().next());
    assert_eq!(parse("y = big + 18446744073709551615").constants(), [(U64, u64::MAX)]);
}

#[test]
fn types_promote_as_in_numpy() {
    for (expression, dtype) in [
        ("h * 2.5", F16),
        ("h * arctan(1)", F16),
        ("h * 1j", ComplexF32),
        ("h + a", F32),
        ("a + i", F64),
        ("k + u", I16),
        ("k + 1", I8),
        ("k * 0.5", F64),
        ("k / k", F64),
        ("k ** 2", I8),
        ("sqrt(k)", F16),
        ("rint(k)", F16),
        ("logaddexp(k, u)", F16),
        ("square(p)", I8),
        ("exp(i)", F64),
        ("p + q", Bool),
        ("p + 1", I64),
        ("p * a", F32),
        ("big + i", F64),
        ("u > -1", Bool),
        ("abs(z)", F32),
        ("z * double", ComplexF64),
        ("where(a, h, 0)", F16),
        ("where(p, 1, 0.5)", F64),
        ("clip(k, 0.5, a)", F32),
        ("clip(p, 1, i)", I32),
        ("a * f64(2)", F64),
        ("7", I64),
    ] {
        assert_eq!(parse(&format!("y = {expression}")).dtypes(), [dtype], "{expression}");
    }
}

#[test]
fn outputs_are_the_unread_names_or_those_asked_for() {
    let text = "w = a > b; t = a * b; n = i + 1; y = t + c; t = h";
    let names = |outputs| {
        ParsedProgram::new(text, &INPUTS, outputs)
            .map(|program| (program.output_names().join(" "), program.graph().dtypes()))
    };
    assert_eq!(names(&[]).unwrap(), ("w n y t".into(), vec![Bool, I32, F32, F16]));
    assert_eq!(names(&["t", "w", "k"]).unwrap(), ("t w k".into(), vec![F16, Bool, I8]));
    let error = names(&["Y"]).unwrap_err().to_string();
    assert_eq!(error, "the output `Y` is not assigned by the program; did you mean `y`?");
}

#[test]
fn a_mistake_is_shown_at_its_place() {
    let shown = "line 2, column 10: unknown function `sigmod`; did you mean `sigmoid`?\n   é = a + sigmod(b)\n           ^^^^^^";
    assert_eq!(mistake("t = a\r\n\té = a + sigmod(b)\r\n"), shown);
    assert_eq!(mistake("t = a\r\té = a + sigmod(b)\r"), shown);
    for (text, column, message) in [
        ("y = a +", 8, "expected a name, a number or `(`"),
        ("y = (a + b", 5, "this `(` is never closed"),
        ("y = a + b)", 10, "this `)` closes nothing"),
        ("y = a b", 7, "expected an operator"),
        ("a + b", 3, "expected an assignment"),
        ("y == a", 3, "expected an assignment"),
        ("y = 2a", 5, "this is not a number"),
        ("y = a ^ 2", 7, "write `**` for a power"),
        ("y = a > 0 & b > 0", 11, "put comparisons in parentheses"),
        ("y = a − b", 7, "write `-`"),
        ("y = a * 1e−3", 9, "write `-` in its exponent"),
        ("y = a² + b", 5, "write `**` for a power"),
        ("y = (a + b)²", 12, "write `**` for a power"),
        ("y = a * 10²", 9, "write `**` for a power"),
        ("y = a * π", 9, "did you mean `pi`?"),
        ("y = a ≥ b", 7, "write `>=`"),
        ("y = a,", 6, "write `;` between assignments"),
        ("y = a * 0,5", 10, "`.` in a number"),
        ("y = float('inf')", 11, "no strings"),
        ("y\0 \0=\0", 2, "UTF-16"),
        ("y = a\u{200b} + b", 6, "invisible"),
        ("y = np.max(a, 0)", 8, "write `maximum(x, y)`"),
        ("y = a - np.min(a)", 12, "not element-wise"),
        ("y = a.where(p, b)", 7, "write `where(condition, yes, no)`"),
        ("y = i64(i) + (-2 ** 63 - 1)", 12, "is not a value of i64"),
        ("y = a @ b", 7, "use einsum"),
        ("y = duoble", 5, "did you mean `double`?"),
        ("y = y + 1", 5, "`y` is not an input"),
        ("y = exp", 5, "write `exp(…)`"),
        ("y = where(p, a)", 5, "`where` takes 3 argument(s), but has 2"),
        ("y = a.max(1)", 7, "not element-wise"),
        ("y = k + 300", 7, "300 is not a value of i8"),
        ("y = i ** -1", 7, "no negative powers"),
        ("y = p - q", 7, "`subtract` is not defined for bool"),
        ("y = z < z", 7, "`less` is not defined for c32"),
        ("y = f32(z)", 5, "would drop the imaginary part"),
        ("y = z % 2", 7, "`remainder` is not defined for c32"),
        ("y = nextafter(z, z)", 5, "`nextafter` is not defined for c32"),
        ("y = clip(z, 0, 1)", 5, "`clip` is not defined for c32"),
        ("y = ~a", 5, "`~` takes bool or integers, not f32"),
        ("y = i > 0 ^ k > 0", 11, "beside a comparison is ambiguous; add parentheses"),
        ("y = clip(u, 300, 400)", 5, "300 is not a value of u8"),
        ("y = clip(a, 0, min=1)", 5, "is given `min` twice"),
        ("y = clip(a, min=0, 1)", 5, "follows one with a name"),
        ("y = clip(None, 0, 1)", 5, "argument 1 of `clip` cannot be `None`"),
        ("y = clip(a, 0, 1, 2)", 5, "takes 1 to 3 argument(s), but has 4"),
        ("y = clip(a, min=)", 17, "expected a name"),
        ("y = a + None", 9, "can only be a whole argument"),
        ("y = round(a, i)", 5, "`decimals` must be a whole number"),
        ("y = np.add(a, b, dtype=np.float64)", 8, "`add` does not take `dtype=`"),
        ("y = exp(a, out=b)", 5, "does not take `out=`"),
        ("y = exp(a, where=p)", 5, "does not take `where=`"),
        ("y = max(a, axis=0)", 5, "not element-wise"),
        ("y = math.remainder(a, b)", 10, "rounds to nearest"),
    ] {
        let found = mistake(text);
        let is_placed = found.starts_with(&format!("line 1, column {column}: "));
        assert!(is_placed && found.contains(message), "{found}");
    }
    assert!(mistake(" # nothing\n;").contains("no assignment"));
}

#[test]
fn a_hint_names_only_the_function_that_was_meant() {
    for (typed, meant) in [("tahn", "tanh"), ("Exp", "exp"), ("sqrrt", "sqrt"), ("hypt", "hypot")] {
        assert!(mistake(&format!("y = {typed}(a)")).contains(&format!("mean `{meant}`?")));
    }
    let others = "erfc erfi erfcinv exp1 exp10 expi expm cbrt sinc sinpi cot arccot gelu elu selu relu6 \
        logit log3 logaddexp2 isnat isin isneginf modf divmod nanmax softmin sigmoid2 angle ldexp";
    for name in others.split(' ') {
        let message = mistake(&format!("y = {name}(a)"));
        assert!(message.contains(&format!("unknown function `{name}`\n")), "{message}");
    }
}

#[test]
fn arguments_may_be_named_or_none() {
    for (call, plain) in [
        ("clip(a, 0, None)", "maximum(a, 0)"),
        ("np.clip(a, None, b,)", "minimum(a, b)"),
        ("clip(a, a_max=1, a_min=b)", "clip(a, b, 1)"),
        ("a.clip(max=1, min=None, out=None)", "minimum(a, 1)"),
        ("clip(u, -5, 1000)", "u"),
        ("clip(k, -1000, 7)", "minimum(k, 7)"),
        ("round(a, decimals=2)", "round(a * 100) / 100"),
        ("a.round(-1)", "round(a / 10) * 10"),
        ("exp(a, where=True, dtype=None)", "exp(a)"),
        ("z.real * z.imag", "real(z) * imag(z)"),
        ("~u ^ 2", "bitwise_xor(bitwise_xor(u, 255), 2)"),
    ] {
        assert_eq!(parse(&format!("y = {call}")), parse(&format!("y = {plain}")), "{call}");
    }
}

#[test]
fn extents_that_do_not_broadcast_are_shown_at_their_operator() {
    let program = ParsedProgram::new("y = exp(a) * 2 + b", &INPUTS[..2], &[]).unwrap();
    let inputs =
        [[2, 3], [3, 2]].map(|extents| TensorDescriptor::contiguous(&extents, F32).unwrap());
    let error = program.bind(&inputs).unwrap_err().to_string();
    assert!(error.starts_with("line 1, column 16: cannot broadcast extents [2, 3] with [3, 2]"));
}

#[test]
fn inputs_need_distinct_names() {
    for names in [["a", "a"], ["a", "2b"], ["a", "b c"], ["a", ""], ["a", "if"]] {
        assert!(Fused::parse("y = a", &names.map(|name| (name, F32))).is_err(), "{names:?}");
    }
}

#[test]
fn limits_are_errors_and_what_is_within_them_is_read() {
    let limit = ParsedProgram::MAX_NESTING;
    for (open, close) in [("(", ")"), ("exp(", ")"), ("-", ""), ("a ** ", ""), ("a if p else ", "")]
    {
        let nested = |depth| format!("y = {}a{}", open.repeat(depth), close.repeat(depth));
        parse(&nested(limit));
        let message = mistake(&nested(100_000));
        assert!(
            message.contains("nested more than 10000 deep") && message.len() < 500,
            "{message}"
        );
    }
    let sum = |terms| format!("y = a{}", " + b".repeat(terms));
    assert_eq!(parse(&sum(Fused::MAX_STEPS)).len(), Fused::MAX_STEPS);
    assert!(mistake(&sum(Fused::MAX_STEPS + 1)).contains("more than 100000 steps"));
}

#[test]
fn a_graph_reads_back_from_its_text() {
    let graph = parse(
        "y = where(a > 1 / 3, h * 0.1, k // -3) ** 1.5; w = z * (1 - 2j) + nan; v = ~p | True
         x = double * 1e-310 - inf",
    );
    let names: Vec<_> = (0..INPUTS.len()).map(|input| format!("x{input}")).collect();
    let inputs: Vec<_> = names.iter().map(String::as_str).zip(graph.inputs().to_vec()).collect();
    assert_eq!(Fused::parse(&graph.to_string(), &inputs).unwrap(), graph);
}

#[test]
fn no_text_panics() {
    let pieces: Vec<_> =
        "y = ( ) , . a z p u big 1 0.5 2j 1e99 99999999999999999999999 - ** // % < & ~ \
        if else not np where clip sign isinf f16 i8 bool complex astype None min round real ^ \
        nextafter ; \n \\ # é"
            .split(' ')
            .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..40_000 {
        let words: Vec<_> =
            (0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let text = format!("y = {}", words.join(if rng.bool() { " " } else { "" }));
        accepted += usize::from(Fused::parse(&text, &INPUTS).is_ok());
    }
    assert!(accepted > 1000, "{accepted}");
}
