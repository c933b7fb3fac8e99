//! Runs generated pipelines, and compares each path with what `docs/routing.md` says it must be.
//! The oracle below is written from that page, and shares no code with the router.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::support::Project;

const PIPELINES: u64 = 150;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    CommandPasses,
    CommandExitsWith8,
    /// Exit code 0, and a status file that says `fail`.
    CommandReportsFail,
    ModelPasses,
    ModelFails,
    ModelError,
    ChildFails,
}

use Step::*;

impl Step {
    fn fails(self) -> bool {
        !matches!(self, CommandPasses | ModelPasses)
    }

    /// The exit code and the output of a command.
    fn command(self) -> Option<(u8, &'static str)> {
        match self {
            CommandPasses => Some((0, "FINE")),
            CommandExitsWith8 => Some((8, "BROKEN")),
            CommandReportsFail => Some((0, "BROKEN")),
            _ => None,
        }
    }
}

/// The manual's ranking of conditions that hold after a fail, from the lowest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Rank {
    Never,
    Unrelated,
    OwnKey,
    BareFail,
    NonZero,
    Narrow,
}

/// The run, just after a step.
struct World {
    step: Step,
    sets_mark: bool,
    /// Of the latest command, which may be an earlier step.
    exit_code: u8,
    output: &'static str,
    is_marked: bool,
}

const CLAUSES: [&str; 18] = [
    "outcome=fail",
    "outcome=error",
    "outcome!=success",
    "outcome=success",
    "outcome!=fail",
    "outcome!=skipped",
    "failure_class=deterministic",
    "env=prod",
    "env=dev",
    "env!=dev",
    "!stale",
    "stale=yes",
    "mark=yes",
    "nodes.build.visits=1",
    "tool.exit_code=0",
    "tool.exit_code=8",
    "tool.exit_code!=0",
    "tool.output contains BROKEN",
];

/// `None` if the clause is false. The rank matters only after a fail.
fn judge(clause: &str, world: &World) -> Option<Rank> {
    let (failed, is_a_command) = (world.step.fails(), world.step.command().is_some());
    let own_or = |is_own, rank, otherwise| if is_own { rank } else { otherwise };
    let (holds, rank) = match clause {
        "outcome=fail" | "outcome=error" | "outcome!=success" => (failed, Rank::BareFail),
        "outcome=success" | "outcome!=fail" => (!failed, Rank::Never),
        "outcome!=skipped" | "env!=dev" => (true, Rank::Never),
        "failure_class=deterministic" => (failed, Rank::Narrow),
        "env=prod" | "stale=yes" => (true, Rank::Unrelated),
        "env=dev" | "!stale" => (false, Rank::Never),
        "mark=yes" => (world.is_marked, own_or(world.sets_mark, Rank::OwnKey, Rank::Unrelated)),
        "nodes.build.visits=1" => (true, Rank::OwnKey),
        "tool.exit_code=0" => {
            (world.exit_code == 0, own_or(is_a_command, Rank::Never, Rank::Unrelated))
        }
        "tool.exit_code=8" => {
            (world.exit_code == 8, own_or(is_a_command, Rank::Narrow, Rank::Unrelated))
        }
        "tool.exit_code!=0" => {
            (world.exit_code != 0, own_or(is_a_command, Rank::NonZero, Rank::Never))
        }
        "tool.output contains BROKEN" => {
            (world.output == "BROKEN", own_or(is_a_command, Rank::OwnKey, Rank::Unrelated))
        }
        other => panic!("the oracle does not know {other}"),
    };
    holds.then_some(rank)
}

#[derive(Clone, Copy)]
enum Test {
    One(&'static str),
    And(&'static str, &'static str),
    Or(&'static str, &'static str),
}

impl Test {
    fn text(self) -> String {
        match self {
            Self::One(a) => a.to_owned(),
            Self::And(a, b) => format!("{a} && {b}"),
            Self::Or(a, b) => format!("{a} || {b}"),
        }
    }

    fn clauses(self) -> Vec<&'static str> {
        match self {
            Self::One(a) => vec![a],
            Self::And(a, b) | Self::Or(a, b) => vec![a, b],
        }
    }

    fn judge(self, world: &World) -> Option<Rank> {
        let higher = |a: Rank, b: Rank| if a > b { a } else { b };
        match self {
            Self::One(a) => judge(a, world),
            Self::Or(a, b) => judge(a, world).into_iter().chain(judge(b, world)).reduce(higher),
            Self::And(a, b) => Some(match (judge(a, world)?, judge(b, world)?) {
                (a, b) if higher(a, b) >= Rank::BareFail => Rank::Narrow,
                (Rank::Never, _) | (_, Rank::Never) => Rank::Never,
                (a, b) => higher(a, b),
            }),
        }
    }

    fn outcome_clauses(self) -> usize {
        self.clauses().iter().filter(|it| it.starts_with("outcome")).count()
    }
}

struct Edge {
    to: String,
    test: Option<Test>,
    weight: u8,
}

struct Node {
    step: Step,
    sets_mark: bool,
    edges: Vec<Edge>,
}

/// Every edge leads forward: to a later step, or to one of three exits that accept a fail.
fn generate(rng: &mut Rng) -> Vec<Node> {
    let count = rng.usize(1..=3);
    let steps = [
        CommandPasses,
        CommandExitsWith8,
        CommandExitsWith8,
        CommandReportsFail,
        ModelPasses,
        ModelFails,
        ModelError,
        ChildFails,
    ];
    let node = |at: usize| {
        let next = if at + 1 < count { format!("s{}", at + 1) } else { "exit".to_owned() };
        let mut edges = Vec::new();
        for to in [next, "done_a".to_owned(), "z_done".to_owned()] {
            let [a, b] = [(); 2].map(|()| CLAUSES[rng.usize(..CLAUSES.len())]);
            let has_a_plain_edge = edges.iter().any(|edge: &Edge| edge.test.is_none());
            let test = match rng.u8(..8) {
                0 if !has_a_plain_edge => None,
                1 | 2 => Some(Test::And(a, b)),
                3 => Some(Test::Or(a, b)),
                _ => Some(Test::One(a)),
            };
            edges.push(Edge { to, test, weight: u8::from(rng.u8(..6) == 0) });
        }
        Node { step: steps[rng.usize(..steps.len())], sets_mark: rng.u8(..3) == 0, edges }
    };
    (0..count).map(node).collect()
}

fn next<'a>(node: &'a Node, world: &World) -> Option<&'a str> {
    let plain = node.edges.iter().find(|edge| edge.test.is_none());
    let mut holding: Vec<_> = (node.edges.iter())
        .filter_map(|edge| Some((edge, edge.test?, edge.test?.judge(world)?)))
        .collect();
    if node.step.fails() {
        let lowest = if node.step == ModelError { Rank::BareFail } else { Rank::OwnKey };
        holding.retain(|(_, _, rank)| *rank >= lowest);
    }
    let heaviest = holding.iter().map(|(edge, ..)| edge.weight).max();
    holding.retain(|(edge, ..)| Some(edge.weight) == heaviest);

    if node.step.fails() {
        let ranks: Vec<_> = holding.iter().map(|(_, _, rank)| *rank).collect();
        holding.retain(|(_, _, rank)| ranks.iter().all(|other| rank >= other));
        let mut clauses = node.edges.iter().filter_map(|edge| edge.test).flat_map(Test::clauses);
        let is_beside_success = clauses.any(|it| it == "outcome=success" || it == "outcome!=fail");
        let fallback = plain.filter(|_| is_beside_success && node.step != ModelError);
        return holding.iter().map(|(edge, ..)| &*edge.to).min().or(fallback.map(|it| &*it.to));
    }
    let is_narrow = |test: Test| matches!(test, Test::And(..)) && test.outcome_clauses() == 1;
    if holding.iter().any(|(_, test, _)| is_narrow(*test)) {
        holding.retain(|(_, test, _)| test.outcome_clauses() < test.clauses().len());
    }
    holding.iter().map(|(edge, ..)| &*edge.to).min().or(plain.map(|it| &*it.to))
}

/// The path, and whether it ends at an exit.
fn expected(nodes: &[Node]) -> (Vec<String>, bool) {
    let mut path = ["start", "build", "s0"].map(str::to_owned).to_vec();
    let (mut exit_code, mut output, mut is_marked, mut at) = (0, "BROKEN", false, 0);
    loop {
        let node @ &Node { step, sets_mark, .. } = &nodes[at];
        (exit_code, output) = step.command().unwrap_or((exit_code, output));
        is_marked |= sets_mark;
        let Some(to) = next(node, &World { step, sets_mark, exit_code, output, is_marked }) else {
            return (path, false);
        };
        path.push(to.to_owned());
        match to.strip_prefix('s') {
            Some(index) => at = index.parse().unwrap(),
            None => return (path, true),
        }
    }
}

/// The pipeline, and the script that plays its commands and its models.
fn write(nodes: &[Node]) -> (String, Value) {
    let mut dot = r#"inputs="env=prod"; exit [exit_code=0]
        done_a [shape=Msquare, exit_code=0]; z_done [shape=Msquare, exit_code=0]
        build [shape=parallelogram, script=true, set.stale=yes]; start -> build -> s0"#
        .to_owned();
    let mut script = Map::from_iter([("build".to_owned(), json!({"output": "BROKEN"}))]);
    for (at, node) in nodes.iter().enumerate() {
        let command = "shape=parallelogram, script=true";
        let (attributes, entry) = match node.step {
            CommandPasses => (command, json!({"output": "FINE"})),
            CommandExitsWith8 => (command, json!({"output": "BROKEN", "exit": 8})),
            CommandReportsFail => {
                (command, json!({"output": "BROKEN", "status": {"outcome": "fail"}}))
            }
            ModelPasses => ("prompt=Go", json!("outcome: success")),
            ModelFails => ("prompt=Go", json!("outcome: fail")),
            ModelError => ("prompt=Go", json!({"error": "auth"})),
            ChildFails => ("pipeline=\"child.dot\"", Value::Null),
        };
        script.extend((!entry.is_null()).then(|| (format!("s{at}"), entry)));
        let mark = if node.sets_mark { ", set.mark=yes" } else { "" };
        dot += &format!("\ns{at} [{attributes}{mark}]");
        for Edge { to, test, weight } in &node.edges {
            let condition = test.map(|it| format!(", condition=\"{}\"", it.text()));
            dot += &format!("\ns{at} -> {to} [weight={weight}{}]", condition.unwrap_or_default());
        }
    }
    (dot, script.into())
}

#[test]
fn a_run_goes_on_after_a_fail_only_where_the_manual_says() {
    let child = "digraph { start [shape=Mdiamond]; no [shape=Msquare, exit_code=1]; start -> no }";
    let (mut stopped, mut went_on) = (0, 0);
    for seed in 0..PIPELINES {
        let nodes = generate(&mut Rng::with_seed(seed));
        let ((dot, script), (path, reaches_an_exit)) = (write(&nodes), expected(&nodes));
        let ran = Project::with(&dot).file("child.dot", child).run_scripted(script);
        let walked = ran.json["path"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let walked: Vec<_> = walked.filter(|name| !name.contains('/')).collect();
        assert_eq!(walked, path, "seed {seed}\n{dot}\n{}", ran.stderr);
        assert_eq!(ran.code, Some(i32::from(!reaches_an_exit)), "seed {seed}\n{dot}");
        if nodes[0].step.fails() {
            *(if path.len() > 3 { &mut went_on } else { &mut stopped }) += 1;
        }
    }
    assert!(stopped >= 15 && went_on >= 15, "too few of one kind: {stopped} and {went_on}");
}
