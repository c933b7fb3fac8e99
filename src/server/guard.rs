//! Who may ask. A request can run commands, so every one passes here first.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Query, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Refusal, Served};

const SIGN_IN: &str = include_str!("sign-in.html");
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types graph";

pub(crate) struct Guard {
    token: String,
    address: SocketAddr,
    hosts: Vec<String>,
    /// `NAME=VALUE` of the cookie that opens the page's own files, and no run. A browser sends a
    /// cookie to every port of a host, so it must not be the token.
    pass: String,
}

#[derive(serde::Deserialize)]
struct Link {
    token: String,
}

fn is_same(given: &str, right: &str) -> bool {
    given.as_bytes().ct_eq(right.as_bytes()).into()
}

fn text_of(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    /// `hosts` are the names that it answers to, beside its address.
    pub fn new(token: String, address: SocketAddr, hosts: Vec<String>) -> Self {
        let key = blake3::derive_key("orchestra page cookie", token.as_bytes());
        let pass = format!("orchestra-{}={}", address.port(), blake3::Hash::from(key));
        Self { token, address, hosts, pass }
    }

    fn is_named(&self, authority: &Authority) -> bool {
        self.hosts.iter().any(|it| it.eq_ignore_ascii_case(authority.host()))
    }

    /// A page elsewhere can point a name of its own at this machine, but not an address. The port
    /// is not checked, so that a tunnel works.
    fn knows(&self, host: &Authority) -> bool {
        match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if host.as_str().contains('@') => false,
            _ if self.is_named(host) => true,
            Ok(address) => address.is_loopback() || !self.address.ip().is_loopback(),
            Err(_) => host.host().eq_ignore_ascii_case("localhost"),
        }
    }

    fn check_source(&self, request: &Request) -> Result<(), Refusal> {
        let forbidden = |why: &str| Refusal::new(StatusCode::FORBIDDEN, why);
        let host = text_of(request.headers(), header::HOST).and_then(|it| it.parse().ok());
        let host: Authority = host.filter(|it| self.knows(it)).ok_or_else(|| {
            forbidden("the server does not answer to this Host")
                .with_fix("start it with --allow-host NAME")
        })?;
        let is_ours = |origin: &str| {
            let origin = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            // A proxy may have rewritten the Host.
            origin
                .and_then(|it| it.parse::<Authority>().ok())
                .is_some_and(|it| it == host || self.is_named(&it))
        };
        match text_of(request.headers(), header::ORIGIN).is_none_or(is_ours) {
            true => Ok(()),
            false => Err(forbidden("the server takes no request from another site's page")),
        }
    }

    async fn pass_on(&self, request: Request, next: Next) -> Result<Response, Refusal> {
        self.check_source(&request)?;
        let (headers, path) = (request.headers(), request.uri().path());
        let credentials = text_of(headers, header::AUTHORIZATION).and_then(|it| it.split_once(' '));
        let has_token = credentials.is_some_and(|(scheme, it)| {
            scheme.eq_ignore_ascii_case("bearer") && is_same(it.trim(), &self.token)
        });
        // A browser that follows a link cannot send that header.
        let is_a_visit = request.method() == Method::GET && path == "/";
        let link = Query::<Link>::try_from_uri(request.uri()).ok().filter(|_| is_a_visit);
        let is_invited = link.as_ref().is_some_and(|it| is_same(it.token.trim(), &self.token));
        // Other programs on this host share the header, and theirs need not be ASCII.
        let cookies = headers.get(header::COOKIE).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let mut cookies = cookies.iter().flat_map(|it| it.split(';'));
        let is_for_the_page = (is_a_visit && link.is_none())
            || (request.method() == Method::GET && path.starts_with("/web/"));
        let has_pass = is_for_the_page && cookies.any(|it| is_same(it.trim(), &self.pass));
        if has_token || has_pass || is_invited {
            let cookie = is_invited.then(|| {
                [(
                    header::SET_COOKIE,
                    format!("{}; Max-Age=2592000; HttpOnly; SameSite=Lax", self.pass),
                )]
            });
            return Ok((cookie, next.run(request).await).into_response());
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        if is_a_visit {
            let page =
                if link.is_some() { SIGN_IN.replace(" hidden>", ">") } else { SIGN_IN.to_owned() };
            return Ok((StatusCode::UNAUTHORIZED, challenge, Html(page)).into_response());
        }
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
        Ok((challenge, refusal.with_fix("send Authorization: Bearer TOKEN")).into_response())
    }
}

pub(super) async fn admit(server: Served, request: Request, next: Next) -> Response {
    let mut response = server.guard.pass_on(request, next).await.into_response();
    response.headers_mut().extend(
        [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    // Or a stranger could keep one of the connections for ever.
    if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
