//! `orchestra export --cxdb`.

use serde_json::json;

use super::{GATE, TWO_STEPS, export, exported, is_whole, log, mirrored};
use crate::support::cxdb::{Cxdb, Fault};
use crate::support::provider::{Answer, Provider};
use crate::support::together::commands;
use crate::support::{Project, Ran, wait_until};

/// A run that has ended, and that the configured CXDB has never heard of.
fn unmirrored(cxdb: &Cxdb) -> (Project, Ran) {
    let project = commands(TWO_STEPS);
    let ran = project.run();
    ran.succeeds();
    (mirrored(project, cxdb), ran)
}

#[test]
fn a_second_export_appends_nothing() {
    let cxdb = Cxdb::start();
    let (project, ran) = unmirrored(&cxdb);
    let (id, length) = (ran.id(), log(&project).len());
    for appended in [length, 0] {
        let expected = json!({"run": id, "context": 1, "turns": length, "appended": appended});
        assert_eq!(export(&project).exits(0).json, expected);
        assert_eq!((is_whole(&project, &cxdb).len(), cxdb.stored()), (length, length));
    }
    let again = project.orchestra(&format!("export {id} --cxdb"));
    again.exits(0).prints(&format!("all {length} turns of run {id}; 0 were new"));
}

#[test]
fn an_export_that_breaks_off_goes_on_where_it_stopped() {
    for (fault, words) in [
        (Fault::LostRequest, "closed the connection"),
        (Fault::LostReply, "closed the connection"),
        (Fault::Refused, "it refused: the disk is full"),
    ] {
        for turn in [1, 4] {
            let cxdb = Cxdb::start();
            let (project, _) = unmirrored(&cxdb);
            cxdb.at_turn(turn, fault);
            project.orchestra("export last --cxdb").exits(1).says(&cxdb.binary).says(words);
            assert_eq!(exported(&project, &cxdb).len(), cxdb.stored(), "{fault:?} at {turn}");
            assert_eq!(cxdb.contexts().len(), 1);
        }
    }
}

#[test]
fn an_export_that_the_run_overtakes_leaves_the_context_whole() {
    let cxdb = Cxdb::start();
    let project = commands(GATE);
    project.run().exits(3);
    let project = mirrored(project, &cxdb);
    cxdb.at_turn(3, Fault::Held);
    let overtaken = project.spawn("export last --cxdb --json");
    wait_until("the append", || cxdb.is_holding());
    project.orchestra("resume last --json --answer ask=Yes").succeeds();
    let length = exported(&project, &cxdb).len();
    cxdb.release();
    assert_eq!(overtaken.finish().exits(0).json["turns"], length);
    is_whole(&project, &cxdb);
}

#[test]
fn an_export_goes_to_the_cxdb_configured_now_or_else_to_the_runs_own() {
    let (own, other) = (Cxdb::start(), Cxdb::start());
    let project = mirrored(commands(TWO_STEPS), &own);
    project.run().succeeds();
    own.settle();
    own.restart();
    let project = mirrored(project, &other);
    exported(&project, &other);
    std::fs::remove_file(project.path("orchestra.yaml")).unwrap();
    exported(&project, &own);
}

#[test]
fn an_export_with_nowhere_to_go_says_what_to_add() {
    let project = commands(TWO_STEPS);
    project.run().succeeds();
    project
        .orchestra("export last --cxdb")
        .exits(2)
        .says("no CXDB is configured")
        .says("cxdb: {url");
    project.orchestra("export last").exits(2).says("--cxdb");
    project.orchestra("export nothing --cxdb").exits(2).says("nothing");
}

#[test]
fn a_server_that_is_not_cxdb_is_reported() {
    let cxdb = Cxdb::start();
    let (project, _) = unmirrored(&cxdb);
    let other = Provider::answering([Answer::error(403, "forbidden", "Who are you?")]);
    for (url, words) in [(other.address, "Who are you?"), (format!("{}/api", cxdb.url), "404")] {
        let config = json!({"cxdb": {"url": url, "binary": cxdb.binary}});
        project.write("orchestra.yaml", config.to_string());
        project.orchestra("export last --cxdb").exits(1).says(&url).says(words).says("`cxdb`");
    }
    assert_eq!(cxdb.stored(), 0);
}
