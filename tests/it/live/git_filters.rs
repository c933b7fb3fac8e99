//! Worktrees of repositories that use the real Git LFS and git-crypt.

use serde_json::json;

use crate::support::{Project, files_under};

/// An agent, in a worktree of a repository that `prepare` has set up.
fn project(prepare: &str) -> Project {
    let project = Project::with("workspace=worktree; a [prompt=Go]; start -> a -> exit");
    let project = project.file(".gitignore", "script.yaml\n").in_git();
    project.sh(&format!("set -e; {prepare}"));
    project.commit_all("Filter");
    project
}

fn run_agent(project: &Project, commands: &[&str]) -> String {
    let calls: Vec<_> = commands.iter().map(|it| json!({"tool": "shell", "command": it})).collect();
    let ran = project.run_scripted(json!({"a": {"calls": calls, "reply": "Done."}}));
    ran.succeeds().branch().to_owned()
}

#[test]
#[ignore = "needs git-lfs: run it with tests/live/run git-filters"]
fn lfs_objects_of_the_branch_reach_the_user_and_the_remote_and_no_others_do() {
    let project = project(
        r#"git lfs install --local; git lfs track '*.bin'; echo first > first.bin
        git init -q --bare ~/shop.git; git remote add origin "file://$HOME/shop.git""#,
    );
    project.sh("git push -q origin main");
    project.write(
        "../home/orchestra.yaml",
        "workspace: {repos: {shop: {path: ../my project, push: on_completion}}}",
    );
    let branch = run_agent(
        &project,
        &["echo scratch > scratch.bin", "rm scratch.bin; cat first.bin first.bin > second.bin"],
    );
    for store in [".git/lfs/objects", "../shop.git/lfs/objects"] {
        assert_eq!(files_under(&project.path(store)).len(), 2, "{store}");
    }
    project.sh(&format!(
        "git branch keep {branch}; git remote remove origin; orchestra cleanup --older-than 1ms"
    ));
    assert_eq!(project.sh("ls ~/home/git; git merge -q keep; cat second.bin"), "first\nfirst");
}

#[test]
#[ignore = "needs git-crypt: run it with tests/live/run git-filters"]
fn an_unlocked_git_crypt_repository_is_plain_in_the_worktree_and_encrypted_on_the_branch() {
    let project = project(
        "git-crypt init; echo '*.key filter=git-crypt' > .gitattributes; echo hush > a.key",
    );
    let branch = run_agent(
        &project,
        &["cat a.key a.key > b.key; git add b.key; git commit -qm Key; cp b.key c.key"],
    );
    for name in ["b.key", "c.key"] {
        assert!(project.sh(&format!("git cat-file blob {branch}:{name}")).contains("GITCRYPT"));
    }
    assert_eq!(
        project.sh(&format!("git merge -q {branch}; cat b.key c.key | uniq -c | tr -d ' '")),
        "4hush"
    );
}
