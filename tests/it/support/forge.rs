//! Stand-ins on loopback for the pull request routes of GitHub's and GitLab's REST APIs, over a bare
//! repository on disk.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Project;

pub const TOKEN: &str = "forge-planted-0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Github,
    Gitlab,
}

pub const KINDS: [Kind; 2] = [Kind::Github, Kind::Gitlab];

impl Kind {
    fn pick<T>(self, github: T, gitlab: T) -> T {
        if self == Self::Github { github } else { gitlab }
    }

    pub fn variable(self) -> &'static str {
        self.pick("GITHUB_TOKEN", "GITLAB_TOKEN")
    }

    /// GitLab's is in a subgroup.
    fn project(self) -> &'static str {
        self.pick("acme/widgets", "acme/tools/widgets")
    }
}

/// What goes wrong with one request to open a pull request.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// Refused with this status.
    Status(u16),
    /// Opened, and the connection closed with no reply.
    LostReply,
    /// Opened, and no reply for as long as the client waits.
    Silence,
    /// Someone else's request opens it a moment earlier.
    Race,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pull {
    pub url: String,
    pub head: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
    pub is_from_a_fork: bool,
    pub is_closed: bool,
}

struct Request {
    method: String,
    path: String,
    query: HashMap<String, String>,
    headers: HashMap<String, String>,
    body: Value,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines =
            reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ');
        let (method, target) = (words.next()?.to_owned(), words.next()?);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = query.split('&').filter_map(|pair| pair.split_once('='));
        let query = query.map(|(name, value)| (name.to_owned(), decoded(value))).collect();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(Ok(0), |it| it.parse()).ok()?];
        reader.read_exact(&mut body).ok()?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Some(Self { method, path: path.to_owned(), query, headers, body })
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

fn decoded(text: &str) -> String {
    let text = text.replace('+', " ");
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

type Reply = (u16, Value);

struct State {
    kind: Kind,
    address: String,
    bare: PathBuf,
    pulls: Vec<Pull>,
    mishaps: VecDeque<Mishap>,
    methods: Vec<String>,
}

impl State {
    /// None if no reply is to be sent.
    fn answer(&mut self, request: &Request, stream: &TcpStream) -> Option<Reply> {
        self.methods.push(request.method.clone());
        if let Some(refusal) = self.refusal(request) {
            return Some(refusal);
        } else if request.method == "GET" {
            return Some(self.list(request));
        }
        match self.mishaps.pop_front() {
            None => Some(self.open(request)),
            Some(Mishap::Status(status)) => Some((status, json!({"message": "Not now"}))),
            Some(mishap) => {
                self.open(request);
                if let Mishap::Silence = mishap {
                    let mut held = stream.try_clone().unwrap();
                    std::thread::spawn(move || held.read_exact(&mut [0]));
                }
                matches!(mishap, Mishap::Race).then(|| self.open(request))
            }
        }
    }

    fn refusal(&self, request: &Request) -> Option<Reply> {
        let kind = self.kind;
        let has_token = request.header("authorization") == format!("Bearer {TOKEN}")
            || kind == Kind::Gitlab && request.header("private-token") == TOKEN;
        let route = kind.pick(
            "/api/v3/repos/acme/widgets/pulls",
            "/api/v4/projects/acme%2Ftools%2Fwidgets/merge_requests",
        );
        let (status, message) = match request.method.as_str() {
            _ if kind == Kind::Github && request.header("user-agent").is_empty() => {
                (403, "Please make sure your request has a User-Agent header")
            }
            _ if !has_token => (401, kind.pick("Bad credentials", "401 Unauthorized")),
            _ if request.path != route => (404, kind.pick("Not Found", "404 Project Not Found")),
            "GET" => return None,
            "POST" if request.header("content-type") == "application/json" => return None,
            _ => (400, "Bad request"),
        };
        Some((status, json!({"message": message})))
    }

    /// The newest first, and only a first page of them.
    fn list(&self, request: &Request) -> Reply {
        let kind = self.kind;
        let filter = |name: &str| request.query.get(name).map(String::as_str);
        let state = filter("state").unwrap_or(kind.pick("open", "all"));
        if ![kind.pick("open", "opened"), "closed", "all"].contains(&state) {
            return (kind.pick(422, 400), json!({"error": "state does not have a valid value"}));
        }
        let is_wanted = |pull: &Pull| {
            let owner = if pull.is_from_a_fork { "stranger" } else { "acme" };
            // GitHub ignores a `head` that names no owner.
            let has_head = kind.pick(
                filter("head")
                    .and_then(|it| it.split_once(':'))
                    .is_none_or(|it| it == (owner, &pull.head)),
                filter("source_branch").is_none_or(|it| it == pull.head),
            );
            has_head
                && filter(kind.pick("base", "target_branch")).is_none_or(|it| it == pull.base)
                && (state == "all" || pull.is_closed == (state == "closed"))
        };
        let found = (0..self.pulls.len()).rev().filter(|at| is_wanted(&self.pulls[*at]));
        (200, found.take(kind.pick(30, 20)).map(|at| self.shown(at)).collect())
    }

    fn shown(&self, at: usize) -> Value {
        let (pull, number) = (&self.pulls[at], at + 1);
        let source = if pull.is_from_a_fork { 8 } else { 7 };
        let state = if pull.is_closed { "closed" } else { self.kind.pick("open", "opened") };
        let sha = self.git(&["rev-parse", "--verify", &format!("refs/heads/{}", pull.head)]);
        self.kind.pick(
            json!({
                "id": 9000 + number, "number": number, "state": state, "title": pull.title,
                "url": format!("{}/api/v3/repos/acme/widgets/pulls/{number}", self.address),
                "html_url": pull.url, "body": pull.body, "draft": pull.is_draft,
                "head": {"ref": pull.head, "sha": sha, "repo": {"id": source}},
                "base": {"ref": pull.base, "repo": {"id": 7}},
            }),
            json!({
                "id": 9000 + number, "iid": number, "state": state, "title": pull.title,
                "web_url": pull.url, "description": pull.body, "draft": pull.is_draft, "sha": sha,
                "source_branch": pull.head, "source_project_id": source,
                "target_branch": pull.base, "target_project_id": 7,
            }),
        )
    }

    fn open(&mut self, request: &Request) -> Reply {
        let kind = self.kind;
        let names = kind.pick(
            ["title", "head", "base", "body"],
            ["title", "source_branch", "target_branch", "description"],
        );
        let values = names.map(|name| request.body[name].as_str().unwrap_or_default().to_owned());
        let invalid =
            |error: Value| (422, json!({"message": "Validation Failed", "errors": [error]}));
        let custom = |text: String| {
            invalid(json!({"resource": "PullRequest", "code": "custom", "message": text}))
        };
        for (at, (name, value)) in names.iter().zip(&values).enumerate().take(3) {
            let field =
                |code| invalid(json!({"resource": "PullRequest", "field": name, "code": code}));
            if value.is_empty() {
                let missing = json!({"error": format!("{name} is missing")});
                return kind.pick(field("missing_field"), (400, missing));
            } else if at > 0 && self.git(&["show-ref", &format!("refs/heads/{value}")]).is_none() {
                let absent = json!({"message": {*name: ["does not exist"]}});
                return kind.pick(field("invalid"), (400, absent));
            }
        }
        let [title, head, base, body] = values;
        let is_twin =
            |it: &Pull| !it.is_closed && !it.is_from_a_fork && it.head == head && it.base == base;
        if let Some(at) = self.pulls.iter().position(is_twin) {
            let said = format!(
                "Another open merge request already exists for this source branch: !{}",
                at + 1
            );
            return kind.pick(
                custom(format!("A pull request already exists for acme:{head}.")),
                (409, json!({"message": [said]})),
            );
        } else if title.chars().count() > 255 {
            let said = json!({"message": {"title": ["is too long (maximum is 255 characters)"]}});
            return kind.pick(custom("title is too long".to_owned()), (400, said));
        } else if kind == Kind::Github
            && self.git(&["merge-base", "--is-ancestor", &head, &base]).is_some()
        {
            return custom(format!("No commits between {base} and {head}"));
        }
        let is_draft = kind.pick(request.body["draft"] == true, title.starts_with("Draft:"));
        let (route, number) = (kind.pick("pull", "-/merge_requests"), self.pulls.len() + 1);
        let url = format!("{}/{}/{route}/{number}", self.address, kind.project());
        self.pulls.push(Pull { url, head, base, title, body, is_draft, ..Pull::default() });
        (201, self.shown(number - 1))
    }

    fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_DIR", &self.bare);
        let output = git.args(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

pub struct Forge(Arc<Mutex<State>>);

impl Forge {
    /// Makes the project a repository whose `origin` is on a new forge, with `main` pushed. Git is
    /// led to `../remote.git`. `config` is the rest of `orchestra.yaml`, and no token is set.
    pub fn hosting(project: Project, kind: Kind, mut config: Value) -> (Project, Self) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let api_base = format!("{address}/api/{}", kind.pick("v3", "v4"));
        config["forge"] = json!({"kind": kind.pick("github", "gitlab"), "api_base": api_base});
        let project = project.file("orchestra.yaml", config.to_string()).in_git();
        let origin = format!("{address}/{}.git", kind.project());
        project.sh(&format!(
            "git init -q --bare -b main ~/remote.git && git remote add origin {origin} &&
            git config --global url.$HOME/remote.git.insteadOf {origin} && git push -q origin main"
        ));
        let (bare, (pulls, mishaps, methods)) = (project.path("../remote.git"), Default::default());
        let state = Arc::new(Mutex::new(State { kind, address, bare, pulls, mishaps, methods }));
        let served = state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&stream) else { continue };
                if let Some((status, body)) = served.lock().unwrap().answer(&request, &stream) {
                    let head = "content-type: application/json\r\nconnection: close";
                    let _ = write!(stream, "HTTP/1.1 {status} Status\r\n{head}\r\n\r\n{body}");
                }
            }
        });
        (project, Self(state))
    }

    /// One for each of the next requests to open a pull request.
    pub fn suffers(&self, mishaps: &[Mishap]) {
        self.0.lock().unwrap().mishaps = mishaps.iter().copied().collect();
    }

    pub fn pulls(&self) -> Vec<Pull> {
        self.0.lock().unwrap().pulls.clone()
    }

    #[track_caller]
    pub fn only_pull(&self) -> Pull {
        let [pull] = self.pulls().try_into().expect("one pull request");
        pull
    }

    /// As people would, in a browser.
    pub fn edit(&self, change: impl FnOnce(&mut Vec<Pull>)) {
        change(&mut self.0.lock().unwrap().pulls);
    }

    /// How many requests have come with this method.
    pub fn count(&self, method: &str) -> usize {
        self.0.lock().unwrap().methods.iter().filter(|it| *it == method).count()
    }
}
