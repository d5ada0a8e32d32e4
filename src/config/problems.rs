//! What is wrong with a configuration, and where.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::PathBuf;

use crate::expr::Step;

/// The path to a setting, such as `controllers[0].primary.kind`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(super) Vec<Step>);

impl Key {
    pub(crate) fn key(&self, name: &str) -> Self {
        self.join([Step::Key(name.to_owned())])
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        self.join([Step::Index(index)])
    }

    pub(crate) fn join(&self, steps: impl IntoIterator<Item = Step>) -> Self {
        Self(self.0.iter().cloned().chain(steps).collect())
    }

    /// The items of the list at this key, each with its own key.
    pub(crate) fn items<'a, T>(&self, list: &'a [T]) -> impl Iterator<Item = (Self, &'a T)> + use<'a, T> {
        let at = self.clone();
        list.iter().enumerate().map(move |(index, item)| (at.index(index), item))
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Key(key) => write!(f, "{}{}", if position == 0 { "" } else { "." }, key.escape_debug()),
        })
    }
}

/// Collects every problem, so that one run of `doorbell check` shows them all.
#[derive(Debug, Default)]
pub(crate) struct Problems(pub(super) Vec<(Key, String)>);

impl Problems {
    pub(crate) fn add(&mut self, at: &Key, message: impl Display) {
        self.0.push((at.clone(), message.to_string()));
    }

    /// The value, or `None` with the error noted.
    pub(crate) fn take<T>(&mut self, at: &Key, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.add(at, error)).ok()
    }

    /// A name must be safe in a URL, a file name and a metric.
    pub(crate) fn check_name(&mut self, at: &Key, name: &str) {
        self.take(at, crate::error::check_name(name));
    }

    /// Checks the `name` of each item in `list`, and that no two are the same.
    pub(crate) fn check_names<'a>(&mut self, list: &Key, names: impl IntoIterator<Item = &'a str>) {
        let mut seen = HashSet::new();
        for (index, name) in names.into_iter().enumerate() {
            let at = list.index(index).key("name");
            self.check_name(&at, name);
            if !seen.insert(name) {
                self.add(&at, format!("duplicate name `{name}`"));
            }
        }
    }
}

/// One line for each problem: `file:line: key: message`.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ConfigError {
    pub(super) file: PathBuf,
    pub(super) problems: Vec<(Option<usize>, Key, String)>,
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (line, key, message)) in self.problems.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "\n" }, self.file.display())?;
            if let Some(line) = line {
                write!(f, ":{line}")?;
            }
            if !key.0.is_empty() {
                write!(f, ": {key}")?;
            }
            f.write_str(": ")?;
            // A message may quote the file.
            message.chars().try_for_each(|c| match c.is_control() {
                true => write!(f, "{}", c.escape_debug()),
                false => write!(f, "{c}"),
            })?;
        }
        Ok(())
    }
}
