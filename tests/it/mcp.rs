//! MCP servers that go wrong. `live/mcp.rs` calls real ones.

use serde_json::{Value, json};

use crate::support::provider::{Answer, KEY, Provider};
use crate::support::{Project, gave};

/// Just enough of the protocol, in a shell. Its tools are named for what they do.
const SERVER: &str = r#"
echo $$ >> ../started
while IFS= read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result="{\"tools\":[$(printf '{"name":"%s","inputSchema":{"type":"object"}},' die hang fail){\"name\":\"say.env\",\"inputSchema\":{}}]}" ;;
    *'"die"'*) echo Out of memory. >&2; exit 1 ;;
    *'"hang"'*) sleep 60 ;;
    *'"fail"'*) result='{"content":[{"type":"text","text":"It went wrong."}],"isError":true}' ;;
    *) result="{\"content\":[{\"type\":\"text\",\"text\":\"$MODE,$OWN_TOKEN,$OTHER_TOKEN\"},{\"type\":\"image\",\"data\":\"\",\"mimeType\":\"image/png\"}]}" ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
done
sleep 60
"#;

fn serving(attributes: &str, server: Value) -> Project {
    Project::agent(attributes).configured(json!({"mcp": {"s": server}})).file("server.sh", SERVER)
}

fn stand_in(attributes: &str) -> Project {
    let server = json!({"command": "bash", "args": ["server.sh"], "env": {"MODE": 1}, "pass_env": ["OWN_TOKEN"], "timeout": "5s"});
    serving(attributes, server).env("OWN_TOKEN", "own").env("OTHER_TOKEN", "other")
}

#[test]
fn a_servers_faults_go_back_to_the_model_and_it_is_started_again_and_ended() {
    let project = stand_in("");
    let tools = ["s__fail", "s__hang", "s__die", "s__say_env"].map(|tool| json!({"tool": tool}));
    let calls = project.calling(
        [&tools[..], &[json!({"tool": "shell", "command": "echo \"[$OWN_TOKEN]\""})]]
            .concat()
            .into(),
    );
    gave(&calls[0], true, "It went wrong.");
    gave(&calls[1], true, "no answer after 5.0s");
    gave(&calls[2], true, "it has gone away; it said: Out of memory.");
    assert_eq!(
        (&calls[3]["output"], &calls[4]["output"]),
        (&json!("1,own,\n[image left out]"), &json!("[]"))
    );
    let started = project.read("../started");
    assert_eq!(started.lines().count(), 3);
    assert!(started.lines().all(|id| !crate::support::Process(id.parse().unwrap()).is_alive()));
}

#[test]
fn the_allowlist_picks_a_servers_tools_and_an_unwanted_server_is_never_started() {
    let calls = json!([{"tool": "s__fail"}, {"tool": "s__say_env"}]);
    for (tools, allowed) in [
        ("s", [true, true]),
        ("s__*", [true, true]),
        ("s__fail", [true, false]),
        ("shell", [false, false]),
    ] {
        let project = stand_in(&format!("tools=\"{tools}\""));
        project.orchestra("validate p.dot").exits(0);
        project.orchestra("run p.dot --simulate").exits(0);
        assert_eq!(project.read("../started"), "");
        let results = project.calling(calls.clone());
        assert_eq!(
            [0, 1].map(|at| !results[at]["output"].as_str().unwrap().contains("not allowed")),
            allowed
        );
        assert_eq!(project.path("../started").exists(), allowed[0]);
    }
}

#[test]
fn a_server_that_cannot_be_used_stops_the_run_before_it_starts() {
    let refusing = Provider::answering([Answer::json(401, json!("no"))]);
    let cases = [
        (stand_in("tools=s__fial"), "did you mean `s__fail`?"),
        (serving("", json!({"command": "./no-such-program"})), "cannot run"),
        (
            serving("", json!({"command": "bash", "args": ["-c", "echo No database. >&2"]})),
            "it said: No database.",
        ),
        (
            serving("", json!({"command": "sleep", "args": ["60"], "timeout": "200ms"})),
            "had not answered",
        ),
        (serving("", json!({"url": refusing.address, "token_env": "UNSET"})), "needs UNSET"),
        (
            serving("", json!({"url": refusing.address, "token_env": "TEST_KEY"})),
            "server `s`: it answered 401; check `token_env`",
        ),
    ];
    for (project, why) in cases {
        project.run_scripted(json!({"a": "x"})).exits(2).says(why);
        assert!(project.has_no_home());
    }
    assert_eq!(refusing.requests()[0].headers["authorization"], format!("Bearer {KEY}"));
}
