//! Files as people save and paste them give the same result, or a message that names the cause.

use crate::support::Project;

const FILES: [(&str, &str); 7] = [
    (
        "p.dot",
        r#"// Größe
digraph {
  exit [report="{{ nodes.a.response }} {{ tool.output }}"]
  a [prompt="@ask.md", agent.role="role.yaml"]
  b [shape=parallelogram, script="printf %s \
$MINE | tr a-z A-Z"]
  start -> a -> b -> exit
}
"#,
    ),
    ("ask.md", "Grüße\nsie.\n"),
    ("role.yaml", "content: |\n  Be kind,\n  Zoë.\n"),
    ("orchestra.yaml", "# Größe\npass_env:\n  - MINE\n"),
    ("s.yaml", "nodes:\n  a: |-\n    é\n    ü\n"),
    (".env", "MINE=größe\nOTHER=x\n"),
    (
        "p.test.yaml",
        "pipeline: p.dot\ncases:\n  - name: café\n    nodes:\n      a: é\n      b: {output: x}\n    expect:\n      status: succeeded\n",
    ),
];
const RUN: &str = "run p.dot --script s.yaml";
const RESULT: &str = "é\nü GRößE\n";

fn saved(save: impl Fn(&str) -> Vec<u8>) -> Project {
    FILES.iter().fold(Project::empty(), |project, (name, text)| project.file(name, save(text)))
}

fn with(name: &str, content: impl AsRef<[u8]>) -> Project {
    saved(|text| text.into()).file(name, content)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

#[test]
fn every_kind_of_file_reads_the_same_however_it_was_saved() {
    let ways: [fn(&str) -> Vec<u8>; 7] = [
        |text| format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
        |text| utf16(&format!("\u{FEFF}{}", text.replace('\n', "\r\n")), u16::to_le_bytes),
        |text| utf16(&format!("\u{FEFF}{text}"), u16::to_be_bytes),
        |text| text.replace('\n', "\r").into(),
        |text| text.replacen('\n', "\r\n", 1).into(),
        |text| text.trim_end().into(),
        |text| text.replace(": ", ":\t").replace(" -> ", "\t->\t").into(),
    ];
    for save in ways {
        let project = saved(save);
        assert_eq!(project.orchestra(RUN).exits(0).stdout, RESULT);
        let ran = project.orchestra(&format!("{RUN} --json"));
        assert!(ran.file("a/prompt.md").contains("Grüße\nsie."));
        assert!(ran.file("a/system.md").contains("Be kind,\nZoë."));
        project.orchestra("test p.test.yaml").exits(0).says("café");
    }
}

#[test]
fn latin_1_and_utf_16_with_no_bom_are_named_in_every_kind_of_file() {
    for (name, text) in FILES {
        let command = if name == "p.test.yaml" { "test p.test.yaml" } else { RUN };
        for bytes in [latin_1(text), utf16(text, u16::to_le_bytes)] {
            let ran = with(name, bytes).orchestra(command);
            ran.exits(2).says(&format!("{name}:")).says("UTF-16").says("as UTF-8");
        }
    }
}

#[test]
fn the_rest_of_a_dot_env_does_not_hide_a_key() {
    let files: [&[u8]; 8] = [
        b"MINE=abc  # Ada's own\n",
        b"PORT=1  # don't\nMINE=abc\n",
        b"GREETING=it's another program's own, isn't it\nMINE=abc\n",
        b"OTHER=\"never closed\nMINE=abc\nLAST=\"x\"\n",
        b"\xEF\xBB\xBFMINE=abc\nOTHER=caf\xE9\n",
        b"OTHER=caf\xE9\rMINE=abc\r",
        b"MINE=abc # caf\xE9\n",
        b"MINE=abc ",
    ];
    for bytes in files {
        with(".env", bytes).orchestra(RUN).exits(0).prints("ABC");
    }
    with(".env", b"\0GITCRYPT\0\x9F=\xFF").orchestra(RUN).exits(0);
}

#[test]
fn a_key_with_an_unmatched_quote_in_a_dot_env_is_named() {
    let cases = [
        ("MINE='abc\n", ".env:1: MINE cannot be read"),
        ("A=1\nMINE=\"abc\nB=\"2\"\n", ".env:2: MINE cannot be read"),
    ];
    for (text, place) in cases {
        with(".env", text).orchestra(RUN).exits(2).says(place).says("unmatched quote");
    }
}

#[test]
fn what_is_hard_to_see_in_yaml_is_named() {
    let cases = [
        ("nodes:\n\ta: Hi\n", "line 2 is indented with a tab"),
        ("nodes:\n  a:\u{A0}Hi\n", "line 2 has a no-break space"),
        ("nodes:\n\u{A0}\u{A0}a: Hi\n", "line 2 has a no-break space"),
        ("nodes:\n  a:\n    \u{A0}reply: Hi\n", "line 3 has a no-break space"),
        ("```yaml\nnodes: {a: Hi}\n```\n", "line 1 is a Markdown fence"),
    ];
    for (text, cause) in cases {
        with("s.yaml", text).orchestra(RUN).exits(2).says(cause);
    }
}

#[test]
fn a_pipeline_pasted_from_a_page_keeps_its_meaning_or_says_why_not() {
    let pasted = r#"model_stylesheet="* { backend: simulation }"; a [prompt=Go]; wrong [shape=Msquare]
        start -> a; a -> exit [condition="last_stage = a && !gone"]; a -> wrong"#;
    Project::with(&pasted.replace(' ', "\u{A0}")).run().succeeds().walks("start a exit");
    let curly = Project::with("a [prompt=“Say hello”]; start -> a -> exit");
    curly.orchestra("validate p.dot").exits(2).says("curly quotes");
}
