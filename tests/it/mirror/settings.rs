//! The section `cxdb`, and which runs are mirrored.

use serde_json::json;

use super::{BEHIND, TWO_STEPS, exported, is_whole_or_warned, mirrored};
use crate::support::Project;
use crate::support::cxdb::{Cxdb, Health};
use crate::support::together::commands;

#[test]
fn simulations_and_replays_are_not_mirrored_unless_exported() {
    let cxdb = Cxdb::start();
    let project = mirrored(Project::agent(""), &cxdb);
    let simulated = project.orchestra("run p.dot --json --simulate");
    assert!(!simulated.succeeds().stderr.contains(BEHIND));
    assert_eq!(cxdb.connections(), 0);
    exported(&project, &cxdb);

    let scripted = project.run_scripted(json!({"a": "Done."}));
    is_whole_or_warned(&project, &cxdb, scripted.succeeds());
    cxdb.is(Health::Down);
    assert!(!project.orchestra("replay last").exits(0).stderr.contains(BEHIND));
}

#[test]
fn a_project_can_turn_off_the_users_mirror() {
    let cxdb = Cxdb::start();
    let project = commands(TWO_STEPS).configured(json!({"cxdb": {}}));
    project.write("../home/orchestra.yaml", json!({"cxdb": cxdb.section()}).to_string());
    project.run().succeeds();
    assert_eq!(cxdb.connections(), 0);
    std::fs::remove_file(project.path("orchestra.yaml")).unwrap();
    is_whole_or_warned(&project, &cxdb, project.run().succeeds());
}

#[test]
fn a_bad_section_is_refused_before_the_run() {
    let cxdb = Cxdb::start();
    for (key, value, words) in [
        ("url", cxdb.binary.clone(), "starts with http://"),
        ("url", format!("http://me:hunter2@{}", cxdb.binary), "no password"),
        ("binary", cxdb.url.clone(), "HOST:PORT"),
        ("binary", "127.0.0.1".to_owned(), "HOST:PORT"),
        ("binary", "127.0.0.1:99999".to_owned(), "HOST:PORT"),
        ("uri", cxdb.url.clone(), "uri"),
    ] {
        let mut section = cxdb.section();
        section[key] = value.into();
        let project = commands(TWO_STEPS).configured(json!({"cxdb": section}));
        let ran = project.orchestra("run p.dot");
        ran.exits(2).says("orchestra.yaml").says(words);
        // The section has no such key to advise.
        assert!(!ran.stderr.contains("api_key_env"), "{}", ran.stderr);
    }
    assert_eq!(cxdb.connections(), 0);
}
