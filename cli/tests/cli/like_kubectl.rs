//! Help, colour, pipes and completion.

use std::path::Path;
use std::process::{Command, Stdio};

use topo_crds::NodeTopology;
use topo_sim::Description;

use crate::server::Server;
use crate::{PROGRAM, printed, rendered};

/// What kubectl is offered for the line's last word, without descriptions.
fn completions(line: &str) -> Vec<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl_complete-topo"));
    command
        .env_clear()
        .env("PATH", Path::new(PROGRAM).parent().unwrap());
    let answer = printed(command.args(line.split(' ')).output().unwrap());
    answer
        .lines()
        .map(|line| line.split('\t').next().unwrap().to_owned())
        .collect()
}

#[test]
fn commands_flags_values_and_nodes_are_completed() {
    assert_eq!(completions("doc"), ["doctor", ":4"]);
    assert_eq!(completions("pin --th"), ["--threads", ":4"]);
    assert_eq!(
        completions("pin --ranks 4 --for open"),
        ["openmpi4", "openmpi5", ":4"]
    );
    assert_eq!(completions("show --from "), [":0"]);
    let server =
        Server::with(&["gpu-1", "gpu-2", "web-1"].map(|name| NodeTopology::new(name, None)));
    let line = format!("--kubeconfig {} tree gp", server.kubeconfig().display());
    assert_eq!(completions(&line), ["gpu-1", "gpu-2", ":4"]);

    let script = format!(
        "source <({PROGRAM} completion bash); COMP_WORDS=(kubectl-topo ma) COMP_CWORD=1; \
        $(complete -p kubectl-topo | grep -o ' _[^ ]*') kubectl-topo ma kubectl-topo; echo $COMPREPLY"
    );
    assert_eq!(
        printed(Command::new("bash").args(["-c", &script]).output().unwrap()),
        "matrix\n"
    );
}

#[test]
fn each_command_has_an_example() {
    let commands = completions("");
    assert!(commands.len() > 10);
    for command in commands
        .iter()
        .filter(|name| !matches!(name.as_str(), "help" | ":4"))
    {
        let help = printed(
            Command::new(PROGRAM)
                .args([command, "--help"])
                .output()
                .unwrap(),
        );
        assert!(
            help.split_once("Examples:")
                .is_some_and(|(_, examples)| examples.contains(command)),
            "{help}"
        );
    }
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let line = format!(
        "{PROGRAM} doctor --from {}/machine",
        folder.path().display()
    );
    let is_coloured = |line: String| {
        let mut terminal = Command::new("script");
        terminal
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .args(["-qec", &line, "/dev/null"]);
        printed(terminal.output().unwrap()).contains('\x1b')
    };
    assert_eq!(
        [
            line.clone(),
            format!("NO_COLOR=1 {line}"),
            format!("{line} | cat")
        ]
        .map(is_coloured),
        [true, false, false]
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = rendered(&Description::named("mi300x").unwrap());
    for command in ["udev", "snapshot"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut program = Command::new(PROGRAM);
        program
            .args([command, "--from"])
            .arg(folder.path().join("machine"))
            .stdin(Stdio::null());
        let status = program
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(0), "{command}");
    }
}
