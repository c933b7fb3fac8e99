//! Interviewers, which get the answers to gates and chats. The console's interviewer is in `cli`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;

use crate::model::{Answer, Question};

/// Puts a run's questions to a person.
#[async_trait]
pub trait Interviewer: Send + Sync {
    /// `None`, or an answer that the question does not [accept](Question::accepts), chooses nothing:
    /// the run pauses once it has no other work.
    ///
    /// Several questions may be open at once. The future is dropped if its question times out, is
    /// answered another way, or is cancelled.
    async fn ask(&self, question: &Question) -> Option<Answer>;
}

/// Lets a program keep a reference to the interviewer that it gives to a run.
#[async_trait]
impl<I: Interviewer + ?Sized> Interviewer for Arc<I> {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        I::ask(self, question).await
    }
}

/// Takes the first choice, which for yes or no is yes.
#[derive(Default)]
pub struct AutoApproveInterviewer;

#[async_trait]
impl Interviewer for AutoApproveInterviewer {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        Some(question.approval())
    }
}

/// Gives prepared answers in order, and then none.
pub struct QueueInterviewer(Mutex<VecDeque<Answer>>);

impl QueueInterviewer {
    pub fn new(answers: impl IntoIterator<Item = Answer>) -> Self {
        Self(Mutex::new(answers.into_iter().collect()))
    }
}

#[async_trait]
impl Interviewer for QueueInterviewer {
    async fn ask(&self, _: &Question) -> Option<Answer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop_front()
    }
}

/// Asks a function, which must not block for long.
pub struct CallbackInterviewer<F>(F);

impl<F: Fn(&Question) -> Option<Answer> + Send + Sync> CallbackInterviewer<F> {
    pub fn new(callback: F) -> Self {
        Self(callback)
    }
}

#[async_trait]
impl<F: Fn(&Question) -> Option<Answer> + Send + Sync> Interviewer for CallbackInterviewer<F> {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        self.0(question)
    }
}

/// Asks another interviewer, and keeps each question with its answer.
pub struct RecordingInterviewer<I> {
    inner: I,
    record: Mutex<Vec<(Question, Option<Answer>)>>,
}

impl<I: Interviewer> RecordingInterviewer<I> {
    pub fn new(inner: I) -> Self {
        Self { inner, record: Mutex::default() }
    }

    pub fn recordings(&self) -> Vec<(Question, Option<Answer>)> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

#[async_trait]
impl<I: Interviewer> Interviewer for RecordingInterviewer<I> {
    async fn ask(&self, question: &Question) -> Option<Answer> {
        let answer = self.inner.ask(question).await;
        self.record
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((question.clone(), answer.clone()));
        answer
    }
}
