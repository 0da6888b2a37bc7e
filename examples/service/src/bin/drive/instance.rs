//! One instance of the service, and a client of it.

use std::fmt;
use std::fs::File;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, Response, StatusCode};
use stampede_service::categories::Page;
use stampede_service::products::{Edit, Product};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// Its process is killed when its last clone is dropped.
#[derive(Clone)]
pub struct Instance {
    client: Client,
    program: String,
    log: String,
    /// With its URL.
    process: Arc<Mutex<(Child, String)>>,
}

impl Instance {
    pub async fn start(program: &str, log: &str) -> Result<Self> {
        Ok(Self {
            client: Client::builder()
                .no_proxy()
                .timeout(Duration::from_secs(30))
                .build()?,
            process: Arc::new(Mutex::new(spawn(program, log).await?)),
            program: program.to_owned(),
            log: log.to_owned(),
        })
    }

    /// Kills the process, and starts another.
    pub async fn crash(&self) -> Result<()> {
        self.process.lock().unwrap().0.start_kill()?;
        let next = spawn(&self.program, &self.log).await?;
        *self.process.lock().unwrap() = next;
        Ok(())
    }

    pub async fn sold(&self, product: i64) -> Result<i64> {
        Ok(self.text(&format!("/sales/{product}")).await?.parse()?)
    }

    pub async fn sell(&self, product: i64) -> Result<()> {
        self.post(&format!("/sales/{product}")).await
    }

    pub async fn post(&self, path: &str) -> Result<()> {
        let request = self.client.post(format!("{self}{path}"));
        request.send().await?.error_for_status()?;
        Ok(())
    }

    pub async fn find(&self, path: &str) -> Result<Option<Product>> {
        let response = self.get(path).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(response.error_for_status()?.json().await?))
    }

    pub async fn product(&self, path: &str) -> Result<Product> {
        let product = self.find(path).await?;
        product.with_context(|| format!("{self}{path} was not found"))
    }

    pub async fn page(&self, path: &str) -> Result<Page> {
        Ok(self.get(path).await?.error_for_status()?.json().await?)
    }

    /// The response's `X-Cache` and `Age`.
    pub async fn cache_headers(&self, path: &str) -> Result<(String, u64)> {
        let response = self.get(path).await?;
        let header = |name| -> Result<&str> {
            let value = response.headers().get(name);
            Ok(value
                .with_context(|| format!("{path} has no {name}"))?
                .to_str()?)
        };
        Ok((header("x-cache")?.to_owned(), header("age")?.parse()?))
    }

    pub async fn put(&self, path: &str, edit: &Edit) -> Result<()> {
        let request = self.client.put(format!("{self}{path}")).json(edit);
        request.send().await?.error_for_status()?;
        Ok(())
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        Ok(self.get(path).await?.error_for_status()?.text().await?)
    }

    async fn get(&self, path: &str) -> Result<Response> {
        Ok(self.client.get(format!("{self}{path}")).send().await?)
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.process.lock().unwrap().1)
    }
}

async fn spawn(program: &str, log: &str) -> Result<(Child, String)> {
    let log = File::options().create(true).append(true).open(log)?;
    let mut child = Command::new(program)
        .env("LISTEN", "127.0.0.1:0")
        .stdout(Stdio::piped())
        .stderr(log)
        .kill_on_drop(true)
        .spawn()?;
    let output = child.stdout.take().context("it has no output")?;
    let url = BufReader::new(output).lines().next_line().await?;
    Ok((child, url.context("an instance did not start")?))
}
