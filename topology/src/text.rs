//! Types that travel as one string.

/// Gives a type with `Display` and `FromStr` its serde and schema forms.
macro_rules! serialize_as_text {
    ($type:ident) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

pub(crate) use serialize_as_text;

/// Text that is not the value it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        let text = text.chars().take(40).collect();
        Self { text, expected }
    }
}

/// Lists items with `separator` between them.
pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// For `skip_serializing_if`.
pub fn is_false(flag: &bool) -> bool {
    !flag
}

/// Replaces control characters, so that text from a file cannot break lines or drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// `1 GPU`, `8 GPUs`, `2 switches`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// `0-3,6`.
pub fn ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    crate::CpuSet::from_iter(numbers).to_string()
}

/// `rail 3`, or `rails 0-3`.
pub fn named_rails(rails: &[u32]) -> String {
    let noun = if rails.len() == 1 { "rail" } else { "rails" };
    format!("{noun} {}", ranges(rails.iter().copied()))
}

/// The value in the first line of the form `KEY: VALUE`, as procfs writes them.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = lines.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

/// `a, b, c and 5 more`.
pub fn some_of<T: ToString>(items: impl ExactSizeIterator<Item = T>) -> String {
    at_most(3, items)
}

/// The first `most`, and how many more there are.
pub fn at_most<T: ToString>(most: usize, items: impl ExactSizeIterator<Item = T>) -> String {
    let rest = items.len().saturating_sub(most);
    let named = join(items.take(most), ", ");
    match rest {
        0 => named,
        _ => format!("{named} and {rest} more"),
    }
}

/// As the value of a Kubernetes label: at most 63 letters, digits and inner dashes.
pub fn label_value(text: &str) -> Option<String> {
    let text: String = text.chars().take(63).collect();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    Some(join(words.filter(|word| !word.is_empty()), "-")).filter(|value| !value.is_empty())
}

/// A clause with a capital and a full stop.
pub fn sentence(clause: &str) -> String {
    let mut sentence = format!("{}.", clause.trim_end_matches('.'));
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}
