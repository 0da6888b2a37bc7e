//! TLS, by rustls.
//!
//! A program whose rustls has two provider features panics unless it has chosen one, and so does
//! one that installs its provider after another was installed. So this crate enables no such
//! feature and installs nothing: it uses the process's provider, or else graviola, which is a
//! crate apart.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::{TlsConnector, rustls};

use super::dial::Stream;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// The builder's settings, as PEM.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Certificates {
    pub authority: Option<Vec<u8>>,
    /// A certificate and its key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Tls(TlsConnector);

impl Tls {
    /// A server that is reached by its IP address may have a certificate for one of `seeds`.
    pub fn new(certificates: &Certificates, verify: bool, seeds: &[&str]) -> Result<Self, String> {
        let provider = CryptoProvider::get_default().cloned().or_else(own_provider).ok_or(
            "on this processor, TLS needs a rustls provider: install one before the cache is built, \
             as with `rustls::crypto::aws_lc_rs::default_provider().install_default()`",
        )?;
        let seeds = seeds
            .iter()
            .flat_map(|&host| ServerName::try_from(host.to_owned()));
        let verifier = Verifier {
            verify,
            roots: certificates.authority.as_deref().map(roots).transpose()?,
            seeds: seeds.filter(|name| !is_ip(name)).collect(),
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("the process's rustls provider cannot be used: {error}"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &certificates.client {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = chain("tls_client", certificate)?;
                let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(
                    |_| "`tls_client` takes the PEM text of an unencrypted key, not its path",
                )?;
                config
                    .with_client_auth_cert(chain, key)
                    .map_err(|error| format!("`tls_client` is not valid: {error}"))?
            }
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect(&self, host: &str, plain: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, plain).await?))
    }
}

/// Graviola panics on a processor that lacks the instructions that it uses.
fn own_provider() -> Option<Arc<CryptoProvider>> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("adx") && has!("avx2") {
            return Some(Arc::new(rustls_graviola::default_provider()));
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        if has!("neon") && has!("aes") && has!("pmull") && has!("sha2") {
            return Some(Arc::new(rustls_graviola::default_provider()));
        }
    }
    None
}

/// Some editors on Windows put one before the first line.
fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn chain(setting: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(without_bom(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        Ok(_) => Err(format!(
            "`{setting}` holds no certificate: it takes the PEM text of one, not its path"
        )),
        Err(_) => Err(format!(
            "`{setting}` is not valid PEM: are its line breaks intact?"
        )),
    }
}

fn roots(pem: &[u8]) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in chain("tls_ca", pem)? {
        let added = roots.add(certificate);
        added.map_err(|error| format!("`tls_ca` is not valid: {error}"))?;
    }
    Ok(roots)
}

fn is_ip(name: &ServerName) -> bool {
    matches!(name, ServerName::IpAddress(_))
}

#[derive(Debug)]
struct Verifier {
    /// False under `#insecure`.
    verify: bool,
    roots: Option<RootCertStore>,
    seeds: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let roots = self.roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            let is_for = |name| verify_server_name(&parsed, name);
            if !(is_ip(name) && self.seeds.iter().any(|seed| is_for(seed).is_ok())) {
                is_for(name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // Self-signed certificates are often of X.509 version 1, which these functions reject.
        if !self.verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if !self.verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
