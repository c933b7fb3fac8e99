//! What an agent's shell and tools may write, and reach.
#![cfg(target_os = "linux")]

mod caches;
mod commands;
mod credentials;
mod env_files;
mod permissions;
mod processes;

use std::net::TcpListener;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::{Project, Ran, gave, landlock};

const NO_LANDLOCK: &str = "this system has no Landlock";
const DENIED: &str = "Permission denied";

/// Fails on a kernel that cannot keep what the test checks.
#[track_caller]
fn needs_landlock(version: i64) {
    assert!(landlock::version() >= version, "this test needs version {version} of Landlock");
}

/// A project in which the command `check`, which has these attributes, follows the agent `a`.
fn after_agent(command: &str, attributes: &str) -> Project {
    Project::with(&format!(
        "a [prompt=Go]; check [shape=parallelogram, script={command:?}, {attributes}]
        start -> a -> check -> exit"
    ))
}

/// Runs the pipeline in the sandbox, with an agent that does nothing.
fn run(project: &Project) -> Ran {
    needs_landlock(2);
    project.run_scripted(json!({"a": "Done."}))
}

#[track_caller]
fn reason(ran: &Ran) -> String {
    ran.exits(1).json["failure"]["reason"].as_str().unwrap().to_owned()
}

fn shell(command: &str) -> Value {
    json!({"tool": "shell", "command": command})
}

/// `$CHECKOUT` is the user's own folder.
fn agent(attributes: &str, config: Value) -> Project {
    let dot = format!("workspace=worktree; a [prompt=Go, {attributes}]; start -> a -> exit");
    let project =
        Project::with(&dot).configured(config).file("sub/mine", "mine").in_git().trusted();
    let checkout = project.path("");
    project.env("CHECKOUT", checkout.to_str().unwrap())
}

/// The run and its calls. It fails on a kernel that cannot confine them.
fn confined(project: &Project, calls: Value) -> (Ran, Vec<Value>) {
    needs_landlock(2);
    let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}));
    assert!(!ran.succeeds().stderr.contains(NO_LANDLOCK), "{}", ran.stderr);
    let calls = project.turns("agent_turn")[0]["tool_calls"].as_array().unwrap().clone();
    (ran, calls)
}

/// Runs it as a kernel without Landlock would, with an agent that writes to the checkout twice.
fn without_landlock(project: &Project) -> Ran {
    let calls = [shell(r#"touch "$CHECKOUT/one""#), shell(r#"touch "$CHECKOUT/two""#)];
    project.write(
        "../script.yaml",
        json!({"nodes": {"a": {"calls": calls, "reply": "Ok"}}}).to_string(),
    );
    lacking_landlock(project, "run p.dot --json --script ../script.yaml")
}

fn lacking_landlock(project: &Project, arguments: &str) -> Ran {
    let order = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        order(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        order(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
        order(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        order(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let mode = libc::SECCOMP_MODE_FILTER as usize;
        // SAFETY: the filter outlives the call, which copies it.
        let is_installed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
        };
        if is_installed { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    let mut command = project.program(env!("CARGO_BIN_EXE_orchestra"));
    command.args(arguments.split(' '));
    // SAFETY: it makes only system calls, which are safe after a fork.
    project.keep(unsafe { command.pre_exec(install) }).finish()
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agents_shell_and_tools_cannot_write_to_the_users_checkout() {
    let config = json!({
        "tools": [{"name": "put", "command": "echo x > {path}"}],
        "workspace": {"repos": {"app": {"path": "."}}, "tools": {"app": {"put": {"command": "echo x > {path}"}}}},
    });
    let project = agent("", config);
    let mine = project.path("sub/mine");
    let calls = json!([
        shell(&format!("echo x > '{}'", mine.display())),
        shell(r#"touch "$CHECKOUT/new""#),
        shell(r#"rm "$CHECKOUT/sub/mine""#),
        shell(r#"mv "$CHECKOUT/sub" taken"#),
        shell(r#"ln -s "$CHECKOUT/sub/mine" link; echo x >> link"#),
        {"tool": "put", "path": mine},
        {"tool": "app__put", "path": mine},
        shell(r#"cat "$CHECKOUT/sub/mine" > copy"#),
    ]);
    let (ran, calls) = confined(&project, calls);
    calls[..7].iter().for_each(|call| gave(call, true, DENIED));
    assert_eq!(project.sh("git status --porcelain"), "?? script.yaml");
    assert_eq!(project.committed(&ran, "copy"), "mine");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn the_repositorys_settings_and_branches_and_the_store_are_out_of_reach() {
    let project = agent("", json!({}));
    project.sh("mkdir -p .git/hooks; git branch other");
    let state =
        "cat .git/config .git/HEAD; cksum .git/index; ls .git/hooks; git rev-parse main other";
    let before = project.sh(state);
    let calls = [
        r#"touch "$CHECKOUT/.git/hooks/pre-commit""#,
        r#"git -C "$CHECKOUT" config core.editor vi"#,
        r#"git -C "$CHECKOUT" update-ref refs/heads/new HEAD"#,
        r#"git -C "$CHECKOUT" branch -D other"#,
        r#"git -C "$CHECKOUT" checkout other"#,
        r#"echo >> "$ORCHESTRA_RUN_DIR/../../store.db""#,
        r#"mkdir "$ORCHESTRA_RUN_DIR/../another""#,
        "touch ~/.profile",
    ];
    let own = "git config core.editor vi && git commit -q --allow-empty -m Mine \
        && git update-ref refs/heads/main HEAD && git branch -D other";
    let (_, calls) = confined(&project, calls.into_iter().chain([own]).map(shell).collect());
    let (own, refused) = calls.split_last().unwrap();
    refused.iter().for_each(|call| gave(call, true, DENIED));
    // That changed only the run's own repository.
    gave(own, false, "");
    assert_eq!(project.sh(state), before);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn another_runs_worktree_is_out_of_reach() {
    let project = agent("", json!({}));
    let first =
        project.run_scripted(json!({"a": {"calls": [shell("echo work > f")], "reply": "Ok"}}));
    let calls = json!([shell(&format!("rm '{}/f'", first.worktree().display())),]);
    let (_, calls) = confined(&project, calls);
    calls.iter().for_each(|call| gave(call, true, DENIED));
    assert_eq!(project.committed(&first, "f"), "work");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_nodes_cwd_is_all_of_the_workspace_that_it_can_write() {
    let in_place = Project::agent("cwd=sub").file("sub/mine", "").in_git();
    for project in [agent("cwd=sub", json!({})), in_place] {
        let calls = json!([shell("touch inside && git add inside"), shell("touch ../outside")]);
        let (_, calls) = confined(&project, calls);
        gave(&calls[0], false, "");
        gave(&calls[1], true, DENIED);
    }
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn git_commits_picks_and_rebases_in_the_worktree() {
    let project = agent("", json!({}));
    for (branch, file) in [("picked", "p"), ("onto", "o")] {
        project.sh(&format!("git checkout -qb {branch} main; touch {file}"));
        project.commit_all(branch);
    }
    project.sh("git checkout -q main; git pack-refs --all");
    let calls = [
        "touch f && git add f && git commit -m Draft && git commit --amend -m Mine",
        "git cherry-pick picked",
        "git rebase onto",
        "git revert --no-edit HEAD && git reset --hard HEAD~",
        "git status",
    ];
    let (ran, calls) = confined(&project, calls.map(shell).into());
    for call in &calls {
        assert!(call["is_error"] == false && !call.to_string().contains(DENIED), "{call:#}");
    }
    assert!(!calls[4].to_string().contains("currently"), "{:#}", calls[4]);
    let log = project.sh(&format!("git log --format=%s {}", ran.branch()));
    assert_eq!(log, "picked\nMine\nonto\nStart");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_can_stash_without_touching_the_users_stash() {
    let project = agent("", json!({}));
    let calls = json!([shell("echo edited > sub/mine; git stash; cat sub/mine; git stash pop -q")]);
    let (ran, calls) = confined(&project, calls);
    gave(&calls[0], false, "\nmine");
    assert_eq!(project.committed(&ran, "sub/mine"), "edited");
    assert_eq!(project.sh("git stash list"), "");
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn temporary_files_caches_and_the_status_file_can_be_written() {
    let project = agent("", json!({}));
    let calls = [
        r#"f=$(mktemp) && d=$(mktemp -d) && mv "$f" "$d/f" && mv "$d/f" moved && rmdir "$d""#,
        "mkdir ~/.cache/tool && echo x > /dev/null && echo x > /dev/stderr && cat <(echo x)",
        r#"echo '{"outcome": "success", "context_updates": {"score": 7}}' > "$ORCHESTRA_STATUS_FILE""#,
    ];
    let (ran, calls) = confined(&project, calls.map(shell).into());
    calls.iter().for_each(|call| gave(call, false, ""));
    ran.holds("score", 7);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn writable_opens_the_folders_that_it_names() {
    let project = agent("", json!({"sandbox": {"writable": ["sub", "~/my project/out"]}}));
    project.sh("mkdir out");
    let calls =
        ["sub/new", "out/new", "new"].map(|it| shell(&format!(r#"touch "$CHECKOUT/{it}""#)));
    let (_, calls) = confined(&project, calls.into());
    assert!(project.path("sub/new").exists() && project.path("out/new").exists());
    gave(&calls[2], true, DENIED);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn a_writable_folder_that_is_not_there_yet_is_made_or_named() {
    let project = agent("", json!({"sandbox": {"writable": ["~/.newtool"]}}));
    let calls = json!([shell("mkdir -p ~/.newtool/cache")]);
    let (ran, calls) = confined(&project, calls);
    let is_named = ran.stderr.lines().any(|it| it.contains("writable") && it.contains(".newtool"));
    assert!(calls[0]["is_error"] == false || is_named, "{:#}", calls[0]);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn network_false_blocks_tcp() {
    needs_landlock(4);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    for network in [false, true] {
        let project = agent("", json!({"sandbox": {"network": network}}));
        let calls = json!([shell(&format!("echo hello > /dev/tcp/127.0.0.1/{port}"))]);
        let (_, calls) = confined(&project, calls);
        gave(&calls[0], !network, if network { "" } else { DENIED });
        assert_eq!(listener.accept().is_ok(), network);
    }
}

#[test]
fn off_confines_nothing_and_warns_of_nothing() {
    let project = agent("", json!({"sandbox": {"mode": "off"}}));
    gave(&project.calling(json!([shell(r#"touch "$CHECKOUT/new""#)]))[0], false, "");
    assert!(project.path("new").exists());
    assert!(!without_landlock(&project).succeeds().stderr.contains("Landlock"));
}

/// The mode is explicit, because the test support turns the sandbox off where it is missing.
fn in_mode(project: Project, mode: &str) -> Project {
    project.with_user_config(json!({"sandbox": {"mode": mode}}))
}

#[test]
fn without_landlock_a_writing_agent_is_refused_before_anything_is_made() {
    for mode in ["auto", "required"] {
        let project = in_mode(agent("", json!({})), mode);
        without_landlock(&project).exits(2).says(NO_LANDLOCK).says("`sandbox.mode: off`");
        assert_eq!(project.sh("git status --porcelain; git branch --list 'orchestra/*'"), "");
    }
}

#[test]
fn without_landlock_a_pipeline_with_no_writing_agent_runs_and_its_tests_are_refused() {
    let suite = json!({"pipeline": "p.dot", "cases": [{"name": "it"}]}).to_string();
    let project = Project::of_commands(r#"a [script="touch ~/made"]; start -> a -> exit"#);
    let project = in_mode(project.file("p.test.yaml", suite), "auto");
    lacking_landlock(&project, "test").exits(2).says("`sandbox.mode: off`");
    assert!(!project.path("../made").exists());
    lacking_landlock(&project, "run p.dot --json").succeeds();
    assert!(project.path("../made").exists());
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn required_confines_where_there_is_landlock() {
    let project = agent("", json!({"sandbox": {"mode": "required"}}));
    let (_, calls) = confined(&project, json!([shell(r#"touch "$CHECKOUT/new""#)]));
    gave(&calls[0], true, DENIED);
}

#[test]
fn doctor_says_whether_this_kernel_can_block_tcp() {
    let project =
        in_mode(Project::empty(), "auto").configured(json!({"sandbox": {"network": false}}));
    let report = project.orchestra("doctor --offline").stdout;
    assert_eq!(report.contains(NO_LANDLOCK), landlock::version() < 2, "{report}");
    assert_eq!(
        report.contains("cannot block TCP"),
        (2..4).contains(&landlock::version()),
        "{report}"
    );
}
