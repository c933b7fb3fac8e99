//! `orchestra graph`.

use std::collections::HashSet;

use roxmltree::{Document, Node};
use serde_json::json;

use crate::support::provider::{APIS, Provider};
use crate::support::together::commands;
use crate::support::{Project, repository};

fn classed<'a>(svg: &'a Document, class: &str) -> Vec<Node<'a, 'a>> {
    let has_it =
        |it: &Node| it.attribute("class").is_some_and(|it| it.split(' ').any(|it| it == class));
    svg.descendants().filter(has_it).collect()
}

#[track_caller]
fn node<'a>(svg: &'a Document, name: &str) -> Node<'a, 'a> {
    svg.descendants().find(|it| it.attribute("data-node") == Some(name)).expect(name)
}

/// What can be read in it, tooltips aside.
fn words(element: Node) -> String {
    let texts = element.descendants().filter(|it| it.has_tag_name("text"));
    texts.filter_map(|it| it.text()).collect::<Vec<_>>().join(" ")
}

fn tip<'a>(element: Node<'a, 'a>) -> &'a str {
    element.children().find(|it| it.has_tag_name("title")).unwrap().text().unwrap()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split(|c: char| !c.is_ascii_digit() && !".-".contains(c))
        .filter_map(|it| it.parse().ok())
        .collect()
}

/// Left, top, right and bottom.
fn bounds(element: Node) -> [f64; 4] {
    let number = |name| element.attribute(name).unwrap().parse::<f64>().unwrap();
    if element.has_tag_name("rect") {
        return [
            number("x"),
            number("y"),
            number("x") + number("width"),
            number("y") + number("height"),
        ];
    }
    let centre = numbers(element.attribute("transform").unwrap());
    let outline = numbers(element.children().find_map(|it| it.attribute("points")).unwrap());
    let along = |axis: usize| {
        outline.iter().skip(axis).step_by(2).map(|it| it + centre[axis]).collect::<Vec<_>>()
    };
    let [xs, ys] = [along(0), along(1)];
    let (least, most) = (
        |all: &[f64]| all.iter().copied().fold(f64::MAX, f64::min),
        |all: &[f64]| all.iter().copied().fold(f64::MIN, f64::max),
    );
    [least(&xs), least(&ys), most(&xs), most(&ys)]
}

fn overlap(a: [f64; 4], b: [f64; 4]) -> bool {
    a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3]
}

#[test]
fn each_kind_of_node_has_a_shape_of_its_own() {
    let shapes =
        "box tab parallelogram diamond hexagon component tripleoctagon house folder insulator";
    let project = Project::with(
        r#"node [label=x]
        box [prompt=Go]; tab [shape=tab, prompt=Go]; parallelogram [shape=parallelogram, script=true]
        diamond [shape=diamond]; hexagon [shape=hexagon]; insulator [shape=insulator, duration="1s"]
        component [shape=component]; tripleoctagon [shape=tripleoctagon]
        house [shape=house, "stack.child_dotfile"="child.dot"]; folder [shape=folder, pipeline="child.dot"]
        start -> component -> {box tab} -> tripleoctagon -> parallelogram -> diamond -> hexagon
        hexagon -> house -> folder -> insulator -> exit"#,
    )
    .file("child.dot", "digraph c { start [shape=Mdiamond]; exit [shape=Msquare]; start -> inner -> exit; inner [prompt=Go] }");
    let drawn = project.orchestra("graph p.dot");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    let lines = |name| {
        node(&svg, name).children().filter_map(|it| it.attribute("points")).collect::<String>()
    };
    let outlines: HashSet<_> = shapes.split(' ').chain(["start", "exit"]).map(lines).collect();
    assert_eq!((outlines.len(), classed(&svg, "edge").len()), (12, 12));

    let drawn = project.orchestra("graph p.dot --child folder");
    assert_eq!(
        words(node(&Document::parse(&drawn.exits(0).stdout).unwrap(), "folder/inner")),
        "inner"
    );
    project.orchestra("graph p.dot --child box").exits(2).says("house, folder");
}

#[test]
fn labels_loops_and_clusters_are_drawn() {
    let project = Project::of_commands(
        r#"subgraph cluster_outer { label="Build"; a; subgraph cluster_inner { label="Check"; b } }
        start -> a -> b; b -> b [label="once more", condition="outcome=retry"]
        b -> a [condition="outcome=fail"]; b -> c [condition="outcome=success"]; c -> exit"#,
    );
    let drawn = project.orchestra("graph p.dot");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    let all = |class| classed(&svg, class).into_iter().map(words).collect::<Vec<_>>();
    assert_eq!(all("edge-label"), ["once more", "fail", "success"]);
    assert_eq!(all("cluster-label"), ["Build", "Check"]);
    let held = |frame| {
        let names = ["start", "a", "b", "c"].into_iter();
        names.filter(|it| overlap(bounds(frame), bounds(node(&svg, it)))).collect::<Vec<_>>()
    };
    assert_eq!(
        classed(&svg, "cluster").into_iter().map(held).collect::<Vec<_>>(),
        [vec!["a", "b"], vec!["b"]]
    );
}

#[test]
fn no_node_or_label_of_a_large_pipeline_lies_on_another() {
    let mut draw = fastrand::Rng::with_seed(7);
    let steps = (1..120).map(|at| {
        let (before, back) = (at - 1, draw.usize(at.max(8) - 8..at));
        format!(r#"n{at} [label="Step {at}{}"]; n{before} -> n{at}; n{at} -> n{back} [condition="outcome=fail", label="back to {back}"]"#, " of the work".repeat(at % 5))
    });
    let project = Project::of_commands(&format!(
        "start -> n0\n{}\nn119 -> exit",
        steps.collect::<Vec<_>>().join("\n")
    ));
    let drawn = project.orchestra("graph p.dot");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    let labels = classed(&svg, "edge-label")
        .into_iter()
        .filter_map(|it| it.children().find(|it| it.has_tag_name("rect")));
    let places: Vec<_> = classed(&svg, "node").into_iter().chain(labels).map(bounds).collect();
    assert_eq!(places.len(), 122 + 119);
    for (at, place) in places.iter().enumerate() {
        assert!(places[..at].iter().all(|other| !overlap(*place, *other)), "{place:?}");
    }
}

#[test]
fn a_label_stays_text() {
    let project = Project::of_commands(
        "\"a\\\"<b>\" [label=\"<script>&\u{1}</script>\"]; start -> \"a\\\"<b>\" [label=\"]]><img/>\"]; \"a\\\"<b>\" -> exit",
    );
    let drawn = project.orchestra("graph p.dot");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    assert!(words(node(&svg, "a\"<b>")).starts_with("<script>&"));
    assert_eq!(words(classed(&svg, "edge-label")[0]), "]]><img/>");
    assert!(!svg.descendants().any(|it| ["script", "img", "b"].contains(&it.tag_name().name())));
}

#[test]
fn a_runs_picture_has_its_path_outcomes_and_visits() {
    let project = Project::with(
        r#"write [prompt=Go]; unused [prompt=Go]; node [shape=parallelogram]
        check [script="test -e once || { touch once; false; }"]; last [script=false]
        start -> write -> check; check -> write [condition="outcome=fail"]
        check -> last [condition="outcome=success"]; last -> unused -> exit"#,
    );
    let run = project.run_scripted(json!({"write": "Done."}));
    run.exits(1);
    project.orchestra("graph last -o run.svg").exits(0);
    let text = project.read("run.svg");
    let svg = Document::parse(&text).unwrap();
    let names = |class| {
        classed(&svg, class).iter().filter_map(|it| it.attribute("data-node")).collect::<Vec<_>>()
    };
    assert_eq!(names("passed"), ["start", "write", "check"]);
    assert_eq!((names("failed"), names("unvisited")), (vec!["last"], vec!["exit", "unused"]));
    assert!(words(node(&svg, "check")).ends_with("✓ ×2"));
    let edges = |class| {
        classed(&svg, class)
            .into_iter()
            .filter(|it| words(*it).is_empty())
            .map(tip)
            .collect::<Vec<_>>()
    };
    assert_eq!(edges("untaken"), ["unused → exit", "last → unused"]);
    assert!(edges("taken").contains(&"write → check (taken 2 times)"));
    assert!(text.contains(&format!("run {} · failed", run.id())));
}

#[test]
fn a_runs_picture_has_each_nodes_cost() {
    let provider = Provider::answering([APIS[0].says("Fine.")]);
    let project = Project::asking(provider.config(APIS[0]));
    project.run().succeeds().holds("nodes.ask.cost_usd", 0.0114);
    let drawn = project.orchestra("graph last");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    assert!(words(node(&svg, "ask")).contains("$0.01"), "{}", words(node(&svg, "ask")));
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    let project = Project::of_commands("start -> a -> exit").file("bad.dot", "digraph { a -> }");
    project.orchestra("graph bad.dot").exits(2).says("bad.dot:1");
    project.orchestra("graph p.dot -o p.dot").exits(2).says(".svg");
    assert!(project.read("p.dot").starts_with("digraph"));
    project.orchestra("graph last").exits(2);
    let chain: String = (0..2001).map(|at| format!("n{at} -> ")).collect();
    Project::of_commands(&format!("start -> {chain} exit"))
        .orchestra("graph p.dot")
        .exits(2)
        .says("at most 2000 nodes");
}

#[test]
fn the_manuals_pictures_are_those_of_the_shipped_workflows() {
    let link =
        regex::Regex::new(r#"\]\(\.\./images/([\w-]+)\.svg "(orchestra graph [^"]+)"\)"#).unwrap();
    for name in ["feature", "tdd", "audited", "app", "review", "writer-critic"] {
        let page = std::fs::read_to_string(repository().join(format!("docs/workflows/{name}.md")))
            .unwrap();
        assert!(link.is_match(&page), "{name} has no picture");
        for picture in link.captures_iter(&page) {
            let drawn = Project::empty().bash(&picture[2]);
            crate::docs::is_generated(
                &format!("images/{}.svg", &picture[1]),
                &drawn.exits(0).stdout,
            );
        }
    }
}

#[test]
fn a_gate_of_a_cancelled_run_no_longer_waits() {
    let project = Project::with("gate [shape=hexagon]; start -> gate -> exit");
    project.run().has_status("paused");
    project.orchestra("graph last").prints(r#"class="node waiting""#);
    project.orchestra("cancel last").exits(0);
    project.orchestra("graph last").prints(r#"class="node stopped""#);
}

#[test]
fn a_branch_that_lost_once_is_drawn_as_it_last_ended() {
    let project = commands(
        r#"fan [shape=component, join_policy=first_success]; join [shape=tripleoctagon]
        a [script="touch begun; bash await second"]
        b [script="if [ -e second ]; then sleep 60; else bash await begun; fi"]
        again [script="test -e second || { touch second; false; }"]
        start -> fan -> {a b} -> join -> again
        again -> fan [condition="outcome=fail"]; again -> exit [condition="outcome=success"]"#,
    );
    project.run().succeeds();
    let drawn = project.orchestra("graph last");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    let classes = ["a", "b"].map(|it| node(&svg, it).attribute("class").unwrap());
    assert_eq!(classes, ["node passed", "node stopped"]);
}

#[test]
fn a_child_that_is_resumed_is_running_and_no_longer_failed() {
    let inner = commands(r#"a [script="test -e mended && bash hang"]; start -> a -> exit"#);
    let project = commands("child [shape=folder, pipeline=\"child.dot\"]; start -> child -> exit")
        .file("child.dot", inner.read("p.dot"));
    let run = format!("/pipelines/{}", project.run().has_status("failed").id());
    project.write("mended", "");
    let _resumed = project.spawn("resume last");
    project.process_in("pid");

    let drawn = project.orchestra("graph last");
    let svg = Document::parse(&drawn.exits(0).stdout).unwrap();
    assert_eq!(node(&svg, "child").attribute("class"), Some("node running"));
    let steps = project.serve("").get(&format!("{run}/timeline?after=9999")).to_string();
    assert!(steps.contains(r#""type":"child","state":"running","outcome":null"#), "{steps}");
}
