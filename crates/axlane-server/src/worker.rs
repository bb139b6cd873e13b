//! The one thread that runs models. They take turns, a step or a piece each, so that none waits long or fights for the cores.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use axlane_tasks::llm::Engine;

use crate::{Model, Served};

/// Does a piece of its work, and says whether there is more.
type Job = Box<dyn FnMut() -> bool + Send>;

pub(crate) struct Worker(Sender<Job>);

impl Worker {
    pub(crate) fn start(models: &[Served]) -> io::Result<Self> {
        let engine =
            |served: &Served| if let Model::Language(engine) = &served.model { Some(engine.clone()) } else { None };
        let (engines, (sender, jobs)) = (Vec::from_iter(models.iter().filter_map(engine)), mpsc::channel());
        thread::Builder::new().name("axlane-models".into()).spawn(move || work(&engines, &jobs))?;
        Ok(Self(sender))
    }

    pub(crate) fn add(&self, job: impl FnMut() -> bool + Send + 'static) {
        // If the thread has gone, the job is dropped, and its request hears of that.
        let _ = self.0.send(Box::new(job));
    }

    /// Has it look at the engines.
    pub(crate) fn wake(&self) {
        self.add(|| false);
    }
}

fn work(engines: &[Engine], arrivals: &Receiver<Job>) {
    let mut jobs = std::collections::VecDeque::new();
    while let Ok(first) = arrivals.recv() {
        jobs.push_back(first);
        let mut is_busy = true;
        while is_busy || !jobs.is_empty() {
            jobs.extend(arrivals.try_iter());
            if let Some(mut job) = jobs.pop_front()
                && panic::catch_unwind(AssertUnwindSafe(&mut job)).unwrap_or(false)
            {
                jobs.push_back(job);
            }
            // An engine drops the requests of a step that panics.
            let step = |engine: &&Engine| panic::catch_unwind(AssertUnwindSafe(|| engine.step())).unwrap_or(true);
            is_busy = engines.iter().filter(step).count() > 0;
        }
    }
}
