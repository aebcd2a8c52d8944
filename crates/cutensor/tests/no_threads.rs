//! The default CPU device on a system that refuses to start threads. It needs a process to itself.
#![cfg(feature = "cpu")]

use std::process::Command;

use cutensor::{Device, Tensor, einsum};

const NAME: &str = "large_work_runs_on_the_calling_thread";

#[test]
fn large_work_runs_on_the_calling_thread() {
    // No thread can have a stack of this size.
    let (variable, bytes) = ("RUST_MIN_STACK", (usize::MAX / 4).to_string());
    if std::env::var(variable).as_ref() != Ok(&bytes) {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.args([NAME, "--test-threads=1"]).env(variable, bytes).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    let ones = Tensor::from_slice(&Device::cpu(), &[300, 300], &vec![1f32; 90_000]).unwrap();
    let product = einsum("ij,jk->ik", [&ones, &ones]).unwrap();
    assert_eq!(product.to_vec::<f32>().unwrap(), vec![300.0; 90_000]);
}
