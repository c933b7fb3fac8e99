//! An agent's `chmod` and `chown`, which Landlock alone would let through.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use super::{DENIED, agent, confined, shell};
use crate::support::gave;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_cannot_change_modes_or_owners_outside_its_tree() {
    let project = agent("", json!({})).file("../.ssh/id", "made up");
    let files = [project.path("../.ssh/id"), project.path("sub/mine")];
    for file in &files {
        fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    }
    let commands = [
        r#"chmod -R 777 ~/.ssh "$CHECKOUT""#,
        r#"cd "$CHECKOUT/sub" && chmod -R 000 .."#,
        "ln -s ~/.ssh/id link && chmod 644 link",
        "chown -R $(id -u) ~/.ssh",
    ];
    let (_, calls) = confined(&project, commands.map(shell).into_iter().collect());
    assert_eq!(calls.len(), commands.len());
    for call in &calls {
        gave(call, true, DENIED);
    }
    gave(&calls[1], true, "`sandbox.writable`");
    assert_eq!(files.map(|file| mode(&file)), [0o600; 2]);
}

#[test]
#[ignore = "needs Landlock: run it with tests/live/run kernel"]
fn an_agent_changes_modes_and_owners_where_it_can_write() {
    let project = agent("", json!({}));
    let command = r#"set -e; mkdir bin; echo 'echo ran' > bin/tool; chmod -R +x bin; bin/tool
        ln -s "$CHECKOUT/sub/mine" bin/link; chown -R $(id -u) bin; chmod u+r bin/link
        copy=$(mktemp -d); tar -cf - bin | tar -xpf - -C "$copy"; chmod 700 "$copy/bin/tool"
        stat -c %a "$copy/bin/tool"; rm -r "$copy" bin"#;
    let (_, calls) = confined(&project, json!([shell(command)]));
    gave(&calls[0], false, "ran\n700");
}
