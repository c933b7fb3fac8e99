//! `orchestra run` with no pipeline, which lists the built-in ones.

use console::style;

use super::Terminal;
use super::summary::shell_word;
use crate::service::{Error, Service};

pub(super) fn list(service: &Service, terminal: &Terminal) -> Result<u8, Error> {
    let all = service.builtin_pipelines()?;
    if terminal.json {
        terminal.print_json(&all);
        return Ok(0);
    }
    let width = all.iter().map(|it| it.name.len()).max().unwrap_or(0);
    for pipeline in &all {
        let inputs = pipeline.inputs.iter().map(|input| match input.default.as_deref() {
            _ if input.required => format!("{}=...", input.name),
            None | Some("") => format!("[{}=...]", input.name),
            Some(default) => format!("[{}={}]", input.name, shell_word(default)),
        });
        let inputs = inputs.collect::<Vec<_>>().join(" ");
        terminal.print(&format!(
            "{:width$}  {}\n{:width$}  {}",
            style(&pipeline.name).bold(),
            pipeline.description,
            "",
            style(inputs).dim()
        ));
    }
    terminal.say(
        "\nrun one with `orchestra run NAME key=value`, or a file of your own with `orchestra run \
         FILE.dot`;\n`orchestra explain NAME` gives its worst case, and `orchestra init --from \
         NAME` copies it for editing",
    );
    Ok(0)
}
