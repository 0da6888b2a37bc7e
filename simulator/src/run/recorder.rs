//! Writes the history of the run on this thread.

use std::cell::RefCell;

use super::environment::{now, running};
use crate::history::{End, History, Moment, Span};
use crate::plan::Millis;

#[derive(Default)]
struct Recorder {
    history: History,
    moments: u64,
    last_event: Millis,
    /// How many spans have begun and not ended.
    open: usize,
}

thread_local! {
    static RECORDER: RefCell<Recorder> = RefCell::default();
}

/// One of the history's lists.
type List<T, R> = fn(&mut History) -> &mut Vec<Span<T, R>>;

/// A span that has begun. Dropping it notes why it came to no output.
pub struct Open<T, R> {
    pub index: usize,
    list: List<T, R>,
    output: Option<R>,
}

impl<T, R> Open<T, R> {
    pub fn begin(list: List<T, R>, what: T) -> Self {
        let (process, began) = (running().expect("a process is running"), moment());
        RECORDER.with_borrow_mut(|recorder| {
            recorder.open += 1;
            let spans = list(&mut recorder.history);
            spans.push(Span {
                process,
                what,
                began,
                ended: None,
            });
            Self {
                index: spans.len() - 1,
                list,
                output: None,
            }
        })
    }

    pub fn finish(mut self, output: R) -> R
    where
        R: Clone,
    {
        self.output.insert(output).clone()
    }
}

impl<T, R> Drop for Open<T, R> {
    fn drop(&mut self) {
        let end = match self.output.take() {
            Some(output) => End::Returned(output),
            None if running().is_none() => End::Killed,
            None if std::thread::panicking() => End::Panicked,
            None => End::Dropped,
        };
        // All that a process was doing dies at one moment.
        let ended = Some((moment_after(u64::from(running().is_some())), end));
        RECORDER.with_borrow_mut(|recorder| {
            recorder.open -= 1;
            // What is dropped with the simulation has not ended.
            if recorder.history.end == 0 {
                (self.list)(&mut recorder.history)[self.index].ended = ended;
            }
        });
    }
}

pub fn reset() {
    RECORDER.take();
}

pub fn moment() -> Moment {
    moment_after(1)
}

fn moment_after(steps: u64) -> Moment {
    RECORDER.with_borrow_mut(|recorder| {
        (recorder.moments, recorder.last_event) = (recorder.moments + steps, now());
        Moment {
            ms: now(),
            order: recorder.moments,
        }
    })
}

pub fn edit(change: impl FnOnce(&mut History)) {
    RECORDER.with_borrow_mut(|recorder| change(&mut recorder.history));
}

/// How many calls, loads and writes are under way, and when one last began or ended.
pub fn activity() -> (usize, Millis) {
    RECORDER.with_borrow(|recorder| (recorder.open, recorder.last_event))
}

pub fn finish() -> History {
    RECORDER.take().history
}
