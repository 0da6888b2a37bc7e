//! `top`, once and in a terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::json;
use test_support::block_until;

use crate::support::{PROGRAM, assert_has, deploy};

/// Sets the window's title, clears the screen, and starts a line.
const HOSTILE: &str = "\x1b]0;pwned\x07\x1b[2J\u{9b}31m\r\nx";

#[test]
fn the_reports_of_eighty_processes_are_merged() {
    let (_server, shop) = deploy();
    let mut services: Vec<_> = (0..80).map(|_| shop.start()).collect();
    for service in &mut services {
        for _ in 0..3 {
            service.call("user", ("acme", 1));
        }
    }
    let top = shop.top_of(80);
    let function = &top["functions"][0];
    assert_eq!(
        ["calls", "memory_hits", "redis_hits", "loads"].map(|count| &function[count]),
        [240, 160, 79, 1]
    );
    let key = &top["hottest"][0];
    assert_eq!(
        (&key["label"], &key["processes"]),
        (&json!("user acme 1"), &json!(80))
    );
}

#[test]
fn origins_and_processes_that_do_not_answer_are_shown() {
    let (_server, shop) = deploy();
    let mut services = [shop.start(), shop.start()];
    for (id, service) in services.iter_mut().enumerate() {
        service.call("start slow", id);
    }
    block_until("one load runs and one waits", || {
        let origin = &shop.top_of(2)["origins"][0];
        origin["name"] == "bank"
            && ["running", "waiting", "concurrency"].map(|it| &origin[it]) == [1; 3]
    });
    let frozen = shop.with("heartbeat", "5s").start();
    shop.top_of(3);
    frozen.0.process.freeze();
    assert_eq!(shop.impatient().top_of(2)["silent_processes"], 1);
}

#[test]
fn nothing_is_reported_until_someone_asks_and_labels_only_for_top() {
    let (server, shop) = deploy();
    let mut service = shop.start();
    service.call("keep calling", "hush");
    let reports = || {
        let keys = server.query::<Vec<String>>("KEYS *:report:*");
        let texts = keys
            .iter()
            .filter_map(|key| server.query::<Option<String>>(&format!("GET {key}")));
        texts.collect::<String>()
    };
    let heartbeats = server.calls("time");
    block_until("some heartbeats pass", || {
        server.calls("time") > heartbeats + 2
    });
    assert_eq!(reports(), "");

    block_until("the process answers", || {
        shop.ok("functions");
        reports().contains("shop::user")
    });
    assert!(!reports().contains("hush"));
    block_until("top gets the label", || {
        shop.ok("top --once").contains("user hush 1")
    });
    block_until("the report expires", || reports().is_empty());
}

#[test]
fn no_control_character_in_a_label_or_a_value_is_printed() {
    let (_server, shop) = deploy();
    let mut service = shop.start();
    service.call("keep calling", HOSTILE);
    shop.top_of(1);
    let show = format!("show shop::user id=1 'tenant={HOSTILE}'");
    for line in [
        "top --once",
        "top --json",
        &show,
        &format!("{show} --json"),
        &format!("show '{HOSTILE}'"),
    ] {
        let run = shop.run(line);
        let text = run.out + &run.err;
        assert_has(&text, "pwned");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
    assert_eq!(shop.json(&show)["variants"][0]["value"]["tenant"], HOSTILE);
}

#[test]
fn the_live_view_follows_the_fleet_through_an_outage_and_restores_the_terminal() {
    let (mut server, shop) = deploy();
    let mut first = shop.start();
    first.call("keep calling", HOSTILE);

    let cells = |count: u16| count.try_into().unwrap();
    let (pty, pts) = pty_process::blocking::open().unwrap();
    pty.resize(pty_process::Size::new(24, 100)).unwrap();
    let command = pty_process::blocking::Command::new(PROGRAM)
        .arg("top")
        .env_clear()
        .envs(shop.variables());
    // If the test fails, the terminal closes with its process and that ends the program.
    let mut top = command.spawn(pts).unwrap();
    let (pty, terminal) = (
        Arc::new(pty),
        Arc::new(Mutex::new(vt100::Parser::new(cells(24), cells(100), 0))),
    );
    std::thread::spawn({
        let (pty, terminal, mut buffer) = (pty.clone(), terminal.clone(), [0; 4096]);
        move || {
            while let Ok(read @ 1..) = (&*pty).read(&mut buffer) {
                terminal.lock().unwrap().process(&buffer[..read]);
            }
        }
    });
    let screen = || terminal.lock().unwrap().screen().clone();
    let shows = |text: &str| block_until(text, || screen().contents().contains(text));

    shows("shop: 1 process,");
    shows(r"user \u{1b}]0;pwned\u{7}");
    assert!(screen().alternate_screen());
    let _others = [(); 4].map(|()| shop.start());
    shop.ok("pause shop::user");
    shows("shop: 5 processes,");
    shows("shop::user is paused for");

    terminal
        .lock()
        .unwrap()
        .screen_mut()
        .set_size(cells(15), cells(30));
    pty.resize(pty_process::Size::new(15, 30)).unwrap();
    shows("and 2 more");
    shows("…");

    server.kill();
    shows("Redis failed");
    server.restart();
    shows("shop: 5 processes,");

    (&*pty).write_all(b"q").unwrap();
    assert!(top.wait().unwrap().success());
    block_until("the terminal is restored", || {
        !screen().alternate_screen() && !screen().hide_cursor()
    });
}

#[test]
fn sigterm_restores_the_terminal() {
    let (_server, shop) = deploy();
    let _service = shop.start();
    let (mut pty, pts) = pty_process::blocking::open().unwrap();
    let command = pty_process::blocking::Command::new(PROGRAM).arg("top");
    let mut top = command
        .env_clear()
        .envs(shop.variables())
        .spawn(pts)
        .unwrap();
    let (mut terminal, mut buffer) = (vt100::Parser::default(), [0; 4096]);
    let mut signalled = false;
    while let Ok(read @ 1..) = pty.read(&mut buffer) {
        terminal.process(&buffer[..read]);
        if !signalled && terminal.screen().alternate_screen() {
            let mut shell = std::process::Command::new("sh");
            signalled = shell
                .args(["-c", &format!("kill {}", top.id())])
                .status()
                .unwrap()
                .success();
        }
    }
    top.wait().unwrap();
    assert!(signalled && !terminal.screen().alternate_screen());
}
