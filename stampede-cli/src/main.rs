//! `stampede`: see and steer a fleet's caches from a shell. `docs/on-call.md` is its manual.
//!
//! | Module | Job |
//! |---|---|
//! | `commands`, `top`, `audit` | One file or folder for each command. |
//! | `fleet` | What processes and this program tell each other through Redis. |
//! | `key`, `value` | Typed keys to addresses, and stored values to JSON. |
//! | `text` | Tables, and escaping for the terminal. |

mod arguments;
mod audit;
mod commands;
mod fleet;
mod key;
mod text;
mod top;
mod value;

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};

use crate::arguments::{Arguments, Command};
use crate::commands::overrides::{self, Change};
use crate::fleet::Fleet;

/// A command's result, in both forms.
pub struct Output {
    lines: Vec<String>,
    json: Value,
    success: bool,
}

impl Output {
    fn new(lines: Vec<String>, json: Value) -> Self {
        Self {
            lines,
            json,
            success: true,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            let message = error.to_string();
            let json = std::env::args_os().any(|argument| argument == "--json");
            print_error(message.trim().trim_start_matches("error: "), json);
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    // The library's own provider needs a recent processor.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let as_json = arguments.json;
    match run(arguments).await {
        Ok(Some(Output {
            lines,
            json,
            success,
        })) => {
            let text = if as_json {
                text::json(&json)
            } else {
                printable_lines(&lines)
            };
            // The reader may be `head`, which leaves early.
            let _ = writeln!(stdout(), "{text}");
            ExitCode::from(u8::from(!success))
        }
        Ok(None) => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&format!("{error:#}"), as_json);
            ExitCode::FAILURE
        }
    }
}

/// `None` after the live view, which leaves nothing to print.
async fn run(
    Arguments {
        command,
        json,
        target,
    }: Arguments,
) -> Result<Option<Output>> {
    let fleet = &Fleet::new(target.builder()?)?;
    Ok(Some(match command {
        Command::Top { once } if once || json || !top::has_terminal() => top::once(fleet).await?,
        Command::Top { .. } => return top::live(fleet).await.map(|()| None),
        Command::Functions => commands::functions::run(fleet).await?,
        Command::Show { function, key } => commands::show::run(fleet, &function, &key).await?,
        Command::Invalidate(what) => commands::invalidate::run(fleet, what).await?,
        Command::Pause { function, period } => {
            overrides::run(fleet, &function, Change::Pause(period.length)).await?
        }
        Command::Ttl {
            function,
            ttl,
            period,
        } => overrides::run(fleet, &function, Change::Ttl(ttl, period.length)).await?,
        Command::Resume {
            origin: Some(origin),
            ..
        } => commands::origins::run(fleet, &origin, None).await?,
        Command::Resume { function, .. } => {
            overrides::run(fleet, &function.unwrap_or_default(), Change::Resume).await?
        }
        Command::Limit {
            origin,
            limits,
            period,
        } => commands::origins::run(fleet, &origin, Some((limits, period.length))).await?,
        Command::Audit { function, length } => {
            audit::run(fleet, function.as_deref(), length).await?
        }
        Command::Sweep => commands::sweep::run(fleet).await?,
        Command::Doctor => commands::doctor::run(fleet).await,
    }))
}

fn printable_lines(lines: &[impl AsRef<str>]) -> String {
    let lines = lines.iter().map(|line| text::printable(line.as_ref()));
    lines.collect::<Vec<_>>().join("\n")
}

fn print_error(message: &str, as_json: bool) {
    let message = text::without_logins(message);
    let text = if as_json {
        text::json(&json!({ "error": message }))
    } else {
        format!(
            "error: {}",
            printable_lines(&message.lines().collect::<Vec<_>>())
        )
    };
    let _ = writeln!(stderr(), "{text}");
}
