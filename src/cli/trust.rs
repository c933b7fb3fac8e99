//! `orchestra trust`, and the question that other commands ask about an untrusted project.

use std::io::{IsTerminal, stderr, stdin};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::errors::BAD_INPUT;
use super::{Terminal, input};
use crate::config::{BadInput, SensitiveSetting, Untrusted, escaped};
use crate::service::{Error, RuntimeError, Service, TrustReview};

#[derive(Args)]
pub(super) struct TrustArgs {
    /// A folder of the project, or its configuration file
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Show the settings, and trust nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Forget the trust in this project
    #[arg(long, conflicts_with_all = ["yes", "dry_run"])]
    revoke: bool,
}

pub(super) async fn trust(
    service: &Service,
    args: TrustArgs,
    terminal: &Terminal,
) -> Result<u8, Error> {
    if args.revoke {
        let (file, was_trusted) = service.revoke_trust(&args.path)?;
        let file = escaped(&file.to_string_lossy());
        match (terminal.json, was_trusted) {
            (true, _) => terminal.print_json(&json!({"file": file, "revoked": was_trusted})),
            (false, true) => terminal.print(&format!("{file} is no longer trusted")),
            (false, false) => terminal.print(&format!("{file} was not trusted")),
        };
        return Ok(0);
    }
    let TrustReview { file, settings, mut untrusted } = service.review_trust(&args.path).await?;
    let lines: Vec<_> = settings.iter().map(SensitiveSetting::line).collect();
    let listing = terminal.safe(&lines.join("\n"));
    let asks = !untrusted.is_empty() && !args.yes && !args.dry_run && can_ask();
    if !settings.is_empty() {
        terminal.say(&format!("{}:", escaped(&file.to_string_lossy())));
        // The listing must be on the screen when the question is.
        if asks {
            terminal.say(&listing);
        } else if !terminal.json {
            terminal.print(&listing);
        }
    }
    let is_refused = asks && !confirm(&untrusted, terminal).await;
    if !untrusted.is_empty() && !args.dry_run && !is_refused {
        service.trust(&file, &settings)?;
        untrusted.clear();
    }
    terminal.say(&match (settings.is_empty(), untrusted.is_empty()) {
        (true, _) => "nothing here needs trust".to_owned(),
        (false, true) => "these settings are trusted".to_owned(),
        (false, false) => format!("not trusted: {}", untrusted.join(", ")),
    });
    if terminal.json {
        let file = file.to_string_lossy();
        let mut report = json!({"file": file, "settings": settings, "untrusted": untrusted});
        terminal.redactor.json(&mut report);
        terminal.print_json(&report);
    }
    Ok(if is_refused { BAD_INPUT } else { 0 })
}

/// If the error is only a lack of trust and there is a terminal, asks for that trust. Returns true
/// if the user gave it.
pub(super) async fn ask_after(
    error: &Error,
    service: &Service,
    terminal: &Terminal,
) -> Result<bool, Error> {
    let Some(request) = missing_trust(error).filter(|_| can_ask()) else { return Ok(false) };
    terminal.say(&terminal.safe(&request.message()));
    let names: Vec<_> = request.settings.iter().map(|it| it.name.clone()).collect();
    if !confirm(&names, terminal).await {
        return Err(BadInput::new("the settings are not trusted", request.fix()).into());
    }
    service.trust(&request.file, &request.settings)?;
    Ok(true)
}

fn missing_trust(error: &Error) -> Option<&Untrusted> {
    let bad = match error {
        Error::Runtime(RuntimeError::BadInput(bad)) => bad,
        Error::InvalidTests(all) => all.first()?,
        _ => return None,
    };
    if let BadInput::Untrusted(request) = bad { Some(request) } else { None }
}

fn can_ask() -> bool {
    stdin().is_terminal() && stderr().is_terminal() && input::is_in_foreground()
}

/// The question repeats the names, because a long value may have pushed some off the screen.
async fn confirm(names: &[String], terminal: &Terminal) -> bool {
    input::discard_pending().await;
    terminal.say(&format!("Trust {}? [y/N]", names.join(", ")));
    let answer = input::read_answer().await.unwrap_or_default();
    ["y", "yes"].contains(&answer.to_lowercase().as_str())
}
