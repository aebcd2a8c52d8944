use cutensor_core::{ErrorKind, OperationDescriptor, Result};

use crate::packed;

fn einsum(equation: &str, shapes: &[&[usize]]) -> Result<OperationDescriptor> {
    OperationDescriptor::einsum(
        equation,
        &shapes.iter().map(|shape| packed(shape)).collect::<Vec<_>>(),
    )
}

#[test]
fn equations_give_numpys_shapes() {
    type Case = (&'static str, &'static [&'static [usize]], &'static [usize], &'static str);
    let cases: [Case; 11] = [
        ("ij,jk", &[&[2, 3], &[3, 4]], &[2, 4], "contract"),
        ("ba", &[&[2, 3]], &[3, 2], "permute"),
        ("aZ", &[&[2, 3]], &[3, 2], "permute"),
        ("ii", &[&[3, 3]], &[], "reduce"),
        ("ii->i", &[&[3, 3]], &[3], "permute"),
        (" i ... ,\t... j -> j ... i\r\n", &[&[2, 5, 1], &[4, 3]], &[3, 5, 4, 2], "contract"),
        ("i...->i", &[&[2, 3, 4]], &[2], "reduce"),
        ("αβ,β一,一->α", &[&[2, 3], &[1, 4], &[4]], &[2], "contract_trinary"),
        (",,,", &[&[], &[], &[], &[]], &[], "sum_product"),
        ("i,i->i", &[&[1], &[0]], &[0], "contract"),
        ("", &[&[]], &[], "permute"),
    ];
    for (equation, shapes, output, kind) in cases {
        let operation = einsum(equation, shapes).unwrap();
        assert_eq!(
            (operation.output().extents(), operation.kind().name()),
            (output, kind),
            "{equation}"
        );
    }
}

#[test]
fn generated_symbols_are_labels() {
    assert_eq!(einsum("a×,×b->ab", &[&[2, 3], &[3, 4]]).unwrap().output().extents(), [2, 4]);
    // The longer run has spaces, an ellipsis, quotes and arrows among its symbols.
    for count in [5000, 13_000] {
        let symbols: Vec<char> = ('À'..).take(count).collect();
        let terms: Vec<String> = symbols.windows(2).map(String::from_iter).collect();
        let equation = format!("{} -> À{}", terms.join(", "), symbols[count - 1]);
        let chain = einsum(&equation, &vec![&[1, 1][..]; count - 1]).unwrap();
        let mut terms = chain.inputs().iter().zip(symbols.windows(2));
        assert!(terms.all(|(it, pair)| it.modes() == [pair[0] as i32, pair[1] as i32]));
    }
}

#[test]
fn mistakes_are_named() {
    let cases: [(&str, &[&[usize]], &str); 14] = [
        ("i1", &[&[2, 2]], "character '1' at position 2"),
        ("i→i", &[&[2]], "the arrow is written '->'"),
        ("i，j", &[&[2], &[2]], "terms are separated by ','"),
        ("i,j->i,j", &[&[2], &[2]], "the output is a single term"),
        ("i..", &[&[2]], "the '.' at position 2 is not part of an ellipsis"),
        ("...i...", &[&[2]], "the ellipsis at position 5 is the second"),
        ("i->i,->i", &[&[2]], "the arrow at position 6 is the second"),
        ("i,j", &[&[2]], "2 input term(s), but there are 1 operand(s)"),
        ("i", &[&[2, 3]], "too few labels for input 0"),
        ("i->j", &[&[2]], "output label 'j' is absent"),
        ("i->ii", &[&[2]], "output label 'i' is repeated"),
        ("ii", &[&[1, 3]], "label 'i' is repeated in input 0 with unequal extents 1 and 3"),
        ("ij,jk", &[&[2, 3], &[4, 5]], "label 'j' has extent 3 in input 0 but 4 in input 1"),
        (
            "...,...",
            &[&[2], &[2, 3]],
            "axis -1 of the ellipsis has extent 2 in input 0 but 3 in input 1",
        ),
    ];
    for (equation, shapes, expected) in cases {
        let error = einsum(equation, shapes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(expected), "{equation}: {error}");
    }
}

#[test]
fn scrambled_equations_never_panic() {
    let pieces = ["a", "b", "c", ",", "->", "...", ".", "-", " ", "é", "\0"];
    let mut generator = fastrand::Rng::with_seed(4);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let equation: String =
            (0..generator.usize(..8)).map(|_| pieces[generator.usize(..pieces.len())]).collect();
        let shapes: Vec<Vec<usize>> = (0..generator.usize(..3))
            .map(|_| (0..generator.usize(..3)).map(|_| generator.usize(..3)).collect())
            .collect();
        match einsum(&equation, &shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Invalid),
        }
    }
    assert!(accepted > 100);
}
