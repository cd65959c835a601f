//! Small inputs for the unit tests of selection and planning. Their images are PTX, which is text, and
//! their tools are empty files, so no toolchain is needed.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};
use tempfile::TempDir;

use super::args::request::Request;
use super::plan::Plan;
use super::selection::{Corrections, Selection};
use super::{load, select};
use crate::bytes::{Bytes, Rope};
use crate::format::archive::{self, NewMember};
use crate::format::cubin;
use crate::format::elf::Editor;
use crate::format::package::{self, PackagedImage};
use crate::origin::Origin;
use crate::target::{OffloadKind, Target};

pub struct Workspace(TempDir);

pub struct ObjectBuilder {
    path: PathBuf,
    host: Object<'static>,
    packages: Rope,
}

impl Workspace {
    pub fn new() -> Workspace {
        let workspace = Workspace(tempfile::tempdir().unwrap());
        for tool in ["ld", "ld.lld", "ptxas", "nvlink", "fatbinary"] {
            let path = workspace.path(&format!("bin/{tool}"));
            fs::write(&path, "").unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::write(workspace.path("include/cuda_runtime_api.h"), "#define CUDART_VERSION 12090").unwrap();
        workspace
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn object(&self, name: &str) -> ObjectBuilder {
        let host = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        ObjectBuilder { path: self.path(name), host, packages: Rope::default() }
    }

    pub fn archive(&self, name: &str, members: &[&str]) {
        let origin = &Origin::file(Path::new(name));
        let read = |name: &str| fs::read(self.path(name)).unwrap().into();
        let members: Vec<NewMember> = members
            .iter()
            .map(|name| NewMember { origin, name: name.as_bytes(), data: read(name) })
            .collect();
        fs::write(self.path(name), archive::write(&members).unwrap().to_vec()).unwrap();
    }

    /// Selects for a command line, in which files and `ld.lld` are relative to the workspace.
    pub fn select<T>(&self, line: &str, look: impl FnOnce(&Request, &Selection) -> T) -> Result<T> {
        let root = self.0.path().display();
        let (linker, line) = line.strip_prefix("ld.lld ").map_or(("ld", line), |rest| ("ld.lld", rest));
        let word = |word: &str| {
            if self.0.path().join(word).is_file() { format!("{root}/{word}") } else { word.into() }
        };
        let ours = [format!("--cuda-path={root}"), format!("--linker-path={root}/bin/{linker}")];
        let args: Vec<OsString> =
            ours.into_iter().chain(line.split(' ').map(word)).map(OsString::from).collect();
        let request = Request::parse(Path::new("fatlink-ld"), args)?;
        let inputs = load::load(&request.line, request.linker().ok(), &[])?;
        Ok(look(&request, &select::select(&inputs, &request, &Corrections::new())?))
    }

    /// Takes the workspace's folders out of a message or a command.
    pub fn shorten(&self, text: &str) -> String {
        let root = self.0.path().display();
        text.replace(&format!("{root}/bin/"), "").replace(&format!("{root}/"), "")
    }

    fn plan(&self, line: &str, print: impl FnOnce(&Plan) -> Vec<String>) -> Vec<String> {
        let plan = |request: &Request, selection: &Selection| {
            print(&Plan::new(request, selection, self.0.path()).unwrap())
        };
        self.select(line, plan).unwrap().iter().map(|line| self.shorten(line)).collect()
    }

    pub fn commands(&self, line: &str) -> Vec<String> {
        self.plan(line, |plan| {
            let lines = plan.script().into_iter().map(|line| String::from_utf8(line).unwrap());
            lines.filter(|line| !line.starts_with('#')).collect()
        })
    }

    pub fn bindings(&self, line: &str) -> Vec<String> {
        self.plan(line, |plan| plan.bindings())
    }
}

impl ObjectBuilder {
    /// Adds host symbols.
    pub fn host(mut self, defines: &[&str], needs: &[&str]) -> ObjectBuilder {
        let text = SymbolSection::Section(self.host.section_id(StandardSection::Text));
        for (names, section) in [(defines, text), (needs, SymbolSection::Undefined)] {
            for name in names {
                self.host.add_symbol(Symbol {
                    name: name.as_bytes().to_vec(),
                    value: 0,
                    size: 0,
                    kind: SymbolKind::Text,
                    scope: SymbolScope::Dynamic,
                    weak: false,
                    section,
                    flags: SymbolFlags::None,
                });
            }
        }
        self
    }

    pub fn ptx(self, arch: &str, defines: &[&str], needs: &[&str]) -> ObjectBuilder {
        let mut text = format!(".version 8.0\n.target {arch}\n");
        text.extend(defines.iter().map(|name| format!(".visible .func {name}() {{ ret; }}\n")));
        text.extend(needs.iter().map(|name| format!(".extern .func {name}();\n")));
        self.image(arch, text.as_bytes())
    }

    pub fn image(mut self, arch: &str, data: &[u8]) -> ObjectBuilder {
        let target = Target { triple: cubin::TRIPLE.to_owned(), arch: arch.to_owned() };
        self.packages.append(PackagedImage::new(OffloadKind::Cuda, &target, data.to_vec().into()).write().0);
        self
    }

    pub fn write(self) {
        let host = Bytes::from(self.host.write().unwrap());
        let mut editor = Editor::new(&host).unwrap();
        let index =
            editor.add(package::SECTION, package::SECTION_TYPE, object::elf::SHF_EXCLUDE, package::ALIGNMENT);
        *editor.contents_mut(index) = self.packages;
        fs::write(self.path, editor.finish().unwrap().to_vec()).unwrap();
    }
}
