//! Registration on other processors, cross-linked and run under qemu.

use crate::harness::{Sandbox, assert_contains};

const SOURCES: &str = r#"
    cat > main.cu <<'END'
__device__ int counter;
__constant__ double weights[4];
__global__ void first() { counter = weights[0]; }
extern "C" int top(), old(), shared();
int main() { first<<<1, 1>>>(); return top() + old() + shared(); }
END
    for x in old shared; do echo "__global__ void k$x() {} extern \"C\" int $x() { k$x<<<1, 1>>>(); return 0; }" > $x.cu; done
    echo '__managed__ int total; __global__ void h() { total = 1; }
          template <class T, int type, int mode> struct __attribute__((device_builtin_texture_type)) Texture { int handle; };
          Texture<float, 3, 1> texture;' > h.hip
    echo '__global__ void k19() {}' > 19.cu; kern top 0; kern top19 0
    cat > openmp.c <<'END'
#include <stdio.h>
typedef struct { long zero; short version, kind; int flags; void *address; char *name; long size, data; void *aux; } Entry;
typedef struct { int count; struct { char *start, *end; Entry *first, *last; } *images; Entry *first, *last; } Descriptor;
void __tgt_register_lib(Descriptor *d) {
  printf("openmp images=%d %.3s same=%d\n", d->count, d->images->start + 1, d->images->first == d->first && d->images->last == d->last);
  for (Entry *e = d->first; e < d->last; e++) printf("openmp entry %s version=%d kind=%d\n", e->name, e->version, e->kind);
}
void __tgt_unregister_lib(Descriptor *d) { puts("openmp unregister"); }
int __tgt_target_kernel(void) { return 0; }
END
    sed -i 's/return on_host.*/return 0;/' top.c
"#;

fn calls(sandbox: &Sandbox, processor: &str, linker: &str, emulator: &str) -> String {
    sandbox.ok(&format!(
        "T={processor}-linux-gnu; gcc() {{ $T-gcc \"$@\"; }}
        gcc -shared -fPIC \"$ROOT/fixtures/recorder.c\" openmp.c -o librecorder.so
        cucc --target=$T --offload-arch=sm_80 main.cu shared.cu; cucc --target=$T --offload-arch=sm_80 --no-offload-new-driver old.cu
        LLVM=19 cucc --target=$T --offload-arch=sm_80 19.cu; hipcc --target=$T --offload-arch=gfx90a h.hip
        occ --target=$T top.c; LLVM=19 occ --target=$T top19.c
        gcc $B -shared shared.o -Wl,--cuda-path=$CUDA -o libshared.so
        cc --target=$T -fuse-ld={linker} -rdynamic -Wl,--gc-sections,--cuda-path=$CUDA main.o old.o 19.o h.o top.o top19.o ./libshared.so ./librecorder.so -o app
        {emulator} ./app"
    ))
}

#[test]
fn aarch64_and_ppc64le_make_the_same_calls_as_x86_64() {
    let sandbox = Sandbox::new(SOURCES);
    let expected = calls(&sandbox, "x86_64", "bfd", "");
    assert_contains(
        &expected,
        &[
            "openmp images=1 ELF same=1",
            "_top19_l",
            "constant=1",
            "limit=-1 rest=0",
            "launch _Z4koldv",
            "launch _Z7ksharedv",
            "kernel _Z3k19v",
            "hip managed",
            "normalized=1",
            "hip unregister",
        ],
    );
    for (processor, emulator) in [("aarch64", "qemu-aarch64"), ("powerpc64le", "qemu-ppc64le")] {
        for linker in ["bfd", "lld"] {
            assert_eq!(
                calls(&sandbox, processor, linker, &format!("{emulator} -L /usr/$T")),
                expected,
                "{processor} {linker}"
            );
        }
    }
}
