//! What `sandbox.image` does before a run starts, against stand-ins for the engines. The tests
//! with a real engine are in `live/container.rs`.

use crate::support::{Project, Ran};

const BROKEN: &str = "echo 'cannot connect to the daemon' >&2; exit 1";

/// An engine that reports this `info`, has every image, and records its `run` before refusing it.
fn engine(info: &str) -> String {
    format!(
        r#"case $1 in
             info) echo '{info}' ;;
             image) echo '[{{"Id": "sha256:1234"}}]' ;;
             run) echo "$@" > ~/arguments; echo 'exec: "sh": not found' >&2; exit 127 ;;
           esac"#
    )
}

fn with_engines(podman: &str, docker: &str) -> Project {
    let project = Project::of_commands(r#"a [script="touch started"]; start -> a -> exit"#)
        .file("../home/orchestra.yaml", "sandbox: {image: 'shop:1', network: false}")
        .file("../bin/podman", format!("#!/bin/sh\n{podman}"))
        .file("../bin/docker", format!("#!/bin/sh\n{docker}"));
    project.sh("chmod +x ../bin/*");
    project
}

fn orchestra(project: &Project, arguments: &str) -> Ran {
    project.bash(&format!("PATH=~/bin:$PATH orchestra {arguments}"))
}

#[test]
fn a_broken_engine_or_image_stops_the_run_and_fails_doctor_with_the_fix() {
    let no_image = "[ $1 = info ] && echo '{}' || { echo 'No such image' >&2; exit 1; }";
    let cases = [
        (BROKEN.to_owned(), "cannot connect to the daemon", "podman info"),
        (no_image.to_owned(), "No such image", "docker pull shop:1"),
        (engine("{}"), "\"sh\": not found", "docker run --rm --entrypoint sh shop:1"),
    ];
    for (docker, reason, fix) in cases {
        let project = with_engines(BROKEN, &docker);
        orchestra(&project, "run p.dot").exits(2).says("`sandbox.image`").says(reason).says(fix);
        assert!(!project.path("started").exists());
        assert_eq!(project.bash("ls -A ../home/containers").stdout, "");
        orchestra(&project, "doctor --offline").exits(1).prints(reason).prints(fix);
    }
}

#[test]
fn no_engine_is_needed_to_simulate_or_with_the_sandbox_off() {
    let project = with_engines(BROKEN, BROKEN);
    orchestra(&project, "run p.dot --simulate").exits(0);
    project.write("../home/orchestra.yaml", "sandbox: {image: 'shop:1', mode: 'off'}");
    orchestra(&project, "run p.dot").exits(0);
    assert!(project.path("started").exists());
}

#[test]
fn the_containers_user_is_the_one_whose_files_belong_to_the_user() {
    let arguments = |info: &str| {
        let project = with_engines(BROKEN, &engine(info));
        orchestra(&project, "run p.dot").exits(2);
        (project.read("../arguments"), project.sh("echo --user=$(id -u):$(id -g)"))
    };
    let (docker, own_user) = arguments(r#"{"SecurityOptions": ["name=seccomp"]}"#);
    for wanted in [&*own_user, "--network=none", "--pull=never", "--cap-drop=ALL", "sha256:1234"] {
        assert!(docker.contains(wanted), "no {wanted} in {docker}");
    }
    assert!(!docker.contains("--userns") && !docker.contains("--http-proxy"), "{docker}");
    assert!(arguments(r#"{"SecurityOptions": ["name=rootless"]}"#).0.contains("--user=0:0"));
    assert!(arguments(r#"{"SecurityOptions": ["name=userns"]}"#).0.contains("--userns=host"));
    let (podman, _) = arguments(r#"{"host": {"security": {"rootless": true}}}"#);
    assert!(podman.contains("--userns=keep-id") && podman.contains(&own_user), "{podman}");
}
