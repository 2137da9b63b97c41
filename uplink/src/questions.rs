//! What the operator asks an agent about one of its node's pods, and the reply.

use std::net::IpAddr;

use topo_collectives::evidence::ras::Answer;
use topo_proto::telemetry as message;

/// In bytes of JSON. One with as many waits and ranks as are kept has less.
const MAX_ANSWER: usize = 64 << 10;

/// A question for NCCL's RAS in a pod, or whether the pod has an address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    /// The pod's UID.
    pub pod_uid: String,
    /// None for RAS.
    pub address: Option<IpAddr>,
}

/// What an agent has found. A question about an address gets one only if the pod has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    /// What it is for.
    pub question: Question,
    /// None if RAS is not there, or has not answered.
    pub answer: Option<Answer>,
}

impl Question {
    /// As a message.
    pub fn encode(&self) -> message::Question {
        message::Question {
            pod_uid: self.pod_uid.clone(),
            address: self.address.map(|it| it.to_string()),
        }
    }

    pub(crate) fn decode(message: message::Question) -> Option<Self> {
        Some(Self {
            address: message.address.map(|it| it.parse()).transpose().ok()?,
            pod_uid: message.pod_uid,
        })
    }
}

impl Reply {
    /// As many fit into one message.
    pub const AT_ONCE: usize = crate::wire::MAX_BYTES / MAX_ANSWER / 2;

    pub(crate) fn encode(&self) -> message::Reply {
        let answer = self
            .answer
            .as_ref()
            .and_then(|answer| serde_json::to_vec(answer).ok());
        message::Reply {
            question: Some(self.question.encode()),
            answer: answer.filter(|json| json.len() <= MAX_ANSWER),
        }
    }

    /// An answer that cannot be read counts as none.
    pub fn decode(message: message::Reply) -> Option<Self> {
        let json = message.answer.filter(|json| json.len() <= MAX_ANSWER);
        Some(Self {
            question: Question::decode(message.question?)?,
            answer: json.and_then(|json| serde_json::from_slice(&json).ok()),
        })
    }
}
