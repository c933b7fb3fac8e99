//! Reaching PostgreSQL: its address, TLS, the format, and connections that are kept for later.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::runtime::Handle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::STORE_PASSWORD;
use crate::store::StoreError;

/// Entry N takes a store from format N to N + 1. Add to the end; never change one.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
const MOST_IDLE: usize = 8;
const TO_CONNECT: Duration = Duration::from_secs(10);
const TO_ANSWER: Duration = Duration::from_secs(60);

static IDLE: Mutex<Vec<(String, Client)>> = Mutex::new(Vec::new());

pub(super) struct Address {
    url: String,
    /// With no password.
    name: String,
    config: Config,
    roots: Option<String>,
}

pub(super) enum Trouble {
    /// Another try may well succeed.
    Passing(String),
    Lasting(StoreError),
}

/// The store blocks its caller, who may be on any runtime, so one thread does all its I/O.
fn runtime() -> Result<&'static Handle, String> {
    static HANDLE: OnceLock<std::io::Result<Handle>> = OnceLock::new();
    let started = HANDLE.get_or_init(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, thread) =
            (runtime.handle().clone(), std::thread::Builder::new().name("postgres".to_owned()));
        thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map(|_| handle)
    });
    started.as_ref().map_err(ToString::to_string)
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let unusable = |why: &dyn std::fmt::Display| {
            StoreError::Server(format!("`store.url` cannot be used: {why}"))
        };
        let mut url = Url::parse(text).map_err(|why| unusable(&why))?;
        let value =
            |name: &str| url.query_pairs().find(|it| it.0 == name).map(|it| it.1.into_owned());
        let (mode, roots) = (value("sslmode"), value("sslrootcert").filter(|it| it != "system"));
        let pairs = url.query().unwrap_or_default().split('&');
        let rest: Vec<_> = pairs
            .filter(|it| !it.starts_with("sslmode=") && !it.starts_with("sslrootcert="))
            .collect();
        let rest = rest.join("&");
        url.set_query(Some(&*rest).filter(|it| !it.is_empty()));
        let mut config: Config = url.as_str().parse().map_err(|why| unusable(&causes(&why)))?;
        let is_near = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost"
                    || name.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let is_plain = match mode.as_deref() {
            None | Some("prefer" | "allow") => {
                roots.is_none()
                    && config.get_hosts().iter().all(is_near)
                    && config.get_hostaddrs().iter().all(std::net::IpAddr::is_loopback)
            }
            Some("disable") => true,
            Some("require" | "verify-ca" | "verify-full") => false,
            Some(_) => return Err(unusable(&"its sslmode must be disable or verify-full")),
        };
        config.ssl_mode(if is_plain { SslMode::Disable } else { SslMode::Require });
        config.keepalives_idle(Duration::from_secs(30));
        if config.get_application_name().is_none() {
            config.application_name("orchestra");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var(STORE_PASSWORD)) {
            config.password(password.trim());
        }
        let name = format!(
            "{}:{}{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(5432),
            url.path()
        );
        Ok(Self { url: text.to_owned(), name, config, roots })
    }

    pub fn error(&self, why: &str) -> StoreError {
        StoreError::Server(format!("PostgreSQL at {}: {why}", self.name))
    }

    /// Blocks until the server answers.
    pub fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Trouble> {
        let _timers = runtime().map_err(Trouble::Passing)?.enter();
        let answer = futures::executor::block_on(tokio::task::unconstrained(tokio::time::timeout(
            TO_ANSWER, request,
        )));
        answer.map_err(|_| Trouble::Passing("it does not answer".to_owned()))?.map_err(|error| {
            // The connection, a conflict with another transaction, resources, a shutdown, a standby.
            let passes = |code: &str| {
                ["08", "40", "53", "57", "25006"].iter().any(|it| code.starts_with(it))
            };
            match error.as_db_error() {
                Some(refusal) if passes(refusal.code().code()) => {
                    Trouble::Passing(refusal.message().to_owned())
                }
                Some(refusal) => Trouble::Lasting(self.error(refusal.message())),
                None => Trouble::Passing(causes(&error)),
            }
        })
    }

    pub fn connect(&self) -> Result<Client, Trouble> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|(_, client)| !client.is_closed());
        if let Some(at) = idle.iter().position(|(url, _)| *url == self.url) {
            return Ok(idle.swap_remove(at).1);
        }
        drop(idle);
        let tls = self.tls().map_err(|why| Trouble::Lasting(self.error(&why)))?;
        let mut config = self.config.clone();
        config.connect_timeout(*self.config.get_connect_timeout().unwrap_or(&TO_CONNECT));
        let (client, connection) = self.wait(config.connect(tls))?;
        runtime().map_err(Trouble::Passing)?.spawn(connection);
        self.prepare(&client).map(|()| client)
    }

    /// It must hold no lock.
    pub fn keep_for_later(&self, client: Client) {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MOST_IDLE {
            idle.push((self.url.clone(), client));
        }
    }

    /// The certificate and its name are always checked.
    fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|why| why.to_string())?;
        let mut trusted = rustls::RootCertStore::empty();
        if let Some(file) = &self.roots {
            let unreadable = |why| format!("cannot read the sslrootcert {file}: {why}");
            let all = CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            trusted.add_parsable_certificates(all.map_err(unreadable)?);
        }
        let builder = match self.roots.is_some() || self.config.get_ssl_mode() == SslMode::Disable {
            true => builder.with_root_certificates(trusted),
            false => builder.with_platform_verifier().map_err(|why| why.to_string())?,
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }

    fn prepare(&self, client: &Client) -> Result<(), Trouble> {
        // Whatever the server's defaults: a commit is durable, and a machine that has gone lets go of its runs.
        self.wait(client.batch_execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
            SET default_transaction_isolation = 'read committed';
            SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3",
        ))?;
        if self.format(client)? == MIGRATIONS.len() {
            return Ok(());
        }
        self.wait(client.batch_execute(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('orchestra', 0))",
        ))?;
        // Read again: another process may have migrated it in the meantime.
        for migration in &MIGRATIONS[self.format(client)?..] {
            self.wait(client.batch_execute(migration))?;
        }
        self.wait(client.batch_execute(&format!(
            "UPDATE orchestra.format SET version = {}; COMMIT",
            MIGRATIONS.len()
        )))
    }

    fn format(&self, client: &Client) -> Result<usize, Trouble> {
        let first = |query| {
            self.wait(client.query_typed(query, &[]))
                .map(|rows| rows.first().and_then(|it| it.try_get::<_, i32>(0).ok()))
        };
        let version = match first(
            "SELECT 1 FROM pg_tables WHERE schemaname = 'orchestra' AND tablename = 'format'",
        )? {
            Some(_) => first("SELECT version FROM orchestra.format")?.unwrap_or(-1),
            None => 0,
        };
        let known = usize::try_from(version).ok().filter(|&it| it <= MIGRATIONS.len());
        known.ok_or_else(|| {
            Trouble::Lasting(StoreError::Newer(format!(
                "the store at {} (format {version})",
                self.name
            )))
        })
    }
}

fn causes(error: &tokio_postgres::Error) -> String {
    let all = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    all.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[test]
fn only_a_server_on_this_machine_goes_without_tls() {
    let mode = |url| Address::parse(url).unwrap().config.get_ssl_mode();
    assert_eq!(mode("postgres://u@localhost/db"), SslMode::Disable);
    assert_eq!(mode("postgres://u@db.example/db"), SslMode::Require);
    assert_eq!(mode("postgres://u@localhost/db?hostaddr=192.0.2.1"), SslMode::Require);
}
