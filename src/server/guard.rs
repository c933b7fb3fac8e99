//! Authentication and origin checks. A request can run commands, so every request is checked.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Query, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{ApiError, Served};

const SIGN_IN_PAGE: &str = include_str!("sign-in.html");
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types graph";

pub(crate) struct Guard {
    token: String,
    address: SocketAddr,
    allowed_hosts: Vec<String>,
    /// The cookie, as `NAME=VALUE`, that grants access to the page's files but not to the API.
    /// A browser sends a cookie to every port of a host, so the cookie must not hold the token.
    page_cookie: String,
}

/// The query of the link that `orchestra serve` prints.
#[derive(serde::Deserialize)]
struct SignInQuery {
    token: String,
}

fn constant_time_eq(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    /// `allowed_hosts` are the host names that the server accepts in addition to its address.
    pub fn new(token: String, address: SocketAddr, allowed_hosts: Vec<String>) -> Self {
        let key = blake3::derive_key("orchestra page cookie", token.as_bytes());
        let page_cookie = format!("orchestra-{}={}", address.port(), blake3::Hash::from(key));
        Self { token, address, allowed_hosts, page_cookie }
    }

    fn is_allowed_name(&self, authority: &Authority) -> bool {
        self.allowed_hosts.iter().any(|host| host.eq_ignore_ascii_case(authority.host()))
    }

    /// Guards against DNS rebinding: another site can point its own name at this machine, but
    /// cannot pose as an IP address. The port is not checked, so that tunnels work.
    fn accepts_host(&self, host: &Authority) -> bool {
        match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if host.as_str().contains('@') => false,
            _ if self.is_allowed_name(host) => true,
            Ok(address) => address.is_loopback() || !self.address.ip().is_loopback(),
            Err(_) => host.host().eq_ignore_ascii_case("localhost"),
        }
    }

    fn check_host_and_origin(&self, request: &Request) -> Result<(), ApiError> {
        let forbidden = |why: &str| ApiError::new(StatusCode::FORBIDDEN, why);
        let host = header_text(request.headers(), header::HOST).and_then(|it| it.parse().ok());
        let host: Authority = host.filter(|it| self.accepts_host(it)).ok_or_else(|| {
            forbidden("the server does not answer to this Host")
                .with_fix("start it with --allow-host NAME")
        })?;
        let is_own_origin = |origin: &str| {
            let origin = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            // A proxy may have rewritten the Host.
            origin
                .and_then(|it| it.parse::<Authority>().ok())
                .is_some_and(|it| it == host || self.is_allowed_name(&it))
        };
        if !header_text(request.headers(), header::ORIGIN).is_none_or(is_own_origin) {
            return Err(forbidden("the server takes no request from another site's page"));
        }
        Ok(())
    }

    async fn run_if_authorized(&self, request: Request, next: Next) -> Result<Response, ApiError> {
        self.check_host_and_origin(&request)?;
        let (headers, path) = (request.headers(), request.uri().path());
        let credentials =
            header_text(headers, header::AUTHORIZATION).and_then(|it| it.split_once(' '));
        let has_token = credentials.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && constant_time_eq(token.trim(), &self.token)
        });
        // A browser that follows a link cannot send `Authorization`, so the link holds the token.
        let is_index_request = request.method() == Method::GET && path == "/";
        let link = if is_index_request {
            Query::<SignInQuery>::try_from_uri(request.uri()).ok()
        } else {
            None
        };
        let has_link_token =
            link.as_ref().is_some_and(|link| constant_time_eq(link.token.trim(), &self.token));
        // The header also holds the cookies of other programs on this host, which may not be ASCII.
        let cookies = headers.get(header::COOKIE).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let mut cookies = cookies.iter().flat_map(|it| it.split(';'));
        let is_page_request = (is_index_request && link.is_none())
            || (request.method() == Method::GET && path.starts_with("/web/"));
        let has_page_cookie =
            is_page_request && cookies.any(|it| constant_time_eq(it.trim(), &self.page_cookie));
        if has_token || has_page_cookie || has_link_token {
            let cookie = has_link_token.then(|| {
                [(
                    header::SET_COOKIE,
                    format!("{}; Max-Age=2592000; HttpOnly; SameSite=Lax", self.page_cookie),
                )]
            });
            return Ok((cookie, next.run(request).await).into_response());
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        if is_index_request {
            let page = if link.is_some() {
                SIGN_IN_PAGE.replace(" hidden>", ">")
            } else {
                SIGN_IN_PAGE.to_owned()
            };
            return Ok((StatusCode::UNAUTHORIZED, challenge, Html(page)).into_response());
        }
        let error = ApiError::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
        Ok((challenge, error.with_fix("send Authorization: Bearer TOKEN")).into_response())
    }
}

/// The middleware that checks each request, and adds security headers to each response.
pub(super) async fn authorize(server: Served, request: Request, next: Next) -> Response {
    let mut response = server.guard.run_if_authorized(request, next).await.into_response();
    response.headers_mut().extend(
        [
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    // Close after a rejection, or a stranger could hold one of the limited connections for ever.
    if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
