//! `orchestra graph`.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::Terminal;
use crate::config::BadInput;
use crate::report::Direction;
use crate::service::{Error, Service, View};

#[derive(Args)]
pub(super) struct GraphArgs {
    /// A DOT file, a built-in pipeline, or a run: its id, a unique prefix of one, or `last`
    #[arg(value_name = "PIPELINE|RUN")]
    target: PathBuf,
    /// Write the SVG to this file, in place of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw the child pipeline of this node
    #[arg(long, value_name = "NODE")]
    child: Option<String>,
    /// The way that the steps go
    #[arg(long, value_parser = ["down", "right"])]
    direction: Option<String>,
    /// Use this file in place of the nearest orchestra.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) fn graph(service: &Service, args: GraphArgs, terminal: &Terminal) -> Result<u8, Error> {
    let direction =
        args.direction.map(|it| if it == "right" { Direction::Right } else { Direction::Down });
    let svg = service.draw(
        &args.target,
        args.config.as_deref(),
        &View { child: args.child, direction },
    )?;
    let svg = terminal.redactor.text(&svg);
    let Some(file) = args.output else {
        if terminal.json {
            terminal.print_json(&json!({"svg": svg}));
        } else if terminal.print(svg.trim_end()) && std::io::stdout().is_terminal() {
            terminal.say("that is an SVG; --output FILE.svg writes it for a browser to open");
        }
        return Ok(0);
    };
    if file.extension().is_none_or(|it| !it.eq_ignore_ascii_case("svg")) {
        return Err(BadInput::new(
            format!("the picture is an SVG, and {} is not named as one", file.display()),
            "end its name with .svg",
        )
        .into());
    }
    std::fs::write(&file, &*svg).map_err(|error| BadInput::unwritable(&file, error))?;
    if terminal.json {
        terminal.print_json(&json!({"file": file.display().to_string()}));
    }
    Ok(0)
}
