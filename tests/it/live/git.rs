//! Signing, Husky and Git LFS, in runs whose agent and hooks are in the default sandbox.
#![cfg(target_os = "linux")]

use serde_json::json;

use super::installed;
use crate::support::forge::{Forge, Kind, TOKEN};
use crate::support::{Project, Ran};

fn committing() -> Project {
    let project = Project::with(
        "workspace=worktree; a [prompt=Go]; save [type=commit, message=Save]; start -> a -> save -> exit",
    );
    let project = project.file(".gitignore", "*.log\nscript.yaml\n").in_git();
    project.sh("git config --global user.name Ada; git config --global user.email ada@example.com");
    project
}

fn run(project: &Project, workspace: &str, command: &str) -> Ran {
    let agent = json!({"calls": [{"tool": "shell", "command": command}], "reply": "Done."});
    project.write("script.yaml", json!({"nodes": {"a": agent}}).to_string());
    project.orchestra(&format!("run p.dot --json --script script.yaml --workspace {workspace}"))
}

/// Orchestra signs with the key, which neither the agent nor the hook can read.
fn signs_with_a_hidden_key(project: &Project, keys: &str) {
    let probe = format!("cat {keys} > /dev/null && echo readable || echo hidden");
    project.write(".git/hooks/commit-msg", format!("#!/bin/sh\n({probe}) >> \"$1\"\n"));
    project.sh("chmod +x .git/hooks/commit-msg; git config --global commit.gpgSign true");
    assert_eq!(project.sh(&probe), "readable");
    for workspace in ["worktree", "here"] {
        let ran = run(project, workspace, &format!("({probe}) > seen"));
        let tip = if workspace == "here" { "main" } else { ran.succeeds().branch() };
        ran.succeeds();
        assert_eq!(project.sh(&format!("git log -1 --format='%G? %s' {tip}")), "G Save hidden");
        assert_eq!(project.sh(&format!("git show {tip}:seen")), "hidden");
    }
}

#[test]
#[ignore = "needs Landlock and ssh-keygen: tests/live/run git"]
fn a_commit_is_signed_with_an_ssh_key() {
    let project = committing();
    project.sh(r#"set -e; mkdir -m 700 ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
        echo "ada@example.com $(cat ~/.ssh/id_ed25519.pub)" > ~/signers
        git config --global gpg.format ssh; git config --global user.signingKey ~/.ssh/id_ed25519
        git config --global gpg.ssh.allowedSignersFile ~/signers"#);
    signs_with_a_hidden_key(&project, "~/.ssh/id_ed25519");
}

#[test]
#[ignore = "needs Landlock and GnuPG: tests/live/run git"]
fn a_commit_is_signed_with_a_gpg_key() {
    /// Stops the `gpg-agent` of the made-up home folder, even if the test fails.
    struct WithAgent(Project);
    impl Drop for WithAgent {
        fn drop(&mut self) {
            self.0.bash("gpgconf --homedir ~/.gnupg --kill gpg-agent");
        }
    }
    let with_agent = WithAgent(committing());
    with_agent
        .0
        .sh("gpg -q --batch --passphrase '' --quick-generate-key 'Ada <ada@example.com>' ed25519");
    signs_with_a_hidden_key(&with_agent.0, "~/.gnupg/private-keys-v1.d/*");
}

#[test]
#[ignore = "needs Landlock and Husky: tests/live/run git"]
fn huskys_hooks_check_and_fix_every_commit_in_a_worktree() {
    let fixer = "grep -q untidy *.txt || exit 0\nsed -i s/untidy/neat/ *.txt\nexit 1\n";
    let project = committing().file(".husky/pre-commit", fixer);
    project.write(".husky/commit-msg", "echo Checked >> \"$1\"\n");
    project.commit_all("Hooks");
    project.sh(&format!("'{}'", installed("husky").display()));
    assert_eq!(project.sh("git config core.hooksPath; git status --porcelain"), ".husky/_");
    let ran = run(
        &project,
        "worktree",
        "touch a.txt; git add a.txt; git commit -qm Own; echo untidy > b.txt",
    );
    let log = project.sh(&format!("git log --format=%s main..{}", ran.succeeds().branch()));
    assert_eq!(log, "Save Checked\nOwn Checked");
    assert_eq!(project.committed(&ran, "b.txt"), "neat");
}

#[test]
#[ignore = "needs Landlock and Git LFS: tests/live/run git"]
fn a_pull_request_uploads_the_files_that_git_lfs_stores() {
    let project = Project::with(
        "a [prompt=Go]; pr [type=pull_request, title=Work]; start -> a -> pr -> exit",
    );
    let project = project.file(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    let (project, _forge) = Forge::hosting(project, Kind::Github, json!({}));
    let project = project.env("GITHUB_TOKEN", TOKEN);
    // The sandbox cannot write to this remote, so a hook could not upload to it.
    project.sh("git lfs install; git config lfs.url file://$HOME/remote.git");
    let ran = run(&project, "worktree", "echo weights > model.bin");
    let pointer =
        project.sh(&format!("git -C ../remote.git show {}:model.bin", ran.succeeds().branch()));
    assert!(pointer.starts_with("version https://git-lfs"), "{pointer}");
    assert_eq!(project.sh("cat ../remote.git/lfs/objects/*/*/*"), "weights");
}
