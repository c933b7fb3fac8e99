//! A new run from a turn of another.

use std::fs;

use serde_json::json;

use crate::support::fake_cli::ADAPTED;
use crate::support::provider::{APIS, Api, Provider};
use crate::support::together::commands;
use crate::support::{Project, Ran, wait_until};

/// The agent adds a line to `notes` in each of six turns, or stops when it is told "ENOUGH".
fn six_turns(api: Api) -> (Project, Provider, Ran) {
    let provider = Provider::responding(move |_, request| match request.results().len() + 1 {
        turn @ ..=6 if !request.holds("ENOUGH") => {
            api.runs(&format!("echo {turn} >> notes; touch file{turn}; echo RESULT_{turn}"))
        }
        _ => api.says("Done."),
    });
    let project = Project::with("workspace=worktree; a [prompt=THE_TASK]; start -> a -> exit");
    let project = project.configured(provider.config(api)).in_git();
    let first = project.run();
    first.succeeds();
    (project, provider, first)
}

fn in_worktree(statements: &str) -> Project {
    commands(&format!("workspace=worktree; {statements}")).in_git()
}

/// Each step adds its name to `log`, and to `~/ran`, which no fork restores.
fn three_steps() -> Project {
    let step = |name| format!(r#"{name} [script="printf {name} | tee -a log ~/ran"];"#);
    in_worktree(&(["a", "b", "c"].map(step).concat() + "start -> a -> b -> c -> exit"))
}

fn fork(project: &Project, from: &Ran, arguments: &str) -> Ran {
    project.orchestra(&format!("fork {} --json {arguments}", from.id()))
}

fn edit(project: &Project, from: &str, to: &str) {
    project.write("../edited.dot", project.read("p.dot").replace(from, to));
}

#[test]
fn a_fork_at_turn_three_of_six_has_that_turns_files_and_sends_its_messages() {
    for api in APIS {
        let (project, provider, first) = six_turns(api);
        let number = project.turns("agent_turn")[2]["turn"].to_string();
        for at in [&number, "a:3"] {
            let before = provider.requests().len();
            let forked = fork(&project, &first, &format!("--at {at}"));
            forked.succeeds().walks("start a exit");
            let requests = provider.paired_requests();
            for part in ["messages", "input", "system", "instructions", "tools"] {
                assert_eq!(requests[before].body[part], requests[3].body[part]);
            }
            assert_eq!(requests.len() - before, 4);
            assert_eq!(project.committed(&forked, "notes"), "1\n2\n3\n4\n5\n6");
        }
        let stopped = fork(&project, &first, "--at a:3 --message ENOUGH");
        assert_eq!(project.committed(stopped.succeeds(), "notes"), "1\n2\n3");
        let has = |name| stopped.worktree().join(name).exists();
        assert!(has("file3") && !has("file4"));
        let last = provider.paired_requests().pop().unwrap();
        assert_eq!((last.results().len(), last.count("ENOUGH"), last.count("THE_TASK")), (3, 1, 1));
    }
}

#[test]
fn a_failure_that_an_agent_has_written_down_holds_in_a_fork() {
    let api = Api::Anthropic;
    let provider = Provider::responding(move |_, request| match request.results().len() {
        0 => api.runs(r#"echo '{"outcome": "fail"}' > "$ORCHESTRA_STATUS_FILE""#),
        _ => api.says_only("Done."),
    });
    let project = Project::agent("").configured(provider.config(api));
    let first = project.run();
    fork(&project, first.has_status("failed"), "--at a:1").has_status("failed");
    assert_eq!(provider.requests().len(), 3);
}

#[test]
fn an_agent_that_has_seen_the_first_worktrees_path_learns_the_new_one() {
    let api = Api::Anthropic;
    let provider = Provider::answering([api.runs("pwd"), api.says("Done.")]);
    let project = Project::agent("").configured(provider.config(api)).in_git();
    let first = project.orchestra("run p.dot --json --workspace worktree");
    let forked = fork(&project, first.succeeds(), "--at a:1");
    assert!(provider.requests()[2].holds(forked.worktree().to_str().unwrap()));
}

#[test]
fn a_fork_may_take_another_model_or_backend() {
    let (project, provider, first) = six_turns(Api::Anthropic);
    fork(&project, &first, "--at a:5 --model smart").succeeds();
    let requests = provider.paired_requests();
    assert!(requests[5].body["model"] == "mid" && requests[7].body["model"] == "big");
    assert_eq!(requests[7].results(), requests[5].results());

    edit(&project, "THE_TASK", "ENOUGH");
    let direct = fork(&project, &first, "--at a --backend direct --pipeline ../edited.dot");
    assert!(!direct.succeeds().worktree().join("notes").exists());
    let last = provider.requests().pop().unwrap();
    assert!(last.tools().is_empty() && last.results().is_empty());
}

#[test]
fn an_edited_prompt_is_sent_from_the_node_and_not_from_the_middle_of_it() {
    let (project, provider, first) = six_turns(Api::Anthropic);
    edit(&project, "THE_TASK", "ENOUGH");
    fork(&project, &first, "--at a --pipeline ../edited.dot").succeeds();
    assert!(provider.requests()[7].holds("ENOUGH") && !provider.requests()[7].holds("THE_TASK"));
    let midway = fork(&project, &first, "--at a:6 --pipeline ../edited.dot");
    midway.succeeds().says("`a` continues with the prompt that it had").says("fork with `--at a`");
    assert!(provider.requests()[8].holds("THE_TASK"));
}

#[test]
fn a_fork_at_a_node_runs_it_again_and_leaves_the_first_run_as_it_was() {
    let project = three_steps();
    let first = project.run();
    let (id, tree) = (first.id(), first.worktree());
    let traces = format!(
        "orchestra log {id} --json; orchestra show {id} --json; git for-each-ref | grep {id}
        find '{}' '{}' -type f -exec cksum {{}} +; git status --porcelain --branch",
        tree.display(),
        first.folder().display()
    );
    let before = project.sh(&traces);
    let forked = fork(&project, &first, "--at b");
    forked.succeeds().walks("start a b c exit").holds("workspace.branch", forked.branch());
    assert!(forked.worktree() != tree && forked.branch() != first.branch());
    assert_eq!(forked.json["forked_from"]["run"], id);
    assert_eq!(project.committed(&forked, "log"), "abc");
    assert_eq!((project.read("../ran"), project.sh(&traces)), ("abcbc".into(), before));

    let again = fork(&project, &forked, "--at c");
    assert_eq!(again.succeeds().json["forked_from"]["run"], forked.id());
    let earlier = fork(&project, &again, "--at a");
    assert_eq!(project.committed(earlier.succeeds(), "log"), "abc");
    assert_eq!(project.read("../ran"), "abcbccabc");
}

#[test]
fn a_fork_from_any_turn_comes_to_the_same_files() {
    let project = in_worktree(
        r#"a [shape=box, prompt=Go]; b [script="printf b >> log"]; start -> a -> b -> exit"#,
    );
    let shell = |text| json!({"tool": "shell", "command": format!("printf {text} >> log")});
    let first = project.run_scripted(json!({"a": {"calls": [shell(1), shell(2)], "reply": "Ok"}}));
    for turn in 1..project.turns("run_stopped")[0]["turn"].as_u64().unwrap() {
        let forked = fork(&project, &first, &format!("--at {turn}"));
        assert_eq!(project.committed(forked.succeeds(), "log"), "12b", "{}", forked.stderr);
    }
}

#[test]
fn a_fork_copies_no_history() {
    let project = in_worktree(
        r#"max_node_visits=0; a [script="head -c 9000 /dev/urandom | base64"]; b
        start -> a; a -> a [condition="nodes.a.visits<40"]; a -> b -> exit"#,
    );
    let first = project.run();
    let size = || fs::metadata(project.home().join("store.db")).unwrap().len();
    let before = size();
    fork(&project, first.succeeds(), "--at b").succeeds().holds("nodes.a.visits", 40);
    assert!(before > 300_000 && size() - before < before / 10, "{before} to {}", size());
}

#[test]
fn commits_and_what_was_staged_are_restored() {
    let project = in_worktree(
        r#"a [script="echo 1 > f; git add f; git commit -qm One; echo 2 > f; git add f; echo 3 > f; touch new; rm hang"]
        look [script="git rev-parse HEAD; git status --porcelain; git show :f; cat f"]
        z [script="git commit -qam Later"]; start -> a -> look -> z -> exit"#,
    );
    let first = project.run();
    let seen = first.succeeds().json["context"]["tools.look.output"].as_str().unwrap();
    assert!(seen.ends_with("MM f\n D hang\n?? new\n2\n3"), "{seen}");
    fork(&project, &first, "--at look").succeeds().holds("tools.look.output", seen);
}

#[test]
fn new_inputs_and_answers_hold_from_the_fork_on() {
    let project = in_worktree(
        r#"a [script="echo {{ who }} >> log"]; ask [shape=hexagon]; keep; redo [script="echo {{ who }} >> log"]
        start -> a -> ask; ask -> keep [label=Keep]; ask -> redo [label=Redo]; {keep redo} -> exit"#,
    );
    let first = project.orchestra("run p.dot --json who=cat --answer ask=keep");
    fork(&project, &first, "--at ask").succeeds().walks("start a ask keep exit");
    let forked = fork(&project, &first, "--at ask --answer ask=redo who=dog");
    forked.succeeds().walks("start a ask redo exit");
    assert_eq!(project.committed(&forked, "log"), "cat\ndog");
    fork(&project, &forked, "--at ask --answer ask=keep").walks("start a ask keep exit");
}

#[test]
fn edited_edges_are_followed_and_the_node_that_the_run_is_at_must_stay() {
    let project = three_steps();
    let first = project.run();
    edit(&project, "b -> c", r#"b -> d; d [script="printf d >> log"]; d -> c"#);
    let forked = fork(&project, &first, "--at b --pipeline ../edited.dot");
    forked.succeeds().walks("start a b d c exit");
    fs::remove_file(project.path("../edited.dot")).unwrap();
    assert_eq!(project.committed(fork(&project, &forked, "--at d").succeeds(), "log"), "abdc");

    project.write("../edited.dot", Project::of_commands("c; start -> c -> exit").read("p.dot"));
    let refused = fork(&project, &first, "--at b --pipeline ../edited.dot");
    refused.exits(2).says("the run is at `b`").says("has no such node");
    assert_eq!(project.sh("git branch --list 'orchestra/*' | wc -l"), "3");
}

#[test]
fn a_fork_among_branches_keeps_each_ones_edits_and_repeats_none() {
    let project = in_worktree(
        r#"fan [shape=component, isolate=true, max_parallel=1]; join [shape=tripleoctagon]
        x [script="printf x | tee -a x ~/ran"]; y [script="printf y | tee -a y ~/ran"]
        z [script="printf {{ mark }} | tee -a y ~/ran"]; start -> fan -> {x y}; y -> z; {x z} -> join -> exit"#,
    );
    let first = project.orchestra("run p.dot --json mark=1");
    let forked = fork(&project, first.succeeds(), "--at z mark=2");
    forked.succeeds().walks("start fan x y z join exit");
    assert_eq!(["x", "y"].map(|file| project.committed(&forked, file)), ["x", "y2"]);
    assert_eq!(project.read("../ran"), "xy12");
}

#[test]
fn a_fork_in_a_child_goes_on_there_and_then_in_its_parent() {
    let project = three_steps();
    project.write("child.dot", project.read("p.dot"));
    let parent = r#"workspace=worktree; sub [shape=house, pipeline="child.dot"]
        z [script="printf z >> log"]; start -> sub -> z -> exit"#;
    project.write("p.dot", Project::of_commands(parent).read("p.dot"));
    let forked = fork(&project, project.run().succeeds(), "--at sub/b");
    assert_eq!(project.committed(forked.succeeds(), "log"), "abcz");
    assert_eq!(project.read("../ran"), "abcbc");
}

#[test]
fn a_live_run_is_forked_undisturbed_and_a_failed_fork_is_resumed() {
    let project = in_worktree(
        r#"a [script="printf a >> log"]; check [script="test -e ~/mended"]
        b [script="if mkdir ~/first; then printf 1 >> log; touch ~/busy; bash await ~/go; else printf 2 >> log; fi"]
        start -> a -> b -> check -> exit"#,
    );
    let running = project.spawn("run p.dot --json");
    wait_until("the step", || project.path("../busy").exists());
    let forked = project.orchestra("fork last --at b --json");
    forked.exits(1).has_status("failed");
    project.sh("touch ~/go ~/mended");
    assert_eq!(project.committed(running.finish().succeeds(), "log"), "a1");
    let resumed = project.orchestra(&format!("resume {} --json", forked.id()));
    assert_eq!(resumed.succeeds().worktree(), forked.worktree());
    assert_eq!(project.committed(&resumed, "log"), "a2");
}

#[test]
fn a_fork_of_a_run_without_a_worktree_says_that_its_files_are_not_restored() {
    let project = three_steps();
    let first = project.orchestra("run p.dot --json --workspace here");
    let notice = "the run had no worktree, so its files and commits are not restored: the fork";
    let here = project.path("").canonicalize().unwrap();
    let forked = fork(&project, &first, "--at c");
    forked.succeeds().says(&format!("{notice} works in {} as it is now", here.display()));
    assert_eq!(project.read("log"), "abcc");
    let forked = fork(&project, &first, "--at c --workspace worktree");
    forked.succeeds().says(&format!("{notice}'s worktree starts from your last commit"));
    assert_eq!(project.committed(&forked, "log"), "c");
}

#[test]
fn what_no_snapshot_holds_is_restored_or_named() {
    let cases = [
        ("echo built > .gitignore; touch built", "built", "ignore"),
        ("touch $ORCHESTRA_RUN_DIR/plan", "$ORCHESTRA_RUN_DIR/plan", "ORCHESTRA_RUN_DIR"),
    ];
    let silent = cases.iter().filter(|(make, file, words)| {
        let project = in_worktree(&format!(
            r#"a [script="{make}"]; b [script="test -e {file}"]; start -> a -> b -> exit"#
        ));
        let forked = fork(&project, project.run().succeeds(), "--at b");
        let is_notice = |line: &str| line.contains("not restored") && line.contains(words);
        forked.code != Some(0) && !forked.stderr.lines().any(is_notice)
    });
    assert_eq!(silent.map(|it| it.1).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_path_in_the_context_never_leads_a_fork_into_the_first_runs_worktree() {
    let project = in_worktree(
        r#"a [script=pwd]; b [script="printf b >> {{ tool.output }}/log"]; start -> a -> b -> exit"#,
    );
    let first = project.run();
    let forked = fork(&project, first.succeeds(), "--at b");
    let logs = [&first, &forked].map(|it| fs::read_to_string(it.worktree().join("log")));
    assert_eq!(logs.map(Result::unwrap_or_default), ["b", "b"]);
}

#[test]
fn a_message_that_no_agent_hears_is_not_dropped_in_silence() {
    let project = three_steps();
    fork(&project, &project.run(), "--at b --message Hello").says("no agent has read 1 message");
}

#[test]
fn a_cli_agents_session_is_never_resumed_and_the_fork_says_so() {
    for cli in ADAPTED {
        let dot =
            "default_fidelity=full; a [prompt=First]; b [prompt=Second]; start -> a -> b -> exit";
        let project = Project::with(dot).faking(cli, &[cli.answers("ONE", 1)]).in_git();
        let first = project.orchestra("run p.dot --json --workspace worktree");
        assert!(project.arguments(1).contains("resume s1"), "{}", first.stderr);
        let (name, begun) = (cli.name(), project.turns("turn_begun"));
        fork(&project, &first, "--at b").succeeds().says(&format!(
            "the sessions of {name} are not restored: a step that continues one gets a transcript of its prompts and replies"
        ));
        assert!(["First", "ONE", "Second"].iter().all(|it| project.inputs()[2].contains(it)));

        let inside = begun.iter().rfind(|turn| turn["node"] == "a").unwrap();
        fork(&project, &first, &format!("--at {}", inside["turn"])).succeeds().says(&format!(
            "`a` was in the middle of a run of {name}, whose inner turns are not restored: it gets its prompt again, in a new session"
        ));
        assert_eq!(project.inputs()[3].matches("First").count(), 1);
        assert!(
            !project.arguments(2).contains("resume") && !project.arguments(3).contains("resume")
        );
    }
}

#[test]
fn a_turn_that_is_not_there_is_refused_and_nothing_is_made() {
    let project = in_worktree("build; start -> build -> exit");
    let first = project.run();
    let end = project.turns("run_stopped")[0]["turn"].to_string();
    for (at, words) in [
        ("0", &*format!("turns are 1 to {end}")),
        ("999", "turns are 1 to"),
        ("biuld", "did you mean `build`"),
        ("build:2", "`build` had no agent turn 2"),
        (&end, "nothing to do"),
        ("build --workspace here", "starts in a new worktree"),
    ] {
        fork(&project, &first, &format!("--at {at}")).exits(2).says(words);
    }
    assert_eq!(project.sh("ls ../home/runs"), first.id());
    assert_eq!(project.sh("ls ../home/worktrees"), first.id());
}
