//! A store that is damaged, or that a newer release has written.

use std::collections::BTreeMap;
use std::fs;

use rusqlite::Connection;

use super::{failed_run, ids_in};
use crate::support::{Project, files_under};

fn edit_store(project: &Project, statements: &str) {
    let store = Connection::open(project.home().join("store.db")).unwrap();
    store.execute_batch(statements).unwrap();
}

#[test]
fn a_damaged_run_is_refused_and_the_others_go_on() {
    // The store holds one run so far.
    let damages = [
        ("DELETE FROM turns WHERE number = 3", "damaged"),
        ("UPDATE turns SET payload = x'c1' WHERE number = 3", "damaged"),
        ("UPDATE turns SET type = 'nonsense' WHERE number = 3", "damaged"),
        ("UPDATE turns SET parent = id WHERE number = 3", "damaged"),
        ("UPDATE blobs SET data = substr(data, 1, 20)", "damaged"),
        ("UPDATE turns SET version = 99 WHERE number = 3", "newer release"),
    ];
    for (damage, words) in damages {
        let (project, bad) = failed_run();
        edit_store(&project, &format!("DROP TRIGGER turns_never_change; {damage}"));
        let good = project.run();
        project.write("open", "");

        for command in ["show", "log", "resume", "replay"] {
            project.orchestra(&format!("{command} {}", bad.id())).exits(2).says(words);
            project.orchestra(&format!("{command} {}", good.id())).exits(0);
        }
        assert_eq!(project.read("paid"), "xx", "{damage}");
        assert_eq!(ids_in(&project.orchestra("status --json").json), [good.id(), bad.id()]);

        let server = project.serve("");
        assert_eq!(ids_in(&server.get("/pipelines")), [good.id(), bad.id()]);
        assert_eq!(server.get(&format!("/pipelines/{}", good.id()))["status"], "succeeded");
        let refusal = server.send("GET", &format!("/pipelines/{}", bad.id()), &[], "");
        assert!(refusal.status >= 400 && refusal.json.to_string().contains(words), "{refusal:?}");
        drop(server);

        assert!(bad.file("paid/stdout.log").contains("1000"));
        let cleaned = project.orchestra("cleanup --older-than 0s");
        let left = project.orchestra("status --json");
        if words == "damaged" {
            cleaned.exits(0);
            assert!(ids_in(&left.json).is_empty());
        } else {
            cleaned.exits(1).prints(words);
            assert_eq!(ids_in(&left.json), [bad.id()]);
        }
    }
}

#[test]
fn a_damaged_text_is_fixed_by_the_next_run_that_has_it() {
    let project = Project::of_commands(r#"a [script="seq 1000"]; start -> a -> exit"#);
    let first = project.run();
    edit_store(&project, "UPDATE blobs SET data = substr(data, 1, 20)");
    project.orchestra("show last").exits(2).says("damaged");
    for ran in [project.run(), first] {
        project.orchestra(&format!("show {} --json", ran.id())).succeeds();
    }
}

#[test]
fn a_run_whose_summary_is_damaged_is_left_out_of_lists_until_it_is_resumed() {
    let (project, bad) = failed_run();
    edit_store(&project, "UPDATE runs SET summary = '{'");
    let good = project.run();
    let status = project.orchestra("status --json");
    assert_eq!(ids_in(&status.exits(0).says(bad.id()).says("damaged").json), [good.id()]);
    assert_eq!(ids_in(&project.serve("").get("/pipelines")), [good.id()]);

    project.write("open", "");
    project.orchestra(&format!("resume {} --json", bad.id())).succeeds();
    assert_eq!(ids_in(&project.orchestra("status --json").json), [good.id(), bad.id()]);
}

#[test]
fn no_command_changes_a_byte_of_a_newer_store() {
    let (project, _) = failed_run();
    edit_store(&project, "ALTER TABLE runs RENAME TO later; PRAGMA user_version = 99");
    let contents = || -> BTreeMap<_, _> {
        let files = files_under(&project.home()).into_iter();
        files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    };
    let before = contents();
    let commands = [
        "run p.dot",
        "run p.dot --workspace worktree",
        "status",
        "show last",
        "log last",
        "resume last",
        "answer last yes",
        "steer last Stop.",
        "cancel last",
        "fork last --at 1",
        "replay last",
        "diff last last",
        "cleanup --older-than 0s --force",
    ];
    for command in commands {
        project.orchestra(command).exits(2).says("newer release").says("upgrade Orchestra");
        assert!(contents() == before, "{command} changed the store");
    }
    project.orchestra("doctor --offline").exits(1).prints("newer release");
    assert!(contents() == before && project.read("paid") == "x");
}
