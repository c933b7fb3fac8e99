//! Stores that earlier versions made. The READMEs in `tests/fixtures` say what they hold.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use serde_json::Value;

use crate::support::provider::{Api, Provider};
use crate::support::{Project, Ran, repository};

/// Where its runs work. Nothing is written there, so any number of tests and users can share it.
const FOLDER: &str = "/tmp/orchestra-fixture";

struct OldStore {
    project: Project,
    /// As the first release showed them, oldest first.
    runs: Vec<Value>,
}

impl OldStore {
    fn copy() -> Self {
        let fixture = repository().join("tests/fixtures/store-1");
        let store = fs::read(fixture.join("store.db")).unwrap();
        let project = Project::empty().file("../home/store.db", store).file("../.cache/ran", "");
        let lines = fs::read_to_string(fixture.join("runs.jsonl")).unwrap();
        let runs = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        fs::create_dir_all(FOLDER).unwrap();
        // Only its owner can, and needs to.
        let _ = fs::set_permissions(FOLDER, fs::Permissions::from_mode(0o755));
        Self { project: project.file("../mended", ""), runs }
    }

    fn id(&self, name: &str) -> &str {
        self.runs.iter().find(|run| run["name"] == name).unwrap()["run"].as_str().unwrap()
    }

    fn orchestra(&self, command: &str, name: &str, rest: &str) -> Ran {
        self.project.orchestra(&format!("{command} {} {rest} --json", self.id(name)))
    }

    /// The commands that have run since the copy was made.
    fn ran(&self) -> String {
        self.project.read("../.cache/ran")
    }
}

/// A later release may add fields and keys, but must keep these.
#[track_caller]
fn includes(found: &Value, old: &Value, place: &str) {
    match old.as_object() {
        Some(fields) => {
            for (name, field) in fields {
                includes(&found[name], field, &format!("{place}/{name}"));
            }
        }
        None if old.is_array() => {
            let length = |list: &Value| list.as_array().map(Vec::len);
            assert_eq!(length(found), length(old), "{place}");
            for (index, element) in old.as_array().unwrap().iter().enumerate() {
                includes(&found[index], element, &format!("{place}/{index}"));
            }
        }
        None if old.is_number() => assert_eq!(found.as_f64(), old.as_f64(), "{place}"),
        None => assert_eq!(found, old, "{place}"),
    }
}

#[test]
fn every_run_is_listed_shown_logged_and_replayed_as_it_was() {
    let store = OldStore::copy();
    let listed = store.project.orchestra("status --all --json").json;
    assert_eq!((listed.as_array().unwrap().len(), store.runs.len()), (7, 7));
    for (at, old) in store.runs.iter().rev().enumerate() {
        let name = old["name"].as_str().unwrap();
        for field in ["run", "status", "usage", "failure"] {
            includes(&listed[at][field], &old[field], &format!("status: {name}/{field}"));
        }
        let shown = store.orchestra("show", name, "");
        for field in ["status", "path", "result", "usage", "failure", "context"] {
            includes(&shown.exits(0).json[field], &old[field], &format!("show: {name}/{field}"));
        }

        let log = store.orchestra("log", name, "");
        let turns =
            log.exits(0).stdout.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
        let types: Vec<_> = turns.map(|turn| turn["type"].as_str().unwrap().to_owned()).collect();
        assert_eq!(types.join(" "), old["turns"], "{name}");

        let replayed = store.orchestra("replay", name, "--check");
        assert_eq!(replayed.exits(0).json["path"], old["path"], "{name}");
    }
    assert_eq!(store.ran(), "");
}

#[test]
fn its_stopped_runs_go_on_from_where_they_were() {
    let store = OldStore::copy();
    for name in ["succeeded", "worktree"] {
        store.orchestra("resume", name, "").succeeds().says("already succeeded");
    }
    let ran = store.orchestra("resume", "failed", "");
    ran.succeeds().walks("start fan lint test join tell exit").holds("tool.output", "300");
    store.orchestra("resume", "cancelled", "").succeeds().walks("start slow exit");
    assert_eq!(store.ran(), "test\nslow\n");
}

#[test]
fn its_paused_run_and_that_runs_fork_each_take_an_answer() {
    let store = OldStore::copy();
    for (name, reader) in [("paused", "Ada"), ("fork", "Grace")] {
        let ran = store.orchestra("answer", name, "ship");
        ran.succeeds().walks("start draft first ship sign send exit");
        ran.holds("tool.output", format!("Drafted. Signed. To {reader}."));
        let turns = store.orchestra("show", name, "sign").stdout;
        assert_eq!(turns.contains("Be brief."), name == "paused", "{turns}");
    }
    store.orchestra("fork", "paused", "--at ship --answer ship=hold").succeeds();
    assert_eq!(store.ran(), "send\nsend\n");
}

#[test]
fn its_killed_run_goes_on_in_mid_conversation() {
    let provider = Provider::answering([Api::Anthropic.says("Counted.")]);
    let store = OldStore::copy();
    // `resume` ends the processes of a crashed run by its id, which another test's copy has too.
    let id = format!("{:012x}", fastrand::u64(..1 << 48));
    rusqlite::Connection::open(store.project.home().join("store.db"))
        .unwrap()
        .execute("UPDATE runs SET id = ? WHERE id = ?", [&id, store.id("killed")])
        .unwrap();

    let project = store.project.configured(provider.config(Api::Anthropic));
    let ran = project.orchestra(&format!("resume {id} --json --config orchestra.yaml"));
    ran.succeeds().walks("start fan agent quick slow join tell exit");
    ran.holds("tool.output", "Counted. quick slow");
    assert_eq!(project.read("../.cache/ran"), "third\nfourth\n");
    assert_eq!(ran.json["usage"]["output_tokens"], 200);

    // The stored system prompt asks for no verdict, so a second request does.
    let [request, _] = &provider.requests()[..] else { panic!("not two requests") };
    let results = request.results();
    assert_eq!(results.len(), 4);
    for (result, words) in results.iter().zip(["399\n400", "second", "third", "fourth"]) {
        assert!(result.contains(words), "no {words:?} in {result:?}");
    }
}

/// A copy of `tests/fixtures/store-2`, with every path in it changed to the copy's.
fn store_with_repositories() -> (Project, Value) {
    const MADE_IN: &str = "/tmp/orchestra-fixture-2";
    let (project, fixture) = (Project::empty(), repository().join("tests/fixtures/store-2"));
    project.sh(&format!("tar -xzf '{}' -C ~", fixture.join("files.tar.gz").display()));
    let root = project.home().parent().unwrap().display().to_string();
    let mut paths = vec![PathBuf::from(&root)];
    while let Some(path) = paths.pop() {
        if let Ok(target) = path.read_link() {
            fs::remove_file(&path).unwrap();
            symlink(target.to_str().unwrap().replace(MADE_IN, &root), &path).unwrap();
        } else if let Ok(entries) = path.read_dir() {
            paths.extend(entries.map(|entry| entry.unwrap().path()));
        } else if let Some(text) = fs::read_to_string(&path).ok().filter(|it| it.contains(MADE_IN))
        {
            fs::write(&path, text.replace(MADE_IN, &root)).unwrap();
        }
    }
    project.edit_log(|value| {
        if let Some(text) = value.as_str() {
            *value = text.replace(MADE_IN, &root).into();
        }
    });
    let moved = |column: &str| format!("{column} = replace({column}, '{MADE_IN}', '{root}')");
    project.in_store(&format!("UPDATE runs SET {}, {}", moved("project"), moved("summary")));
    let runs = serde_json::from_slice(&fs::read(fixture.join("runs.json")).unwrap()).unwrap();
    (project.file("../mended", ""), runs)
}

#[test]
fn runs_with_repositories_of_their_own_resume_fork_and_go() {
    let (project, runs) = store_with_repositories();
    let id = |name: &str| runs[name].as_str().unwrap();
    for name in ["worktree", "fork"] {
        let ran = project.orchestra(&format!("resume {} --json", id(name)));
        let files = ["committed", "uncommitted"].map(|it| project.committed(ran.succeeds(), it));
        assert_eq!(files, ["one", "two"], "{name}");
        project.orchestra(&format!("replay {} --check", id(name))).exits(0);
    }
    let fork = project.orchestra(&format!("fork {} --at check --json", id("in_place")));
    fork.succeeds().holds("tool.output", "edited\ndraft\nlocal");
    let resumed = project.orchestra(&format!("resume {} --json", id("in_place")));
    resumed.succeeds().holds("tool.output", "edited\ndraft\nlocal");

    project.orchestra("cleanup --older-than 1ms --force").exits(0);
    assert_eq!(project.sh("ls ~/home/git; git branch"), "* main");
}

#[test]
fn a_stored_run_in_the_users_folder_can_be_undone() {
    let (project, runs) = store_with_repositories();
    assert_eq!(project.read("notes"), "edited\n");
    project.orchestra(&format!("undo {}", runs["in_place"].as_str().unwrap())).exits(0);
    assert_eq!([project.read("notes"), project.read("draft")], ["first\n", "draft\n"]);
}
