//! A global symbol as symbol resolution sees it, whatever format it was read from.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Defined,
    WeakDefined,
    Common,
    Undefined,
    WeakUndefined,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub state: State,
    pub is_function: bool,
    /// It is in a COMDAT group, as inline functions and templates are, so all its definitions are equivalent.
    /// Cubins and PTX do not record this.
    pub is_comdat: bool,
}

impl State {
    pub(super) fn new(is_undefined: bool, is_weak: bool, is_common: bool) -> State {
        match (is_undefined, is_weak) {
            _ if is_common => State::Common,
            (true, true) => State::WeakUndefined,
            (true, false) => State::Undefined,
            (false, true) => State::WeakDefined,
            (false, false) => State::Defined,
        }
    }
}

impl Symbol<'_> {
    pub fn is_definition(&self) -> bool {
        matches!(self.state, State::Defined | State::WeakDefined | State::Common)
    }
}
