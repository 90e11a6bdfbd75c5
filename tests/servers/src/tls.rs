//! A server with a TLS port under a throwaway certificate authority.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::server::{Kind, Redis};

const OPENSSL_CONFIG: &str = "\
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[leaf]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = DNS:localhost, IP:127.0.0.1
";

/// A [`Redis`] that also has a TLS port, certified for `localhost` and `127.0.0.1`.
#[derive(Debug)]
pub struct TlsRedis {
    redis: Redis,
    certificates: TempDir,
}

impl TlsRedis {
    /// Makes the certificates and starts the server. It asks clients for no certificate.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// The same, with more arguments.
    pub fn start_with(extra: &[&str]) -> Self {
        let certificates = TempDir::with_prefix("rl-tls-").expect("create a temporary directory");
        issue_certificates(certificates.path());
        let path = |name| certificates.path().join(name).display().to_string();
        let args = [
            ["--tls-cert-file", &path("leaf.pem")],
            ["--tls-key-file", &path("leaf.key")],
            ["--tls-ca-cert-file", &path("ca.pem")],
            ["--tls-auth-clients", "no"],
        ];
        let redis = Redis::start_as(Kind::Tls, &[args.as_flattened(), extra].concat());
        Self { redis, certificates }
    }

    /// `rediss://127.0.0.1:PORT`.
    pub fn tls_url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.tls_port())
    }

    /// The TLS port.
    pub fn tls_port(&self) -> u16 {
        self.redis.second_port()
    }

    /// The authority's certificate.
    pub fn ca_pem(&self) -> Vec<u8> {
        fs::read(self.ca_path()).expect("read the authority's certificate")
    }

    /// The file that holds [`ca_pem`](Self::ca_pem), for `SSL_CERT_FILE`.
    pub fn ca_path(&self) -> PathBuf {
        self.certificates.path().join("ca.pem")
    }
}

impl Deref for TlsRedis {
    type Target = Redis;

    fn deref(&self) -> &Redis {
        &self.redis
    }
}

fn issue_certificates(dir: &Path) {
    fs::write(dir.join("openssl.cnf"), OPENSSL_CONFIG).expect("write the openssl configuration");
    let request = "req -config openssl.cnf -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    openssl(
        dir,
        &format!(
            "{request} -x509 -days 2 -extensions ca -subj /CN=test-ca \
             -keyout ca.key -out ca.pem"
        ),
    );
    openssl(dir, &format!("{request} -subj /CN=localhost -keyout leaf.key -out leaf.csr"));
    openssl(
        dir,
        "x509 -req -in leaf.csr -CA ca.pem -CAkey ca.key -set_serial 2 -days 2 -sha256 \
         -extfile openssl.cnf -extensions leaf -out leaf.pem",
    );
}

fn openssl(dir: &Path, args: &str) {
    let output = Command::new("openssl")
        .args(args.split_whitespace())
        .current_dir(dir)
        .output()
        .expect("cannot run `openssl`; install it with `apt-get install openssl`");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`openssl {args}` failed:\n{errors}");
}
