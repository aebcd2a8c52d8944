//! Problems and thread counts that do not fit under a limit of 4 GiB on the address space.

use std::process::Output;

use crate::{Folder, npy, rejected, succeeded};

fn capped(folder: &Folder, command: &str) -> Output {
    folder.shell(&format!("ulimit -v 4194304; {command} --device cpu"))
}

#[test]
fn what_does_not_fit_is_refused_before_anything_is_loaded() {
    let folder = Folder::new();
    // Loading this would fail with another message, since the pipe has no data.
    folder.write("header.npy", npy("<f4", "(40000, 15000)", &[]));
    std::fs::copy(folder.path("header.npy"), folder.path("hollow.npy")).unwrap();
    let hollow = std::fs::File::options().write(true).open(folder.path("hollow.npy"));
    hollow.unwrap().set_len(2_400_001_000).unwrap();
    for (arguments, expected) in [
        ("i,j --shapes 40000,40000", "results and workspace need 6400"),
        ("'ij,ij->' /dev/stdin hollow.npy", "the largest is f32[40000, 15000] in hollow.npy"),
        ("'ij->ji' /dev/stdin --threads 64", "results and workspace need"),
        (
            "'ia,aj,jb,bi->' --shapes 40000x2,2x40000,40000x2,2x40000 --order '(0,1),(0,1),(0,1)' --slice ''",
            "--memory-cap",
        ),
    ] {
        let command = format!("cat header.npy | cutensor einsum {arguments}");
        let message = rejected(capped(&folder, &command));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn threads_whose_stacks_do_not_fit_are_refused() {
    for command in ["cutensor einsum --threads 4096", "RAYON_NUM_THREADS=4096 \"$0\" einsum"] {
        let message = rejected(capped(&Folder::new(), &format!("{command} i --shapes 2")));
        assert!(message.contains("4096 threads; ask for fewer"), "{message}");
    }
}

#[test]
fn threads_take_little_of_the_address_space() {
    // Were each thread to reserve a heap, there would be no room for the result.
    let script =
        "ulimit -v 700000; cutensor einsum 'i,j' --shapes 6000,6000 --threads 64 --device cpu";
    assert!(succeeded(Folder::new().shell(script)).contains("64 thread(s)"));
}
