//! The checks that every request passes before it reaches a route, and the headers that every answer gets.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, AUTHORIZATION, CONNECTION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::time::timeout;

use super::failure::Failure;
use super::token::Token;
use super::{PATIENCE, TOKEN_VARIABLE, origin};

/// It has room for the longest SQL that the viewer can send.
const MAX_BODY_BYTES: usize = 2 << 20;

/// They keep another site from framing an answer, or from loading it as a script or an image.
const PROTECTIONS: [(&str, &str); 5] = [
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub struct Guard {
    pub on_loopback: bool,
    pub token: Option<Token>,
    pub query_timeout: Duration,
}

impl Guard {
    pub fn around(self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(Arc::new(self), handle))
    }

    /// Returns the request with its whole body in memory.
    async fn admit(&self, request: Request) -> Result<Request, Failure> {
        let (head, body) = request.into_parts();
        self.check(&head)?;
        let body = timeout(PATIENCE, read(body)).await.map_err(|_| {
            let seconds = PATIENCE.as_secs();
            Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the request's body did not arrive within {seconds} s"))
        })?;
        Ok(Request::from_parts(head, body?))
    }

    fn check(&self, head: &Parts) -> Result<(), Failure> {
        if self.on_loopback && !origin::names_loopback(head) {
            let message = "the Host header must be localhost or a loopback address: to serve under another name, \
                           listen on another address, with a token";
            return Err(Failure::new(StatusCode::FORBIDDEN, message));
        }
        if origin::is_foreign(head) {
            let message = "pages of another origin may not call this server: call it from their server instead";
            return Err(Failure::new(StatusCode::FORBIDDEN, message));
        }
        if let Some(token) = &self.token
            && !head.headers.get(AUTHORIZATION).is_some_and(|offered| token.admits(offered.as_bytes()))
        {
            let message = format!("wrong or missing token: send {TOKEN_VARIABLE} as a bearer token, or as a password");
            return Err(Failure::new(StatusCode::UNAUTHORIZED, message));
        }
        if ![Method::GET, Method::HEAD, Method::POST].contains(&head.method) {
            let message = "this server is read-only, and takes only GET, HEAD and POST";
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        Ok(())
    }

    /// A query's own limit comes first, and has the better message. This one covers all else that a route does.
    async fn answer(&self, request: Request, route: Next) -> Response {
        let limit = self.query_timeout + PATIENCE;
        timeout(limit, route.run(request)).await.unwrap_or_else(|_| {
            let message = format!("the request was not answered within {} s", limit.as_secs());
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, message).into_response()
        })
    }
}

async fn handle(State(guard): State<Arc<Guard>>, request: Request, route: Next) -> Response {
    let mut response = match guard.admit(request).await {
        Ok(request) => guard.answer(request, route).await,
        Err(failure) => refusal(failure),
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().append(name, HeaderValue::from_static(value));
    }
    response
}

/// It closes the connection, so that a client without the token cannot keep one.
fn refusal(failure: Failure) -> Response {
    let mut response = ([(CONNECTION, "close")], failure).into_response();
    let (name, value) = match response.status() {
        // With this, a browser asks its user for the password.
        StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, r#"Basic realm="Finelog", charset="UTF-8""#),
        StatusCode::METHOD_NOT_ALLOWED => (ALLOW, "GET, HEAD, POST"),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

async fn read(body: Body) -> Result<Body, Failure> {
    let too_large = || {
        let message = format!("the request's body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20);
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| {
            Failure::new(StatusCode::BAD_REQUEST, format!("cannot read the request's body: {error}"))
        })?;
        if whole.len() + piece.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}
