//! Names of input files and archive members, as messages show them.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// A file, or a member of an archive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: Arc<Path>,
    /// Member names, from the outermost archive inwards.
    pub members: Vec<Arc<[u8]>>,
}

impl Origin {
    pub fn file(path: &Path) -> Origin {
        Origin { file: path.into(), members: Vec::new() }
    }

    pub fn member(&self, name: &[u8]) -> Origin {
        let mut origin = self.clone();
        origin.members.push(name.into());
        origin
    }

    /// The archive member's name, or the file's path if this is not a member.
    pub fn name(&self) -> &Path {
        match self.members.last() {
            Some(member) => Path::new(OsStr::from_bytes(member)),
            None => &self.file,
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable_path(&*self.file))?;
        for member in &self.members {
            write!(f, "({}", Printable(member))?;
        }
        f.write_str(&")".repeat(self.members.len()))
    }
}

/// Displays text from an input, with control characters and invalid UTF-8 escaped.
pub struct Printable<'a>(pub &'a [u8]);

pub fn printable_path(path: &(impl AsRef<OsStr> + ?Sized)) -> Printable<'_> {
    Printable(path.as_ref().as_bytes())
}

/// Whether this is a control character, or a Unicode bidirectional mark that reorders displayed text.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if is_terminal_control(character) {
                    write!(f, "{}", character.escape_default())?;
                } else {
                    f.write_char(character)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Joins the first few names for a message, and says how many more there are.
pub fn name_some(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
