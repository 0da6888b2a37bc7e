//! TLS: whom the cache trusts, and what it leaves to the program around it.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stampede::{Rules, Tier};
use test_support::{Cluster, Server, Worker, eventually, free_port, worker_input};

use crate::support::{Node, on, until_sharing};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for this name and its key, as PEM.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    /// Has the server speak TLS under this name too, on a port of its own.
    fn secure(&self, server: &Server, port: u16, name: &str, ask_clients: &str) {
        let (certificate, key) = self.issue(name);
        for (setting, pem) in [
            ("tls-ca-cert-file", self.0.pem()),
            ("tls-cert-file", certificate),
            ("tls-key-file", key),
        ] {
            std::fs::write(server.directory().join(setting), pem).unwrap();
            server.command(&format!("CONFIG SET {setting} {setting}"));
        }
        server.command(&format!("CONFIG SET tls-auth-clients {ask_clients}"));
        server.command(&format!("CONFIG SET tls-port {port}"));
    }

    /// A server with a certificate of ours, and its `rediss://` URL.
    fn server(&self, ask_clients: &str) -> (Server, String) {
        let (server, port) = (Server::start(), free_port());
        self.secure(&server, port, "127.0.0.1", ask_clients);
        (server, format!("rediss://127.0.0.1:{port}"))
    }
}

#[tokio::test]
async fn tls_works_with_a_private_authority_and_with_no_other() {
    let authority = Authority::new();
    let (_server, url) = authority.server("no");
    let [first, second] = [(); 2].map(|()| Node::new(on(&url).tls_ca(authority.0.pem())));
    until_sharing(&first, &second).await;

    for builder in [on(&url), on(&url).tls_ca(Authority::new().0.pem())] {
        let stranger = Node::new(builder);
        let error = stranger.cache.ready().await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
        stranger.get(1).await;
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented_to_a_server_that_asks() {
    let authority = Authority::new();
    let (_server, url) = authority.server("yes");
    let (certificate, key) = authority.issue("client");
    let builder = on(&url).tls_ca(authority.0.pem());
    Node::new(builder.clone()).cache.ready().await.unwrap_err();
    Node::new(builder.tls_client(certificate, key))
        .cache
        .ready()
        .await
        .unwrap();
}

#[test]
fn a_certificate_that_would_go_unused_is_an_error() {
    let error = on("redis://127.0.0.1")
        .tls_ca(Authority::new().0.pem())
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("rediss://"), "{error}");
    let error = on("rediss://127.0.0.1")
        .tls_ca("certs/ca.pem")
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("not its path"), "{error}");
}

#[tokio::test]
async fn a_url_can_ask_for_tls_by_a_parameter_and_can_waive_the_check_of_the_certificate() {
    let authority = Authority::new();
    let (_server, url) = authority.server("no");
    let host = url.trim_start_matches("rediss://");
    let first = Node::new(on(&url).tls_ca(authority.0.pem()));
    for builder in [
        on(format!("redis://{host}?ssl=true")).tls_ca(authority.0.pem()),
        on(format!("{host},ssl=True,abortConnect=False")).tls_ca(authority.0.pem()),
        on(format!("{url}#insecure")),
        on(format!("{url}/0?ssl_cert_reqs=none")),
    ] {
        until_sharing(&first, &Node::new(builder)).await;
    }
}

#[tokio::test]
async fn a_value_larger_than_every_buffer_crosses_tls_whole() {
    let authority = Authority::new();
    let (_server, url) = authority.server("no");
    let open = async || {
        let node = Node::ready(on(&url).tls_ca(authority.0.pem())).await;
        let rules = Rules::new(Duration::from_secs(60));
        let function = node.cache.function::<u8, String>("large", rules);
        function.tier(Tier::Redis).build().unwrap()
    };
    let (writer, reader) = (open().await, open().await);
    let value = "0123456789".repeat(600_000);
    let load = || async { Ok::<_, ()>(value.clone()) };
    writer.key(&1).get(load).await.unwrap();
    eventually("the reader has the value", async || {
        reader.key(&1).entry().peek().await.as_ref() == Some(&value)
    })
    .await;
}

#[tokio::test]
async fn a_cluster_node_announced_by_ip_needs_a_certificate_for_that_or_for_a_seed() {
    let authority = Authority::new();
    for (name, seed, trusted) in [
        ("localhost", "localhost", true),
        ("127.0.0.1", "127.0.0.1", true),
        ("localhost", "127.0.0.1", false),
        ("other.test", "localhost", false),
    ] {
        let port = free_port();
        let announced = format!("cluster-announce-ip 127.0.0.1\ncluster-announce-port {port}");
        let server = Cluster::of_one_node(&announced);
        authority.secure(&server, port, name, "no");
        // Where this setting exists, it is what a client on TLS is told.
        let _ = server.try_query::<()>(&format!("CONFIG SET cluster-announce-tls-port {port}"));

        let builder = on("").redis_cluster([format!("rediss://{seed}:{port}")]);
        let node = Node::new(builder.tls_ca(authority.0.pem()));
        match node.cache.ready().await {
            Ok(()) => assert!(trusted, "{name} passed for {seed}"),
            Err(error) => assert!(
                !trusted && error.to_string().contains("certificate"),
                "{error}"
            ),
        }
    }
}

#[tokio::test]
async fn the_program_keeps_the_choice_of_a_rustls_provider_and_its_choice_is_used() {
    // The provider belongs to the process, so the test needs one of its own.
    if worker_input().is_none() {
        Worker::start("").hear("every check holds");
        return;
    }
    let authority = Authority::new();
    let (_server, url) = authority.server("no");
    let builder = on(&url).tls_ca(authority.0.pem());
    Node::ready(builder.clone()).await;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());

    let mut provider = rustls_graviola::default_provider();
    provider.cipher_suites.clear();
    provider.install_default().unwrap();
    let error = builder.build().unwrap_err().to_string();
    assert!(error.contains("cipher suites"), "{error}");
    println!("every check holds");
}

#[tokio::test]
async fn pem_text_that_was_saved_on_windows_works() {
    let authority = Authority::new();
    let (_server, url) = authority.server("yes");
    let saved = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let (certificate, key) = authority.issue("client");
    let builder = on(&url).tls_ca(saved(authority.0.pem()));
    let node = Node::new(builder.tls_client(saved(certificate), saved(key)));
    node.cache.ready().await.unwrap();
}
