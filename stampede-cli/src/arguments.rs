//! The command line.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Parser, Subcommand};
use stampede::{Cache, CacheBuilder, Config};

/// The log, which holds overrides, lasts this long without a process.
const LONGEST_OVERRIDE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Watch, inspect, invalidate and pause the caches of a fleet that uses stampede.
///
/// It reads the variables that `stampede::Config::from_env` does, such as STAMPEDE_REDIS_URL,
/// STAMPEDE_NAMESPACE and STAMPEDE_TLS_CA. Options override them.
#[derive(Parser)]
#[command(name = "stampede", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
#[command(next_help_heading = "Where the fleet's Redis is")]
pub struct Target {
    /// The server's URL; repeat it for a cluster's nodes or for sentinels [env: STAMPEDE_REDIS_URL]
    #[arg(long, global = true, value_name = "URL")]
    redis: Vec<String>,

    /// The URLs are nodes of a cluster
    #[arg(long, global = true, conflicts_with = "sentinel")]
    cluster: bool,

    /// The URLs are sentinels that watch this master
    #[arg(long, global = true, value_name = "MASTER")]
    sentinel: Option<String>,

    /// The namespace that the service gives its cache [env: STAMPEDE_NAMESPACE]
    #[arg(long, global = true)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show processes, functions, origins and the hottest keys, live
    Top {
        /// Print one table and exit, as happens anyway without a terminal
        #[arg(long)]
        once: bool,
    },
    /// List the functions that the fleet has used, with their key's arguments
    Functions,
    /// Show what Redis holds for one key, and who is loading it
    Show {
        /// The function's name, as `functions` lists it
        function: String,
        /// The key, as in `tenant=acme id=42`
        #[arg(value_name = "NAME=VALUE")]
        key: Vec<String>,
    },
    /// Invalidate keys, tags or a whole function, in Redis and in every process
    Invalidate(Invalidate),
    /// Make a function serve no stored value for a while
    Pause {
        /// The function's name, as `functions` lists it
        function: String,
        #[command(flatten)]
        period: Period,
    },
    /// End a function's pause and its lowered ttl, or an origin's pause and limits
    Resume {
        /// The function's name, as `functions` lists it
        #[arg(required_unless_present = "origin")]
        function: Option<String>,
        /// The origin's name, as `top` lists it
        #[arg(long, conflicts_with = "function")]
        origin: Option<String>,
    },
    /// Replace an origin's limits for a while, in every process
    Limit {
        /// The origin's name, as `top` lists it
        origin: String,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        period: Period,
    },
    /// Compare hits with the origin, and say what to do about outdated values and each ttl
    Audit {
        /// The function's name, as `functions` lists it; without it, all are audited
        function: Option<String>,
        /// How long to audit; Ctrl-C ends it sooner
        #[arg(long = "for", value_name = "DURATION", default_value = "5m", value_parser = duration)]
        length: Duration,
    },
    /// Lower a function's ttl for a while, for values already stored too
    Ttl {
        /// The function's name, as `functions` lists it
        function: String,
        /// The most that a value stays fresh, as in 10s
        #[arg(value_parser = duration)]
        ttl: Duration,
        #[command(flatten)]
        period: Period,
    },
    /// Delete from Redis the values that have been invalidated, which stay readable until they expire
    Sweep,
    /// Try all that the cache needs of this server, and name what is missing
    Doctor,
}

#[derive(Args)]
#[command(group = ArgGroup::new("keys").args(["key", "all", "stdin"]))]
pub struct Invalidate {
    /// The function's name, as `functions` lists it
    #[arg(required_unless_present = "tag")]
    pub function: Option<String>,
    /// The key, as in `tenant=acme id=42`
    #[arg(value_name = "NAME=VALUE")]
    pub key: Vec<String>,
    /// Every key of the function
    #[arg(long)]
    pub all: bool,
    /// Read one key a line: NAME=VALUE words, a JSON object, or the value of a sole argument
    #[arg(long)]
    pub stdin: bool,
    /// Every key that has this tag; may be repeated
    #[arg(long, conflicts_with_all = ["function", "keys"])]
    pub tag: Vec<String>,
}

#[derive(Args)]
pub struct Period {
    /// When it ends by itself, up to 7d
    #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub length: Duration,
}

#[derive(Args)]
#[group(required = true)]
pub struct Limits {
    /// The most loads at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// The most loads in a time, as in 20/s or 100/5m
    #[arg(long, value_parser = rate)]
    pub rate: Option<(u32, Duration)>,
}

fn rate(text: &str) -> Result<(u32, Duration), String> {
    let form = "it must be a whole number above 0 in a time, as in 20/s or 100/5m";
    let (loads, period) = text.split_once('/').ok_or(form)?;
    let loads = loads
        .trim()
        .parse()
        .ok()
        .filter(|&loads| loads > 0)
        .ok_or(form)?;
    let count = if period.trim().starts_with(char::is_alphabetic) {
        "1"
    } else {
        ""
    };
    Ok((loads, duration(&format!("{count}{}", period.trim()))?))
}

fn duration(text: &str) -> Result<Duration, String> {
    match stampede::__admin::parse_duration(text).map_err(|problem| format!("it {problem}"))? {
        duration if (Duration::from_millis(1)..=LONGEST_OVERRIDE).contains(&duration) => {
            Ok(duration)
        }
        _ => Err("it must be from 1ms to 7d".to_owned()),
    }
}

impl Target {
    /// There is no default address, so that a forgotten option never reaches the wrong server.
    pub fn builder(self) -> Result<CacheBuilder> {
        let mut builder = Cache::builder().config(Config::from_env()?);
        if let Some(namespace) = self.namespace {
            builder = builder.namespace(namespace);
        }
        let several = self.cluster || self.sentinel.is_some();
        ensure!(
            !several || !self.redis.is_empty(),
            "--cluster and --sentinel need --redis"
        );
        ensure!(
            several || self.redis.len() < 2,
            "several --redis need --cluster or --sentinel"
        );
        Ok(match (self.sentinel, self.redis.first()) {
            (Some(master), _) => builder.redis_sentinel(self.redis, master),
            (None, _) if self.cluster => builder.redis_cluster(self.redis),
            (None, Some(url)) => builder.redis(url),
            (None, None) => builder,
        })
    }
}
