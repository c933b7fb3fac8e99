//! The `pull_request` node, against stand-ins for GitHub and GitLab.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::forge::{Fault, Forge, KINDS, Kind, Pull, TOKEN};
use crate::support::{Project, Ran, files_under, wait_until};

const PLAIN: &str = "start -> edit -> pr -> exit";
const TWICE: &str = "again [type=pull_request]; start -> edit -> pr -> between -> again -> exit";
const AS_USER: &str = "git -c user.name=User -c user.email=user@localhost";

fn without_a_token(kind: Kind, statements: &str, config: Value) -> (Project, Forge) {
    let project = Project::with(&format!(
        r#"workspace=worktree; goal="Add a file"; pr [type=pull_request]
        edit [shape=parallelogram, script="echo new > new.txt"]; {statements}"#
    ));
    Forge::hosting(project, kind, config)
}

fn on(kind: Kind, statements: &str) -> (Project, Forge) {
    let (project, forge) = without_a_token(kind, statements, json!({}));
    (project.env(kind.variable(), TOKEN), forge)
}

fn twice_with(kind: Kind, between: &str) -> (Project, Forge) {
    on(kind, &format!("between [shape=parallelogram, script=\"{between}\"]; {TWICE}"))
}

fn pushed(project: &Project, ran: &Ran) -> String {
    project.sh(&format!("git -C ../remote.git log --format=%s main..{}", ran.branch()))
}

fn remote_branches(project: &Project) -> String {
    project.sh("git -C ../remote.git for-each-ref --format='%(refname:short)'")
}

#[test]
fn a_pull_request_has_its_title_body_base_and_draft() {
    for kind in KINDS {
        let (project, forge) = on(
            kind,
            &format!(
                r#"edit [set.what="the café"]; {PLAIN}
            pr [title="Fix {{{{ what }}}}", body="For \"{{{{ what }}}}\".\n\n- one", base=release, draft=true]"#
            ),
        );
        project.sh("git push -q origin main:release");
        let (ran, pull) = (project.run(), forge.only_pull());
        ran.succeeds().holds("pr.url", &*pull.url).holds("pr.number", 1);
        assert_eq!(pull.title.trim_start_matches("Draft: "), "Fix the café");
        assert_eq!(pull.body, "For \"the café\".\n\n- one");
        assert_eq!((&*pull.head, &*pull.base, pull.is_draft), (ran.branch(), "release", true));
        assert_eq!(pushed(&project, &ran), "Fix the café");
        assert_eq!(remote_branches(&project), format!("main\n{}\nrelease", ran.branch()));
    }
}

#[test]
fn the_end_of_the_run_shows_the_address() {
    let (project, forge) = on(Kind::Github, PLAIN);
    let ran = project.orchestra("run p.dot");
    let shown = format!("{}{}", ran.exits(0).stdout, ran.stderr);
    assert!(shown.contains(&forge.only_pull().url), "{shown}");
}

#[test]
fn the_base_is_the_branch_that_the_run_began_on_if_the_remote_has_it() {
    for (push, base) in [("git push -q origin topic", "topic"), ("true", "main")] {
        let (project, forge) = on(Kind::Github, PLAIN);
        project.sh(&format!("git switch -qc topic && {push}"));
        project.run().succeeds();
        let pull = forge.only_pull();
        assert_eq!((&*pull.base, &*pull.title, pull.is_draft), (base, "Add a file", false));
    }
}

#[test]
fn a_long_title_is_cut_and_a_body_gives_gitlab_no_orders() {
    let title = "é".repeat(300);
    let statements =
        format!(r#"pr [title="{title}", body="/merge\n/usr/bin", draft=true]; {PLAIN}"#);
    let (project, forge) = on(Kind::Gitlab, &statements);
    project.run().succeeds();
    assert_eq!(forge.only_pull().body, "\\/merge\n/usr/bin");
}

#[test]
fn a_repeat_pushes_what_is_new_and_finds_the_same_pull_request() {
    for kind in KINDS {
        let (project, forge) = twice_with(kind, "echo more > more.txt");
        let ran = project.run();
        ran.succeeds().holds("pr.url", forge.only_pull().url);
        assert_eq!((forge.count("POST"), pushed(&project, &ran).lines().count()), (1, 2));
    }
}

#[test]
fn a_squash_replaces_what_the_run_had_pushed() {
    let squash = "git reset -q --soft main && git commit -qm Squashed";
    let (project, forge) = twice_with(Kind::Github, squash);
    let ran = project.run();
    ran.succeeds().holds("pr.url", forge.only_pull().url);
    assert_eq!(pushed(&project, &ran), "Squashed");
}

#[test]
fn a_lost_reply_a_race_or_a_passing_fault_ends_in_one_pull_request() {
    use Fault::{LostReply, Race, Status};
    for (kind, status) in KINDS.into_iter().zip([502, 429]) {
        for (fault, posts) in [(LostReply, 1), (Race, 1), (Status(status), 2)] {
            let (project, forge) = on(kind, PLAIN);
            forge.suffers(&[fault]);
            project.run().succeeds().holds("pr.url", forge.only_pull().url);
            assert_eq!(forge.count("POST"), posts, "{kind:?} {fault:?}");
        }
    }
}

fn killed_once_it_is_open(kind: Kind) -> (Project, Forge) {
    let (project, forge) = on(kind, PLAIN);
    forge.suffers(&[Fault::Silence]);
    let running = project.spawn("run p.dot");
    wait_until("the pull request", || !forge.pulls().is_empty());
    running.end_with(Signal::KILL);
    (project, forge)
}

#[test]
fn after_a_kill_resume_finds_its_own_pull_request_among_others() {
    for kind in KINDS {
        let (project, forge) = killed_once_it_is_open(kind);
        let own = forge.only_pull();
        let other = Pull { url: "another".into(), ..own.clone() };
        forge.edit(|pulls| {
            pulls.extend((0..40).map(|at| Pull { head: format!("b{at}"), ..other.clone() }));
            pulls.push(Pull { base: "release".into(), ..other.clone() });
            pulls.push(Pull { is_from_a_fork: true, ..other });
        });
        let ran = project.resume();
        ran.succeeds().holds("pr.url", own.url);
        assert_eq!((forge.count("POST"), &*pushed(&project, &ran)), (1, "Add a file"));
    }
}

#[test]
fn a_pull_request_that_was_merged_before_the_resume_is_not_opened_again() {
    for kind in KINDS {
        let (project, forge) = killed_once_it_is_open(kind);
        let own = forge.only_pull();
        project.sh(&format!(
            "git clone -q ../remote.git ../theirs && cd ../theirs &&
            {AS_USER} merge -q --no-ff -m Merge origin/{} && git push -q",
            own.head
        ));
        forge.edit(|pulls| pulls[0].is_closed = true);
        project.resume().succeeds().holds("pr.url", own.url);
        assert_eq!(forge.pulls().len(), 1);
    }
}

#[test]
fn a_missing_token_is_warned_of_at_the_start_and_a_wrong_one_is_named() {
    for kind in KINDS {
        let (project, forge) = without_a_token(kind, PLAIN, json!({}));
        let ran = project.run();
        ran.fails_at("pr", "auth");
        let (start, _) = ran.stderr.split_once("edit").unwrap();
        assert!(start.contains(kind.variable()), "{}", ran.stderr);
        assert_eq!((forge.count("GET"), &*remote_branches(&project)), (0, "main"));

        let project = project.env(kind.variable(), "expired-0123456789");
        project.resume().fails_at("pr", "auth").says("401").says(kind.variable());
        assert_eq!(forge.count("GET"), 1);

        let project = project.env(kind.variable(), TOKEN);
        let ran = project.resume();
        ran.succeeds().holds("pr.url", forge.only_pull().url);
        assert_eq!(pushed(&project, &ran), "Add a file");
    }
}

#[test]
fn a_missing_remote_can_be_added_before_a_resume() {
    let (project, forge) = on(Kind::Github, PLAIN);
    let origin = project.sh("git config remote.origin.url && git remote remove origin");
    project.run().fails_at("pr", "no_remote").says("git remote add origin");
    project.sh(&format!("git remote add origin {origin}"));
    project.resume().succeeds().holds("pr.url", forge.only_pull().url);
}

#[test]
fn a_base_that_the_remote_lacks_is_named_and_nothing_is_pushed() {
    let (project, _forge) = on(Kind::Github, &format!("pr [base=mian]; {PLAIN}"));
    project.run().fails_at("pr", "forge").says("mian");
    assert_eq!(remote_branches(&project), "main");
}

#[test]
fn a_push_that_the_remote_declines_loses_nothing() {
    let (project, forge) = on(Kind::Github, PLAIN);
    project.write("../remote.git/hooks/pre-receive", "#!/bin/sh\necho frozen today >&2; exit 1\n");
    project.sh("chmod +x ../remote.git/hooks/pre-receive");
    let ran = project.run();
    ran.fails_at("pr", "push").says("frozen today").says("the work is safe");
    assert_eq!((&*project.committed(&ran, "new.txt"), forge.count("POST")), ("new", 0));
    project.sh("rm ../remote.git/hooks/pre-receive");
    project.resume().succeeds().holds("pr.url", forge.only_pull().url);
}

#[test]
fn a_push_never_replaces_the_commit_of_someone_else() {
    let (project, forge) = twice_with(Kind::Github, "bash ~/review && echo more > more.txt");
    project.write(
        "../review",
        format!(
            "git clone -q -b $(git branch --show-current) ~/remote.git ~/theirs && cd ~/theirs &&
        {AS_USER} commit -q --allow-empty -m Theirs && git push -q"
        ),
    );
    let ran = project.run();
    ran.fails_at("again", "push").says("not this run's");
    assert_eq!(pushed(&project, &ran), "Theirs\nAdd a file");
    assert_eq!(project.committed(&ran, "more.txt"), "more");

    let (tree, branch) = (ran.worktree(), ran.branch());
    project.sh(&format!("{AS_USER} -C '{}' pull -q --rebase origin {branch}", tree.display()));
    project.resume().succeeds().holds("pr.url", forge.only_pull().url);
    assert_eq!(pushed(&project, &ran), "Add a file\nTheirs\nAdd a file");
}

#[test]
fn with_nothing_to_propose_nothing_is_pushed_or_opened() {
    for (base, has_unpushed_work) in
        [("", false), ("base=main", false), ("", true), ("base=main", true)]
    {
        let (project, forge) =
            on(Kind::Gitlab, &format!("edit [script=true]; pr [{base}]; {PLAIN}"));
        if has_unpushed_work {
            project.commit_all("Not ready to be seen");
        }
        let ran = project.run();
        assert_eq!((forge.count("POST"), &*remote_branches(&project)), (0, "main"), "{base}");
        ran.succeeds().holds("nodes.pr.outcome", "skipped").says("no pull request was opened");
    }
}

#[test]
fn a_repository_with_push_never_is_not_pushed() {
    let config = json!({"workspace": {"repos": {"app": {"path": ".", "push": "never"}}}});
    let (project, forge) = without_a_token(Kind::Github, PLAIN, config);
    let project = project.env("GITHUB_TOKEN", TOKEN);
    project.run().fails_at("pr", "push").says("push: never");
    assert_eq!((forge.count("GET"), &*remote_branches(&project)), (0, "main"));
}

#[test]
fn with_no_worktree_only_the_commits_of_another_branch_are_proposed() {
    let (project, forge) = on(Kind::Github, PLAIN);
    project
        .orchestra("run p.dot --json --workspace here")
        .fails_at("pr", "forge")
        .says("is on main");
    project.sh("git switch -qc topic");
    project.commit_all("Mine");
    project.write("notes.txt", "private");
    project.resume().fails_at("pr", "push").says("Mine");
    let ran = project.orchestra("resume last --json --allow-unpushed");
    ran.succeeds().says("uncommitted changes are not in the pull request");
    assert_eq!(forge.only_pull().head, "topic");
    assert_eq!(project.sh("git status --porcelain"), "?? notes.txt");
}

#[test]
fn the_token_is_in_no_file_no_output_and_no_shell_of_an_agent() {
    for kind in KINDS {
        let (project, forge) = on(
            kind,
            r#"a [prompt=Go, tools=shell]; start -> a -> edit -> pr -> exit
            edit [script="env | grep _TOKEN", sandbox=off]; pr [title="{{ tools.edit.output }}", body="{{ tools.edit.output }}"]"#,
        );
        let call = json!({"tool": "shell", "command": "env > env.txt"});
        let ran = project.run_scripted(json!({"a": {"calls": [call], "reply": "Done."}}));
        let seen = project.committed(ran.succeeds(), "env.txt");
        assert!(seen.contains("PATH=") && !seen.contains("_TOKEN"), "{seen}");
        let objects = project.sh("git cat-file --batch-all-objects --batch");
        assert!(!format!("{ran:?}{:?}{objects}", forge.only_pull()).contains(TOKEN));
        for file in files_under(&project.path("..")) {
            let bytes = std::fs::read(&file).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(TOKEN), "{file:?}");
        }
    }
}

#[test]
fn a_token_in_a_dotenv_that_git_does_not_ignore_is_not_pushed() {
    let statements = "save [type=commit, message=Save]; start -> edit -> save -> pr -> exit";
    let (project, _forge) = without_a_token(Kind::Github, statements, json!({}));
    project.sh(&format!("git switch -qc topic && echo GITHUB_TOKEN={TOKEN} > .env"));
    project.orchestra("run p.dot --json --workspace here").succeeds();
    assert_eq!(project.sh("git -C ../remote.git diff --name-only main topic"), "new.txt");
}
