//! The body of every function: it works, makes its nested calls, and works again.

use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::environment::{self, PlannedPanic};
use super::origin;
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
        reads_replica,
        ..
    }: LoadOf,
) -> Answer {
    let plan = &process.plan;
    let function = &plan.functions[keys[0].function];
    let lag = if reads_replica { plan.replica_lag } else { 0 };
    let rows: Vec<_> = keys
        .iter()
        .map(|&key| plan.audits.then(|| origin::read(plan, key, lag)))
        .collect();
    let inputs = &Mutex::new(Vec::new());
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
                Ok(values) => {
                    inputs.lock().unwrap().extend(values);
                    Ok(())
                }
                Err(Failure::NotFound(_)) => Ok(()),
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
    let data = |key: Key, row: u64| {
        let is_used = |it: &&Value| {
            plan.row(key).inputs.contains(&it.key) && !plan.functions[it.key.function].detached
        };
        let inputs = inputs.lock().unwrap();
        inputs
            .iter()
            .filter(is_used)
            .filter_map(|it| it.data)
            .fold(row, |sum, it| sum.wrapping_add(it.wrapping_mul(1009)))
    };
    let value = |(key, row): (Key, Option<u64>)| match plan.row(key).content {
        Content::Present => Some(Ok(Value {
            key,
            source,
            rejected,
            data: row.map(|row| data(key, row)),
        })),
        Content::Absent => None,
        Content::NotFound => Some(Err(Failure::NotFound(Value {
            key,
            source,
            rejected: false,
            data: None,
        }))),
        Content::Malformed => Some(Err(Failure::Load(index))),
    };
    keys.into_iter().zip(rows).filter_map(value).collect()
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
