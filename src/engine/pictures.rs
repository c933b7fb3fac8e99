//! Draws a pipeline, or a run from its record.

use std::path::Path;

use super::load::runnable;
use super::open::recompile;
use super::wiring::config_of;
use super::{Engine, Error, Watch};
use crate::config::{self, BadInput};
use crate::view::{Direction, Marks, Picture};

#[derive(Clone, PartialEq, serde::Deserialize)]
pub(crate) struct View {
    /// The node whose child pipeline is drawn.
    pub child: Option<String>,
    pub direction: Option<Direction>,
}

impl Engine {
    /// A file or a built-in pipeline outranks a run of that name.
    pub fn draw(&self, target: &Path, config: Option<&Path>, view: &View) -> Result<String, Error> {
        let name = target.to_string_lossy();
        let is_a_pipeline = target.is_file() || config::built_in_pipelines().any(|it| it == name);
        if !is_a_pipeline && (name == "last" || name.chars().all(|c| c.is_ascii_hexdigit())) {
            let history = self.history()?;
            let run = history.find(&name)?;
            return self.draw_run(&mut history.watch(run)?, view);
        }
        let (pipeline, _) = runnable(self.compile(target, config)?.compiled)?;
        let title =
            pipeline.name_or_that_of(&target.file_stem().unwrap_or_default().to_string_lossy());
        let picture = Picture::new(&pipeline, &title, view.child.as_deref(), view.direction, None);
        Ok(picture.map_err(BadInput::bare)?.svg(None))
    }

    pub fn draw_run(&self, watch: &mut Watch, view: &View) -> Result<String, Error> {
        let (setup, jumps) = (&watch.state.setup, watch.overview.trace.jumps());
        let picture = match watch.picture.take().filter(|it| it.0 == *view && it.1 == jumps) {
            Some((_, _, picture)) => picture,
            None => {
                let mut catalog = self.catalog(&config_of(&setup.settings)?)?;
                // Drawing a node needs no handler.
                catalog.types.extend(setup.custom_types.iter().cloned());
                let pipeline = recompile(setup, catalog)?;
                Picture::new(
                    &pipeline,
                    &setup.pipeline,
                    view.child.as_deref(),
                    view.direction,
                    Some(&jumps),
                )
                .map_err(BadInput::bare)?
            }
        };
        let svg = picture.svg(Some(&Marks::new(
            &watch.run,
            &watch.summary,
            &watch.state,
            &watch.overview.trace,
        )));
        watch.picture = Some((view.clone(), jumps, picture));
        Ok(svg)
    }
}
