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
}

impl Symbol<'_> {
    pub fn is_definition(&self) -> bool {
        matches!(self.state, State::Defined | State::WeakDefined | State::Common)
    }
}
