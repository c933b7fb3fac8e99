//! Answer, steer, cancel and export: requests about a run that another process may be driving.

use std::path::Path;

use super::signals::{self, Delivery};
use super::{Error, History, ResumeRequest, Service, parse};
use crate::config::{BadInput, Keys};
use crate::export::{CxdbTarget, Exported, Mirror, export};
use crate::machine::State;
use crate::model::{AddressedAnswer, Answer, Event, Redactor, RunId, RunStatus, Steering, Stop};
use crate::runtime::secrets::add_project_secrets;
use crate::runtime::wiring::config_of;
use crate::runtime::{answers, artifacts, child_runs, now, open, remote};
use crate::store::{RunFolder, Signal};

pub(crate) struct AnswerRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    /// The id of the question or of its node. Needed only if several questions are open.
    pub question: Option<String>,
    pub answer: Answer,
}

pub(crate) enum AnswerResponse {
    /// The process that owns the run has recorded the answer, and continues the run.
    Delivered(RunId),
    /// No process holds the run. This request records the answer and continues the run.
    NeedsResume(Box<ResumeRequest>),
}

pub(crate) struct SteerRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    pub text: String,
}

pub(crate) struct SteerResponse {
    pub run: RunId,
    /// Unless this is `Running`, the agent reads the message only when the run is resumed.
    pub status: RunStatus,
}

pub(crate) struct CancelResponse {
    pub run: RunId,
    /// Why CXDB lacks some of the run's events, if it does.
    pub export_error: Option<String>,
}

impl AnswerRequest {
    /// Finds the open question in `state` that this answers, and checks that the answer fits it.
    pub fn address(self, state: &State) -> Result<AddressedAnswer, Error> {
        Ok(answers::find_question(state, self.question.as_deref(), self.answer)?)
    }
}

impl Service {
    pub async fn answer(&self, request: AnswerRequest) -> Result<AnswerResponse, Error> {
        let history = self.engine.history()?;
        let run = history.find(&request.run)?;
        let addressed = request.address(&history.fold(&run, |_| {})?.0)?;
        self.deliver(&history, run, addressed).await
    }

    /// Like [`Self::answer`], for a caller that has addressed the answer from its own view of the
    /// run. Fails if the question has been answered since.
    pub async fn answer_addressed(
        &self,
        run: RunId,
        addressed: AddressedAnswer,
    ) -> Result<AnswerResponse, Error> {
        self.deliver(&self.engine.history()?, run, addressed).await
    }

    async fn deliver(
        &self,
        history: &History,
        run: RunId,
        addressed: AddressedAnswer,
    ) -> Result<AnswerResponse, Error> {
        let (state, head) = history.fold(&run, |_| {})?;
        if state.round_of(&addressed.step) != Some(addressed.round) {
            return Err(answers::already_answered().into());
        }
        let redactor = self.redactor_of(&state)?;
        let answer = Answer::new(redactor.text(&addressed.answer.choice))
            .with_text(redactor.text(&addressed.answer.text));
        let signal =
            Signal::Answer(AddressedAnswer { answer: answer.clone(), ..addressed.clone() });
        let answers_the_step = |event: &Event| matches!(event, Event::Answered { step, .. } if *step == addressed.step);
        let delivery =
            signals::send_or_lock(&history.store, &run, head, signal, answers_the_step).await?;
        let Delivery::Acknowledged(event) = delivery else {
            let request =
                ResumeRequest { run: run.0, answer: Some(addressed), ..ResumeRequest::default() };
            return Ok(AnswerResponse::NeedsResume(Box::new(request)));
        };
        match *event {
            Event::Answered { answer: recorded, .. } if recorded != Some(answer) => {
                Err(answers::already_answered().into())
            }
            _ => Ok(AnswerResponse::Delivered(run)),
        }
    }

    /// Puts a message in the run's log, for its agent's next turn.
    pub async fn steer(&self, request: SteerRequest) -> Result<SteerResponse, Error> {
        let text = parse::message(&request.text)?;
        let history = self.engine.history()?;
        let run = history.find(&request.run)?;
        let status = self.send_message(history, &run, &text).await?;
        Ok(SteerResponse { run, status })
    }

    async fn send_message(
        &self,
        history: History,
        run: &RunId,
        text: &str,
    ) -> Result<RunStatus, Error> {
        let (state, head) = history.fold(run, |_| {})?;
        let text = self.redactor_of(&state)?.text(text).into_owned();
        let steering =
            Steering { id: fastrand::u32(..), text, scope: None, is_for_any_model: false };
        let is_this_message =
            |event: &Event| matches!(event, Event::Steered(it) if it.id == steering.id);
        let signal = Signal::Steer(steering.clone());
        let store = &history.store;
        // While items run on other workers, the active agents are in those child runs.
        if let Some(child) = state.remote_items.values().find(|child| store.is_held(child)) {
            match signals::send_once(store, child, signal.clone(), is_this_message).await {
                Ok(true) => return Ok(RunStatus::Running),
                Err(error) if store.summary(child)?.is_some() => return Err(error.into()),
                // The child run has stopped, or has been merged back and deleted.
                _ => {}
            }
        }
        let delivery = signals::send_or_lock(store, run, head, signal, is_this_message).await?;
        let mut journal = match delivery {
            Delivery::Acknowledged(_) => return Ok(RunStatus::Running),
            Delivery::Locked(lock) => {
                history.find_top_level(&run.0)?;
                history.open_locked(lock, run)?
            }
            Delivery::TimedOut => {
                let request = "has been sent the message";
                return Err(Error::Unresponsive { run: run.clone(), request });
            }
        };
        let status = journal.state.stop.as_ref().map_or(RunStatus::Interrupted, |stop| stop.status);
        if status == RunStatus::Succeeded {
            return Err(Error::AlreadyEnded { run: run.clone(), status });
        } else if journal.state.stop.is_none() {
            journal.add(now(), Event::RunStopped(Stop::new(status)))?;
        }
        journal.add(now(), Event::Steered(steering))?;
        journal.commit().await?;
        Ok(if journal.state.is_left_to_workers() { RunStatus::Running } else { status })
    }

    /// Stops a run, whichever process holds it, and waits until it has stopped.
    pub async fn cancel(&self, name: &str) -> Result<CancelResponse, Error> {
        let history = self.engine.history()?;
        let run = history.find_top_level(name)?;
        let (state, export_error) = cancel_run(history, &run).await?;
        remote::tell_workers(&self.engine, &run, &state).await;
        Ok(CancelResponse { run, export_error })
    }

    /// Appends a run's missing events to the CXDB that is configured here, or else to the one in
    /// the run's recorded configuration.
    pub async fn export(&self, name: &str, config: Option<&Path>) -> Result<Exported, Error> {
        let history = self.engine.with_config_file(config)?.history()?;
        let run = history.find(name)?;
        let state = history.fold(&run, |_| {})?.0;
        let (recorded, loaded) =
            (config_of(&state.settings)?, self.engine.configure(config, None)?);
        // A project's CXDB may have that project's runs, but no others.
        if config.is_none() && !self.engine.is_in_project(&state.setup.workdir, &loaded) {
            self.engine.require_trust(&loaded, |setting| setting.name == "cxdb").await?;
        }
        let current = loaded.config;
        let target =
            CxdbTarget::of(&current).or(CxdbTarget::of(&recorded)).ok_or(Error::NoExportTarget)?;
        export(&target, &history.store, &run).await.map_err(|reason| Error::ExportFailed { reason })
    }

    fn redactor_of(&self, state: &State) -> Result<Redactor, BadInput> {
        let config = config_of(&state.settings)?;
        let mut keys = Keys::load(&config, &state.settings.env_files)?;
        add_project_secrets(&mut keys, &config, &state.setup);
        keys.redact_also(&self.engine.extensions.secrets);
        Ok(keys.redactor())
    }
}

/// Returns the run's final state, and why CXDB is behind if it is.
async fn cancel_run(history: History, run: &RunId) -> Result<(State, Option<String>), Error> {
    let head = signals::latest_head(&history.store, run)?;
    let delivery =
        signals::send_or_lock(&history.store, run, head, Signal::Cancel, |_| false).await?;
    let Delivery::Locked(lock) = delivery else {
        return Err(Error::Unresponsive { run: run.clone(), request: "has been asked to stop" });
    };
    open::remove_containers(history.store.home(), run).await?;
    let mut journal = history.open_locked(lock, run)?;
    match journal.state.stop.as_ref().map(|stop| stop.status) {
        Some(RunStatus::Cancelled) => return Ok((journal.state, None)),
        Some(status @ (RunStatus::Succeeded | RunStatus::Failed)) => {
            return Err(Error::AlreadyEnded { run: run.clone(), status });
        }
        Some(_) => {}
        None => journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Interrupted)))?,
    }
    open::kill_leftovers(run).await?;
    let items: Vec<_> = journal.state.remote_items.keys().copied().collect();
    child_runs::cancel_children(&mut journal, &items).await?;
    journal.add(now(), Event::RunStopped(Stop::new(RunStatus::Cancelled)))?;
    let folder = RunFolder::new(journal.folder(), Redactor::default());
    let records = journal.commit().await?;
    artifacts::write(&folder, run, &records, &journal.state)?;
    if let Some(target) = CxdbTarget::of(&config_of(&journal.state.settings)?)
        && !journal.state.settings.simulate
        && let Some(last) = records.last()
    {
        let reopen_store = journal.store().reopener();
        let (run, state) = journal.release();
        let mirror = Mirror::start(target, reopen_store, run);
        mirror.advance_to(last.seq);
        return Ok((state, mirror.finish().await));
    }
    Ok((journal.state, None))
}
