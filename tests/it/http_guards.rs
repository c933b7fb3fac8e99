//! `serve`: who may ask, and how much.

use std::fs;

use regex::Regex;
use rustix::process::Signal;
use serde_json::json;

use crate::support::server::{Server, text};
use crate::support::{Project, files_under, repository};

const TOKEN: &str = "planted-token-0123456789abcdef";
const NO_TOKEN: (&str, &str) = ("authorization", "");
/// The routes that are not part of the API.
const PAGE: [&str; 2] = ["/", "/web/{*path}"];
const START: &str = r#"{"pipeline": "p.dot"}"#;

fn project() -> Project {
    Project::of_commands("ask [shape=hexagon]; start -> ask -> exit")
}

/// The method and a path of each route.
fn requests(server: &Server) -> Vec<(String, String)> {
    let number = Regex::new(r"\{\w+\}").unwrap();
    let routes = server.routes().into_iter().chain(PAGE.map(|it| ("GET".into(), it.into())));
    let filled = routes.map(|(method, path)| {
        let path = path.replace("{id}", "last").replace("{*path}", "index.html");
        (method, number.replace_all(&path, "1").into_owned())
    });
    filled.collect()
}

/// Every route must refuse each of these headers, and do nothing.
fn refuses_everywhere(server: &Server, status: u16, header: &str, values: &[&str]) {
    let run = server.start(json!({}));
    server.stops(&run, "paused");
    let before = server.get("/pipelines");
    for (method, path) in requests(server) {
        let body = if method == "POST" && path == "/pipelines" { START } else { "" };
        for value in values {
            let reply = server.send(&method, &path, &[(header, value)], body);
            assert_eq!(reply.status, status, "{method} {path} with {header}: {value}");
        }
    }
    assert_eq!(server.get("/pipelines"), before);
}

/// The tests below find the API's routes in the OpenAPI document, so they would miss a route that
/// was added to the router directly.
#[test]
fn only_the_routes_of_the_page_bypass_the_table_of_routes() {
    let added = Regex::new(r"\.(?:route|nest|merge)(?:_service)?\(\s*([^,)]+)").unwrap();
    let mut paths = Vec::new();
    for file in files_under(&repository().join("src/server")) {
        let source = fs::read_to_string(file).unwrap();
        paths.extend(added.captures_iter(&source).map(|it| it[1].trim_matches('"').to_owned()));
    }
    assert_eq!(paths, [PAGE[0], PAGE[1], "route.router_path"]);
}

#[test]
fn every_route_needs_the_token() {
    let server = project().env("ORCHESTRA_TOKEN", TOKEN).serve("");
    let wrong = [
        "Bearer wrong".to_owned(),
        format!("Bearer {}", &TOKEN[..TOKEN.len() - 1]),
        format!("Bearer {TOKEN}0"),
        format!("Bearer {}", TOKEN.to_uppercase()),
        format!("Basic {TOKEN}"),
    ];
    let values = ["", "Bearer ", TOKEN].into_iter().chain(wrong.iter().map(String::as_str));
    refuses_everywhere(&server, 401, "authorization", &Vec::from_iter(values));
    // Nor does a stranger learn which routes and methods there are.
    for (method, path, status) in [("GET", "/nowhere", 404), ("DELETE", "/pipelines", 405)] {
        let refusal = server.send(method, path, &[NO_TOKEN], "").refuses(401, "token");
        assert_eq!(refusal.headers["www-authenticate"], "Bearer");
        server.send(method, path, &[], "").refuses(status, "route");
    }
}

#[test]
fn the_link_and_its_cookie_open_the_page_and_no_run() {
    let server = project().serve("");
    let wrong = server.send("GET", "/?token=wrong", &[NO_TOKEN], "").is(401);
    assert!(!wrong.headers.contains_key("set-cookie"));
    let link = format!("?token={}", server.token);
    let page = server.send("GET", &format!("/{link}"), &[NO_TOKEN], "").is(200);
    let (cookie, flags) = page.headers["set-cookie"].split_once(';').unwrap();
    assert!(!cookie.contains(&server.token) && flags.contains("HttpOnly"), "{cookie};{flags}");
    for (method, path) in requests(&server) {
        let status = |opens| if opens { 200 } else { 401 };
        let is_the_page = path == "/" || path.starts_with("/web/");
        server.send(&method, &path, &[NO_TOKEN, ("cookie", cookie)], "").is(status(is_the_page));
        server.send(&method, &path, &[NO_TOKEN, ("cookie", &format!("{cookie}0"))], "").is(401);
        server.send(&method, &format!("{path}{link}"), &[NO_TOKEN], "").is(status(path == "/"));
    }
    server.send("GET", "/", &[NO_TOKEN, ("cookie", &format!("name=Zoë; {cookie}"))], "").is(200);
    server.send("GET", "/web/../Cargo.toml", &[], "").is(404);
}

#[test]
fn a_foreign_host_is_refused_even_with_the_token() {
    let server = project().serve("--allow-host runs.example");
    let foreign = [
        "",
        "other.example",
        "localhost.other.example",
        "127.0.0.1.other.example",
        "sub.runs.example",
        "other.example@localhost",
        "192.0.2.1",
    ];
    refuses_everywhere(&server, 403, "host", &foreign);
    for host in ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9", "Runs.Example:443"] {
        server.send("GET", "/pipelines", &[("host", host)], "").is(200);
    }
}

#[test]
fn a_foreign_origin_is_refused_even_with_the_token() {
    let server = project().serve("--allow-host runs.example");
    let own = format!("http://{}", server.address);
    let foreign = ["null", "http://other.example", "http://127.0.0.1:9", &format!("{own}.example")];
    refuses_everywhere(&server, 403, "origin", &foreign);
    for origin in [&own, "https://runs.example"] {
        server.send("POST", "/pipelines", &[("origin", origin)], START).is(201);
    }
}

#[test]
fn no_reply_lets_another_site_read_or_frame_it() {
    let server = project().serve("");
    let own = format!("http://{}", server.address);
    for (method, path) in requests(&server) {
        for origin in [&own, "http://other.example"] {
            let headers = [("origin", origin), ("access-control-request-method", &method)];
            let preflight = server.send("OPTIONS", &path, &headers, "");
            assert!(preflight.status >= 400, "{preflight:?}");
            for reply in [preflight, server.send(&method, &path, &headers[..1], "")] {
                assert!(!reply.headers.keys().any(|it| it.starts_with("access-control-")));
                assert!(
                    reply.headers["content-security-policy"].contains("frame-ancestors 'none'")
                );
                assert_eq!(reply.headers["x-content-type-options"], "nosniff");
            }
        }
    }
}

#[test]
fn a_body_may_have_four_mebibytes_and_no_more() {
    let server = project().serve("");
    let largest = START.to_owned() + &" ".repeat((4 << 20) - START.len());
    server.send("POST", "/pipelines", &[], &largest).is(201);
    let larger = largest + " ";
    for (method, path) in requests(&server) {
        // `cancel` reads no body.
        if method == "POST" && !path.ends_with("/cancel") {
            server.send("POST", &path, &[], &larger).refuses(413, "4 MiB");
        }
    }
    let unannounced = [("content-length", ""), ("transfer-encoding", "chunked")];
    let chunks = format!("{:x}\r\n{larger}\r\n0\r\n\r\n", larger.len());
    server.send("POST", "/pipelines", &unannounced, &chunks).refuses(413, "4 MiB");
    assert_eq!(server.get("/pipelines").as_array().unwrap().len(), 1);
}

#[test]
fn by_default_it_listens_on_loopback_with_a_new_token() {
    let project = project();
    let (first, second) = (project.serve(""), project.serve(""));
    assert!(first.address.starts_with("127.0.0.1:"), "{}", first.address);
    assert!(first.token.len() >= 32 && first.token != second.token);
    // A wider address would be warned of.
    assert_eq!(second.end_with(Signal::TERM).exits(0).stderr, "");
    let port = first.address.rsplit(':').next().unwrap();
    project.orchestra(&format!("serve --port {port}")).exits(2).says("cannot listen");
}

#[test]
fn options_that_cannot_work_are_bad_usage() {
    for options in ["--max-runs 0", "--allow-host https://runs.example"] {
        project().orchestra(&format!("serve --port 0 {options}")).exits(2).says("invalid value");
    }
    project()
        .env("ORCHESTRA_TOKEN", "two words")
        .orchestra("serve --port 0")
        .exits(2)
        .says("ASCII");
    project()
        .env("ORCHESTRA_TOKEN", "short")
        .orchestra("serve --port 0")
        .exits(2)
        .says("at least 8");
}

#[test]
fn a_token_that_is_pasted_into_a_message_is_not_recorded() {
    let project = Project::with("ask [shape=hexagon]; start -> ask -> exit");
    let server = project.serve("");
    let run = server.start(json!({}));
    server.stops(&run, "paused");
    server.post(&format!("{run}/steer"), json!({"text": format!("See {}", server.token)})).is(200);
    assert_eq!(project.turns("steered")[0]["text"], "See [redacted]");
}

#[test]
fn the_token_reaches_no_step_no_store_and_no_log() {
    let project = Project::of_commands(
        r#"list [script="env > by-command"]; leak [script="cat secret"]; a [shape=box, prompt=Go]
        start -> list -> leak -> a -> exit"#,
    );
    let script = json!({"nodes": {"a": {
        "calls": [{"tool": "shell", "command": "env > by-agent"}], "reply": "Done.",
    }}});
    let project = project.file("secret", TOKEN).file("script.yaml", script.to_string());
    let project = project.env("ORCHESTRA_TOKEN", TOKEN).env("PLAIN", "passed");
    let server = project.serve("");
    let run = server.stops(&server.start(json!({"script": "script.yaml"})), "succeeded");
    for seen in ["by-command", "by-agent"].map(|it| project.read(it)) {
        assert!(seen.contains("PLAIN=passed") && !seen.contains(TOKEN), "{seen}");
    }
    assert_eq!(run["context"]["tool.output"], "[redacted]");
    assert!(server.greeting["token"].is_null());
    let ended = server.end_with(Signal::TERM);
    assert!(!ended.says(&text(&run["run"])).stderr.contains(TOKEN));
    // Snapshots keep the user's files as they are, and so have `secret`.
    let snapshots = project.home().join("git");
    for path in files_under(&project.home()).iter().filter(|it| !it.starts_with(&snapshots)) {
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains(TOKEN), "{path:?}");
    }
}

#[test]
fn a_connection_that_never_asks_is_closed() {
    use std::io::{Read, Write};

    let project = Project::empty();
    let server = project.serve("");
    let sockets = ["", "\r\n\r\n", "GET / HTTP/1.1\r\n"].map(|said| {
        let mut socket = std::net::TcpStream::connect(&server.address).unwrap();
        socket.write_all(said.as_bytes()).unwrap();
        // It only turns a hang into a failure.
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        socket
    });
    sockets.into_iter().for_each(|mut socket| assert_eq!(socket.read(&mut [0]).unwrap(), 0));
}
