//! `fatlink size`, its page in a real browser, and `fatlink diff`.

use serde_json::Value;

use crate::harness::assert_contains;
use crate::inspect::inspector;

/// The node's stored size, having checked that its children add up to it.
fn total(node: &Value) -> u64 {
    let size = node["stored_size"].as_u64().unwrap();
    if let Some(children) = node["children"].as_array() {
        assert_eq!(children.iter().map(total).sum::<u64>(), size, "{}", node["name"]);
    }
    size
}

#[test]
fn every_level_adds_up_to_the_size_of_the_file() {
    let sandbox = inspector(
        "nv k -rdc=true -arch=sm_80; cucc --offload-arch=sm_80 -flto m.cu -o m.bc; hip --offload-arch=gfx90a,gfx1100 --offload-compress m.cu
        ar rcs lib.a k.o m.o main.o k.cu; mkdir folder; cp lib.a m.bc main.o k.cu folder",
    );
    for input in ["k.o", "m.o", "m.bc", "main.o", "lib.a", "folder", "$ROCRAND"] {
        let size = sandbox.ok(&format!("find -L {input} -type f -exec cat {{}} + | wc -c"));
        for options in ["", "--by file,member,section,gpu,format,image,kernel", "--by kernel,gpu --top 1"] {
            let tree =
                serde_json::from_str(&sandbox.ok(&format!("fatlink size {input} --json {options}"))).unwrap();
            assert_eq!(total(&tree).to_string(), size, "{input} {options}");
        }
        assert_contains(
            &sandbox.ok(&format!("fatlink size {input}")),
            &[&format!("total: {size} bytes"), "█"],
        );
    }
}

#[test]
fn a_kernels_size_is_that_of_its_code() {
    let sandbox = inspector("nv k $(code 80); fatlink extract k.o -o - > k.cubin");
    sandbox.prints(
        "fatlink size k.o --by kernel --json | jq '.children[] | select(.name == \"k(int*)\").stored_size'",
        &sandbox.ok("llvm-size -A k.cubin | awk '$1 == \".text._Z1kPi\" { print $2 }'"),
    );
}

#[test]
fn duplicates_and_leftovers_are_pointed_out() {
    let sandbox = inspector(
        "nv k -rdc=true $(code 80); nv m -rdc=true $(code 80); cp k.o again.o; ar rcs lib.a k.o m.o again.o
        $CUDA/bin/nvcc -arch=sm_80 main.o k.o m.o -L$CUDA/lib64 -o app",
    );
    sandbox
        .prints("fatlink size lib.a --json | jq -c '[.duplicates[].images, .leftover.images]'", "[[1,3],[]]");
    assert_contains(&sandbox.ok("fatlink size lib.a"), &["Duplicates:", "lib.a(k.o): image 1", "again as 3"]);
    assert_contains(&sandbox.ok("fatlink size app"), &["Leftover relocatable code:", "in 2 images"]);
    sandbox.fails("fatlink size --html app lib.a", &["will not replace the binary app"]);
}

/// Clicks down to the kernels, and notes at each level the trail and how well the tiles fit.
const VISITOR: &str = r##"<pre id="log"></pre><script>
const visit = () => {
  // The window may have got its size since the page drew, with the event still to come.
  dispatchEvent(new Event("resize"));
  const map = document.getElementById("map"), tiles = [...map.children];
  const area = (element) => { const box = element.getBoundingClientRect(); return box.width * box.height; };
  const cells = [...document.querySelectorAll("#rows tr")].map((row) => parseFloat(row.cells[1].textContent));
  const error = Math.max(...tiles.map((tile, index) => Math.abs(100 * area(tile) / area(map) - cells[index])));
  log.textContent += `level ${trail.children.length} ${error < 0.2 ? "to scale" : error} ${tiles.some((tile) => tile.title.startsWith("k(int*)"))};`;
  tiles.find((tile) => tile.href && !tile.title.startsWith("["))?.click();
};
addEventListener("hashchange", visit);
visit();
</script>"##;

#[test]
fn the_page_draws_to_scale_drills_down_and_keeps_names_as_text() {
    let sandbox = inspector(
        "nv k $(code 80 90); mkdir '<'; cp k.o '</script>'; cp k.o '<!--<script><img src=x>.o'
        fatlink size '</script>' '<!--'* --html page.html",
    );
    sandbox.write("visitor", VISITOR);
    let page = sandbox.ok(
        "cat page.html visitor > visited.html
        chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
            --disable-sync --user-data-dir=profile $( ((EUID)) || echo --no-sandbox) --window-size=1200,800 --virtual-time-budget=5000 \
            --dump-dom file://$PWD/visited.html",
    );
    assert_contains(
        &page,
        &[
            "level 1 to scale false;level 2 to scale false;level 3 to scale false;level 4 to scale true;<",
            "&lt;/script&gt;",
            "Duplicates:",
        ],
    );
    assert_contains(&page, &["&lt;img src=x&gt;.o"]);
    sandbox.ok(
        "fails grep -E 'https?:|<link|<script src' page.html; fatlink size k.o --html | grep -q '^</html>'",
    );
}

#[test]
fn diff_shows_gpus_kernels_and_resources() {
    let sandbox = inspector(
        "kernel_file gone; kernel_file fresh; cat k.cu m.cu gone.cu > old.cu; nv old $(code 75 80)
        sed 's/256/512/; s/^  tile.p.2.. = .*/  tile[p[2]] = local[p[3]] + sin((double) p[4]);/' k.cu | cat - m.cu fresh.cu > new.cu; nv new $(code 80 90)",
    );
    sandbox.prints(
        "fatlink diff old.o new.o --json | jq -r '(.targets[] | \"\\(.change) \\(.arch)\"), (.kernels[] | \"\\(.change) \\(.arch) \\((.old // .new).demangled)\")'",
        "lost sm_75\nchanged sm_80\ngained sm_90\nlost sm_80 gone(int*)\ngained sm_80 fresh(int*)\nchanged sm_80 k(int*)",
    );
    let registers = |file: &str| {
        sandbox.ok(&format!(
            "$CUOBJDUMP -res-usage -arch sm_80 {file} | grep -A1 _Z1kPi | grep -oP 'REG:\\K[0-9]+'"
        ))
    };
    let change = format!("{} -> {}", registers("old.o"), registers("new.o"));
    assert_contains(
        &sandbox.ok("fatlink diff old.o new.o"),
        &[&change, "1024 -> 2048", "1 lost, 1 gained, 1 changed", "File size:"],
    );
    assert_contains(&sandbox.ok("fatlink diff old.o old.o"), &["No change"]);
    sandbox.fails("fatlink diff old.o absent.o", &["cannot read absent.o"]);
}
