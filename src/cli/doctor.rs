//! `orchestra doctor`.

use console::style;
use serde_json::json;

use super::Terminal;
use crate::model::text;
use crate::service::{Check, DoctorRequest, Error, Health, Service};

pub(super) async fn doctor(
    service: &Service,
    request: &DoctorRequest,
    terminal: &Terminal,
) -> Result<u8, Error> {
    let checks = service.doctor(request).await?;
    let problems = checks.iter().filter(|it| it.status == Health::Problem).count();
    if terminal.json {
        terminal.print_json(&json!({"problems": problems, "checks": checks}));
        return Ok((problems > 0).into());
    }
    let width = checks.iter().map(|it| it.name.chars().count()).max().unwrap_or(0);
    for Check { name, status, message, fix } in &checks {
        let mark = match status {
            Health::Ok => style("✓").green(),
            Health::Warning => style("•").yellow(),
            Health::Problem => style("✗").red(),
        };
        let fix = fix
            .as_ref()
            .map(|fix| format!("\nfix: {fix}").replace('\n', &format!("\n{:1$}", "", width + 4)));
        terminal.print(&format!(
            "{mark} {}",
            terminal.safe(&format!("{name:<width$}  {message}{}", fix.unwrap_or_default()))
        ));
    }
    terminal.print(&if problems == 0 {
        "no problems".to_owned()
    } else {
        text::count(problems, "problem")
    });
    Ok((problems > 0).into())
}
