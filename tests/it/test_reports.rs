//! `orchestra test`: which cases it finds, and what it says of them.

use serde_json::{Value, json};

use crate::support::Project;

/// `write` replies, and `check` passes if the reply is `good`.
fn with_test(rest: &str) -> Project {
    Project::with(
        r#"write [prompt="Say a word", max_visits=2]
        check [shape=parallelogram, script="echo {{ last_response }} | tee word | grep good"]
        start -> write -> check; check -> exit [condition="outcome=success"]; check -> write [condition="outcome=fail"]"#,
    )
    .file("p.test.yaml", format!("pipeline: p.dot\nnodes: {{write: good}}\n{rest}\n"))
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn a_wrong_expectation_of_each_kind_shows_expected_beside_actual() {
    for (expect, what, expected, actual) in [
        ("status: failed", "status", "failed", "succeeded"),
        ("exit_code: 4", "exit_code", "4", "0"),
        ("failure: boom", "failure", "to contain: boom", "(it did not fail)"),
        ("stdout: bad", "stdout", "to contain: bad", "good"),
        ("stdout: {equals: goo}", "stdout", "exactly: goo", "good"),
        ("stdout: {lacks: oo}", "stdout", "not to contain: oo", "good"),
        ("stdout: ''", "stdout", "exactly: ", "good"),
        ("path: [start, exit]", "path", "start exit", "start write check exit"),
        ("visits: {write: 2}", "visits: write", "2", "1"),
        ("context: {tool.exit_code: 1}", "context: tool.exit_code", "1", "0"),
        ("context: {nothing: x}", "context: nothing", "x", "(not set)"),
        ("context: {last_response: null}", "context: last_response", "(not set)", "good"),
        ("files: {word: bad}", "files: word", "to contain: bad", "good"),
        ("files: {lost: {lacks: x}}", "files: lost", "not to contain: x", "(no such file)"),
        ("absent: [word]", "absent: word", "no such file", "it exists"),
        ("prompts: {check: x}", "prompts: check", "to contain: x", "(it had no prompt)"),
        ("commands: {cat word: bad}", "commands: cat word", "to contain: bad", "good"),
    ] {
        let project = with_test(&format!("cases: [{{name: wrong, expect: {{{expect}}}}}]"));
        let expected = expected.trim_end();
        let ran = project.orchestra("test");
        ran.exits(1).says("FAIL p.test.yaml: wrong").prints("0 passed, 1 failed");
        ran.prints(&format!("  {what}\n    expected  {expected}\n    actual    {actual}\n"));
    }
    let ran = with_test("cases: [{name: it, expect: {prompts: {write: Sing}}}]").orchestra("test");
    ran.exits(1).prints("expected  to contain: Sing").prints("Say a word");
}

#[test]
fn text_that_looks_like_a_number_must_be_quoted() {
    let project = Project::agent("");
    for (reply, wanted, exit_code) in
        [("1.10", "'1.10'", 0), ("1.19", "'1.10'", 1), ("1.19", "1.10", 2)]
    {
        let case = format!("{{name: it, nodes: {{a: '{reply}'}}, expect: {{stdout: {wanted}}}}}");
        project.write("p.test.yaml", format!("pipeline: p.dot\ncases: [{case}]"));
        project.orchestra("test").exits(exit_code);
    }
}

#[test]
fn a_failed_case_tells_of_a_scripted_call_that_went_wrong() {
    let call = "{tool: write-fil, path: x, content: y}";
    let case =
        format!("{{name: it, nodes: {{a: {{calls: [{call}]}}}}, expect: {{files: {{x: y}}}}}}");
    let project =
        Project::agent("").file("p.test.yaml", format!("pipeline: p.dot\ncases: [{case}]"));
    let ran = project.orchestra("test");
    assert!(ran.code != Some(0) && format!("{ran:?}").contains("write-fil"), "{}", ran.stdout);
}

#[test]
fn a_run_must_succeed_unless_the_case_says_otherwise() {
    let project =
        with_test("cases: [{name: it, nodes: {write: bad}, expect: {visits: {write: 2}}}]");
    let ran = project.orchestra("test");
    ran.exits(1).prints("expected  succeeded\n    actual    failed");
    ran.prints("the run went start write check write check").prints("failed at write: loop_limit");
}

#[test]
fn a_run_that_is_refused_meets_no_expectation_of_its_steps() {
    let test = |expect: &str| {
        let cases = format!("pipeline: p.dot\ncases: [{{name: it, expect: {{{expect}}}}}]");
        let project = Project::of_commands(
            r#"inputs=needed; a [script="echo {{ needed }}"]; start -> a -> exit"#,
        );
        project.file("p.test.yaml", cases).orchestra("test")
    };
    test("").exits(1).prints("did not start").prints("needed");
    test("exit_code: 2, failure: needed").exits(0);
    test("exit_code: 2, path: [start, a, exit], files: {made: x}").exits(1);
}

#[test]
fn it_finds_tests_in_folders_by_name_and_beside_a_pipeline() {
    let other = "pipeline: ../p.dot\ncases: [{name: deep, nodes: {write: good}}]";
    let project = with_test("cases: [{name: top}]").file("sub/q.test.yaml", other);
    let project =
        project.file("target/r.test.yaml", "broken").file(".gitignore", "target").in_git();
    for (paths, names) in [
        ("", json!(["top", "deep"])),
        ("sub", json!(["deep"])),
        ("p.dot", json!(["top"])),
        ("sub/q.test.yaml . p.test.yaml", json!(["deep", "top"])),
    ] {
        let ran = project.orchestra(&format!("test --json {paths}"));
        assert_eq!(column(&ran.exits(0).json["cases"], "name"), names);
    }
    project.orchestra("test lost").exits(2).says("there is no test at lost");
    Project::empty().orchestra("test").exits(2).says("orchestra init");
}

#[test]
fn a_bad_test_file_is_refused_with_the_place_and_nothing_runs() {
    for (case, words) in [
        ("expcet: {}", "expect"),
        ("expect: {vists: {}}", "visits"),
        ("expect: {status: fine}", "fine"),
        ("expect: {visits: {wirte: 0}}", "no node `wirte`"),
        ("expect: {stdout: {has: x}}", "contains"),
        ("nodes: {chek: {exit: 0}}", "no node `chek`"),
        ("nodes: {check: A reply.}", "`check` is a command"),
        ("nodes: {write: {error: oops}}", "not a kind of error"),
        ("files: {../outside: x}", "not inside"),
        ("after: nothing", "no earlier case"),
        ("options: {timeout: soon}", "`timeout` must be"),
        ("inputs: [", ""),
    ] {
        let project = with_test(&format!("cases:\n- name: one\n- name: two\n  {case}"));
        let project = project.file("a.test.yaml", "pipeline: p.dot\ncases: [{name: sound}]");
        let ran = project.orchestra("test");
        ran.exits(2).says("p.test.yaml:6:").says(words);
        assert!(!ran.stderr.contains("sound"), "{}", ran.stderr);
    }
    with_test("cases: []").orchestra("test").exits(2).says("p.test.yaml needs");
    let twice = with_test("cases: [{name: same}, {name: same}]");
    twice.orchestra("test").exits(2).says("case 2 needs a `name` of its own");
}

#[test]
fn the_place_of_a_mistake_is_not_an_earlier_use_of_the_same_word() {
    let project = with_test(
        "cases:\n- name: one\n  nodes: {check: {exit: 0}}\n- name: two\n  nodes: {check: Hi}",
    );
    project.orchestra("test").exits(2).says("p.test.yaml:7:");
}

#[test]
fn a_missing_pipeline_is_blamed_on_the_test_that_names_it() {
    let project = Project::empty().file("p.test.yaml", "pipeline: lost.dot\ncases: [{name: it}]");
    project.orchestra("test").exits(2).says("lost.dot").says("p.test.yaml");
}

#[test]
fn it_names_the_edges_that_no_case_took() {
    let project = with_test("cases: [{name: at once}]");
    let untaken = "p.dot: no case took 1 of its 4 edges\n  check -> write [outcome=fail]";
    project.orchestra("test").exits(0).prints(untaken);
    project.orchestra("test --all-edges").exits(1).prints(untaken).prints("--all-edges fails");
    let again = "pipeline: p.dot\ncases: [{name: again, nodes: {write: [bad, good]}}]";
    project.write("more.test.yaml", again);
    project.orchestra("test --all-edges").exits(0).prints("p.dot: every edge was taken");
}

#[test]
fn the_edges_of_branches_and_children_count() {
    let child = r#"digraph c { start [shape=Mdiamond]; exit [shape=Msquare]; x [shape=parallelogram, script=true]
        start -> x -> exit; x -> x [condition="outcome=fail"] }"#;
    let project = Project::with(
        r#"fan [shape=component]; join [shape=tripleoctagon]; a [pipeline="c.dot"]; b [shape=diamond]
        start -> fan -> {a b} -> join -> exit"#,
    );
    let project = project.file("c.dot", child);
    let ran = project.file("p.test.yaml", "pipeline: p.dot\ncases: [{name: it}]").orchestra("test");
    ran.exits(0).prints("p.dot: every edge was taken");
    ran.prints("c.dot: no case took 1 of its 3 edges\n  x -> x");
}

#[test]
fn json_has_each_case_and_the_coverage() {
    let project = with_test("cases: [{name: right}, {name: wrong, expect: {visits: {write: 2}}}]");
    let ran = project.orchestra("test --json");
    let report = &ran.exits(1).json;
    assert_eq!([&report["passed"], &report["failed"]], [1, 1]);
    assert_eq!(column(&report["cases"], "passed"), json!([true, false]));
    assert_eq!(report["cases"][0]["path"], json!(["start", "write", "check", "exit"]));
    let mismatch = json!({"what": "visits: write", "expected": "2", "actual": "1"});
    assert_eq!(report["cases"][1]["mismatches"], json!([mismatch]));
    let untaken = json!({"from": "check", "to": "write", "when": "outcome=fail"});
    assert_eq!(
        report["coverage"],
        json!([{"pipeline": "p.dot", "edges": 4, "not_taken": [untaken]}])
    );
}

#[test]
fn junit_xml_holds_any_name_and_any_output() {
    let project = with_test(
        r#"cases: [{name: right}, {name: "<a> & \"b\" \e[31m]]>", expect: {stdout: "</failure>\0"}}]"#,
    );
    project.orchestra("test --junit reports/out.xml").exits(1);
    let xml = project.read("reports/out.xml");
    let tags = regex::Regex::new(r#"<(/?\w+)( \w+="[^<>"]*")*/?>"#).unwrap();
    let names: Vec<_> = tags.captures_iter(&xml).map(|it| it[1].to_owned()).collect();
    assert_eq!(
        names.join(" "),
        "testsuites testsuite testcase testcase failure /failure /testcase /testsuite /testsuites"
    );
    let text = tags.replace_all(xml.split_once("?>").unwrap().1, "");
    assert!(!text.contains(['<', '>']) && !xml.contains(['\x1b', '\0']), "{xml}");
    assert!(xml.contains(r#"<testsuites tests="2" skipped="0" failures="1""#), "{xml}");
    assert!(xml.contains(r#"name="&lt;a&gt; &amp; &quot;b&quot; "#), "{xml}");
    assert!(text.contains("actual    good"), "{xml}");
}

#[test]
fn case_picks_by_name_and_brings_what_that_comes_after() {
    let project = with_test(
        "cases: [{name: base}, {name: broken, expect: {status: failed}}, {name: the sequel, after: base}]",
    );
    let ran = project.orchestra("test --json --case sequel");
    assert_eq!(column(&ran.exits(0).json["cases"], "name"), json!(["base", "the sequel"]));
    project.orchestra("test --case nothing").exits(2).says("no case's name holds `nothing`");
}
