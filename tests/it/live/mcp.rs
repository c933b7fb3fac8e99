//! Against the reference servers of the Model Context Protocol's makers.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::installed;
use crate::support::provider::{Api, Provider};
use crate::support::{Project, gave, wait_until};

/// The server has no setting for its address, and would listen on all of them.
const ON_LOOPBACK: &str = "data:text/javascript,import {Server} from 'node:net'; const listen = Server.prototype.listen; \
    Server.prototype.listen = function (port, ready) { return listen.call(this, port, '127.0.0.1', ready) }";

#[test]
#[ignore = "needs a real MCP server"]
fn a_model_calls_a_real_servers_tools_over_stdio() {
    let api = Api::Anthropic;
    let calls = [
        ("files__write_file", json!({"path": "made.txt", "content": "żółć"})),
        ("files__read_text_file", json!({"path": "missing"})),
    ];
    let provider = Provider::answering([api.calls(&calls), api.says("Done.")]);
    let mut config = provider.config(api);
    config["mcp"] =
        json!({"files": {"command": installed("mcp-server-filesystem"), "args": ["."]}});
    let project = Project::agent("tools=files").configured(config);
    project.run().succeeds();
    let turn = &project.turns("agent_turn")[0];
    assert_eq!(
        (project.read("made.txt"), &turn["files_written"]),
        ("żółć".into(), &json!(["made.txt"]))
    );
    gave(&turn["tool_calls"][1], true, "ENOENT");
    assert!(provider.paired_requests()[0].tools().contains(&"files__list_directory"));
}

#[test]
#[ignore = "needs a real MCP server"]
fn a_real_servers_tools_are_called_over_http() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let project = Project::agent("")
        .configured(json!({"mcp": {"all": {"url": format!("http://127.0.0.1:{port}/mcp")}}}));
    let mut server = project.program("node");
    server
        .args(["--import", ON_LOOPBACK])
        .arg(installed("mcp-server-everything"))
        .arg("streamableHttp");
    let _server = project.keep(server.env("PORT", port.to_string()));
    wait_until("the server", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let calls = project.calling(
        json!([{"tool": "all__get-sum", "a": 2, "b": 40}, {"tool": "all__get-tiny-image"}]),
    );
    gave(&calls[0], false, "42");
    gave(&calls[1], false, "[image left out]");
}
