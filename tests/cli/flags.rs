//! The flags of every command.

use crate::program::warpsmith;

#[test]
fn help_has_examples_and_exit_codes() {
    let help = warpsmith(["--help"]).succeeds().stdout;
    assert!(help.contains("Examples:") && help.contains("Exit codes:"), "{help}");
}

#[test]
fn an_unknown_device_is_bad_usage() {
    for device in ["tpu", "cuda:", "cuda:-1"] {
        warpsmith(["--device", device]).fails(2, "expected auto, cuda, cuda:N, cpu or emulator");
    }
}

#[test]
fn the_cpu_has_no_tier() {
    warpsmith(["--device", "cpu", "--tier", "hopper"]).fails(2, "runs no kernels");
}

#[test]
fn cuda_without_a_gpu_is_one_message_before_or_after_the_command() {
    for arguments in [["--device", "cuda", "demo"], ["demo", "--device", "CUDA:0"]] {
        let run = warpsmith(arguments).fails(2, "GPU");
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn each_shell_gets_completions_of_commands_and_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "ZSH"] {
        let script = warpsmith(["completions", shell]).succeeds().stdout;
        assert!(script.contains("explain") && script.contains("weight-decay"), "{script}");
    }
    assert!(warpsmith(["completions", "bash"]).stdout.contains("auto cuda cpu emulator"));
    warpsmith(["completions", "csh"]).fails(2, "possible values: bash");
}

#[cfg(unix)]
#[test]
fn ctrl_c_exits_with_130() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let mut child = crate::program::command()
        .args(["demo", "conv", "--batch", "512"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // The heading shows that the program has started its work.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
