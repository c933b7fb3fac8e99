//! Against a real Podman, with the images of `tests/live/container/prepare`.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fake_cli::Cli;
use crate::support::{Project, files_under, gave, repository, wait_until};

const SECRET: &str = "made-up-7d41c09e5b";

/// Gives the project the test's own Podman store, and these `sandbox` settings as the user's.
fn in_container(project: Project, sandbox: Value) -> Project {
    let folder = std::env::var("ORCHESTRA_LIVE_PODMAN").expect("run this with tests/live/run");
    let mut project = project
        .env("CONTAINERS_CONF", &format!("{folder}/containers.conf"))
        .env("CONTAINERS_STORAGE_CONF", &format!("{folder}/storage.conf"));
    if let Ok(runtime_folder) = std::env::var("XDG_RUNTIME_DIR") {
        project = project.env("XDG_RUNTIME_DIR", &runtime_folder);
    }
    project.file("../home/orchestra.yaml", json!({"sandbox": sandbox}).to_string())
}

fn minimal(project: Project) -> Project {
    in_container(project, json!({"image": "localhost/minimal"}))
}

fn with_tools(project: Project) -> Project {
    in_container(project, json!({"image": "localhost/tools"}))
}

fn containers(project: &Project) -> Vec<String> {
    project.sh("podman ps --all --quiet").lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_no_container(project: &Project) {
    assert_eq!(containers(project), [""; 0]);
    assert_eq!(project.sh("ls -A ../home/containers"), "");
}

fn shell(command: &str) -> Value {
    json!({"tool": "shell", "command": command})
}

#[test]
#[ignore = "needs Podman"]
fn fix_tests_is_killed_halfway_and_resumed_and_leaves_no_container() {
    for workspace in ["", "--workspace worktree"] {
        let project = with_tools(Project::empty());
        let source = repository().display();
        project.sh(&format!(
            "cp '{source}'/examples/broken/* '{source}/pipelines/fix-tests.script.yaml' ."
        ));
        // The second run of the tests, which follows the first fix, hangs.
        let tests = r#"test -e /bin/busybox -a ! -e /usr || exit 127
            echo >> "$ORCHESTRA_RUN_DIR/.runs"
            [ "$(wc -l < "$ORCHESTRA_RUN_DIR/.runs")" != 2 ] || sleep 600
            bash test.sh"#;
        let project = project.file("check", format!("#!/bin/sh\n{tests}"));
        project.sh("chmod +x check");
        let project = project.in_git();
        let running = project.spawn(&format!(
            "run fix-tests tests=./check --script fix-tests.script.yaml {workspace}"
        ));
        wait_until("the second run of the tests", || {
            project.sh("cat ../home/runs/*/.runs | wc -l") == "2"
        });
        assert_eq!(containers(&project).len(), 1);
        running.end_with(Signal::KILL);
        wait_until("the watchdog", || containers(&project).is_empty());

        let ran = project.resume();
        ran.succeeds().walks("start before plan fix test fix test review done");
        let fixed = match workspace {
            "" => project.read("stats.sh"),
            _ => project.committed(&ran, "stats.sh"),
        };
        assert!(fixed.contains("total + number") && fixed.contains("best=$1"), "{fixed}");
        assert_no_container(&project);
    }
}

#[test]
#[ignore = "needs Podman"]
fn a_container_that_outlives_its_watchdog_is_removed_by_the_next_command() {
    for command in ["resume last", "cancel last", "cleanup"] {
        let dot = r#"a [script="[ -e began ] || { touch began; sleep 600; }"]; start -> a -> exit"#;
        let project = minimal(Project::of_commands(dot));
        let running = project.spawn("run p.dot");
        wait_until("the step", || project.path("began").exists());
        // As in a power cut, the watchdog dies first. It is the shell among Orchestra's children.
        project.sh(&format!(
            "for id in $(cat /proc/{}/task/*/children); do ! grep -qs watchdog /proc/$id/cmdline || kill -9 $id; done",
            running.process().0
        ));
        running.end_with(Signal::KILL);
        assert_eq!(containers(&project).len(), 1);
        project.orchestra(command).exits(0);
        assert_no_container(&project);
    }
}

#[test]
#[ignore = "needs Podman"]
fn it_sees_only_its_tree_and_can_commit_there() {
    let project = Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit")
        .file("../.ssh/id", "key")
        .file("../notes", "private")
        .file("../.gitconfig", "[user]\nname = Ada \\\"A\\\" L\nemail = ada@example.com\n");
    let project = with_tools(project).in_git().file("untracked", "mine");
    let checkout = project.path("").display().to_string();
    let calls = project.calling(json!([
        shell(&format!("cat ~/.ssh/id ~/notes '{checkout}p.dot' ~/home/store.db")),
        shell("touch ~/outside && mkdir -p ~/.cache/tool && chmod a-w ~/.cache"),
        shell("echo new > made && git add made && git commit -qm Mine && git log --format=%s"),
    ]));
    let output = calls[0]["output"].as_str().unwrap();
    assert_eq!(output.matches("No such file").count(), 4, "{output}");
    gave(&calls[0], true, "`sandbox.readable`");
    gave(&calls[1], false, "");
    gave(&calls[2], false, "Mine\nStart");
    assert!(!project.path("../outside").exists());
    assert_eq!(
        project.sh("git log --branches --grep Mine --format='%an %ae'"),
        "Ada \"A\" L ada@example.com"
    );
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn in_the_users_folder_it_cannot_change_what_git_runs_or_write_through_the_runs_folder() {
    let dot = "a [prompt=Go]; b [shape=parallelogram, script=true]; start -> a -> b -> exit";
    let project = with_tools(Project::with(dot)).file("../mine/command.sh", "mine").in_git();
    let config = project.read(".git/config");
    let calls = project.calling(json!([
        shell("echo x > .git/hooks/pre-commit || echo x >> .git/config || mv .git aside"),
        shell("echo new > made && git add made && git -c user.name=A -c user.email=a@b commit -qm Mine"),
        shell(r#"ln -s ~/mine "$ORCHESTRA_RUN_DIR/b"; ln -s ~/mine/command.sh "$ORCHESTRA_RUN_DIR/.checkpoint.json""#),
    ]));
    gave(&calls[0], true, "Read-only file system");
    gave(&calls[1], false, "");
    assert!(
        project.read(".git/config") == config && project.sh("git log -1 --format=%s") == "Mine"
    );
    assert_eq!(project.sh("cd ../mine; ls; cat command.sh"), "command.sh\nmine");
    let owner = |name| project.path(name).metadata().unwrap().uid();
    assert_eq!(owner("made"), owner("p.dot"));
}

#[test]
#[ignore = "needs Podman"]
fn it_gets_plain_and_passed_variables_and_none_on_a_command_line() {
    let dot = r#"a [script="sh show"]; start -> a -> exit"#;
    let show = r#"printf '%s|' "$PLAIN" "$OTHER_TOKEN" "$JAVA_HOME" "$PATH" "$FLAVOUR" > seen
        printf %s "$MY_TOKEN" > passed"#;
    // This stand-in records the arguments of every call of Podman.
    let spy = "#!/bin/sh\necho \"$@\" >> ~/arguments\nPATH=${PATH#*:} exec podman \"$@\"";
    let project = minimal(Project::of_commands(dot))
        .file("show", show)
        .file("../bin/podman", spy)
        .file("orchestra.yaml", "pass_env: [MY_TOKEN]")
        .env("PLAIN", "it's\n$(two) \u{10}\u{11}lines")
        .env("not.a.name", "x")
        .env("MY_TOKEN", SECRET)
        .env("OTHER_TOKEN", "made-up-other-5521")
        .env("JAVA_HOME", "/usr")
        .env("FLAVOUR", "host");
    project
        .bash(
            "chmod +x ../bin/podman; PATH=~/bin:$PATH orchestra run p.dot --config orchestra.yaml",
        )
        .exits(0);
    assert_eq!(project.read("seen"), "it's\n$(two) \u{10}\u{11}lines|||/bin|image|");
    assert_eq!(project.read("passed"), SECRET);
    let arguments = project.read("../arguments");
    assert!(arguments.contains("exec") && !arguments.contains(SECRET), "{arguments}");
}

#[test]
#[ignore = "needs Podman"]
fn a_server_that_logs_serves_the_next_step_even_with_no_network() {
    let dot = r#"a [script="echo served > page; httpd -f -vv -p 127.0.0.1:8080 & sleep 1"]
        b [script="sleep 1; for n in 1 2; do wget -qO- http://127.0.0.1:8080/page; done; grep -c : /proc/net/dev"]
        start -> a -> b -> exit"#;
    let settings = json!({"image": "localhost/minimal", "network": false});
    let project = in_container(Project::of_commands(dot), settings);
    project.run().succeeds().holds("tool.output", "served\nserved\n1");
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn a_timeout_ends_the_commands_processes_and_no_others() {
    for image in [minimal, with_tools] {
        let dot = r#"a [script="sleep 500 &"]
            b [script="trap '' TERM; setsid sleep 601 & (env -i sleep 602 &); echo begun; sleep 603", timeout="3s"]
            c [script="ps -o args | grep '^sleep'"]
            start -> a -> b -> exit; b -> c [condition="outcome=fail"]; c -> exit"#;
        let project = image(Project::of_commands(dot));
        let ran = project.run();
        ran.succeeds().walks("start a b c exit").holds("tool.output", "sleep 500");
        assert_eq!(ran.file("b/stdout.log"), "begun\n");
    }
}

#[test]
#[ignore = "needs Podman"]
fn ctrl_c_lets_the_command_end_and_removes_the_container() {
    let dot = r#"a [script="trap 'touch ended; exit' TERM; touch began; sleep 600 & wait"]; start -> a -> exit"#;
    let project = minimal(Project::of_commands(dot));
    let running = project.spawn("run p.dot --json");
    wait_until("the step", || project.path("began").exists());
    running.end_with(Signal::INT).has_status("cancelled");
    assert!(project.path("ended").exists());
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn with_only_sh_a_pipe_hides_no_failure_and_a_status_file_counts() {
    let run = |script: &str| {
        let dot = format!("a [script={}]; start -> a -> exit", json!(script));
        minimal(Project::of_commands(&dot)).run()
    };
    run("(exit 125) | tail -n 1").fails_at("a", "exit_code").holds("tool.exit_code", 125);
    run(r#"echo '{"outcome": "fail"}' > "$ORCHESTRA_STATUS_FILE""#).fails_at("a", "reported");
    run("echo one > /dev/stderr; echo two > /dev/stderr")
        .succeeds()
        .holds("tool.stderr", "one\ntwo");
    run("cargo test").fails_at("a", "exit_code").says("`sandbox.image`");
}

#[test]
#[ignore = "needs Podman"]
fn a_container_that_dies_is_an_error_and_not_a_failed_command() {
    let dot = r#"a [script=true]; lose [sandbox=off, script="podman rm --force $(podman ps --quiet)"]
        b [script=true]; c [script="echo again"]
        start -> a -> lose -> b -> exit; b -> c [condition="failure_kind=system"]; c -> exit"#;
    let project = minimal(Project::of_commands(dot));
    project.run().succeeds().walks("start a lose b c exit").holds("tool.output", "again");
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn each_parallel_branch_has_a_container_of_its_own() {
    let dot = r#"workspace=worktree; workspace.setup="hostname > /tmp/set-up"
        fan [shape=component]; join [shape=tripleoctagon]; a [prompt=A]; b [prompt=B]
        start -> fan -> {a b} -> join -> exit"#;
    let project = with_tools(Project::with(dot)).in_git();
    let does = |name: &str| {
        let command = format!(
            "(cat /tmp/set-up; ls .. | wc -l; git status --short) > /tmp/seen; cp /tmp/seen {name}"
        );
        json!({"calls": [shell(&command)], "reply": "Done."})
    };
    let ran = project.run_scripted(json!({"a": does("a"), "b": does("b")}));
    let [a, b] = ["a", "b"].map(|name| project.committed(ran.succeeds(), name));
    assert!(a != b && a.lines().nth(1) == Some("1") && b.lines().nth(1) == Some("1"), "{a}\n{b}");
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn git_hooks_run_in_it_and_configured_paths_are_shared() {
    let dot = r#"workspace=worktree; a [shape=parallelogram, script="cat ~/data/in > made; touch ~/out/x; ! touch ~/data/x"]
        save [type=commit, message=Work]; start -> a -> save -> exit"#;
    let settings = json!({"image": "localhost/tools", "readable": ["~/data"], "writable": ["~/out", "~/a,\"b:"]});
    let project = in_container(Project::with(dot), settings).file("../data/in", "shared").in_git();
    project.write(".git/hooks/pre-commit", "#!/bin/sh\necho $FLAVOUR > ~/out/hook\n");
    project.sh("chmod +x .git/hooks/pre-commit");
    assert_eq!(project.committed(project.run().succeeds(), "made"), "shared");
    assert!(project.path("../out/x").exists() && project.read("../out/hook") == "image\n");
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn a_cli_agent_has_its_login_and_nothing_else_of_its_state_folder() {
    let script = format!(
        "#!/bin/sh\ncat > prompt; cd ~/.claude; ls -A > \"$OLDPWD/seen\"\n\
         echo renewed > .credentials.json; (echo hook > settings.json); touch session\n{}",
        Cli::Claude.answers_only("Done.", 1)
    );
    let project = minimal(Project::agent("auto_status=true, cli_agent=claude"))
        .file("agent", script)
        .file("../.claude/.credentials.json", "login")
        .file("../.claude/settings.json", "{}")
        .file("../.claude/projects/other", "a transcript");
    project.run().fails_at("a", "missing_agent").says("sandbox.image");

    project.write("orchestra.yaml", "cli_agents: {claude: {command: ./agent}}");
    project.sh("chmod +x agent");
    project.run().succeeds().holds("last_response", "Done.");
    assert!(project.read("prompt").starts_with("Go"));
    assert_eq!(project.read("seen"), ".credentials.json\nsettings.json\n");
    assert_eq!(project.sh("cd ../.claude; cat .credentials.json settings.json"), "renewed\n{}");
    assert_eq!(files_under(&project.path("../.claude")).len(), 3);
}

#[test]
#[ignore = "needs Podman"]
fn a_cli_agent_edits_a_masked_dotenv_file_and_a_command_has_the_real_one() {
    let dot = r#"a [prompt=Go, auto_status=true, cli_agent=mine]
        b [prompt=Go, auto_status=true, cli_agent=mine]
        c [shape=parallelogram, script="cp .env copied"]; start -> a -> b -> c -> exit"#;
    let script = "cat .env >> seen; echo PORT=1 >> .env; echo Done.";
    let project = minimal(Project::with(dot))
        .file(".env", format!("SHOP_TOKEN={SECRET}\n"))
        .configured(json!({"cli_agents": {"mine": {"command": "sh", "args": ["-c", script]}}}));
    project.run().succeeds();
    assert_eq!(project.read("seen"), "SHOP_TOKEN=[redacted]\n".repeat(2) + "PORT=1\n");
    assert_eq!(project.read("copied"), format!("SHOP_TOKEN={SECRET}\nPORT=1\nPORT=1\n"));
    assert_no_container(&project);
}

#[test]
#[ignore = "needs Podman"]
fn doctor_and_pipeline_tests_use_the_image() {
    let project =
        minimal(Project::of_commands(r#"a [script="echo $FLAVOUR"]; start -> a -> exit"#));
    project.orchestra("doctor --offline").prints("podman runs commands in `localhost/minimal`");
    let case = json!({"name": "in the image", "expect": {"context": {"tool.output": "image"}}});
    project.write("p.test.yaml", json!({"pipeline": "p.dot", "cases": [case]}).to_string());
    project.write("orchestra.yaml", "sandbox: {image: localhost/minimal}");
    project.orchestra("test p.test.yaml").exits(0);
    assert_eq!(containers(&project), [""; 0]);
}
