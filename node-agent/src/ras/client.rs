//! Asks NCCL's RAS for a job's status. What listens there is a tenant's, so time and size are bounded.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use topo_collectives::evidence::ras::Answer;

const PORT: u16 = 28028;
/// NCCL listens on whichever `localhost` is.
const HOSTS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
/// All of a pod's ranks share the port, so a connection may reach one that is stopped, or another pod's.
const TRIES: usize = 6;
const GREETING_TIME: Duration = Duration::from_millis(600);
/// RAS waits for silent ranks as long as it is told to, and at most five seconds more.
const GREETING: &[u8] = b"TIMEOUT 2\n";
const ANSWER_TIME: Duration = Duration::from_secs(9);
/// JSON has about 600 bytes for each rank of each communicator. A larger job is asked for text.
const MAX_BYTES: usize = 1 << 20;

pub struct Client {
    port: u16,
    wants_json: bool,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            port: PORT,
            wants_json: true,
        }
    }
}

impl Client {
    /// Returns how many bytes it has read, too.
    pub fn status(&mut self, is_own: impl Fn(&TcpStream) -> bool) -> (Option<Answer>, usize) {
        let (answer, bytes) = self.ask(&is_own);
        if bytes < MAX_BYTES || !std::mem::take(&mut self.wants_json) {
            return (answer, bytes);
        }
        let (answer, more) = self.ask(&is_own);
        (answer, bytes + more)
    }

    fn ask(&self, is_own: &impl Fn(&TcpStream) -> bool) -> (Option<Answer>, usize) {
        let streams = (0..TRIES).map_while(|_| self.connect());
        let Some(stream) = streams
            .filter_map(|stream| greet(stream).ok())
            .find(|it| is_own(&it.get_ref().stream))
        else {
            return (None, 0);
        };
        let (mut reader, mut line) = (stream, Vec::new());
        reader.get_mut().deadline = Instant::now() + ANSWER_TIME;
        // An older release refuses the format, and goes on in text.
        let has_format = !self.wants_json
            || send(&reader, b"SET FORMAT json\n")
                .and_then(|()| reader.read_until(b'\n', &mut line))
                .is_ok();
        let answer = (has_format && send(&reader, b"VERBOSE STATUS\n").is_ok())
            .then(|| Answer::read(&mut reader).ok());
        (answer.flatten(), MAX_BYTES - reader.get_ref().room)
    }

    fn connect(&self) -> Option<TcpStream> {
        HOSTS.into_iter().find_map(|host| {
            TcpStream::connect_timeout(&SocketAddr::new(host, self.port), GREETING_TIME).ok()
        })
    }
}

fn greet(stream: TcpStream) -> io::Result<BufReader<Bounded>> {
    let mut reader = BufReader::new(Bounded {
        stream,
        deadline: Instant::now() + GREETING_TIME,
        room: MAX_BYTES,
    });
    let mut answer = [0; 3];
    send(&reader, GREETING)?;
    reader.read_exact(&mut answer)?;
    (answer == *b"OK\n")
        .then_some(reader)
        .ok_or(io::ErrorKind::InvalidData.into())
}

/// The few bytes always fit into the socket's buffer.
fn send(reader: &BufReader<Bounded>, line: &[u8]) -> io::Result<()> {
    (&reader.get_ref().stream).write_all(line)
}

struct Bounded {
    stream: TcpStream,
    deadline: Instant,
    room: usize,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (left, most) = (
            self.deadline.saturating_duration_since(Instant::now()),
            buffer.len().min(self.room),
        );
        if left.is_zero() || most == 0 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.stream.set_read_timeout(Some(left))?;
        let length = self.stream.read(&mut buffer[..most])?;
        self.room -= length;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Serves each connection with the next function.
    fn client_of(servers: Vec<fn(TcpStream)>) -> Client {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for (serve, stream) in servers.into_iter().zip(listener.incoming()) {
                std::thread::spawn(move || serve(stream.unwrap()));
            }
        });
        Client {
            port,
            ..Client::default()
        }
    }

    fn stopped(mut stream: TcpStream) {
        let _ = io::copy(&mut stream, &mut io::sink());
    }

    /// Its text is short, and its JSON has no end.
    fn large_job(mut stream: TcpStream) {
        let mut is_json = false;
        for line in BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            is_json |= line.ends_with("json");
            match line.ends_with("STATUS") {
                true if is_json => {
                    return drop(io::copy(&mut b"{".chain(io::repeat(b' ')), &mut stream));
                }
                true => return stream.write_all(b"Warnings\n").unwrap(),
                false => stream.write_all(b"OK\n").unwrap(),
            }
        }
    }

    #[test]
    fn an_answer_that_is_too_large_is_cut_off_and_then_asked_for_as_text() {
        let mut client = client_of(vec![stopped, large_job, large_job, large_job]);
        for has_tried_json in [true, false] {
            let (answer, bytes) = client.status(|_| true);
            assert_eq!(
                (answer.map(|it| it.is_text), bytes > MAX_BYTES),
                (Some(true), has_tried_json)
            );
        }
    }

    #[test]
    fn another_pods_listener_is_not_asked_for_its_status() {
        let mut client = client_of(vec![large_job; TRIES]);
        assert_eq!(client.status(|_| false), (None, 0));
    }
}
