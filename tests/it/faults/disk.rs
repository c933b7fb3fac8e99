//! A disk that is full, or that cannot be written.

use super::{counting_to, numbers_below, turns_in};
use crate::support::Project;
use crate::support::provider::{Api, Provider};

const CALLS: usize = 30;

/// Runs an agent after `fill`, which must stop it part of the way, and resumes it after `repair`.
/// `shell` is a command that runs a script.
fn stops_and_resumes_whole(shell: &str, fill: &str, repair: &str, cause: &str) {
    let provider = Provider::responding(|_, request| counting_to(CALLS, Api::Chat, request));
    let script = format!(
        "({fill} && orchestra run p.dot --json > first.out 2> first.err; echo $? > first.code)
         {repair} && orchestra log last --json > first.log && orchestra resume last --keep-edits --json &&
         orchestra log last --json > last.log"
    );
    let project = Project::agent("").configured(provider.config(Api::Chat)).file("story", script);
    let ran = project.bash(&format!("{shell} story"));

    let said = project.read("first.err");
    assert_eq!((&*project.read("first.code"), &*project.read("first.out")), ("1\n", ""), "{said}");
    assert!(said.contains(cause) && said.contains("orchestra resume"), "{said}");
    ran.succeeds().walks("start a exit");
    let [before, after] = ["first.log", "last.log"].map(|name| turns_in(&project.read(name)));
    assert!(after.starts_with(&before));

    // Only the one reply or result that found no room may come a second time.
    let recorded = |kind| before.iter().filter(|turn| turn["type"] == kind).count();
    let mut asked: Vec<_> = provider.requests().iter().map(|it| it.results().len()).collect();
    if asked.len() > CALLS + 1 {
        assert_eq!(asked.remove(recorded("turn_begun")), recorded("turn_begun"));
    }
    assert_eq!(asked, Vec::from_iter(0..=CALLS));
    let unrecorded = format!("{}\n", recorded("tool_ended"));
    let calls = project.read("calls").replacen(&unrecorded.repeat(2), &unrecorded, 1);
    assert_eq!(calls, numbers_below(CALLS));
    assert_eq!(ran.json["usage"]["output_tokens"], 50 * (CALLS + 1));
}

#[test]
fn a_limit_on_the_size_of_files_stops_a_run_that_then_resumes_whole() {
    for kilobytes in [150, 162, 174, 300] {
        let fill = format!("trap '' XFSZ; ulimit -f {kilobytes}");
        stops_and_resumes_whole("bash", &fill, "true", "the store failed");
    }
}

#[test]
#[ignore = "needs the right to mount: run it with tests/live/run kernel"]
fn a_full_disk_stops_a_run_that_then_resumes_whole() {
    const SHELL: &str = "unshare --map-root-user --mount bash";
    const MOUNT: &str = "mkdir ~/home && mount -t tmpfs -o size=8m tmpfs ~/home";
    let mounted = Project::empty().bash(&format!("{SHELL} -c '{MOUNT}'"));
    assert_eq!(mounted.code, Some(0), "this test needs to mount a small disk: {}", mounted.stderr);
    for room in [200, 212, 224, 350] {
        let fill = format!("{MOUNT} && head -c {}k /dev/zero > ~/home/ballast", 8192 - room);
        stops_and_resumes_whole(SHELL, &fill, "rm ~/home/ballast", "disk is full");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_home_is_named_and_nothing_runs() {
    use std::os::unix::process::CommandExt;
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;

    let (project, _) = super::failed_run();
    project.sh("touch open; mkdir ~/empty; chmod -R a-w ~/home ~/empty");
    let cases = [
        ("home", "run p.dot"),
        ("home", "resume last"),
        ("empty", "run p.dot"),
        ("empty/new", "run p.dot"),
    ];
    let refusals = cases.map(|(home, arguments)| {
        let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
        command.args(arguments.split(' ')).env("ORCHESTRA_HOME", project.path("..").join(home));
        // Makes root heed permissions. For another user it fails, and is not needed.
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
                Ok(())
            });
        }
        project.keep(&mut command).finish()
    });
    project.sh("chmod -R u+w ~/home ~/empty");
    for ran in refusals {
        ran.exits(2).says("check that ORCHESTRA_HOME").says("can be written");
    }
    project.resume().succeeds();
    assert_eq!(project.read("paid"), "x");
}
