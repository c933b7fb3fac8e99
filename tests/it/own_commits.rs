//! A `commit` node in the user's own checkout takes the run's changes, and none of the user's.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Project, Ran};

const NUMBERS: &str = "1\n2\n3\n4\n5\n6\n";

/// What does the work. An agent's run has snapshots, and a command's has none.
#[derive(Clone, Copy, Debug)]
enum Worker {
    Agent,
    Command,
}

const WORKERS: [Worker; 2] = [Worker::Agent, Worker::Command];

impl Worker {
    /// In the project, `work` and `more` run `work.sh` and `more.sh`.
    fn project(self, edges: &str) -> Project {
        let nodes = match self {
            Self::Agent => "work [prompt=Go]; more [prompt=Go]",
            Self::Command => {
                r#"work [type=tool, script="bash work.sh"]; more [type=tool, script="bash more.sh"]"#
            }
        };
        let nodes: Vec<_> = nodes.split("; ").filter(|it| edges.contains(&it[..4])).collect();
        let runs = |file| json!({"calls": [{"tool": "shell", "command": format!("bash {file}")}], "reply": "Done."});
        let mut script = json!({"nodes": {"work": runs("work.sh")}});
        if edges.contains("more") {
            script["nodes"]["more"] = runs("more.sh");
        }
        Project::with(&format!("{}; save [type=commit, message=Save]; {edges}", nodes.join("; ")))
            .file("script.yaml", script.to_string())
            .file(".gitignore", "*.sh\n*.log\n")
            .file("numbers", NUMBERS)
            .file("notes", "old\n")
            .in_git()
    }

    fn arguments(self) -> &'static str {
        match self {
            Self::Agent => "run p.dot --json --script script.yaml",
            Self::Command => "run p.dot --json",
        }
    }

    /// Runs `users` as the user, and then a pipeline that runs `work` and commits.
    fn commits(self, users: &str, work: &str) -> (Project, Ran) {
        let project = self.project("start -> work -> save -> exit").file("work.sh", work);
        project.sh(users);
        let ran = project.orchestra(self.arguments());
        (project, ran)
    }
}

fn last_commit(project: &Project) -> String {
    project.sh("git show --name-status --no-renames --format=%s").replace('\t', " ")
}

fn status(project: &Project) -> String {
    project.bash("git status --porcelain").stdout
}

fn lines_of(project: &Project, revision: &str) -> String {
    project.sh(&format!("git show {revision}")).replace('\n', " ")
}

#[test]
fn the_users_staged_unstaged_and_untracked_work_stays_as_it_was() {
    let users = "echo staged > notes; git add notes; echo unstaged >> notes; echo private > diary
        echo planned > plan; git add plan";
    for worker in WORKERS {
        let (project, ran) = worker.commits(users, "echo work > result; rm numbers");
        ran.succeeds().says("leaves out your uncommitted work");
        assert_eq!(last_commit(&project), "Save\n\nD numbers\nA result", "{worker:?}");
        assert_eq!(status(&project), "MM notes\nA  plan\n?? diary\n", "{worker:?}");
        assert_eq!(lines_of(&project, ":notes"), "staged");
        assert!(!project.sh("git cat-file --batch-all-objects --batch").contains("private"));
    }
}

#[test]
fn a_file_that_both_changed_is_committed_without_the_users_lines() {
    let cases = [
        ("sed -i 1s/1/mine/ numbers", "sed -i s/6/run/ numbers", "1 2 3 4 5 run"),
        ("sed -i 3s/3/mine/ numbers", "sed -i s/4/run/ numbers", "1 2 3 run 5 6"),
        ("echo mine >> numbers", "echo run >> numbers", "1 2 3 4 5 6 run"),
        ("sed -i 2d numbers", "sed -i '1i run' numbers", "run 1 2 3 4 5 6"),
    ];
    for worker in WORKERS {
        for (users, work, committed) in cases {
            let (project, ran) = worker.commits(users, work);
            ran.succeeds();
            assert_eq!(lines_of(&project, "HEAD:numbers"), committed, "{worker:?} {users}");
            assert_eq!(status(&project), " M numbers\n", "{worker:?} {users}");
            assert!(project.read("numbers").contains("run"));
        }
    }
}

#[test]
fn what_the_user_had_staged_in_a_file_that_both_changed_is_still_staged() {
    let users = "echo staged >> numbers; git add numbers; sed -i 1s/1/unstaged/ numbers";
    for worker in WORKERS {
        let (project, ran) = worker.commits(users, "echo run >> numbers");
        ran.succeeds();
        assert_eq!(lines_of(&project, "HEAD:numbers"), "1 2 3 4 5 6 run", "{worker:?}");
        assert_eq!(lines_of(&project, ":numbers"), "1 2 3 4 5 6 staged run", "{worker:?}");
        assert_eq!(project.read("numbers"), "unstaged\n2\n3\n4\n5\n6\nstaged\nrun\n");
    }
}

#[test]
fn changes_to_the_users_own_lines_are_not_committed_until_the_user_decides() {
    let cases = [
        ("sed -i 3s/3/mine/ numbers", "sed -i s/mine/mine+run/ numbers", "numbers"),
        ("echo mine > draft", "echo run >> draft", "draft"),
    ];
    for worker in WORKERS {
        for (users, work, file) in cases {
            let (project, ran) = worker.commits(users, &format!("{work}; touch result"));
            ran.fails_at("save", "unsaved_work").says(file).says("commit those files yourself");
            assert_eq!(project.sh("git log --format=%s"), "Start");
            project.sh(&format!(
                "git add {file}; git -c user.name=U -c user.email=u@h commit -qm Mine"
            ));
            project.resume().succeeds();
            assert_eq!(last_commit(&project), "Save\n\nA result", "{worker:?}");
        }
    }
}

#[test]
fn a_file_that_the_run_has_rewritten_is_the_runs() {
    for worker in WORKERS {
        let (project, ran) =
            worker.commits("echo mine | tee notes > draft", "echo run | tee notes > draft");
        ran.succeeds();
        assert_eq!(last_commit(&project), "Save\n\nA draft\nM notes", "{worker:?}");
        assert_eq!(status(&project), "");
    }
}

#[test]
fn a_file_that_the_run_has_moved_does_not_take_the_users_edits_into_the_commit() {
    for worker in WORKERS {
        let users = "echo mine >> numbers; echo private > diary";
        let (project, ran) = worker.commits(users, "git mv numbers figures; mv diary journal");
        ran.succeeds();
        assert_eq!(last_commit(&project), "Save\n\nA figures\nD numbers", "{worker:?}");
        assert_eq!(lines_of(&project, "HEAD:figures"), "1 2 3 4 5 6");
        assert_eq!(status(&project), " M figures\n?? journal\n");
    }
}

#[test]
fn a_step_that_stages_everything_does_not_bring_in_the_users_edits() {
    for worker in WORKERS {
        let (project, ran) = worker.commits("echo mine > notes", "touch result; git add -A");
        ran.succeeds();
        assert_eq!(last_commit(&project), "Save\n\nA result", "{worker:?}");
    }
}

#[test]
fn what_the_user_edits_at_a_gate_stays_out_even_in_a_file_that_the_run_has_committed() {
    let edges = "ask [shape=hexagon]; again [type=commit, message=Again]
        start -> work -> save -> ask; ask -> more [label=Go]; more -> again -> exit";
    for worker in WORKERS {
        let project = worker.project(edges).file("work.sh", "echo run | tee -a numbers > result");
        let project = project.file("more.sh", "sed -i 1s/1/later/ numbers");
        project.orchestra(worker.arguments()).exits(3);
        project.sh("echo mine | tee -a notes numbers result > diary");
        project
            .orchestra("resume last --json --answer ask=Go")
            .succeeds()
            .says("may be yours: diary, notes");
        assert_eq!(last_commit(&project), "Again\n\nM numbers", "{worker:?}");
        assert_eq!(lines_of(&project, "HEAD:numbers"), "later 2 3 4 5 6 run", "{worker:?}");
    }
}

#[test]
fn after_a_crash_the_commit_has_what_the_step_wrote_again_and_not_what_the_user_added() {
    let work = "echo work > result; [ -e go.log ] || { echo $$ > pid.log; exec sleep 60; }";
    for worker in WORKERS {
        let project = worker.project("start -> work -> save -> exit").file("work.sh", work);
        let running = project.spawn(worker.arguments());
        project.process_in("pid.log");
        running.end_with(Signal::KILL);
        project.sh("echo private > diary; touch go.log; sleep 0.1");
        let ran = project.orchestra("resume last --json --keep-edits");
        ran.succeeds().says("may be yours: diary");
        assert_eq!(last_commit(&project), "Save\n\nA result", "{worker:?}");
    }
}

#[test]
fn a_hook_sees_only_the_runs_files_and_cannot_add_the_users() {
    let hook = "git diff --cached --name-only > seen.log; echo made > generated; git add -A";
    let users = format!(
        "echo mine > notes; echo private > diary
        printf '#!/bin/sh\\n{hook}\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    );
    for worker in WORKERS {
        let (project, ran) = worker.commits(&users, "touch result");
        ran.succeeds();
        assert_eq!(project.read("seen.log"), "result\n");
        assert_eq!(last_commit(&project), "Save\n\nA generated\nA result", "{worker:?}");
        assert_eq!(status(&project), " M notes\n?? diary\n");
    }
}

#[test]
fn changes_to_ignore_rules_commit_no_file_of_the_users() {
    let work = "echo '*.sh' > .gitignore; echo notes >> .gitignore; git rm -q --cached notes
        echo forced > forced.sh; git add -f forced.sh";
    for worker in WORKERS {
        let (project, ran) = worker.commits("echo private > mine.log; sleep 0.1", work);
        ran.succeeds();
        assert_eq!(
            last_commit(&project),
            "Save\n\nM .gitignore\nA forced.sh\nD notes",
            "{worker:?}"
        );
    }
}

#[test]
fn odd_names_modes_links_and_a_nested_repository_are_committed() {
    let work = r#"touch -- -dash ':(top)x' 'a "b"' $'tab\there' $'\xff'; chmod +x notes; ln -s notes link
        rm numbers; mkdir numbers; touch numbers/one
        git init -q site; echo page > site/index; git -C site add .
        git -C site -c user.name=A -c user.email=a@h commit -qm New; git add site"#;
    for worker in WORKERS {
        let (project, ran) = worker.commits("true", work);
        ran.succeeds();
        assert_eq!(status(&project), "", "{worker:?}");
        assert_eq!(lines_of(&project, "HEAD:site/index"), "page");
        assert_eq!(project.sh("git ls-tree HEAD notes link | cut -c1-6"), "120000\n100755");
    }
}

#[test]
fn an_edit_is_committed_whatever_git_assumes_or_converts() {
    let setups = [
        "git config core.ignoreStat true; git update-index --assume-unchanged notes",
        "git config core.autocrlf true; rm notes; git checkout -q notes",
    ];
    for worker in WORKERS {
        for users in setups {
            let (project, ran) =
                worker.commits(users, "sed -i '1i new' notes; sed -i 's/old/older/' notes");
            ran.succeeds();
            assert_eq!(lines_of(&project, "HEAD:notes"), "new older", "{worker:?} {users}");
        }
    }
}

#[test]
fn a_parallel_branch_commits_none_of_the_users_edits() {
    let edges = "fan [shape=component]; join [shape=tripleoctagon]
        start -> fan; fan -> work -> save -> join; fan -> more -> join; join -> exit";
    let project = Worker::Agent.project(edges);
    let runs =
        |command| json!({"calls": [{"tool": "shell", "command": command}], "reply": "Done."});
    project.sh("echo mine >> numbers; echo private > diary");
    let nodes = json!({"work": runs("sed -i 1s/1/run/ numbers"), "more": runs("touch other")});
    project.run_scripted(nodes).succeeds();
    assert_eq!(last_commit(&project), "Save\n\nM numbers");
    assert_eq!(lines_of(&project, "HEAD:numbers"), "run 2 3 4 5 6");
    assert_eq!(project.read("numbers"), "run\n2\n3\n4\n5\n6\nmine\n");
}

#[test]
fn the_git_branch_of_a_fork_has_none_of_the_users_edits() {
    let (project, ran) =
        Worker::Agent.commits("echo mine > notes; echo private > diary", "touch result");
    ran.succeeds();
    let fork = project.orchestra("fork last --at save --json");
    let changed = format!("git diff --name-only main~ {}", fork.succeeds().branch());
    assert_eq!(project.sh(&changed), "result");
}

#[test]
fn a_merge_that_the_user_has_begun_is_not_committed() {
    let users = "git config user.name U; git config user.email u@h; git switch -qc side
        git commit -q --allow-empty -m Side; git switch -q main; git merge -q --no-ff --no-commit side; sleep 0.1";
    for worker in WORKERS {
        let (project, ran) = worker.commits(users, "touch result");
        ran.fails_at("save", "commit").says("a merge that you began");
        assert_eq!(project.sh("git log --format=%s"), "Start");
    }
}
