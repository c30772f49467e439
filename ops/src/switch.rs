//! Settings that an environment variable turns on.

use once_cell::race::OnceBool;

/// On unless its variable is absent, empty or 0. The variable is read once.
pub(crate) struct Switch(&'static str, OnceBool);

impl Switch {
    pub(crate) const fn new(variable: &'static str) -> Self {
        Self(variable, OnceBool::new())
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.1.get_or_init(|| std::env::var_os(self.0).is_some_and(|value| !value.is_empty() && value != "0"))
    }
}
