//! `orchestra run`, with no pipeline.

use console::style;

use super::Terminal;
use super::summary::word;
use crate::config::{BadInput, built_in_pipelines};
use crate::engine::Engine;

pub(super) fn list(engine: &Engine, terminal: &Terminal) -> Result<u8, BadInput> {
    let all =
        built_in_pipelines().map(|name| engine.shipped(name)).collect::<Result<Vec<_>, _>>()?;
    if terminal.json {
        terminal.print_json(&all);
        return Ok(0);
    }
    let width = all.iter().map(|it| it.name.len()).max().unwrap_or(0);
    for pipeline in &all {
        let inputs = pipeline.inputs.iter().map(|input| match input.default.as_deref() {
            _ if input.required => format!("{}=...", input.name),
            None | Some("") => format!("[{}=...]", input.name),
            Some(default) => format!("[{}={}]", input.name, word(default)),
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
