//! NRI's two framings: ttrpc messages, in a multiplexer that carries two byte streams on one socket.

use anyhow::{Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};

const TTRPC_HEADER: usize = 10;
/// ttrpc's own limit.
const MAX_BODY: usize = 4 << 20;
/// The runtime fails on a frame that is larger than its read buffer.
const MAX_SENT_FRAME: usize = 4096;

/// Whose service a byte stream belongs to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    /// The runtime calls, and the plugin answers.
    Plugin = 1,
    /// The plugin calls.
    Runtime = 2,
}

/// A call or an answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Packet {
    /// Whose service it is for.
    pub service: Service,
    /// Ties an answer to its call.
    pub stream: u32,
    /// An encoded `Request` or `Response`.
    pub body: Vec<u8>,
}

impl Packet {
    /// The frames of a packet that the plugin sends.
    pub fn encode(&self) -> Vec<u8> {
        let kind = match self.service {
            Service::Runtime => 1,
            Service::Plugin => 2,
        };
        let message = [
            &header(self.body.len() as u32, self.stream)[..],
            &[kind, 0],
            &self.body,
        ];
        let mut frames = Vec::new();
        for chunk in message.concat().chunks(MAX_SENT_FRAME) {
            frames.extend(header(self.service as u32, chunk.len() as u32));
            frames.extend(chunk);
        }
        frames
    }
}

fn header(first: u32, second: u32) -> [u8; 8] {
    (u64::from(first) << 32 | u64::from(second)).to_be_bytes()
}

/// Puts the messages of one socket together.
#[derive(Default)]
pub struct Decoder {
    /// What has arrived of each service's next message.
    pending: [Vec<u8>; 2],
    /// A frame that is read in part, with the number of bytes that are left.
    frame: Option<(Service, usize)>,
}

impl Decoder {
    /// Reads until a message is whole. After an error the socket is of no further use.
    pub async fn next(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<Packet> {
        loop {
            let (service, left) = match self.frame.take() {
                Some(frame) => frame,
                None => frame_header(socket).await?,
            };
            let pending = &mut self.pending[service as usize - 1];
            // To read past the message's end would mean moving the rest of the frame each time.
            let (start, length) = (pending.len(), lacking(pending)?.min(left));
            pending.resize(start + length, 0);
            socket.read_exact(&mut pending[start..]).await?;
            self.frame = (length < left).then_some((service, left - length));
            if let (0, Some((_, stream))) = (lacking(pending)?, length_and_stream(pending)) {
                // The packet takes the buffer along, so that one large message is not paid for for ever.
                let mut body = std::mem::take(pending);
                body.drain(..TTRPC_HEADER);
                return Ok(Packet {
                    service,
                    stream,
                    body,
                });
            }
        }
    }
}

async fn frame_header(socket: &mut (impl AsyncRead + Unpin)) -> Result<(Service, usize)> {
    let (service, length) = (socket.read_u32().await?, socket.read_u32().await? as usize);
    ensure!(
        length <= TTRPC_HEADER + MAX_BODY,
        "a frame has {length} bytes"
    );
    match service {
        1 => Ok((Service::Plugin, length)),
        2 => Ok((Service::Runtime, length)),
        _ => bail!("a frame is for the unknown connection {service}"),
    }
}

fn length_and_stream(message: &[u8]) -> Option<(usize, u32)> {
    let header = u64::from_be_bytes(*message.first_chunk()?);
    Some(((header >> 32) as usize, header as u32))
}

/// How many bytes the message is known to need yet.
fn lacking(message: &[u8]) -> Result<usize> {
    let length = length_and_stream(message).map_or(0, |(length, _)| length);
    ensure!(length <= MAX_BODY, "a message has {length} bytes");
    Ok(TTRPC_HEADER + length - message.len())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    async fn decode_all(mut bytes: &[u8]) -> (Vec<Packet>, String) {
        let (mut decoder, mut packets) = (Decoder::default(), Vec::new());
        loop {
            match decoder.next(&mut bytes).await {
                Ok(packet) => packets.push(packet),
                Err(error) => return (packets, error.to_string()),
            }
        }
    }

    fn random_packets(random: &mut Rng, service: Service) -> Vec<Packet> {
        let packet = |stream| {
            let length = random.usize(..10_000) >> random.u32(..14);
            let body = (0..length).map(|_| random.u8(..)).collect();
            Packet {
                service,
                stream,
                body,
            }
        };
        (0..4).map(packet).collect()
    }

    #[tokio::test]
    async fn messages_survive_any_cutting_and_interleaving() {
        for seed in 0..50 {
            let mut random = Rng::with_seed(seed);
            let sent = [Service::Plugin, Service::Runtime]
                .map(|service| random_packets(&mut random, service));
            let mut streams = sent.each_ref().map(|packets| {
                let message = |packet: &Packet| {
                    [
                        &header(packet.body.len() as u32, packet.stream)[..],
                        &[1, 0],
                        &packet.body,
                    ]
                    .concat()
                };
                packets.iter().flat_map(message).collect::<Vec<u8>>()
            });
            let mut frames = Vec::new();
            while streams.iter().any(|stream| !stream.is_empty()) {
                let index = random.usize(..2);
                let length = (random.usize(..9000) >> random.u32(..14)).min(streams[index].len());
                frames.extend(header(index as u32 + 1, length as u32));
                frames.extend(streams[index].drain(..length));
            }
            let (mut received, _) = decode_all(&frames).await;
            received.sort_by_key(|packet| packet.service as u32);
            assert_eq!(received, sent.concat(), "seed {seed}");
        }
    }

    #[tokio::test]
    async fn a_long_answer_goes_out_in_frames_that_the_runtime_can_read() {
        let packet = Packet {
            service: Service::Plugin,
            stream: 7,
            body: vec![9; 5000],
        };
        let frames = packet.encode();
        assert_eq!(
            frames[..18],
            [0, 0, 0, 1, 0, 0, 16, 0, 0, 0, 19, 136, 0, 0, 0, 7, 2, 0]
        );
        assert_eq!(decode_all(&frames).await.0, [packet]);
    }

    #[tokio::test]
    async fn the_messages_of_a_crowded_frame_do_not_each_hold_a_copy_of_its_rest() {
        let messages = [0; TTRPC_HEADER].repeat(1000);
        let frame = [&header(1, messages.len() as u32)[..], &messages].concat();
        let (packets, _) = decode_all(&frame).await;
        assert_eq!(packets.len(), 1000);
        let held: usize = packets.iter().map(|packet| packet.body.capacity()).sum();
        assert!(held <= 2 * frame.len(), "{held}");
    }

    #[tokio::test]
    async fn sizes_past_the_limit_are_refused_before_they_are_read() {
        let huge_message = [&header(1, 8)[..], &header(u32::MAX, 1)].concat();
        assert_eq!(
            decode_all(&huge_message).await.1,
            "a message has 4294967295 bytes"
        );
        assert_eq!(
            decode_all(&header(1, u32::MAX)).await.1,
            "a frame has 4294967295 bytes"
        );
        assert!(
            decode_all(&header(3, 0))
                .await
                .1
                .contains("unknown connection")
        );
    }
}
