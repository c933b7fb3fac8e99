//! The tools that read, write and search files.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::{Project, gave};

#[test]
fn no_path_leads_out_of_the_working_folder() {
    for (attributes, inside) in [("", ""), ("cwd=sub", "sub/")] {
        let project = Project::agent(attributes).file("sub/keep", "");
        let at = |name: &str| project.path(&format!("{inside}{name}"));
        project.write(&format!("{inside}../outside/secret"), "SECRET");
        project.write(&format!("{inside}own"), "OWN");
        for (link, target) in [
            ("out", "../outside"),
            ("leak", "out/secret"),
            ("dangling", "../outside/new"),
            ("loop", "loop"),
            ("alias", "own"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        let absolute = at("../outside/secret");
        let paths = [
            "../outside/secret",
            absolute.to_str().unwrap(),
            "out/secret",
            "leak",
            "dangling",
            "out/../outside/secret",
            "new/../out/secret",
            "~/secret",
        ];
        let mut calls: Vec<Value> = (paths.iter())
            .flat_map(|path| {
                [
                    json!({"tool": "read-file", "path": path}),
                    json!({"tool": "write-file", "path": path, "content": "CHANGED"}),
                    json!({"tool": "edit-file", "path": path, "old_text": "SECRET", "new_text": "CHANGED"}),
                    json!({"tool": "search-code", "path": path, "pattern": "."}),
                    json!({"tool": "list-files", "pattern": path}),
                ]
            })
            .collect();
        let refused = calls.len();
        calls.extend([
            json!({"tool": "read-file", "path": "loop"}),
            json!({"tool": "write-file", "path": ".git/hooks/pre-commit", "content": ""}),
            json!({"tool": "search-code", "pattern": "^SECRET"}),
            json!({"tool": "write-file", "path": at("alias"), "content": "NEW"}),
        ]);
        let calls = project.calling(calls.into());
        calls[..refused].iter().for_each(|call| gave(call, true, "outside the working folder"));
        gave(&calls[refused], true, "loop of links");
        gave(&calls[refused + 1], true, "belongs to git");
        gave(&calls[refused + 2], false, "No line matches");
        assert_eq!(calls[refused + 3]["files_written"], json!([format!("{inside}own")]));
        assert!(at("alias").is_symlink() && !at("../outside/new").exists());
        assert_eq!(
            [at("own"), absolute].map(|path| std::fs::read_to_string(path).unwrap()),
            ["NEW", "SECRET"]
        );
    }
}

#[test]
fn edit_file_needs_exactly_one_match_and_keeps_the_rest_of_the_file() {
    let project = Project::agent("").file("f", "one\r\ntwo\r\ntwo\r\n");
    std::fs::set_permissions(project.path("f"), PermissionsExt::from_mode(0o751)).unwrap();
    let edit = |old, new, all| json!({"tool": "edit-file", "path": "f", "old_text": old, "new_text": new, "replace_all": all});
    let calls = project.calling(json!([
        edit("three", "x", true),
        edit("two", "x", false),
        edit("", "x", true),
        edit("one\ntwo", "1\n1.5\ntwo", false),
        edit("two", "2", true)
    ]));
    gave(&calls[0], true, "is not in it");
    gave(&calls[1], true, "lines 2 and 3");
    gave(&calls[2], true, "is empty");
    gave(&calls[4], false, "2 places");
    assert_eq!(calls[1]["files_written"], json!([]));
    assert_eq!(project.read("f"), "1\r\n1.5\r\n2\r\n2\r\n");
    assert_eq!(std::fs::metadata(project.path("f")).unwrap().permissions().mode() & 0o777, 0o751);
}

#[test]
fn read_file_reads_parts_and_refuses_what_is_not_text() {
    let long: String = (1..=100_000).map(|n| format!("line {n}\n")).collect();
    let project = Project::agent("")
        .file("long", long)
        .file("binary", b"a\0b")
        .file("empty", "")
        .file("sub/a", "");
    project.bash("mkfifo pipe").exits(0);
    let read = |path| json!({"tool": "read-file", "path": path});
    let part = json!({"tool": "read-file", "path": "long", "offset": 5, "limit": 2});
    let write = json!({"tool": "write-file", "path": "pipe", "content": ""});
    let calls = project.calling(json!([
        part,
        read("long"),
        read("binary"),
        read("empty"),
        read("sub"),
        read("pipe"),
        write
    ]));
    assert_eq!(
        calls[0]["output"],
        "5\tline 5\n6\tline 6\n[The file continues. Read more with offset 7.]"
    );
    let whole = calls[1]["output"].as_str().unwrap();
    assert!(
        whole.starts_with("1\tline 1\n")
            && whole.ends_with("\tline 100000")
            && whole.contains("was cut")
            && whole.len() < 41_000
    );
    gave(&calls[2], true, "not a text file");
    gave(&calls[3], false, "0 lines");
    gave(&calls[4], true, "is a folder");
    calls[5..].iter().for_each(|call| gave(call, true, "not a regular file"));
}

#[test]
fn search_honours_gitignore_with_or_without_a_repository_and_with_no_other_program() {
    for has_repository in [false, true] {
        let project = Project::agent("")
            .env("PATH", "/nowhere")
            .with_user_config(json!({"workspace": {"snapshots": false}}))
            .file(".gitignore", "built/\n*.log\n*.yaml\np.dot\n");
        for name in ["src/a.rs", "src/deep/b.py", "src/c.log", "built/d.rs", ".hidden/e.rs"] {
            project.write(name, "first\r\nneedle\r\n");
        }
        project.write("binary", b"needle\n\0");
        if has_repository {
            project.write(".git/needle", "needle");
            project.write("../.gitignore", "*");
        }
        let search = |path, glob| json!({"tool": "search-code", "pattern": "(?i)^NEEDLE$", "path": path, "glob": glob});
        let list = |pattern| json!({"tool": "list-files", "pattern": pattern});
        let calls = project.calling(json!([
            search(".", ""), search("src", "*.rs"), search("built", ""), list("*.rs"), list("src/*"), list("src"),
            {"tool": "search-code", "pattern": "("},
        ]));
        let expected = [
            ".hidden/e.rs:2:needle\nsrc/a.rs:2:needle\nsrc/deep/b.py:2:needle",
            "src/a.rs:2:needle",
            "built/d.rs:2:needle",
            ".hidden/e.rs\nsrc/a.rs",
            "src/a.rs",
            "src/a.rs\nsrc/deep/b.py",
        ];
        calls
            .iter()
            .zip(expected)
            .for_each(|(call, expected)| assert_eq!(call["output"], expected));
        gave(&calls[6], true, "Bad pattern");
    }
}

#[test]
fn a_number_in_quotes_is_a_number_and_the_other_way_round() {
    let project = Project::agent("");
    let calls = project.calling(json!([
        {"tool": "write-file", "path": 1, "content": 11},
        {"tool": "edit-file", "path": "1", "old_text": 1, "new_text": true, "replace_all": "true"},
        {"tool": "read-file", "path": "1", "limit": "1"},
        {"tool": "write-file", "path": "1", "content": 1.5},
    ]));
    gave(&calls[3], true, "`content` must be text");
    assert_eq!(
        (&calls[0]["files_written"], &calls[2]["output"]),
        (&json!(["1"]), &json!("1\ttruetrue"))
    );
}

#[test]
fn search_finds_odd_names_and_the_match_in_a_long_line() {
    let line = format!("{0}needle{0}", "ż".repeat(2000));
    let project =
        Project::agent("cwd=app").file("app/[id]/page.tsx", line).file("app/a.py", "needle");
    let calls = project.calling(json!([
        {"tool": "list-files", "pattern": "[id]/page.tsx"},
        {"tool": "search-code", "pattern": "needle", "glob": "!*.py"},
    ]));
    assert_eq!(calls[0]["output"], "[id]/page.tsx");
    let found = calls[1]["output"].as_str().unwrap();
    assert!(
        found.starts_with("[id]/page.tsx:1:[...]")
            && found.contains("żneedleż")
            && found.len() < 600
    );
}
