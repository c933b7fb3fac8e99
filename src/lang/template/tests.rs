//! Tests template rendering, its limits, and the quoting of values in commands.

use serde_json::json;

use super::*;

fn context() -> Context {
    let values = json!({
        "goal": "ship", "graph.goal": "ship", "graph.label": "Mine", "id": "7", "inputs.id": "7",
        "pr": "12", "inputs.pr": "12", "pr.url": "u", "n": 2, "ok": true, "tool.output": "out",
        "nodes.a.response": "{{ goal }} $goal", "user": {"name": "Zoë", "tags": ["x"]}, "empty": "",
    });
    Context::from(&serde_json::from_value(values).unwrap())
}

#[test]
fn text_renders() {
    let cases = [
        ("$goal ${goal}. $label $id.txt $context.tool.output.", "ship ship. Mine 7.txt out."),
        (
            r"$HOME $n $goals \$goal $5 ${goal:-x} ${#goal}",
            r"$HOME $n $goals \$goal $5 ${goal:-x} ${#goal}",
        ),
        ("{{ nodes.a.response }}|$context.nodes.a.response", "{{ goal }} $goal|{{ goal }} $goal"),
        (
            "{{ ok }} {{ user }} {{ user.tags[0] }}\n",
            "true {\"name\":\"Zoë\",\"tags\":[\"x\"]} x\n",
        ),
        ("{{ pr }} {{ pr.url }} {{ context.n }} {{ input.id }}", "12 u 2 7"),
        ("{{ tool_stdout }} {{ command.output }}", "out out"),
        ("{{ debug | d(1) }}{{ namespace | d(2) }}{{ context | d(3) }}{{ input | d(4) }}", "1234"),
        ("{{ goal.upper().split('I')[0] }} {{ goal | wordcount }}", "SH 1"),
        ("{{ nodes.b.response | default('none') }} {{ nodes['b-c'].x | d(1) }}", "none 1"),
        ("{% if nodes.b.response %}a{% elif x == 'y' %}b{% else %}c{% endif %}", "c"),
        ("{{ nodes.b is defined }} {{ 'b' in nodes }} {{ 'name' in user }}", "false false true"),
        ("{{ 'a' if user.age == 3 else 'b' }}{{ 'c' if x }}", "b"),
        ("{% for i in range(n) %}{{ i }}{% endfor %}", "01"),
        ("docker ps --format '{{.Names}}' $goal", "docker ps --format '{{.Names}}' ship"),
    ];
    for (source, expected) in cases {
        assert_eq!(Templates::new(&context(), false).text(source).as_deref(), Ok(expected));
    }
}

#[test]
fn the_limits_on_named_values_change_no_result() {
    let cases = [
        ("{% set a, b = 1, [2] %}{{ a }}{{ b }}", "1[2]"),
        ("{% set a = 'x' if x %}{{ a }}{% set b = nodes.b %}{{ b | d(1) }}", "1"),
        ("{%- set a | upper -%} x {%- endset %}{{ a }}", "X"),
        (
            "{% with a = {'k': [1]}, b = n > 1 %}{{ a.k[0] }}{{ a.get('k') }}{{ b }}{% endwith %}",
            "1[1]true",
        ),
        ("{% set a = {'z': 1, 'b': 2} %}{% for k, v in a.items() if v %}{{ k }}{% endfor %}", "zb"),
        (
            "{% set a = [1, 2] %}{{ a == [1, 2] }} {{ 2 in a }} {{ a[-1] }} {{ a ~ '' }}",
            "true true 2 [1, 2]",
        ),
        ("{% for a in [[[]], []] recursive %}({{ loop(a) }}){% endfor %}", "(())()"),
        ("{% for a in [1, 1, 2] %}{{ loop.changed(a) }} {% endfor %}", "true false true "),
        (
            "{% for g in [{'k': 1}] | groupby('k') %}{{ g.grouper }}{{ g.list }}{% endfor %}",
            "1[{\"k\":1}]",
        ),
        (
            "{% macro f(a, b=[2]) %}{{ a }}{{ b }}{% endmacro %}{{ f(*[1]) }}{{ f(**{'a': 3}) }}",
            "1[2]3[2]",
        ),
        ("{% macro f() %}{{ caller(1) }}{% endmacro %}{% call(a) f() %}{{ a }}{% endcall %}", "1"),
        ("{% set c = cycler([1, 2]) %}{{ c.next() }}{{ c.next() }}", "12"),
        ("{{ n in (1, 2) and not (n is divisibleby(3)) }} {{ 1 if (n) else (2) }}", "true 1"),
        ("{% set u = user %}{{ u.name }}{{ u.age | d(0) }}", "Zoë0"),
        (
            "{% set s = namespace(all=[]) %}{% for i in range(2500) %}\
             {% set s.all = s.all + [{'a': i, 'b': [i]}] %}{% endfor %}{{ s.all | length }}",
            "2500",
        ),
    ];
    for (source, expected) in cases {
        let text = Templates::new(&context(), false).text(source);
        assert_eq!(text.as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn the_deepest_templates_render_on_a_small_stack() {
    let sum = format!("{{{{ {}1 }}}}", "1 + ".repeat(499));
    let branches =
        format!("{{% if 0 %}}{}{{% else %}}{sum}{{% endif %}}", "{% elif 0 %}".repeat(1000));
    let render = move || Templates::new(&context(), false).text(&branches);
    let thread = std::thread::Builder::new().stack_size(256 * 1024).spawn(render).unwrap();
    assert_eq!(thread.join().unwrap().as_deref(), Ok("500"));
}

#[test]
fn an_undefined_name_is_an_error_that_names_it() {
    let cases = [
        ("{{ gaol }}", "`gaol` is undefined; did you mean `goal`?"),
        ("{{ dir ~ '/' }}", "`dir` is undefined"),
        ("{{ (a | default(1)) + count }}", "`count` is undefined"),
        ("{{ x | upper }}", "`x` is undefined"),
        ("{{ x | length }}", "`x` is undefined"),
        ("{{ x | tojson }}", "`x` is undefined"),
        ("{{ x | raw }}", "`x` is undefined"),
        ("{{ x == 1 }}", "`x` is undefined"),
        ("{% if x > 1 %}{% endif %}", "`x` is undefined"),
        ("{% for a in xs %}{% endfor %}", "`xs` is undefined"),
        ("{{ user.age }}", "`user.age` is undefined"),
        ("{{ nodes.zzzzz.output }}", "`nodes.zzzzz.output` is undefined"),
        ("$context.nope", "`nope` is undefined"),
    ];
    for (source, expected) in cases {
        let context = context();
        let templates = Templates::new(&context, false);
        for fault in [templates.text(source).unwrap_err(), templates.value(source).unwrap_err()] {
            assert!(fault.message.starts_with(expected), "{source}: {fault}");
        }
    }
}

#[test]
fn a_template_ends() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let fault = Templates::new(&context(), false).text(endless).unwrap_err();
    assert!(fault.message.contains("too much work"), "{fault}");
}

#[test]
fn one_expression_keeps_its_type() {
    let value = |source| Templates::new(&context(), false).value(source).unwrap();
    assert_eq!(value("{{ n + 1 }}"), json!(3));
    assert_eq!(value("{{- user.tags + [ok] -}}"), json!(["x", true]));
    assert_eq!(value("{{ n }}{{ n }}"), json!("22"));
}

#[test]
fn a_simulation_shows_placeholders() {
    let text = Templates::new(&context(), true).text("{{ a.b }} $context.c $goal").unwrap();
    assert_eq!(text, "<a.b> <c> ship");
}

fn run_in(shell: &str, source: &str, value: &str) -> Result<String, Fault> {
    let mut context = context();
    context.set("v", value);
    let ShellScript { definitions, body } = Templates::new(&context, false).command(source)?.script;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), definitions + &body).unwrap();
    let mut command = std::process::Command::new(shell);
    let output = command.arg("script").current_dir(folder.path()).output().unwrap();
    assert!(!folder.path().join("ran").exists(), "{source} ran its value");
    Ok(String::from_utf8(output.stdout).unwrap())
}

const HOSTILE: &str = "a  b'c\"d $(touch ran) `touch ran`; * \\n\\\nEOF\n\t$HOME \u{FDD1}é";

#[test]
fn a_value_stays_one_piece_of_text_wherever_it_stands() {
    let portable = [
        ("printf '[%s]' {{ v }} x{{ v }} '{{ v }}' \"{{ v }}\"", "[V][xV][V][V]"),
        ("# it's\nprintf %s \"$(printf '%s.' {{ v }} \"{{ v }}\")\"", "V.V."),
        ("printf %s \"`printf %s. {{ v }}`\"", "V."),
        ("printf %s \"$(case a in a) printf %s. {{ v }};; esac) {{ v }}\"", "V. V"),
        ("printf '[%s]' \"$(echo in case of)\" {{ v }}", "[in case of][V]"),
        ("cat <<EOF\nit's {{ v }} \"{{ v }}\"\nEOF\nprintf %s {{ v }}", "it's V \"V\"\nV"),
        ("cat <<'EOF' | cat\n$x `y` \\{{ v }}\nEOF\nprintf %s '{{ v }}'", "$x `y` \\V\nV"),
        ("cat <<-\"A B\"; cat <<B\n\t{{ v }}\n\tA B\n{{ v }}\nB", "V\nV\n"),
        ("printf '[%s]' ${no:-{{ v }}} \"${no:-{{ v }}}\"", "[V][V]"),
        ("printf '[%s]' \"${{ v }}\" \"\\{{ v }}\" '${{ v }}'", "[$V][\\V][$V]"),
        ("printf '[%s]' \\' {{ v }} a#'{{ v }}'", "['][V][a#V]"),
        ("{% set x %}<{{ v }}>{% endset %}printf %s {{ x | length > 0 }}", "true"),
    ];
    let bash_only = [("printf %s $'\\t{{ v }}\\''", "\tV'"), ("cat <<< {{ v }}", "V\n")];
    for (shell, cases) in [("sh", &portable[..]), ("bash", &portable), ("bash", &bash_only)] {
        for value in [HOSTILE, ""] {
            for (source, expected) in cases {
                let printed = run_in(shell, source, value).unwrap();
                assert_eq!(printed, expected.replace('V', value), "{shell}: {source}");
            }
        }
    }
}

#[test]
fn a_value_may_be_longer_than_an_argument_can() {
    let value = "x'".repeat(1_500_000);
    assert_eq!(run_in("bash", "printf %s {{ v }} | wc -c", &value).unwrap().trim(), "3000000");
}

#[test]
fn arithmetic_takes_only_numbers() {
    let sources = [
        "echo $(( {{ v }} ))",
        "(( x = {{ v }} )); echo $x",
        "[[ \"{{ v }}\" -eq 2 ]] && echo 2",
        "a=012; echo ${a:{{ v }}}",
        "a=(0 1 2); echo ${a[{{ v }}]}",
        "score={{ v }}; [[ $score -ge 2 ]] && echo 2",
        "f() { local n=\"{{ v }}\"; echo $((n)); }; f",
        "for((i=2;i<={{ v }};i++)); do echo $i; done",
        "a[{{ v }}]=1; echo ${!a[@]}",
        "a=([{{ v }}]=1); echo ${!a[@]}",
        "a=(0 1 ab); echo ${#a[{{ v }}]}",
        "a=012; echo ${a:\"{{ v }}\"}",
        "echo $[ {{ v }} ]",
        "echo $(( ${unset:-{{ v }}} ))",
        "echo $(( $(echo {{ v }}) ))",
        "[[ -v {{ v }} ]] || echo 2",
        "[[ {{ v }} \\\n-eq 2 ]] && echo 2",
        "let n={{ v }}; echo $n",
        "declare -i n; n={{ v }}; echo $n",
    ];
    for source in sources {
        assert_eq!(run_in("bash", source, "2").unwrap(), "2\n");
        let fault = run_in("bash", source, "a[$(touch ran)]").unwrap_err();
        assert!(fault.message.contains("not a whole number"), "{source}");
    }
}

#[test]
fn a_value_that_arithmetic_never_reads_may_hold_anything() {
    let source = "n=$(echo {{ v }} | wc -w); text={{ v }}; [[ $n -gt $((1)) ]] && echo \"$text\"";
    assert_eq!(run_in("bash", source, "a[$(touch ran)]").unwrap(), "a[$(touch ran)]\n");
}

#[test]
fn what_a_block_leaves_or_gathers_is_not_a_whole_command() {
    let sources = [
        "{% filter trim %}echo {{ v }}{% endfilter %}",
        "{% set c %}echo {{ v }}{% endset %}{{ c }}",
        "{% if empty %}echo {% endif %}{{ v }}",
    ];
    for source in sources {
        assert_eq!(run_in("bash", source, "true; touch ran").unwrap(), "");
    }
}

#[test]
fn text_that_is_a_number_compares_as_one() {
    let context = context();
    let templates = Templates::new(&context, false);
    let source = "{{ id > 80 }} {{ n + 9 >= pr | trim }} {{ -1 < (id) and id == 7 }} {{ goal < 't' }} {{ '>' }} {% raw %}{% a > b %}{% endraw %}";
    assert_eq!(templates.text(source).unwrap(), "false false true true > {% a > b %}");
    assert_eq!(templates.value("{{ id < pr }}").unwrap(), json!(true));
    assert!(
        templates
            .text("{{ tool.output > 80 }}")
            .unwrap_err()
            .message
            .contains("`out` is compared as a number")
    );
}

#[test]
fn a_tag_too_long_to_parse_is_not_jinja() {
    assert!(syntax_error(&format!("{{{{ {}1 }}}}", "1+".repeat(50_000))).is_some());
}

#[test]
fn raw_and_whole_commands_are_code_but_never_empty() {
    assert_eq!(run_in("bash", " {{ v }}\n", "echo a; echo $goal").unwrap(), "a\n\n");
    assert_eq!(run_in("bash", "echo {{ v | raw }}", "a  b").unwrap(), "a b\n");
    assert!(run_in("bash", "{{ v }}", " ").unwrap_err().message.contains("empty"));
}

#[test]
fn a_command_keeps_only_the_names_that_it_assigns() {
    let cases = [
        ("echo id=$id \"a&id=$id\"", "id=7 a&id=7\n"),
        ("id=1; echo $id $goal", "1 ship\n"),
        ("for id in 2; do echo $id; done", "2\n"),
        ("echo 3 | while read -r id; do echo $id; done", "3\n"),
        ("if true; then export id=4; fi; echo ${id}", "4\n"),
    ];
    for (source, expected) in cases {
        assert_eq!(run_in("bash", source, "").unwrap(), expected);
    }
}

#[test]
fn a_value_in_another_programs_script_is_noticed() {
    let program = |source| value_in_inline_code(source, &|name| name == "goal").map(|it| it.name);
    assert_eq!(program("cd x && bash -lc \"echo {{ v }}\"").as_deref(), Some("bash"));
    assert_eq!(program("node -e 'f($goal)'").as_deref(), Some("node"));
    assert_eq!(program("python3 - <<'E'\nprint('{{ v }}')\nE").as_deref(), Some("python"));
    for source in
        ["bash -c -- {{ v }}", "awk -v a=1 \"{{ v }}\"", "sh <<< {{ v }}", "trap {{ v }} EXIT"]
    {
        assert!(program(source).is_some(), "{source}");
    }
    for fine in [
        "node x.js --file {{ v }}",
        "python3 -m pytest -c {{ v }}",
        "echo eval {{ v }}",
        "sh -c 'echo $1' sh {{ v }}",
        "sh -c \"{{ v | raw }}\"",
        "jq --arg a {{ v }} .",
    ] {
        assert_eq!(program(fine), None, "{fine}");
    }
}
