//! The results as JUnit XML, which CI systems read.

use std::fmt::Write;

use super::Verdict;

/// XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '<' | '>' | '&' | '"' => format!("&#{};", u32::from(c)),
        '\n' | '\t' => c.into(),
        '\u{fffe}' | '\u{ffff}' => "\u{fffd}".into(),
        _ if c.is_control() => "\u{fffd}".into(),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

fn counts(verdicts: &[Verdict]) -> String {
    let seconds: f64 = verdicts.iter().map(|it| it.elapsed.as_secs_f64()).sum();
    let failures = verdicts.iter().filter(|it| !it.passed).count();
    format!(r#"tests="{}" failures="{failures}" errors="0" time="{seconds:.3}""#, verdicts.len())
}

/// `story` tells what went wrong with a case.
pub(crate) fn junit(verdicts: &[Verdict], story: impl Fn(&Verdict) -> String) -> String {
    let mut xml =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", counts(verdicts));
    for cases in verdicts.chunk_by(|a, b| a.file == b.file) {
        let file = escaped(&cases[0].file);
        let _ = writeln!(xml, r#"  <testsuite name="{file}" {}>"#, counts(cases));
        for case in cases {
            let (name, time) = (escaped(&case.name), case.elapsed.as_secs_f64());
            let _ =
                write!(xml, r#"    <testcase name="{name}" classname="{file}" time="{time:.3}">"#);
            if !case.passed {
                let first = case.error.as_ref().or(case.mismatches.first().map(|it| &it.what));
                let message = escaped(first.map_or("", String::as_str));
                let _ = write!(
                    xml,
                    r#"<failure message="{message}">{}</failure>"#,
                    escaped(&story(case))
                );
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
