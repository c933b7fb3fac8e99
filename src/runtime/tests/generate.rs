//! Generates pipelines, each with a script that answers its steps.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

/// `NEXT`, here and below, stands for a node that the generator picks.
const NODE_ATTRIBUTES: [&str; 14] = [
    "",
    "",
    "max_retries=2",
    "max_retries=1, allow_partial=true",
    "goal_gate=true, retry_target=NEXT",
    "goal_gate=true, on_failure=continue",
    "on_failure=continue",
    "retry_target=NEXT",
    "auto_status=true",
    "fidelity=full",
    "fidelity=full, thread_id=t, max_retries=1",
    "max_turns=2, on_failure=continue",
    r#"set.n="{{ n | default(0) + 1 }}""#,
    r#"set.seen="{{ last_response | default('') }}/{{ tool.output | default('') }}""#,
];

const EDGE_ATTRIBUTES: [&str; 9] = [
    r#"condition="outcome=fail""#,
    r#"condition="outcome!=success""#,
    r#"condition="outcome=success", max_visits=2"#,
    r#"condition="outcome=retry""#,
    r#"condition="n < 2""#,
    r#"condition="mood=odd", loop_restart=true"#,
    r#"condition="outcome=fail", loop_restart=true"#,
    "label=Again",
    "weight=1, max_visits=2",
];

fn replies() -> Vec<Value> {
    let texts = [
        "outcome: success",
        "outcome: success",
        "mood: odd\noutcome: success",
        "No verdict here.",
        r#"{"outcome": "fail"}"#,
        r#"{"outcome": "retry"}"#,
        r#"{"preferred_label": "Again", "context_updates": {"list": [1, 2]}}"#,
    ];
    let errors = ["rate_limit", "auth"].map(|kind| json!({"error": kind}));
    // These calls give the same results whatever the folder holds, because all cuts share one folder.
    let calls = json!([
        {"tool": "write-file", "path": "f", "content": "x"},
        {"tool": "read-file", "path": "child.dot"},
        {"tool": "no-such-tool"},
    ]);
    let agents = [
        json!({"calls": calls, "reply": "outcome: success"}),
        json!({"turns": [{"calls": calls}, {"reply": "Hm."}, {"calls": calls}], "reply": "outcome: fail"}),
    ];
    texts.into_iter().map(Value::from).chain(errors).chain(agents).collect()
}

/// A policy that cancels runs one member at a time. Otherwise a race would decide which is cancelled.
const FAN_OUTS: [&str; 7] = [
    "",
    "max_parallel=2, error_policy=continue",
    "error_policy=ignore",
    "max_parallel=1, error_policy=fail_fast",
    "max_parallel=1, join_policy=first_success",
    "max_parallel=1, join_policy=k_of_n, k=2",
    "max_parallel=1, join_policy=quorum, quorum_percent=50",
];

const CHILD: &str = r#"digraph { max_node_visits=2; start [shape=Mdiamond]; exit [shape=Msquare, report="{{ tool.output }}"]
    think [prompt=Think]; check [shape=parallelogram, tool_command=stubbed]
    start -> think -> check -> exit; check -> think [condition="outcome=fail", max_visits=2] }"#;

#[derive(Debug)]
pub struct GeneratedRun {
    pub files: [(&'static str, String); 3],
}

#[derive(Clone, Debug)]
struct GeneratedStep {
    kind: Kind,
    replies: Vec<Value>,
    exit_codes: Vec<i32>,
    answers: Vec<&'static str>,
}

#[derive(Clone, Debug)]
enum Kind {
    Diamond,
    Command,
    Model,
    Gate,
    Child,
    Items { of_children: bool, at_once: bool },
    FanOut(&'static str, Vec<GeneratedStep>),
}

fn work(kinds: impl Strategy<Value = Kind>) -> impl Strategy<Value = GeneratedStep> {
    let (codes, answers) = (select(&[0, 0, 1][..]), select(&["#1", "#1", "#2"][..]));
    (kinds, vec(select(replies()), 1..4), vec(codes, 1..4), vec(answers, 0..2)).prop_map(
        |(kind, replies, exit_codes, answers)| GeneratedStep { kind, replies, exit_codes, answers },
    )
}

fn any_work() -> impl Strategy<Value = GeneratedStep> {
    let single = prop_oneof![
        1 => Just(Kind::Diamond),
        3 => Just(Kind::Command),
        3 => Just(Kind::Model),
        1 => Just(Kind::Gate),
        1 => Just(Kind::Child),
        1 => any::<(bool, bool)>().prop_map(|(of_children, at_once)| Kind::Items { of_children, at_once }),
    ];
    let (single, fan_out) = (work(single).boxed(), |branch: BoxedStrategy<GeneratedStep>| {
        let kinds = (select(&FAN_OUTS[..]), vec(branch, 2..4));
        work(kinds.prop_map(|(rules, branches)| Kind::FanOut(rules, branches)))
    });
    let branch = prop_oneof![7 => single.clone(), 1 => fan_out(single.clone())];
    prop_oneof![5 => single, 1 => fan_out(branch.boxed())]
}

struct Writer {
    dot: String,
    script: Value,
}

impl Writer {
    /// Returns the last node of the generated part.
    fn add(&mut self, id: &str, work: &GeneratedStep) -> String {
        let stubs = work.exit_codes.iter().enumerate();
        let stubs = stubs.map(|(n, code)| json!({"exit": code, "output": format!("{id}.{n}")}));
        let (mut stubs, mut replies) = (stubs.collect::<Vec<_>>(), work.replies.clone());
        let mut attributes = String::new();
        if let Kind::Items { at_once, .. } = work.kind {
            attributes += "for_each=letters, max_items=2, ";
            if at_once {
                // Which item would get which entry is a race.
                stubs.truncate(1);
                replies.truncate(1);
                attributes += "max_parallel=2, error_policy=continue, ";
            }
        }
        match &work.kind {
            Kind::Diamond => attributes += "shape=diamond",
            Kind::Command => {
                self.script[id] = json!(stubs);
                attributes += "shape=parallelogram, tool_command=stubbed";
            }
            Kind::Model | Kind::Items { of_children: false, .. } => {
                self.script[id] = json!(replies);
                attributes += r#"prompt="Visit {{ internal.node_visit_count }}""#;
            }
            Kind::Gate => {
                // A gate with no script entry asks its question, and is approved automatically.
                if let [answer] = work.answers[..] {
                    self.script[id] = json!({"answer": answer});
                }
                attributes += "shape=hexagon";
            }
            Kind::Child | Kind::Items { of_children: true, .. } => {
                self.script[format!("{id}/think")] = json!(replies);
                self.script[format!("{id}/check")] = json!(stubs);
                attributes += r#"shape=house, pipeline="child.dot""#;
            }
            Kind::FanOut(rules, branches) => {
                self.dot +=
                    &format!("{id} [shape=component, {rules}]; {id}_join [shape=tripleoctagon]\n");
                for (at, branch) in branches.iter().enumerate() {
                    let last = self.add(&format!("{id}_{at}"), branch);
                    self.dot += &format!("{id} -> {id}_{at}; {last} -> {id}_join\n");
                }
                return format!("{id}_join");
            }
        }
        self.dot += &format!("{id} [{attributes}]\n");
        id.to_owned()
    }
}

pub fn cases() -> impl Strategy<Value = GeneratedRun> {
    let edges = vec((select(&EDGE_ATTRIBUTES[..]), 0..100_usize), 0..3);
    let nodes = |work: BoxedStrategy<GeneratedStep>, most| {
        vec((work, select(&NODE_ATTRIBUTES[..]), 0..100_usize, edges.clone()), 2..most)
    };
    // Pipelines with no scopes fail less early, and so go round more loops.
    let flat =
        work(select(vec![Kind::Diamond, Kind::Command, Kind::Model, Kind::Model, Kind::Model]));
    let nodes = prop_oneof![nodes(flat.boxed(), 7), nodes(any_work().boxed(), 5)];
    let threads = select(&["", "", "default_fidelity=full; default_thread_id=u\n"][..]);
    (nodes, threads).prop_map(|(nodes, threads)| {
        let name = |at: usize| if at < nodes.len() { format!("n{at}") } else { "exit".to_owned() };
        let dot = r#"digraph { goal=g; max_node_visits=3; default_max_retries=1
            loop_restart_persist_keys=letters; exit [shape=Msquare]; start [shape=Mdiamond]
            list [shape=diamond, set.letters="{{ ['a', 'b'] }}"]; start -> list -> n0
        "#;
        let mut writer = Writer { dot: dot.to_owned() + threads, script: json!({}) };
        for (at, (work, attributes, target, edges)) in nodes.iter().enumerate() {
            let id = writer.add(&name(at), work);
            let attributes = attributes.replace("NEXT", &name(target % nodes.len()));
            // Validation refuses an attribute that has no effect on its node.
            let unused: &[&str] = match work.kind {
                Kind::Model | Kind::Items { of_children: false, .. } => &[],
                Kind::FanOut(..) => &["fidelity", "thread_id", "max_turns", "max_retries"],
                _ => &["fidelity", "thread_id", "max_turns"],
            };
            let attributes: Vec<_> = attributes
                .split(", ")
                .filter(|it| !unused.iter().any(|name| it.starts_with(name)))
                .collect();
            let attributes = attributes.join(", ");
            writer.dot += &format!("{id} [{attributes}]; {id} -> {} [label=On]\n", name(at + 1));
            for (attributes, target) in edges {
                writer.dot +=
                    &format!("{id} -> {} [{attributes}]\n", name(target % (nodes.len() + 1)));
            }
        }
        let script = json!({"nodes": writer.script}).to_string();
        GeneratedRun {
            files: [
                ("p.dot", writer.dot + "}"),
                ("child.dot", CHILD.to_owned()),
                ("script.yaml", script),
            ],
        }
    })
}
