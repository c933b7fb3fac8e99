//! The git repository that each run has to itself.

use std::fs;

use serde_json::json;

use crate::support::{Project, Ran, files_under};

const IDENTITY: &str = "[user]\nname = User\nemail = user@localhost\n";

/// Two commands, `a` and `b`, in a worktree. The project is not yet a repository.
fn steps(a: &str, b: &str) -> Project {
    let project = Project::of_commands(
        r#"workspace=worktree; a [script="bash -e ~/a"]; b [script="bash -e ~/b"]
        start -> a -> b -> exit"#,
    );
    project.file("../.gitconfig", IDENTITY).file("../a", a).file("../b", b).file("f", "old\n")
}

fn run_agent(project: &Project, command: &str) -> Ran {
    let calls = json!([{"tool": "shell", "command": command}]);
    project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}))
}

fn all_objects(project: &Project, git_dir: &str) -> String {
    project.sh(&format!("git --git-dir {git_dir} cat-file --batch-all-objects --batch"))
}

#[test]
fn only_the_branch_reaches_the_users_repository_or_a_mirror() {
    let project = steps("echo fleeting$((6*7)) > draft", "rm draft; echo lasting > f").in_git();
    let ran = project.run();
    let worktree = ran.succeeds().worktree();
    project.sh("git init -q --bare ~/one; git init -q --bare ~/two; git push -q --mirror ~/one");
    project.sh(&format!("git -C '{}' push -q --mirror ~/two", worktree.display()));
    for git_dir in [".git", "~/one", "~/two"] {
        let objects = all_objects(&project, git_dir);
        assert!(objects.contains("lasting") && !objects.contains("fleeting42"), "{git_dir}");
    }
    assert!(all_objects(&project, "~/home/git/*/*.git").contains("fleeting42"));
}

#[test]
fn a_run_outlasts_a_rewritten_history_and_a_garbage_collection() {
    let rewrite = "cd ~/my*; git switch -q --orphan new; git commit -qm New --allow-empty
        git branch --format='%(refname:short)' | grep -v ^new | xargs git branch -qD
        git reflog expire --expire=now --all; git gc -q --prune=now";
    for packing in ["true", "git gc -q"] {
        let project = steps(rewrite, "git fsck --no-dangling; git show side:f >> f").in_git();
        project.sh(&format!("git switch -qc side; echo side > f; git commit -qam Side; git switch -q main; {packing}"));
        assert_eq!(project.committed(project.run().succeeds(), "f"), "old\nside");
        project.sh("git fsck");
    }
}

#[test]
fn a_steps_garbage_collection_keeps_the_snapshots() {
    let collect =
        "cat draft > f; rm draft; git reflog expire --expire=now --all; git gc -q --prune=now";
    let project = steps(
        "echo early > draft; mkdir sub; echo only here > sub/x",
        &format!("rm -r sub; {collect}"),
    );
    let project = project.in_git();
    project.run().succeeds();
    assert_eq!(
        project.committed(project.orchestra("fork last --at b --json").succeeds(), "f"),
        "early"
    );
}

#[test]
fn settings_from_a_conditional_include_apply_and_so_do_hooks_and_excludes() {
    let project =
        steps("touch private.log; git commit -q --allow-empty -m Step", "echo new > f").in_git();
    let include = format!("[includeIf \"gitdir:{}\"]\npath = work\n", project.path("").display());
    project
        .write("../.gitconfig", format!("{IDENTITY}{include}[user]\nname = \"Later \\\"Name\"\n"));
    project.write("../work", "[user]\nname = Overridden\nemail = ada@work.example\n");
    project.write(".git/info/exclude", "*.log\n");
    project
        .write(".git/hooks/commit-msg", "#!/bin/sh\ncat \"$(dirname \"$0\")/../../f\" >> \"$1\"\n");
    project.sh("chmod +x .git/hooks/commit-msg");
    let ran = project.run();
    let branch = ran.succeeds().branch();
    let authors = project.sh(&format!("git log --format='%an %ae' main..{branch} | uniq"));
    assert_eq!(authors, "Later \"Name ada@work.example");
    assert_eq!(project.sh(&format!("git log -1 --format=%B {branch}~")), "Step\nold");
    assert_eq!(project.sh(&format!("git ls-tree --name-only {branch}")), "f\np.dot");
}

#[test]
fn credentials_in_the_users_settings_reach_only_a_step_with_the_users_rights() {
    let look = "git remote get-url --all origin; git config http.extraheader; git config credential.helper";
    let project = Project::with(&format!(
        r#"workspace=worktree; a [prompt=Go]
        ship [shape=parallelogram, sandbox=off, script="({look}; git -C ~ config http.extraheader) > ~/shipped; true"]
        start -> a -> ship -> exit"#
    ))
    .in_git();
    project.sh("git remote add origin https://ada:madeup-1@git.invalid/shop.git
        git config http.extraheader 'Authorization: madeup-2'; git config credential.helper '!echo madeup-3'");
    let search = r#"grep -rlI 'madeup-[123]' "$(git rev-parse --git-common-dir)/..""#;
    let ran = run_agent(&project, &format!("({look}; {search}) > seen; true"));
    assert_eq!(project.committed(ran.succeeds(), "seen"), "https://git.invalid/shop.git");
    let all =
        "https://ada:madeup-1@git.invalid/shop.git\nAuthorization: madeup-2\n!echo madeup-3\n";
    assert_eq!(project.read("../shipped"), all);
    assert_eq!(project.bash("grep -rlI 'madeup-[123]' ~/home/git").stdout, "");
}

#[test]
fn orchestras_git_runs_no_filter_or_hook_that_an_agent_sets_up() {
    let project = Project::with(
        "workspace=worktree; a [prompt=Go]; save [type=commit, message=Save]; start -> a -> save -> exit",
    )
    .in_git();
    let command = r#"git config filter.x.clean 'echo filtered' && echo '* filter=x' > .gitattributes &&
        hook=$(git rev-parse --git-path hooks)/pre-commit && echo 'exit 1' > "$hook" && chmod +x "$hook" &&
        echo plain > f"#;
    assert_eq!(project.committed(run_agent(&project, command).succeeds(), "f"), "plain");
    assert_eq!(project.sh("git config filter.x.clean; ls .git/hooks/pre-commit; true"), "");
}

#[test]
fn with_no_agent_a_steps_settings_apply_to_the_runs_commit() {
    let project = steps("git config user.name Robot", "echo new > f").in_git();
    let ran = project.run();
    assert_eq!(
        project.sh(&format!("git log -1 --format=%an {}", ran.succeeds().branch())),
        "Robot"
    );
}

#[test]
fn every_kind_of_checkout_gets_a_worktree_and_its_branch() {
    let history = "git add .; git commit -qm One; echo 2 > f; git commit -qam Two; git config uploadpack.allowFilter true";
    let url = r#""file://${PWD// /%20}""#;
    let mut kinds = vec![
        ("--object-format=sha256", "true".to_owned()),
        ("--separate-git-dir ../elsewhere", "true".to_owned()),
        ("", format!("git clone -q --depth 1 {url} ../c; cd ../c")),
        ("", format!("git clone -q --filter=blob:none {url} ../c; cd ../c")),
        ("", "git clone -q --shared . ../c; cd ../c".to_owned()),
        ("", "git worktree add -q ../c; cd ../c".to_owned()),
        ("", r#"git init -q ../c; cd ../c; git -c protocol.file.allow=always submodule add -q "$OLDPWD" s; cd s"#.to_owned()),
    ];
    if Project::empty().bash("git init --ref-format=reftable").code == Some(0) {
        kinds.push(("--ref-format=reftable", "true".to_owned()));
    }
    for (options, enter) in kinds {
        let project = steps("git log -p > /dev/null; echo 3 >> f", "git tag made");
        let merged = project.sh(&format!(
            "set -e; git init -q {options}; {history}; {enter}; orchestra run p.dot > /dev/null
            git merge -q $(git branch --format='%(refname)' --list 'orchestra/*')
            orchestra cleanup --older-than 1ms > /dev/null; git fsck --no-dangling
            cat f; git tag; git branch --list 'orchestra/*'; ls ~/home/git"
        ));
        assert_eq!(merged, "2\n3\nmade", "{options} {enter}");
    }
}

#[test]
fn a_filter_finds_git_crypts_key_in_each_worktree() {
    let project = steps("cat f > seen", "echo more >> f; git add f")
        .file(".gitattributes", "f filter=crypt\n");
    let filter = r#"k=$(cat "$(git rev-parse --git-dir)/git-crypt/keys/default") && tr a-z "$k""#;
    project.write(".git/git-crypt/keys/default", "n-za-m");
    project.sh(&format!(
        "git init -q; for way in clean smudge; do git config filter.crypt.$way '{filter}'; done
        git config filter.crypt.required true; git add .; git commit -qm Start"
    ));
    let ran = project.run();
    assert_eq!(["seen", "f"].map(|it| project.committed(ran.succeeds(), it)), ["old", "byq\nzber"]);
}

#[test]
fn two_runs_in_separate_repositories_can_be_compared() {
    let project = steps("cp ~/word f", "test -e ~/go").file("../word", "first\n").in_git();
    let first = project.run();
    project.write("../word", "second\n");
    let second = project.run();
    project
        .orchestra(&format!("diff {} {}", first.id(), second.id()))
        .prints("-first")
        .prints("+second");
}

#[test]
fn a_refused_run_leaves_no_repository_and_one_that_has_lost_its_own_is_refused() {
    let project = Project::agent("").in_git();
    project.orchestra("run p.dot --workspace worktree").exits(2);
    assert!(!project.home().join("git").read_dir().is_ok_and(|mut it| it.next().is_some()));

    let project = steps("echo new > f", "false").in_git();
    project.run().fails_at("b", "exit_code");
    fs::remove_dir_all(project.home().join("git")).unwrap();
    for command in ["resume last", "fork last --at b"] {
        project.orchestra(command).exits(2).says("my-project.git is gone");
    }
}

/// Turns the latest run into one of the first release, which kept everything in the user's repository.
fn move_to_users_repository(project: &Project, ran: &Ran) {
    let snapshots = project.in_run_repository("rev-parse refs/worktree/snapshots/0");
    project.sh(&format!(
        "git fetch -q ~/home/git/*/*.git {snapshots}:refs/orchestra/{}/snapshots/0
        rm -rf ~/home/git ~/home/worktrees",
        ran.id()
    ));
    project.edit_log(|value| {
        let rmpv::Value::Map(fields) = value else { return };
        if fields.iter().any(|(name, _)| name.as_str() == Some("is_private")) {
            fields.retain(|(name, _)| !matches!(name.as_str(), Some("is_private" | "git_dir")));
            for (name, _) in fields.iter_mut().filter(|it| it.0.as_str() == Some("user_git_dir")) {
                *name = "git_dir".into();
            }
        }
    });
}

#[test]
fn a_run_that_is_kept_in_the_users_repository_resumes_forks_diffs_and_goes() {
    let project = steps("echo a >> f", "cat ~/go >> f").in_git();
    let old = project.run();
    move_to_users_repository(&project, &old);
    project.write("../go", "resumed\n");
    assert_eq!(project.committed(project.resume().succeeds(), "f"), "old\na\nresumed");
    assert!(!project.home().join("git").exists());

    project.write("../go", "forked\n");
    let fork = project.orchestra("fork last --at b --json");
    assert_eq!(project.committed(fork.succeeds(), "f"), "old\na\nforked");
    project
        .orchestra(&format!("diff {} {}", old.id(), fork.id()))
        .prints("-resumed")
        .prints("+forked");
    project.orchestra(&format!("cleanup --older-than 1ms --force {}", old.id())).exits(0);
    assert!(
        files_under(&project.path(".git/refs"))
            .iter()
            .all(|it| !it.to_string_lossy().contains(old.id()))
    );

    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
    let again = project.orchestra(&format!("fork {} --at b --json", fork.id()));
    assert_eq!(project.committed(again.succeeds(), "f"), "old\na\nforked");
}
