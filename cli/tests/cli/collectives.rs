//! `collectives --logs`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use expect_test::expect;
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use topo_sim::NcclLog;
use topo_sim::failure_log::{out_of_memory, timeouts};

use crate::{printed, refused};

fn run(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-topo"));
    command
        .current_dir(folder)
        .arg("collectives")
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

/// With one file for each of two hosts.
fn saved() -> (tempfile::TempDir, NcclLog) {
    let (folder, log) = (
        tempfile::tempdir().unwrap(),
        NcclLog::new(&mut Rng::with_seed(1), 2, 2),
    );
    for (name, ranks) in ["a", "b"].into_iter().zip(log.lines.chunks(8)) {
        fs::write(folder.path().join(name), ranks.concat().join("\n")).unwrap();
    }
    (folder, log)
}

#[test]
fn files_give_the_same_however_they_were_saved() {
    let (folder, log) = saved();
    let folder = folder.path();
    let plain = printed(run(folder, "--logs a b -o json"));
    let first = &serde_json::from_str::<Value>(&plain).unwrap()["communicators"][0];
    assert_eq!(
        json!([
            first["ranks"],
            first["nodes"],
            first["channels"],
            first["rings"]
        ]),
        json!([16, 2, 2, log.rings])
    );

    let text = fs::read_to_string(folder.join("a")).unwrap();
    let windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    fs::write(folder.join("windows"), &windows).unwrap();
    fs::write(
        folder.join("wide"),
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
    )
    .unwrap();
    let mut packed = GzEncoder::new(
        fs::File::create(folder.join("a.GZ")).unwrap(),
        Compression::fast(),
    );
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap();
    for files in ["windows b", "wide b", "a.GZ b", "b a ./a"] {
        assert_eq!(
            printed(run(folder, &format!("-o json --logs {files}"))),
            plain,
            "{files}"
        );
    }
}

#[test]
fn one_hosts_log_is_drawn_with_what_it_lacks() {
    expect![[r#"
        COMMUNICATOR  ID     LIBRARY      RANKS  REPORTING  NODES  CHANNELS
        0             0xa11  NCCL 2.22.3  16     8          2      2
        1             0xb00  NCCL 2.22.3  8      8          1      unknown

        Ranks that have not reported: 8-15

        Ring of communicator 0, channel 0:
          0 -> 6 -> 3 -> 2 -> 5 -> 1 -> 7 -> 4 -> 8 -> 14 -> 15 -> 12 -> 11 -> 9 -> 13 -> 10 -> 0

        FROM  TO  HOST    GPU           TRANSPORT  NICS         GPUDIRECT
        0     6   host-0  0000:18:00.0  P2P        -            -
        6     3   host-0  0000:78:00.0  P2P        -            -
        3     2   host-0  0000:48:00.0  P2P        -            -
        2     5   host-0  0000:38:00.0  P2P        -            -
        5     1   host-0  0000:68:00.0  P2P        -            -
        1     7   host-0  0000:28:00.0  P2P        -            -
        7     4   host-0  0000:88:00.0  P2P        -            -
        4     8   host-0  0000:58:00.0  NET/IB     mlx5_4 -> ?  on -> ?
        8     14  -       -             unknown    -            -
        14    15  -       -             unknown    -            -
        15    12  -       -             unknown    -            -
        12    11  -       -             unknown    -            -
        11    9   -       -             unknown    -            -
        9     13  -       -             unknown    -            -
        13    10  -       -             unknown    -            -
        10    0   -       -             NET/IB     ? -> mlx5_0  ? -> on
    "#]]
    .assert_eq(&printed(run(saved().0.path(), "--logs a")));
}

#[test]
fn what_cannot_be_used_is_named() {
    let (folder, _) = saved();
    fs::write(folder.path().join("other"), "loss 0.5\n").unwrap();
    for (arguments, words) in [
        ("--logs other", "NCCL_DEBUG=INFO"),
        ("--logs a none", "none: No such file"),
        ("--logs a --channel 2", "has 2 channels"),
        ("--logs a --communicator 0xdead", "no communicator 0xdead"),
    ] {
        assert!(
            refused(run(folder.path(), arguments)).contains(words),
            "{arguments}"
        );
    }
}

fn of_text(text: impl AsRef<[u8]>, options: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("saved"), text).unwrap();
    run(folder.path(), &format!("--logs .{options}"))
}

#[test]
fn exports_give_the_result_of_the_plain_log_or_name_their_form() {
    let log = saved().1.lines.concat().join("\n") + "\n" + &out_of_memory(7) + &timeouts(0..7);
    let result = |text: String| {
        let mut found: Value = serde_json::from_str(&printed(of_text(text, " -o json"))).unwrap();
        found["verdicts"][0]["since"].take();
        found
    };
    let plain = result(log.clone());
    assert_eq!(plain["verdicts"][0]["culprits"][0]["rank"], 7);
    let each = |record: &dyn Fn(&str, i64) -> Value| {
        Vec::from_iter(
            log.lines()
                .zip(1_790_000_000..)
                .map(|(line, time)| record(line, time)),
        )
    };
    let time = |seconds| {
        k8s_openapi::jiff::Timestamp::from_second(seconds)
            .unwrap()
            .to_string()
    };
    let lines = |records: Vec<Value>, prefix: &str| {
        String::from_iter(
            records
                .iter()
                .map(|it| format!("{prefix}{it}\n").replace('>', "\\u003e")),
        )
    };
    let newest_first = |records: Vec<Value>| Vec::from_iter(records.into_iter().rev());
    let loki = newest_first(each(&|line, at| json!([format!("{at}000000000"), line])));
    let exports = [
        (
            "Docker",
            lines(
                each(
                    &|line, at| json!({"log": format!("{line}\n"), "stream": "stdout", "time": time(at)}),
                ),
                "",
            ),
        ),
        (
            "Fluent Bit",
            lines(
                each(&|line, at| json!({"date": at, "log": line})),
                "kube.train: ",
            ),
        ),
        (
            "Loki",
            json!({"data": {"result": [{"stream": {"pod": "train-0"}, "values": loki}]}})
                .to_string(),
        ),
        (
            "Google",
            format!(
                "{:#}",
                json!(newest_first(each(
                    &|line, at| json!({"textPayload": line, "timestamp": time(at)})
                )))
            ),
        ),
        (
            "CloudWatch",
            format!(
                "{:#}",
                json!({"events": each(&|line, at| json!({"timestamp": at * 1000, "message": line}))})
            ),
        ),
        (
            "a title",
            format!(
                "Query results\n{:#}",
                json!(each(&|line, _| json!({"message": line})))
            ),
        ),
        (
            "newest first",
            String::from_iter(log.lines().rev().map(|line| format!("{line}\n"))),
        ),
    ];
    for (name, text) in exports {
        assert!(result(text) == plain, "{name}");
    }
    let csv = String::from_iter(
        log.lines()
            .map(|line| format!("2026-12-31 03:07,\"{line}\"\n")),
    );
    assert!(refused(of_text(format!("Timestamp,Message\n{csv}"), "")).contains("inside CSV"));
}

#[test]
fn a_log_that_ray_has_folded_says_so_and_lacks_no_rank() {
    let lines = &saved().1.lines;
    let last = lines[15]
        .iter()
        .map(|line| format!("{line}\x1b[32m [repeated 15x across cluster]\x1b[0m"));
    let text = printed(of_text(
        Vec::from_iter(lines[0].iter().cloned().chain(last)).join("\n"),
        "",
    ));
    assert!(
        text.contains("RAY_DEDUP_LOGS=0") && !text.contains("have not reported"),
        "{text}"
    );
}

#[test]
fn ranks_have_given_up_only_if_others_go_on_or_something_has_failed() {
    let abort = |rank: u32| {
        let (host, device) = (rank / 8, rank % 8);
        format!(
            "host-{host}:10{device}:10{device} [{device}] NCCL INFO comm 0xa0 rank {rank} nranks 16 cudaDev {device} busId {}8000 - Abort COMPLETE\n",
            device + 1
        )
    };
    let text = |before: &str, ranks| {
        printed(of_text(
            saved().1.lines.concat().join("\n")
                + "\n"
                + before
                + &String::from_iter((0..ranks).map(abort)),
            "",
        ))
    };
    assert!(text("", 16).contains("Ranks that have ended: 0-15"));
    assert!(text("", 3).contains("Ranks that have given up: 0-2"));
    assert!(text(&timeouts(0..15), 16).contains("Ranks that have given up: 0-15"));
}

#[test]
fn a_pickle_that_holds_more_than_data_is_refused() {
    assert!(refused(of_text(b"\x80\x02cdatetime\ndate\n.", "")).contains("more than data"));
}
