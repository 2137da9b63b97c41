//! Questions on their way to the agents, and replies on their way back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;
use topo_uplink::{Question, Reply};

/// For an agent that does not read its stream.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub struct Mailbox {
    /// By node, that of its latest stream.
    outboxes: Mutex<HashMap<Arc<str>, Weak<Outbox>>>,
    replies: Mutex<Vec<(Arc<str>, Reply)>>,
}

/// One stream's. A channel would take many times its memory.
#[derive(Default)]
pub struct Outbox {
    questions: Mutex<Vec<Question>>,
    is_filled: Notify,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mailbox {
    pub fn open(&self, node: &Arc<str>, outbox: &Arc<Outbox>) {
        lock(&self.outboxes).insert(node.clone(), Arc::downgrade(outbox));
    }

    pub fn reply(&self, node: &Arc<str>, replies: impl Iterator<Item = Reply>) {
        lock(&self.replies).extend(replies.map(|reply| (node.clone(), reply)));
    }

    /// Each with the node that has sent it.
    pub(super) fn take_replies(&self) -> Vec<(Arc<str>, Reply)> {
        lock(&self.outboxes).retain(|_, outbox| outbox.strong_count() > 0);
        std::mem::take(&mut lock(&self.replies))
    }

    /// A question for a node without a stream is lost, as its reply might be.
    pub(super) fn ask(&self, node: &str, question: Question) {
        if let Some(outbox) = lock(&self.outboxes).get(node).and_then(Weak::upgrade) {
            let mut questions = lock(&outbox.questions);
            let has_room = questions.len() < MAX_WAITING;
            questions.extend(has_room.then_some(question));
            outbox.is_filled.notify_one();
        }
    }
}

impl Outbox {
    pub async fn next(&self) -> Vec<Question> {
        self.is_filled.notified().await;
        std::mem::take(&mut lock(&self.questions))
    }
}
