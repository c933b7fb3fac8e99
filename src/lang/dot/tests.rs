//! Tests the DOT parser.

use super::*;

fn parse(text: &str) -> Result<Graph, Finding> {
    super::parse(text, &mut Quotas::default())
}

fn body(statements: &str) -> Graph {
    parse(&format!("digraph {{ {statements} }}")).unwrap()
}

fn edges(graph: &Graph) -> String {
    let name = |position: usize| &graph.nodes[position].id;
    let pairs = graph.edges.iter().map(|edge| format!("{}>{}", name(edge.from), name(edge.to)));
    pairs.collect::<Vec<_>>().join(" ")
}

fn attribute<'a>(graph: &'a Graph, id: &str, name: &str) -> Option<&'a str> {
    graph.nodes.iter().find(|node| node.id.as_str() == id).unwrap().attributes.text(name)
}

#[test]
fn chains_groups_lists_and_ports_make_edges() {
    let graph = body("a:e->{b c}->d:p:n; SUBGRAPH s { e } -> f, g\n1->-2.5 nodes->edge_2");
    assert_eq!(edges(&graph), "a>b a>c b>d c>d e>f e>g 1>-2.5 nodes>edge_2");
}

#[test]
fn a_strict_graph_merges_repeated_edges() {
    let graph = parse("strict digraph { a -> b [x=1]; a -> b [y=2] }").unwrap();
    assert_eq!(edges(&graph), "a>b");
    assert_eq!(graph.edges[0].attributes.iter().count(), 2);
}

#[test]
fn strings_and_bare_values() {
    let graph = body(
        r#"a [s="q\"\\\n\t\d" + "2" h=<<b>x</b>>; set.n=900s, m=gpt-5.2][f=summary:low
           "k k"="one \
two // # kept" model=x/y] /* gone */"#,
    );
    let expected = [
        ("s", "q\"\\\n\t\\d2"),
        ("h", "<b>x</b>"),
        ("set.n", "900s"),
        ("m", "gpt-5.2"),
        ("f", "summary:low"),
        ("k k", "one two // # kept"),
        ("llm_model", "x/y"),
    ];
    for (name, value) in expected {
        assert_eq!(attribute(&graph, "a", name), Some(value));
    }
}

#[test]
fn defaults_apply_where_a_node_is_first_stated() {
    let graph = body(
        "node [x=early]; s -> a; s -> {b}; c
         node [x=late]; a; b; c
         subgraph { node [x=inner]; d; goal=hidden } e",
    );
    let found = ["s", "a", "b", "c", "d", "e"].map(|id| attribute(&graph, id, "x").unwrap());
    assert_eq!(found, ["early", "late", "late", "early", "inner", "late"]);
    assert!(!graph.attributes.has("goal"));
}

#[test]
fn a_subgraph_that_is_opened_again_keeps_its_defaults() {
    let graph = body("subgraph s { node [x=1] } subgraph s { a } subgraph t { b }");
    assert_eq!((attribute(&graph, "a", "x"), attribute(&graph, "b", "x")), (Some("1"), None));
}

#[test]
fn a_subgraphs_label_is_a_class_of_all_its_nodes() {
    let graph = body(r#"subgraph x { a; subgraph { b; label="In!" } label="Loop A" } c"#);
    let classes: Vec<_> = graph.nodes.iter().map(|node| node.subgraph_classes.join(" ")).collect();
    assert_eq!(classes, ["loop-a", "in loop-a", ""]);
}

#[test]
fn a_mistake_is_named_at_its_place() {
    let cases = [
        ("graph { a -- b }", "graph", "directed graph"),
        ("digraph { a -- b }", "--", "undirected edge"),
        ("digraph { a } digraph { b }", "digraph { b", "second"),
        ("digraph { a } b }", "b }", "after the graph's closing"),
        ("digraph { a -> }", "->", "node after"),
        ("digraph { a [x=\"y] }", "\"y", "never closed"),
        ("digraph { a [x='y'] }", "'y", "single-quoted"),
        ("digraph { a [x=two words] }", "]", "expected `=`"),
        ("digraph { a /* b }", "/*", "comment"),
        ("digraph { a [color=#f00]\nb }", "=#", "starts a comment"),
        ("digraph { a", "digraph", "never closed"),
        ("", "", "expected `digraph"),
    ];
    for (text, place, message) in cases {
        let finding = parse(text).unwrap_err();
        assert!(finding.message.contains(message), "{text}: {}", finding.message);
        assert!(text[finding.span.start..].starts_with(place), "{text}: {:?}", finding.span);
    }
}

#[test]
fn limits_are_exact() {
    let nested = |depth| format!("digraph {{ {} a {} }}", "{".repeat(depth), "}".repeat(depth));
    assert!(parse(&nested(100)).is_ok());
    assert!(parse(&nested(101)).unwrap_err().message.contains("nesting"));

    let names = |count: usize| (0..count).map(|n| format!("n{n} ")).collect::<String>();
    let nodes = parse(&format!("digraph {{ {} }}", names(100_001))).unwrap_err();
    assert!(nodes.message.contains("100,000 nodes"));
    let edges = parse(&format!("digraph {{ {{{0}}} -> {{{0}}} }}", names(1001))).unwrap_err();
    assert!(edges.message.contains("1,000,000 edges"));
}
