//! The ways to reach one server: URLs as people type them, Unix sockets and TLS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use test_support::{Server, free_port};

use crate::support::{Node, on, until_sharing};

#[tokio::test]
async fn a_url_as_people_type_it_reaches_the_same_server() {
    let server = Server::with("unixsocket redis.sock");
    server.command("ACL SETUSER shop on >p@ss/w:rd allcommands allkeys allchannels");
    let (port, socket) = (server.port(), server.directory().join("redis.sock"));
    let writer = Node::ready(on(server.url())).await;
    writer.get(1).await;

    for url in [
        format!("  redis://127.0.0.1:{port}/\n"),
        format!("\"redis://127.0.0.1:{port}/0\""),
        format!("REDIS://127.0.0.1:{port}"),
        format!("valkey://localhost:{port}"),
        format!("127.0.0.1:{port}"),
        format!("redis://127.0.0.1:{port}?protocol=resp3"),
        format!("redis://shop:p@ss%2Fw:rd@127.0.0.1:{port}"),
        format!("unix://{}", socket.display()),
        format!("unix:{}", socket.display()),
        format!(
            "redis+unix://{}?user=shop&pass=p%40ss%2Fw%3Ard",
            socket.display()
        ),
        socket.display().to_string(),
    ] {
        let node = Node::new(on(&url));
        assert_eq!(node.cache.ready().await, Ok(()), "{url}");
        assert!(!node.loads_for(1).await, "{url}");
    }
}

#[tokio::test]
async fn a_database_number_is_honoured() {
    let server = Server::start();
    let [first, second] = [(); 2].map(|()| Node::new(on(format!("{}/3", server.url()))));
    until_sharing(&first, &second).await;
    assert_eq!(server.keys(), [""; 0]);
}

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

    /// A certificate and its key, as PEM.
    fn issue(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    /// A server with a certificate of ours, and its `rediss://` URL.
    fn server(&self, ask_clients: &str) -> (Server, String) {
        let (server, port) = (Server::start(), free_port());
        let (certificate, key) = self.issue();
        for (file, pem) in [
            ("ca.pem", self.0.pem()),
            ("server.pem", certificate),
            ("server.key", key),
        ] {
            std::fs::write(server.directory().join(file), pem).unwrap();
        }
        server.command(&format!(
            "CONFIG SET tls-cert-file server.pem tls-key-file server.key tls-ca-cert-file ca.pem \
             tls-auth-clients {ask_clients} tls-port {port}"
        ));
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
    let (certificate, key) = authority.issue();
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
