//! A database of one row, whose reads are counted and can be held or made to fail.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

#[derive(Clone, Debug, PartialEq)]
pub struct Down;

/// The row is 1 at first.
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    writes: u32,
    loads: u32,
    down: bool,
    holds: VecDeque<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
}

/// Keeps a load from ending, after it has read the row.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Origin {
    pub async fn read(&self) -> Result<u32, Down> {
        let (result, hold) = {
            let mut state = self.0.lock().unwrap();
            state.loads += 1;
            let row = (!state.down).then_some(state.writes + 1);
            (row.ok_or(Down), state.holds.pop_front())
        };
        if let Some((reached, released)) = hold {
            let _ = reached.send(());
            let _ = released.await;
        }
        result
    }

    /// Adds one to the row, and returns it.
    pub fn write(&self) -> u32 {
        let mut state = self.0.lock().unwrap();
        state.writes += 1;
        state.writes + 1
    }

    pub fn go_down(&self) {
        self.0.lock().unwrap().down = true;
    }

    /// How many reads have begun.
    pub fn loads(&self) -> u32 {
        self.0.lock().unwrap().loads
    }

    pub fn hold_next_load(&self) -> Hold {
        let ((reach, reached), (_release, released)) = (oneshot::channel(), oneshot::channel());
        self.0.lock().unwrap().holds.push_back((reach, released));
        Hold { reached, _release }
    }
}

impl Hold {
    pub async fn reached(&mut self) {
        let reached = tokio::time::timeout(Duration::from_secs(30), &mut self.reached);
        reached.await.expect("a load begins").unwrap();
    }

    pub fn release(self) {}
}
