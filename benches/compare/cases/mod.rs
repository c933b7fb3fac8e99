//! The cases, and the choice among them by name.

mod growth;
mod output;
mod reading;
mod sandbox;
mod side_by_side;

use crate::Result;
use crate::bench::Folder;
use crate::report::Report;

type Run = dyn Fn(&Folder, &mut Report) -> Result<()>;

pub struct Part {
    /// `CASE` or `CASE/PART`.
    pub name: String,
    pub run: Box<Run>,
}

impl Part {
    fn new(name: &str, run: impl Fn(&Folder, &mut Report) -> Result<()> + 'static) -> Self {
        Self { name: name.to_owned(), run: Box::new(run) }
    }

    pub fn case(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(case, _)| case)
    }
}

/// With no names, all of them.
pub fn named(names: &[String]) -> Result<Vec<Part>> {
    let mut parts = vec![Part::new("steps", side_by_side::steps)];
    parts.extend(growth::parts());
    parts.extend([
        Part::new("commands", side_by_side::commands),
        Part::new("sandbox", sandbox::overhead),
        Part::new("branches", side_by_side::branches),
        Part::new("reading/validate", reading::validate),
        Part::new("reading/status", reading::status),
        Part::new("reading/loop", reading::long_loop),
        Part::new("reading/chain", reading::long_chain),
        Part::new("output", output::memory),
    ]);
    if let Some(name) = names.iter().find(|it| !parts.iter().any(|part| part.name.starts_with(*it)))
    {
        let known: Vec<&str> = parts.iter().map(|part| part.name.as_str()).collect();
        return Err(format!("`{name}` starts none of: {}", known.join(", ")).into());
    }
    parts.retain(|part| names.is_empty() || names.iter().any(|it| part.name.starts_with(it)));
    Ok(parts)
}
