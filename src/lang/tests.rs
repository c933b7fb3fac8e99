//! Fuzzes the language's parsers.

use serde_json::json;

use super::stylesheet::Selector;
use super::template::Templates;
use super::*;
use crate::config::{built_in_pipeline, built_in_pipelines};
use crate::fuzz::Target;
use crate::model::{Context, Severity};

const DOT: &str = "digraph¦strict¦subgraph cluster_a {¦node [¦edge [¦ -> ¦--¦;¦=¦/*¦*/¦//¦#¦<¦>¦+¦\\\n¦\
    start¦exit¦a¦Mdiamond¦Msquare¦tab¦diamond¦hexagon¦component¦tripleoctagon¦house¦insulator¦\
    parallelogram¦prompt¦tool_command¦condition¦label¦for_each¦set.x¦input.x¦timeout¦max_visits¦\
    max_retries¦retry_target¦join_policy¦quorum_percent¦exit_code¦weight¦inputs¦goal¦pipeline¦\
    human.default_choice¦output_schema¦tools¦agent.role¦99999999999999d¦0.0001ms¦@¦@@¦@gone.md¦[Y] ¦&Y";
const CONDITION: &str = "&&¦||¦!¦=¦==¦!=¦<¦<=¦>=¦ contains ¦ matches ¦context.¦outcome¦success¦fail¦\
    preferred_label¦n¦tags¦user.name¦nodes.a.outcome¦(a|b)*¦\\\"";
const STYLESHEET: &str = "*¦#a¦.fast¦box¦;¦/*¦*/¦//¦llm_model¦model¦max_tokens¦backend¦a { b: c }";
const TEMPLATE: &str = "{{¦}}¦{%¦%}¦{{-¦-%}¦{{ v }}¦{{ n }}¦{{ gone }}¦{% raw %}¦{% endraw %}¦\
    {% if n > 1 %}¦{% else %}¦{% endif %}¦{% for t in tags %}¦{% endfor %}¦{% set s %}¦{% endset %}¦\
    |¦ | raw¦ | default(1)¦ | int¦ | tojson¦ ~ ¦ < ¦ == 3¦ is defined¦v¦n¦user.name¦tags[0]¦$v¦${v}¦$context.n";
const SHELL: &str = "$(¦$((¦))¦${¦`¦$'¦<<E\n¦<<'E'\n¦<<-¦<<<¦\nE\n¦[[ ¦ ]]¦ -eq ¦case ¦ in ¦;;¦esac¦\
    #¦;¦|¦&¦x=¦a[¦let ¦sh -c ¦\\\n";

const EVERY_FEATURE: &str = r#"strict digraph "all" {
    inputs="who, n=3, note='a, b'"; goal="Greet $who"; default_fidelity="summary:low"
    model_stylesheet="* { llm_model: smart } .loop-a, #a { max_tokens: 100 }"
    start [shape=Mdiamond]; exit [shape=Msquare, report="{{ nodes.a.response }}", exit_code=0]
    subgraph cluster_x { label="Loop A"; node [timeout=90s, max_retries=2]
        a [prompt="Zoë " + "{{ who | upper }}", goal_gate=true, retry_target=a, agent.role=coder]
        b [shape=parallelogram, tool_command="cat <<E\n{{ n }} $((n + $n))\nE", set.x="{{ n > 2 }}"] }
    fan [shape=component, join_policy=k_of_n, k=1]; join [shape=tripleoctagon]
    c [shape=house, pipeline="child", input.x="$who"]
    d [shape=tab, prompt="@d.md", for_each="nodes.a.output", output_schema="@d.json"]
    ask [shape=hexagon, label=<<b>Go on?</b>>, human.default_choice=Y, timeout=1h]
    nap [shape=insulator, duration=250ms] /* rest */
    start -> a:e -> b -> fan -> {c d} -> join -> ask
    ask -> nap [label="[Y] Yes"]; ask -> a [label="[N] No", max_visits=2]
    nap -> exit [condition="outcome=success && !(n < 3 || who matches '^a')", weight=2]
}"#;

const COMMANDS: [&str; 6] = [
    r#"echo {{ v }} "{{ v }}" '{{ v }}' $'{{ v }}' $v "${v}x" `echo {{ v }}` # {{ v }}"#,
    "cat <<E <<-'F'\n{{ v }} $(echo \"{{ v }}\")\nE\n\t$x {{ v }}\n\tF\n",
    "x={{ n }}; echo $(( x + {{ n }} )) ${a[{{ n }}]:{{ n }}}; [[ {{ n }} -eq 3 ]]",
    "case {{ v }} in a) sh -c \"echo {{ v }}\";; *) y=$(case a in a) echo $v;; esac);; esac",
    "{% for t in tags %}{% if n >= 2 and t != 'é' %}ls {{ t ~ v }};{% endif %}{% endfor %}",
    "{{ [user.name | default('x'), gone is defined, n == 3, user['name'].lower()] }}",
];

/// A fake file system that has every file except those named `gone`.
#[derive(Default)]
struct FakeFiles(Catalog);

impl SourceLoader for FakeFiles {
    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        match name.rsplit('.').next() {
            _ if name.contains("gone") => Err(Unreadable::Missing { searched: Vec::new() }),
            Some("dot") => Ok("digraph { start -> exit }".into()),
            Some("json") => Ok("true".into()),
            _ => Ok("echo é {{ goal }}".into()),
        }
    }

    fn layer(&mut self, name: &str) -> Result<String, Unreadable> {
        self.read(name)
    }

    fn catalog(&self) -> &Catalog {
        &self.0
    }
}

/// The raw findings, before `locate` clamps their spans to the text.
fn findings(text: &str) -> Vec<crate::model::Finding> {
    let (mut found, mut files) = (Vec::new(), FakeFiles::default());
    match parse_and_build(text, &mut files, &mut Quotas::default(), &mut found) {
        Ok((graph, pipeline)) => {
            lint::check(&graph, &pipeline, &files.0, &mut found);
            let (usage, by_file) = (usage::KeyUsage::of([&pipeline]), Default::default());
            found.extend(lint::find_mistakes(&graph, &pipeline, &files.0, &usage, &by_file));
        }
        Err(finding) => found.push(finding),
    }
    found
}

fn context() -> Context {
    let values = json!({
        "outcome": "success", "preferred_label": "[Y] Yes", "n": 3, "tags": ["a", "é"],
        "user": {"name": "Zoë"}, "v": "'\"$(PLANTED)", "inputs.v": "",
    });
    Context::from(&serde_json::from_value(values).unwrap())
}

#[test]
fn fuzz_dot() {
    let built_in: Vec<_> = built_in_pipelines().filter_map(built_in_pipeline).collect();
    let mut seeds: Vec<_> = built_in.iter().map(|source| source.text.as_str()).collect();
    // Pick this seed as often as all the others together, because it is dense, short and valid.
    seeds.extend(vec![EVERY_FEATURE; seeds.len()]);
    let tokens = &[DOT, CONDITION, STYLESHEET, TEMPLATE, SHELL];
    Target { seeds: &seeds, tokens, rounds: 200 }.run_on_text(|text| {
        let Ok(text) = decode(text.into()) else { return false };
        let source = SourceFile { name: "p.dot".into(), text };
        let Compiled { pipeline, diagnostics, nodes, .. } =
            compile(&source, &mut FakeFiles::default());
        let has_error = diagnostics.iter().any(|it| it.severity == Severity::Error);
        assert_eq!(pipeline.is_none(), has_error);
        for it in diagnostics.iter().filter(|it| it.file == source.name) {
            let line = source.text.split('\n').nth(it.line - 1).unwrap();
            let from_column: String = line.chars().skip(it.column - 1).collect();
            assert!(from_column.starts_with(&it.excerpt[it.marked.clone()]), "{it:?}");
        }
        for it in findings(&source.text) {
            assert!(source.text.get(it.span.start..it.span.end).is_some(), "{it:?}");
        }
        if let Some(pipeline) = &pipeline {
            let mut edges = pipeline.nodes.iter().flat_map(|node| &node.edges);
            assert!(edges.all(|edge| pipeline.target(edge).is_some()));
        }
        nodes > 0
    });
}

#[test]
fn fuzz_condition() {
    let seeds = &[
        "outcome=success && context.n < 3",
        r#"!(user.name == "Zo\"ë" || tags contains é) && n"#,
        r"preferred_label != 'more work' || v matches ^(a|z)\s && n >= context.n",
    ];
    let context = context();
    let holds = |source: &str| condition::parse(source).map(|it| it.holds(&context));
    Target { seeds, tokens: &[CONDITION], rounds: 2000 }.run_on_text(|source| {
        let Ok(value) = holds(source) else { return false };
        // The checks add two pairs of parentheses, which must stay within the limit.
        if source.matches('(').count() < 98 {
            assert_eq!(holds(&format!("!({source})")), Ok(!value));
            assert_eq!(holds(&format!("gone || ({source}) && n")), Ok(value));
        }
        true
    });
}

#[test]
fn fuzz_stylesheet() {
    let seeds = &[
        "* { llm_model: smart; llm_provider: anthropic }\n.fast, box { model: 'a b', max_tokens: 9 }",
        "/* é */ #a { backend: cli } // last\n#\"my step\" { reasoning_effort: \"high\"; };",
    ];
    let rank = |it: &stylesheet::Declaration| match it.selector {
        Selector::Id(_) => 0,
        Selector::Class(_) => 1,
        Selector::Shape(_) => 2,
        Selector::Everything => 3,
    };
    Target { seeds, tokens: &[STYLESHEET], rounds: 2000 }.run_on_text(|source| {
        let Ok(declarations) = stylesheet::parse(source) else { return false };
        assert!(declarations.is_sorted_by_key(rank));
        let longer = stylesheet::parse(&format!("{source}\n#z {{ model: last }}")).unwrap();
        assert_eq!((longer.len(), &*longer[0].value), (declarations.len() + 1, "last"));
        true
    });
}

#[test]
fn fuzz_template() {
    let context = context();
    Target { seeds: &COMMANDS, tokens: &[TEMPLATE, SHELL], rounds: 1000 }.run_on_text(|source| {
        template::names_used(source, template::RenderMode::Command);
        template::value_in_inline_code(source, &|_| true);
        template::is_left_to_the_shell(source, "v");
        let templates = Templates::new(&context, false);
        _ = templates.value(source);
        if !source.contains(['{', '$']) {
            assert_eq!(templates.text(source).unwrap(), source);
        }
        let Ok(command) = templates.command(source) else { return false };
        let is_one_value = source.trim().starts_with(['{', '$']) && !source.contains("{%");
        let is_code =
            source.contains("raw") || (is_one_value && command.script.definitions.is_empty());
        assert!(is_code || !command.script.body.contains("PLANTED"), "{command:?}");
        true
    });
}
