//! `orchestra init`.

use std::path::Path;

use serde_json::json;

use super::Terminal;
use crate::service::{Error, InitRequest, InitResponse, Service};

pub(super) fn init(
    service: &Service,
    request: &InitRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let InitResponse { pipeline, has_own_pipeline, written, kept } = service.init(request)?;
    let InitRequest { folder, from } = request;
    if terminal.json {
        terminal.print_json(&json!({"written": written, "kept": kept}));
        return Ok(0);
    }
    for name in written {
        terminal.print(&format!("wrote {name}"));
    }
    for name in kept {
        terminal.print(&format!("kept {name}, which was there already"));
    }
    if !has_own_pipeline {
        let inputs = match from {
            Some(name) => service
                .builtin_pipeline(name)?
                .inputs
                .iter()
                .filter(|it| it.required)
                .map(|it| format!(" {}=\"...\"", it.name))
                .collect(),
            None => " goal=\"...\" check=\"make test\"".to_owned(),
        };
        let there = if folder == Path::new(".") {
            String::new()
        } else {
            format!(", in {}", folder.display())
        };
        terminal.say(&terminal.safe(&format!(
            "\nnext{there}:\n  \
             orchestra test    runs its tests, with no key\n  \
             orchestra explain {pipeline}\n  \
             orchestra run {pipeline}{inputs}"
        )));
    }
    Ok(0)
}
