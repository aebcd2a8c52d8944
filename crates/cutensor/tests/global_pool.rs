//! Small work on the default CPU device leaves rayon alone. The test needs a process to itself.
#![cfg(feature = "cpu")]

use cutensor::{Device, Tensor, einsum};

#[test]
fn small_work_starts_no_threads() {
    let device = Device::cpu();
    let matrix = Tensor::from_slice(&device, &[2, 2], &[1f32, 2., 3., 4.]).unwrap();
    let cases: [(&str, usize, &[f32]); 4] = [
        ("ij,jk->ik", 2, &[7., 10., 15., 22.]),
        ("ij,jk,kl->il", 3, &[37., 54., 81., 118.]),
        ("ij->ji", 1, &[1., 3., 2., 4.]),
        ("ij->i", 1, &[3., 7.]),
    ];
    for (equation, operands, expected) in cases {
        let result = einsum(equation, vec![&matrix; operands]).unwrap();
        assert_eq!(result.to_vec::<f32>().unwrap(), expected);
    }
    rayon::ThreadPoolBuilder::new().build_global().expect("the global pool had not been started");
}
