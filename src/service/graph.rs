//! Draws a pipeline or a run as an SVG.

use std::path::Path;

use super::watch::CachedPicture;
use super::{Error, Service, Watch};
use crate::config::{self, BadInput};
use crate::report::{Direction, Picture, RunOverlay};
use crate::runtime::load::runnable;
use crate::runtime::open::recompile;
use crate::runtime::wiring::config_of;

#[derive(Clone, PartialEq, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct View {
    /// The node whose child pipeline is drawn.
    pub child: Option<String>,
    pub direction: Option<Direction>,
}

impl Service {
    /// If `target` names both a pipeline and a run, the pipeline is drawn.
    pub fn draw(&self, target: &Path, config: Option<&Path>, view: &View) -> Result<String, Error> {
        let name = target.to_string_lossy();
        let is_a_pipeline = target.is_file() || config::built_in_pipelines().any(|it| it == name);
        if !is_a_pipeline && (name == "last" || name.chars().all(|c| c.is_ascii_hexdigit())) {
            let history = self.engine.history()?;
            let run = history.find(&name)?;
            return self.draw_run(&mut Watch::open(history, run)?, view);
        }
        let (pipeline, _) = runnable(self.engine.compile(target, config)?.compiled)?;
        let title = pipeline.name_or(&target.file_stem().unwrap_or_default().to_string_lossy());
        let picture = Picture::new(&pipeline, &title, view.child.as_deref(), view.direction, None);
        Ok(picture.map_err(BadInput::bare)?.svg(None))
    }

    pub fn draw_run(&self, watch: &mut Watch, view: &View) -> Result<String, Error> {
        let (setup, jumps) = (&watch.state.setup, watch.index.trace.jumps());
        let picture = match watch.picture.take() {
            Some(cached) if cached.view == *view && cached.jumps == jumps => cached.picture,
            _ => {
                let mut catalog = self.engine.catalog(&config_of(&setup.settings)?)?;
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
        let svg = picture.svg(Some(&RunOverlay::new(
            &watch.run,
            &watch.summary,
            &watch.state,
            &watch.index.trace,
        )));
        watch.picture = Some(CachedPicture { view: view.clone(), jumps, picture });
        Ok(svg)
    }
}
