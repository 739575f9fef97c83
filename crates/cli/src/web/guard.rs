//! Who gets an answer, and what a browser may do with it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

/// With Trusted Types required and no policy allowed, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The token is in the path and not in a cookie, because a cookie would go to every port of the loopback.
pub async fn admit(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let mut response = if !is_for_loopback(&request) {
        (StatusCode::FORBIDDEN, "This page answers only as localhost or a loopback address.\n").into_response()
    } else if !has_token(&request, &token) {
        (StatusCode::FORBIDDEN, "Open the whole address that `haulout ui` printed. Each run has a new one.\n")
            .into_response()
    } else if request.method() != Method::GET {
        (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET")], "This page is read-only.\n").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Another site can make its own name resolve to loopback, but its requests still carry that name. The port may be
/// any, since a tunnel changes it.
fn is_for_loopback(request: &Request) -> bool {
    let authority = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// Digests are compared, so the time that it takes says nothing of the token.
fn has_token(request: &Request, token: &str) -> bool {
    let offered = request.uri().path().split('/').nth(1).unwrap_or_default();
    Sha256::digest(offered) == Sha256::digest(token)
}
