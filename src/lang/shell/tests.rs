//! Tests the analysis and rewriting of shell scripts, by running them in real shells.

use std::process::{Command, Output};

use super::*;

/// `check` prints a line and fails with 3.
fn run(shell: &str, code: &str, fail_on_sigpipe: bool) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let statuses = match shell {
        "bash" => StageStatuses::Variable,
        _ => StageStatuses::Files(format!("{}/it's-", folder.path().display())),
    };
    let definitions = "check() { echo FAILED; return 3; }\n".to_owned();
    let script = ShellScript { definitions, body: code.to_owned() };
    let script = script.with_checked_pipes(&PipeRules { statuses, fail_on_sigpipe });
    std::fs::write(folder.path().join("script"), script.definitions + &script.body).unwrap();
    Command::new(shell).arg("script").current_dir(folder.path()).output().unwrap()
}

#[track_caller]
fn assert_statuses(shells: &[&str], fail_on_sigpipe: bool, cases: &[(&str, i32)]) {
    for shell in shells {
        for (code, status) in cases {
            let output = run(shell, code, fail_on_sigpipe);
            assert_eq!(output.status.code(), Some(*status), "{shell}: {code}\n{output:?}");
        }
    }
}

#[test]
fn a_filter_passes_on_the_failure_of_an_earlier_stage() {
    let cases = [
        "check | tail -50",
        "check 2>&1 | tee log",
        "check | head",
        "check|cat>log",
        "check | cat | /usr/bin/env LC_ALL=C sort | 'tail' -1",
        "check | grep FAILED | tail",
        "echo a | check | tail",
        "check | tail && echo deployed",
        "check | tail && true; exit $?",
        "cd . && check | tail # why | not",
        "check |\n  tail;\n\n",
        "check \\\n  | \\\n  tail",
        "check | tail || exit",
        "check | tail || { echo failed; exit 3; }",
        "check | tail\nexit",
        "(check | tail)",
        "{ echo a; check; } | tail",
        "(check | tail) | tee log",
        "if true; then check | tail; fi",
        "for n in 1 2; do check | tail; done",
        "case a in b) ;; a | c) check | tail ;; esac",
        "tests() { check | tail; }; tests",
        "check <<EOF | tail\na | b\nEOF",
        "echo \"$(echo 'é)' | cat)\" && check | tail",
        "set -eu\ncheck | tail\necho deployed",
        "set -o errexit; if true; then check | tail; fi; echo deployed",
        "(check && grep absent script) | tail",
    ];
    assert_statuses(&["bash", "sh"], false, &cases.map(|code| (code, 3)));
    let in_bash = ["check |& tail", "time check | tail", "[[ a || b ]] && check | tail &>log"];
    assert_statuses(&["bash"], false, &in_bash.map(|code| (code, 3)));
    assert_statuses(
        &["bash", "sh"],
        false,
        &[("echo a | cat absent", 1), ("check | cat absent", 1)],
    );
}

#[test]
fn other_pipelines_keep_their_meaning() {
    let cases = [
        "echo fine | tee log | tail -1",
        "check | grep -q FAILED",
        "check | grep -q FAILED && true",
        "if check | grep -q FAILED; then true; else false; fi",
        "if check | tail; then true; else false; fi",
        "check | tail || true",
        "check | tail; echo done",
        "set -e; set +e; check | tail; echo done",
        "set -e; check | tail || true; echo done",
        "check | tail &",
        "lines=$(check | tail)",
        "tests() { check | tail; }; if tests; then true; else false; fi",
        "cat <<'EOF'\ncheck | tail\nEOF",
        "echo 'check | tail'",
        "false; echo $? | tee log && grep -q 1 log",
    ];
    assert_statuses(&["bash", "sh"], false, &cases.map(|code| (code, 0)));
    assert_statuses(&["bash", "sh"], false, &[("! check | tail", 1), ("check | tail; fi", 2)]);
    let own = "set -e; check | tail; [ ${PIPESTATUS[0]} = 3 ]";
    assert_statuses(&["bash"], false, &[(own, 0)]);
}

#[test]
fn a_search_that_finds_nothing_is_no_failure_but_its_error_is() {
    let cases = [
        ("grep absent /dev/null | head", 0),
        ("echo a | grep b | tail", 0),
        ("(cd . && grep absent /dev/null) | head", 0),
        ("echo /dev/null | xargs grep absent | head", 0),
        ("grep a missing-file | head", 2),
        ("check | grep absent | head", 3),
    ];
    assert_statuses(&["bash", "sh"], false, &cases);
    assert_statuses(&["bash", "sh"], true, &cases);
}

#[test]
fn sigpipe_is_a_failure_only_where_the_rules_say_so() {
    assert_statuses(&["bash", "sh"], false, &[("yes | head -1", 0), ("yes | cat | head -1", 0)]);
    assert_statuses(
        &["bash", "sh"],
        true,
        &[("yes | head -1", SIGPIPE_STATUS), ("echo a | head", 0)],
    );
}

#[test]
fn a_checked_pipeline_keeps_its_output_and_its_line_numbers() {
    let output = run("bash", "check |\n tail && true\necho $LINENO | cat", false);
    // The definitions take the first 8 lines.
    assert_eq!(String::from_utf8_lossy(&output.stdout), "FAILED\n11\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn a_script_cannot_fail_if_its_last_statement_hides_every_status() {
    let always_pass = [
        "pytest; echo done",
        "pytest || true",
        "pytest || echo failed",
        "pytest\nexit 0",
        "pytest &",
        "pytest && echo passed || echo failed",
        "if pytest; then echo passed; else echo failed; fi",
        "set -e; pytest || :",
        "set -e; set +e; pytest; echo done",
    ];
    for code in always_pass {
        assert!(cannot_fail(code), "{code}");
    }
    let can_fail = [
        "pytest",
        "pytest | tail",
        "pytest && echo done",
        "set -eu; pytest; echo done",
        "pytest || exit 1; echo done",
        "pytest | tail || exit 1",
        "if pytest; then echo passed; else exit 1; fi",
        "pytest; status=$?; echo done; exit $status",
        "out=$(pytest)",
        "! true",
        "pytest; fi",
    ];
    for code in can_fail {
        assert!(!cannot_fail(code), "{code}");
    }
}

#[test]
fn a_script_too_deep_to_parse_does_not_overflow_the_stack() {
    for opener in ["( ", "{ ", "if ", "f() ", "$("] {
        assert!(!cannot_fail(&format!("{} true | cat", opener.repeat(100_000))), "{opener}");
    }
}
