//! A process's variables.

use std::collections::BTreeMap;

/// Variables by name. Bytes that are not UTF-8 are replaced, as none is passed on from here.
#[derive(Debug, Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// Parses the content of `/proc/PID/environ`.
    pub fn parse(block: &[u8]) -> Self {
        let block = String::from_utf8_lossy(block);
        let entries = block.split('\0');
        entries.filter_map(|entry| entry.split_once('=')).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    #[cfg(test)]
    pub(crate) fn of(words: &str) -> Self {
        Self::parse(words.replace(' ', "\0").as_bytes())
    }
}

impl<S: Into<String>> FromIterator<(S, S)> for Environment {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        Self(BTreeMap::from_iter(
            entries.map(|(name, value)| (name.into(), value.into())),
        ))
    }
}
