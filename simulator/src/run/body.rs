//! The body of every function: it works, makes its nested calls, and works again.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::environment::{self, PlannedPanic};
use super::process::{Process, ms};
use super::recorder::{self, Open};
use crate::history::{Answer, Failure, LoadOf, Source, Value};
use crate::plan::{Content, Key, Millis, Mode, PATIENCE, Plan, Request, Trouble};

/// How long a body that hangs takes.
const HANG: Millis = PATIENCE + 600;

/// Loads the keys for the call with this index.
pub async fn run(process: Arc<Process>, call: usize, keys: Vec<Key>) -> Answer {
    let what = LoadOf {
        call,
        previous: stampede::previous::<Option<Value>>().flatten(),
        trouble: process.plan.trouble(keys[0].function, environment::now()),
        reads_replica: process.plan.replica_lag > 0
            && !(process.plan.chooses_primary && stampede::after_write()),
        keys,
        waited: (None, None),
    };
    let span = Open::begin(|history| &mut history.loads, what.clone());
    let answer = load(&process, span.index, what).await;
    process.react(None);
    span.finish(answer)
}

async fn load(
    process: &Arc<Process>,
    index: usize,
    LoadOf {
        call,
        keys,
        trouble,
        ..
    }: LoadOf,
) -> Answer {
    let plan = &process.plan;
    let function = &plan.functions[keys[0].function];
    work(if trouble == Some(Trouble::Hangs) {
        HANG
    } else {
        function.work.0
    })
    .await;

    let mut requests = nested_requests(plan, &keys);
    recorder::edit(|history| {
        if plan.refreshes_inputs && history.calls[call].what.request.mode == Mode::Refresh {
            requests
                .iter_mut()
                .for_each(|request| request.mode = Mode::Refresh);
        }
    });
    if !requests.is_empty() {
        let stopped = Some(recorder::moment());
        recorder::edit(|history| history.loads[index].what.waited.0 = stopped);
        let call = |request| async move {
            process.react(Some(&request));
            match process.clone().call(request, Some(index)).await {
                Ok(_) | Err(Failure::NotFound(_)) => Ok(()),
                Err(_) => Err(Failure::Load(index)),
            }
        };
        let mut calls = requests.into_iter().map(call);
        let mut result = Ok(());
        if function.calls_together {
            result = try_join_all(calls).await.map(drop);
        } else {
            while let (Ok(()), Some(call)) = (&result, calls.next()) {
                result = call.await;
            }
        }
        let resumed = Some(recorder::moment());
        recorder::edit(|history| history.loads[index].what.waited.1 = resumed);
        work(function.work.1).await;
        result?;
    }

    match trouble {
        Some(Trouble::Fails) => return Err(Failure::Load(index)),
        Some(Trouble::AsksForPause) => return Err(Failure::Throttled(index)),
        // Unlike `panic!`, this prints nothing.
        Some(Trouble::Panics) => std::panic::resume_unwind(Box::new(PlannedPanic)),
        Some(Trouble::Hangs | Trouble::IsRejected) | None => {}
    }
    let (source, rejected) = (Source::Load(index), trouble == Some(Trouble::IsRejected));
    let value = |key| match plan.row(key).content {
        Content::Present => Some(Ok(Value {
            key,
            source,
            rejected,
        })),
        Content::Absent => None,
        Content::NotFound => Some(Err(Failure::NotFound(Value {
            key,
            source,
            rejected: false,
        }))),
        Content::Malformed => Some(Err(Failure::Load(index))),
    };
    keys.into_iter().filter_map(value).collect()
}

/// The calls that get the inputs of these keys.
fn nested_requests(plan: &Plan, keys: &[Key]) -> Vec<Request> {
    let mut inputs: Vec<_> = keys.iter().flat_map(|&key| &plan.row(key).inputs).collect();
    inputs.sort_unstable();
    inputs.dedup();
    let singles = plan.functions[keys[0].function].calls_singles;
    let is_batch = |key: &Key| plan.functions[key.function].batch_size.is_some();
    let request = |keys: &[&Key]| Request {
        function: keys[0].function,
        ids: keys.iter().map(|key| key.id).collect(),
        mode: if singles && is_batch(keys[0]) {
            Mode::Single
        } else {
            Mode::Read
        },
    };
    let lists = inputs.chunk_by(|a, b| a.function == b.function && is_batch(a) && !singles);
    lists.map(request).collect()
}

async fn work(time: Millis) {
    if time > 0 {
        sleep(ms(time)).await;
    }
}
