//! How long a sweep takes, and what it does to another client.

use std::thread;
use std::time::{Duration, Instant};

use rig::harness::{RUNTIME, in_task, micros, pick};
use rig::report::{Samples, at_most, figure, heading, row, table};
use stampede::{Cache, cached};
use test_support::Server;

use crate::ours::connect;

#[cached(ttl = "1h", tier = "redis", skip(cache), cache = cache, tags("users"))]
async fn user(cache: Cache, key: u64) -> String {
    format!("{key:100}")
}

pub fn run() {
    heading(
        "A sweep",
        "Every value has been invalidated by its tag. Another client sends a `PING` each millisecond.",
    );
    table(
        "",
        &[
            "Seconds",
            "µs for each value",
            "Added to the other client's p99, ms: at most 5",
        ],
    );
    for size in [pick(100_000, 1000), pick(1_000_000, 10_000)] {
        let server = Server::start();
        let cache = RUNTIME.block_on(connect(Some(&server.url())));
        RUNTIME.block_on(user(cache.clone(), 0));
        copy_entry(&server, size - 1);
        RUNTIME.block_on(cache.invalidate_tag("users")).unwrap();

        let began = Instant::now();
        let idle = p99_until(&server, || began.elapsed() > Duration::from_secs(1));
        let sweep = thread::spawn(move || {
            in_task(micros(
                async move { assert_eq!(cache.sweep().await, Ok(size)) },
            ))
        });
        let (busy, time) = (
            p99_until(&server, || sweep.is_finished()),
            sweep.join().unwrap(),
        );
        row(
            format_args!("{size} values"),
            [
                figure(time / 1e6),
                figure(time / size as f64),
                at_most(busy - idle, 5.0),
            ],
        );
    }
}

/// Copies the one entry to other addresses, which is much quicker than loading them.
fn copy_entry(server: &Server, copies: u64) {
    let key = server
        .keys()
        .into_iter()
        .find(|key| key.contains("user"))
        .unwrap();
    let (dump, mut connection): (Vec<u8>, _) =
        (server.query(&format!("DUMP {key}")), server.connect());
    for numbers in Vec::from_iter(0..copies).chunks(5000) {
        let mut pipeline = redis::pipe();
        for number in numbers {
            pipeline.cmd("RESTORE").arg((
                format!("{}{number:032x}", &key[..key.len() - 32]),
                3_600_000,
                &dump,
            ));
        }
        pipeline.exec(&mut connection).unwrap();
    }
}

fn p99_until(server: &Server, is_over: impl Fn() -> bool) -> f64 {
    let (mut connection, mut times) = (server.connect(), Samples::default());
    while {
        let began = Instant::now();
        redis::cmd("PING").exec(&mut connection).unwrap();
        times.push(began.elapsed().as_secs_f64() * 1e3);
        !is_over()
    } {
        thread::sleep(Duration::from_millis(1));
    }
    times.quantile(0.99)
}
