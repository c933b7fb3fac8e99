//! Which files a stdio MCP server sees.

use serde_json::{Value, json};

use crate::support::{Process, Project, Ran};

/// Its one tool copies `name` to `copy-of-NAME`, in the folder of its argument or else its own.
const SERVER: &str = r#"
echo $$ >> ~/started
cd "${1:-.}"
while IFS= read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"copy","inputSchema":{"type":"object"}}]}' ;;
    *) cp name "copy-of-$(cat name)"; rm name; echo $$ >> ~/called; result='{"content":[]}' ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
done
"#;

/// Three parallel agents, and then a command that waits for the servers that were called to end.
const PIPELINE: &str = r#"fan [shape=component]; join [shape=tripleoctagon]
    a [prompt=Go]; b [prompt=Go]; idle [prompt=Go]
    ended [shape=parallelogram, sandbox=off, timeout=30s,
           script="for id in $(cat ~/called); do while kill -0 $id; do sleep 0.05; done; done"]
    start -> fan -> {a b idle} -> join -> ended -> exit"#;

fn copying(names: &[&str]) -> Value {
    let calls = names.iter().flat_map(|name| {
        [json!({"tool": "write-file", "path": "name", "content": name}), json!({"tool": "s__copy"})]
    });
    json!({"calls": Vec::from_iter(calls), "reply": "Done."})
}

fn run_with(project: &Project, arguments: Value) -> Ran {
    let config = json!({"mcp": {"s": {"command": "bash", "args": arguments}}});
    project.write("../home/orchestra.yaml", config.to_string());
    project.run_scripted(json!({"a": copying(&["a", "a2"]), "b": copying(&["b"]), "idle": "Done."}))
}

fn in_worktree() -> Project {
    Project::with(&format!("workspace=worktree; {PIPELINE}"))
}

#[test]
fn each_tree_that_calls_a_server_has_its_own_process_until_the_tree_is_retired() {
    let project = in_worktree().file("server.sh", SERVER).in_git();
    let ran = run_with(&project, json!(["server.sh"]));
    for name in ["a", "a2", "b"] {
        assert_eq!(project.committed(ran.succeeds(), &format!("copy-of-{name}")), name);
    }
    // One lists the tools, and `idle` starts none.
    let started = project.read("../started");
    assert_eq!(started.lines().count(), 3);
    assert!(started.lines().all(|id| !Process(id.parse().unwrap()).is_alive()));
}

#[test]
fn a_script_that_no_tree_has_is_taken_from_the_users_folder() {
    let project =
        in_worktree().file("vendor/server.sh", SERVER).file(".gitignore", "vendor/\n").in_git();
    let ran = run_with(&project, json!(["vendor/server.sh", "."]));
    assert_eq!(project.committed(ran.succeeds(), "copy-of-b"), "b");
}

#[test]
fn an_argument_that_names_the_users_folder_names_the_tree() {
    let project = in_worktree().file("server.sh", SERVER).in_git();
    let ran = run_with(&project, json!([project.path("server.sh"), project.path("")]));
    assert_eq!(project.committed(ran.succeeds(), "copy-of-b"), "b");
}

#[test]
fn parallel_agents_in_the_current_folder_have_their_own_servers_too() {
    let project = Project::with(PIPELINE).file("server.sh", SERVER);
    run_with(&project, json!(["server.sh"])).succeeds();
    assert_eq!([project.read("copy-of-a2"), project.read("copy-of-b")], ["a2", "b"]);
    assert_eq!(project.read("../started").lines().count(), 3);
}
