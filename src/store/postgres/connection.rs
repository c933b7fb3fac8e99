//! Connects to PostgreSQL: the address, TLS, the connection pool and migrations.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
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
use crate::timer;

/// Entry N migrates a store from format N to N + 1. Add new entries at the end, and never change
/// one.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// More than a server allows in practice, so that nothing waits for the pool. An open store keeps
/// its connection, so such a wait could last as long as a run.
const MAX_CONNECTIONS: usize = 4096;
const MAX_IDLE_CONNECTIONS: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// The prefixes of the error codes that are worth a retry: a lost connection, a conflict with another
/// transaction, exhausted resources, a shutdown, and a write to a standby.
const TRANSIENT_SQLSTATES: [&str; 5] = ["08", "40", "53", "57", "25006"];

/// One pool for each `store.url`.
static POOLS: Mutex<BTreeMap<String, Pool>> = Mutex::new(BTreeMap::new());

/// A parsed `store.url`.
pub(super) struct ServerAddress {
    url: String,
    /// The address for messages, without the password.
    name: String,
    config: Config,
    /// The file named by `sslrootcert`, to trust in place of the system's certificates.
    root_certificates: Option<String>,
}

pub(super) enum QueryError {
    /// A retry may succeed.
    Transient(String),
    Permanent(StoreError),
}

/// The runtime for all PostgreSQL I/O. It has its own thread, because the store blocks its caller,
/// which may be on any runtime.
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

/// Blocks until the request completes. Its sockets, timers and tasks belong to [`runtime`].
fn block_on<T>(request: impl Future<Output = T>) -> Result<T, QueryError> {
    let _context = runtime().map_err(QueryError::Transient)?.enter();
    let request = tokio::task::unconstrained(timer::timeout(QUERY_TIMEOUT, request));
    futures::executor::block_on(request)
        .map_err(|_| QueryError::Transient("it does not answer".to_owned()))
}

/// Returns a connection to its pool. The connection must hold no advisory lock.
pub(super) fn release(client: Object) {
    if Object::pool(&client).is_some_and(|pool| pool.status().available >= MAX_IDLE_CONNECTIONS) {
        close(client);
    }
}

/// Closes a connection, which frees its advisory locks. Dropping it would return it to the pool
/// with those locks still held.
pub(super) fn close(client: Object) {
    drop(Object::take(client));
}

impl ServerAddress {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let unusable = |why: &dyn std::fmt::Display| {
            StoreError::Server(format!("`store.url` cannot be used: {why}"))
        };
        let mut url = Url::parse(text).map_err(|why| unusable(&why))?;
        let value =
            |name: &str| url.query_pairs().find(|it| it.0 == name).map(|it| it.1.into_owned());
        let (mode, root_certificates) =
            (value("sslmode"), value("sslrootcert").filter(|it| it != "system"));
        let pairs = url.query().unwrap_or_default().split('&');
        let rest: Vec<_> = pairs
            .filter(|it| !it.starts_with("sslmode=") && !it.starts_with("sslrootcert="))
            .collect();
        let rest = rest.join("&");
        url.set_query(Some(&*rest).filter(|it| !it.is_empty()));
        let mut config: Config =
            url.as_str().parse().map_err(|why| unusable(&error_chain(&why)))?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost"
                    || name.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let is_plaintext = match mode.as_deref() {
            None | Some("prefer" | "allow") => {
                root_certificates.is_none()
                    && config.get_hosts().iter().all(is_local)
                    && config.get_hostaddrs().iter().all(std::net::IpAddr::is_loopback)
            }
            Some("disable") => true,
            Some("require" | "verify-ca" | "verify-full") => false,
            Some(_) => return Err(unusable(&"its sslmode must be disable or verify-full")),
        };
        config.ssl_mode(if is_plaintext { SslMode::Disable } else { SslMode::Require });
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
        Ok(Self { url: text.to_owned(), name, config, root_certificates })
    }

    pub fn error(&self, why: &str) -> StoreError {
        StoreError::Server(format!("PostgreSQL at {}: {why}", self.name))
    }

    /// Blocks until the server answers.
    pub fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, QueryError> {
        block_on(request)?.map_err(|error| self.classify(&error))
    }

    fn classify(&self, error: &tokio_postgres::Error) -> QueryError {
        let Some(server_error) = error.as_db_error() else {
            return QueryError::Transient(error_chain(error));
        };
        let code = server_error.code().code();
        if TRANSIENT_SQLSTATES.iter().any(|prefix| code.starts_with(prefix)) {
            QueryError::Transient(server_error.message().to_owned())
        } else {
            QueryError::Permanent(self.error(server_error.message()))
        }
    }

    /// Takes a connection from the pool. The caller must pass it to [`release`] or [`close`].
    pub fn connect(&self) -> Result<Object, QueryError> {
        let client = block_on(self.pool()?.get())?.map_err(|error| match error {
            PoolError::Backend(error) => self.classify(&error),
            other => QueryError::Transient(other.to_string()),
        })?;
        let is_new = Object::metrics(&client).recycle_count == 0;
        if is_new && let Err(error) = self.prepare(&client) {
            close(client);
            return Err(error);
        }
        Ok(client)
    }

    fn pool(&self) -> Result<Pool, QueryError> {
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = pools.get(&self.url) {
            return Ok(pool.clone());
        }
        let tls = self.tls().map_err(|why| QueryError::Permanent(self.error(&why)))?;
        let mut config = self.config.clone();
        config.connect_timeout(*self.config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        let pool = Pool::builder(Manager::new(config, tls)).max_size(MAX_CONNECTIONS).build();
        let pool = pool.map_err(|why| QueryError::Permanent(self.error(&why.to_string())))?;
        pools.insert(self.url.clone(), pool.clone());
        Ok(pool)
    }

    /// The server's certificate and host name are always verified.
    fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|why| why.to_string())?;
        let mut trusted = rustls::RootCertStore::empty();
        if let Some(file) = &self.root_certificates {
            let unreadable = |why| format!("cannot read the sslrootcert {file}: {why}");
            let all = CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            trusted.add_parsable_certificates(all.map_err(unreadable)?);
        }
        let builder = match self.root_certificates.is_some()
            || self.config.get_ssl_mode() == SslMode::Disable
        {
            true => builder.with_root_certificates(trusted),
            false => builder.with_platform_verifier().map_err(|why| why.to_string())?,
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }

    /// Configures a new connection, and migrates the database if its format is old.
    fn prepare(&self, client: &Client) -> Result<(), QueryError> {
        // Override the server's defaults, so that a commit is durable and a dead machine's locks
        // are soon released.
        self.wait(client.batch_execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
            SET default_transaction_isolation = 'read committed';
            SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3",
        ))?;
        if self.format_version(client)? == MIGRATIONS.len() {
            return Ok(());
        }
        self.wait(client.batch_execute(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtextextended('orchestra', 0))",
        ))?;
        // Read the format again: another process may have migrated the store in the meantime.
        for migration in &MIGRATIONS[self.format_version(client)?..] {
            self.wait(client.batch_execute(migration))?;
        }
        self.wait(client.batch_execute(&format!(
            "UPDATE orchestra.format SET version = {}; COMMIT",
            MIGRATIONS.len()
        )))
    }

    fn format_version(&self, client: &Client) -> Result<usize, QueryError> {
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
            QueryError::Permanent(StoreError::Newer(format!(
                "the store at {} (format {version})",
                self.name
            )))
        })
    }
}

fn error_chain(error: &tokio_postgres::Error) -> String {
    let all = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    all.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[test]
fn only_a_local_server_is_reached_without_tls() {
    let mode = |url| ServerAddress::parse(url).unwrap().config.get_ssl_mode();
    assert_eq!(mode("postgres://u@localhost/db"), SslMode::Disable);
    assert_eq!(mode("postgres://u@db.example/db"), SslMode::Require);
    assert_eq!(mode("postgres://u@localhost/db?hostaddr=192.0.2.1"), SslMode::Require);
}
