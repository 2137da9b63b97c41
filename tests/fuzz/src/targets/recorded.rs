//! A machine's files in memory, where they can be changed and read thousands of times a second.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use topo_topology::read::Tree;

/// What a path has given, by the question. A folder's names are lines.
type Answers = BTreeMap<(Question, String), Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    Content,
    Entries,
    Link,
    Exists,
}

/// The answers that a tree has given to a reader.
pub struct Recorded(Answers);

/// A path's ending, and what each path that has it gives instead.
pub type Edit<'a> = (&'a [u8], &'a [u8]);

impl Recorded {
    pub fn of(tree: &dyn Tree, reader: impl FnOnce(&dyn Tree)) -> Self {
        let answers = RefCell::new(Answers::new());
        reader(&Answering(|question, path: &str| {
            let answer = match question {
                Question::Content => tree.read(path).ok()?,
                Question::Entries => Some(tree.list(path).join("\n"))
                    .filter(|names| !names.is_empty())?
                    .into(),
                Question::Link => tree.link(path)?.into(),
                Question::Exists => tree.exists(path).then(Vec::new)?,
            };
            let key = (question, path.to_owned());
            answers.borrow_mut().insert(key, answer.clone());
            Some(answer)
        }));
        Self(answers.into_inner())
    }

    /// Each path with what it has given.
    pub fn answers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        (self.0.iter()).map(|((_, path), answer)| (path.as_str(), answer.as_slice()))
    }

    /// An edit with no content takes its paths away.
    pub fn edited<'a>(&'a self, edits: &'a [Edit<'a>]) -> impl Tree + 'a {
        Answering(move |question, path: &str| {
            let fits = |(ending, _): &&Edit| path.as_bytes().ends_with(ending);
            match edits.iter().find(fits) {
                Some((_, content)) => (!content.is_empty()).then(|| content.to_vec()),
                None => self.0.get(&(question, path.to_owned())).cloned(),
            }
        })
    }
}

struct Answering<F>(F);

impl<F: Fn(Question, &str) -> Option<Vec<u8>>> Tree for Answering<F> {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let mut content = self.0(Question::Content, path).ok_or(io::ErrorKind::NotFound)?;
        content.truncate(bytes as usize);
        Ok(content)
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let names = self.0(Question::Entries, path).unwrap_or_default();
        let names = String::from_utf8_lossy(&names);
        names.lines().map(str::to_owned).collect()
    }

    fn link(&self, path: &str) -> Option<String> {
        String::from_utf8(self.0(Question::Link, path)?).ok()
    }

    fn exists(&self, path: &str) -> bool {
        self.0(Question::Exists, path).is_some()
    }
}
