//! XML as a tree of bounded depth and size.

use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{ReadError, limits};

/// Names of elements and attributes are in lower case.
#[derive(Debug, Default)]
pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(key, _)| key == name)?;
        Some(value.trim())
    }

    pub fn parsed<T: FromStr>(&self, attribute: &str) -> Option<T> {
        self.attribute(attribute)?.parse().ok()
    }

    /// Whether the attribute has this value, in any letter case.
    pub fn has(&self, attribute: &str, value: &str) -> bool {
        let found = self.attribute(attribute);
        found.is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    pub fn children_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.name == name)
    }
}

/// Parses the document whose outer element is one of `roots`; None if `text` has no such element.
/// What stands before and after it, such as a pasted shell prompt, is passed over.
pub fn parse(text: &str, roots: &[&str]) -> Result<Option<Element>, ReadError> {
    let Some(start) = find_root(text, roots) else {
        return Ok(None);
    };
    let mut reader = Reader::from_str(&text[start..]);
    reader.config_mut().expand_empty_elements = true;
    let mut open: Vec<Element> = Vec::new();
    let mut count = 0;
    loop {
        let event = reader.read_event();
        let malformed = |cause: String| {
            let end = (start + reader.buffer_position() as usize).min(text.len());
            let breaks = text.as_bytes()[..end].iter().filter(|&&byte| byte == b'\n');
            let line = breaks.count() + 1;
            ReadError::Xml { line, cause }
        };
        match event.map_err(|error| malformed(error.to_string()))? {
            Event::Start(tag) => {
                count += 1;
                ReadError::check(count, limits::XML_ELEMENTS, "XML elements")?;
                ReadError::check(open.len() + 1, limits::DEPTH, "levels of XML nesting")?;
                open.push(element(&tag).map_err(|error| malformed(error.to_string()))?);
            }
            Event::End(_) => match (open.pop(), open.last_mut()) {
                (Some(closed), Some(parent)) => parent.children.push(closed),
                (root, _) => return Ok(root),
            },
            Event::Text(content) if !content.trim().is_empty() => {
                if let Some(parent) = open.last_mut() {
                    parent.text.push_str(&content);
                }
            }
            Event::Eof => {
                let name = open.last().map_or("", |element| &element.name);
                return Err(malformed(format!("<{name}> is never closed")));
            }
            _ => {}
        }
    }
}

fn find_root(text: &str, roots: &[&str]) -> Option<usize> {
    let is_root = |tag: &str| {
        let length = tag.find(|c: char| !c.is_ascii_alphabetic());
        let (name, rest) = tag.split_at(length.unwrap_or(tag.len()));
        let name_ends = rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n', '>', '/']);
        name_ends && roots.iter().any(|root| root.eq_ignore_ascii_case(name))
    };
    let mut position = 0;
    loop {
        position += text[position..].find('<')? + 1;
        let tag = &text[position..];
        if tag.starts_with("!--") {
            position += tag.find("-->")?;
        } else if is_root(tag) {
            return Some(position - 1);
        }
    }
}

fn element(tag: &BytesStart<'_>) -> Result<Element, quick_xml::Error> {
    let mut attributes = Vec::new();
    // The check for repeated attributes takes quadratic time.
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute?;
        let value = attribute.normalized_value(quick_xml::XmlVersion::Implicit1_0)?;
        let key = attribute.key.as_ref().to_ascii_lowercase();
        attributes.push((key, value.into_owned()));
    }
    Ok(Element {
        name: tag.name().as_ref().to_ascii_lowercase(),
        attributes,
        ..Element::default()
    })
}
