//! The crate as a library: the vendors' tools read what it writes, and it reads what they write.

use fatlink::{Container, Image, OffloadKind};

use crate::harness::{Sandbox, assert_contains};

fn read(sandbox: &Sandbox, name: &str) -> Vec<Image> {
    fatlink::read(sandbox.path(name)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn containers_cross_both_ways() {
    let sandbox = Sandbox::new();
    sandbox.script("library-inputs", &[]).succeeds();
    let (cuda, hip) = (read(&sandbox, "k.o"), read(&sandbox, "hip.o"));
    assert_eq!((cuda.len(), hip.len(), cuda[0].kind, &*cuda[0].arch), (2, 2, OffloadKind::Cuda, "sm_90"));
    let all = [cuda.clone(), hip.clone()].concat();
    for (name, container, images) in [
        ("k.fatbin", Container::Fatbin, &cuda),
        ("k.bundle", Container::Bundle, &hip),
        ("k.pkg", Container::Package, &all),
    ] {
        sandbox.write(name, fatlink::write(container, images).unwrap());
        assert!(read(&sandbox, name) == *images, "{name}");
    }
    sandbox.script("library-check", &[]).succeeds();
    assert!(hip.iter().any(|image| image.data == sandbox.read("unpacked")));

    let refusal = |container, image: Image| format!("{:#}", fatlink::write(container, &[image]).unwrap_err());
    assert_contains(&refusal(Container::Fatbin, hip[0].clone()), &["cannot hold a hip image"]);
    assert_contains(
        &refusal(Container::Fatbin, Image { arch: "sm_80".into(), ..cuda[0].clone() }),
        &["holds code for sm_90"],
    );
    let cut = fatlink::parse("cut", sandbox.read("k.fatbin")[..100].to_vec()).err().unwrap();
    assert_contains(&format!("{cut:#}"), &["cut: fat binary at offset 0"]);
}
