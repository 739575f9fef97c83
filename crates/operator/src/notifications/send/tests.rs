//! Each receiver is a socket that the test itself has opened on the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use k8s_openapi::ByteString;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

const PATH: &str = "/services/hush_hush";

fn address(keys: &[(&str, &str)], allows_http: bool) -> Result<Address, String> {
    #[expect(deprecated, reason = "the operator uses ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let data = keys.iter().map(|(key, value)| ((*key).to_owned(), ByteString(value.as_bytes().to_vec())));
    Address::of(&Secret { data: Some(data.collect()), ..Secret::default() }, allows_http)
}

fn listen(scheme: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{scheme}://{}{PATH}", listener.local_addr().unwrap());
    (listener, url)
}

/// Reads a request whose body is `"hello"`, answers it, and returns it.
fn answer(stream: impl Read + Write, head: &str, body: &str) -> std::io::Result<String> {
    let (mut stream, mut request) = (BufReader::new(stream), Vec::new());
    while !request.ends_with(b"\"hello\"") && stream.read_until(b'"', &mut request)? > 0 {}
    let response = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(response.as_bytes())?;
    Ok(String::from_utf8_lossy(&request).into_owned())
}

fn answering(head: &str, body: &str) -> (String, JoinHandle<String>) {
    let ((listener, url), head, body) = (listen("http"), head.to_owned(), body.to_owned());
    (url, thread::spawn(move || answer(listener.accept().unwrap().0, &head, &body).unwrap()))
}

async fn post(keys: &[(&str, &str)]) -> Result<(), Failure> {
    address(keys, false)?.post(&"hello", POST_TIMEOUT).await
}

async fn failure(head: &str, body: &str) -> Failure {
    post(&[("url", &answering(head, body).0)]).await.unwrap_err()
}

#[tokio::test]
async fn a_message_is_posted_as_json_with_its_token() {
    let (url, request) = answering("200 OK", "ok");
    post(&[("url", &format!("{url}\n")), ("token", "sesame\n")]).await.unwrap();
    let request = request.join().unwrap();
    for part in [&format!("POST {PATH} "), "content-type: application/json\r", "authorization: Bearer sesame\r"] {
        assert!(request.contains(part), "{request}");
    }
}

#[tokio::test]
async fn a_refusal_shows_slacks_word_and_never_a_page_that_quotes_the_address() {
    assert_eq!(failure("410 Gone", "channel_is_archived").await.cause, "it answered 410 Gone: channel_is_archived");
    for body in [&format!("Cannot POST {PATH}"), "hush_hush", "", &"x".repeat(1000)] {
        let expected = "it answered 500 Internal Server Error".to_owned();
        assert_eq!(failure("500 Oops", body).await, expected.into());
    }
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_a_date_and_is_bounded() {
    assert_eq!(failure("429 Slow\r\nretry-after: 30", "").await.retry_after, Some(Duration::from_secs(30)));
    let wait = |value: &str| {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
        retry_after(&headers, Timestamp::from_second(60).unwrap()).map(|wait| wait.as_secs())
    };
    let values =
        ["Thu, 01 Jan 1970 00:02:30 GMT", "Thu, 01 Jan 1970 00:00:00 GMT", "18446744073709551615", "-1", "soon"];
    assert_eq!(values.map(wait), [Some(90), None, Some(3600), None, None]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (elsewhere, url) = listen("http");
    let cause = failure(&format!("307 Moved\r\nlocation: {url}"), "").await.cause;
    assert!(cause.contains("307") && cause.contains("no redirect is followed") && !cause.contains(PATH), "{cause}");
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}

#[tokio::test]
async fn a_dead_receiver_is_described_without_its_address() {
    // Bound and not listening, so that it refuses and nobody else can have its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let cause = post(&[("url", &format!("http://{}{PATH}", socket.local_addr().unwrap()))]).await.unwrap_err().cause;
    assert!(cause.starts_with("cannot reach it: Connection refused"), "{cause}");
    assert!(!cause.contains("127.") && !cause.contains(PATH), "{cause}");
}

#[tokio::test]
async fn a_receiver_that_never_answers_is_given_up() {
    let (_listener, url) = listen("http");
    let sent = address(&[("url", &url)], false).unwrap().post(&"hello", Duration::from_millis(50)).await;
    assert_eq!(sent.unwrap_err().cause, "it did not answer in 50ms");
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_for_the_names_that_it_signed() {
    for (name, expected) in [("127.0.0.1", None), ("other.invalid", Some("not valid for name \"HOST\""))] {
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let (listener, url) = listen("https");
        let address = address(&[("url", &url), ("ca.crt", &cert.pem())], false).unwrap();
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(Arc::clone(CryptoProvider::get_default().unwrap()));
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], key);
        let connection = ServerConnection::new(Arc::new(config.unwrap())).unwrap();
        thread::spawn(move || answer(StreamOwned::new(connection, listener.accept()?.0), "200 OK", ""));
        match (address.post(&"hello", POST_TIMEOUT).await, expected) {
            (Err(Failure { cause, .. }), Some(expected)) => assert!(cause.ends_with(expected), "{cause}"),
            (sent, expected) => assert_eq!((sent, expected), (Ok(()), None)),
        }
    }
}

#[test]
fn a_secret_that_cannot_be_used_is_refused_without_being_quoted() {
    let cases: [(&[(&str, &str)], &str); 5] = [
        (&[("address", "hush")], "has no key url"),
        (&[("url", "hush")], "is no web address"),
        (&[("url", "postgresql://me:hush@db.invalid")], "is no web address"),
        (&[("url", "http://hush.invalid")], "would go in the clear"),
        (&[("url", "https://hush.invalid"), ("ca.crt", "hush")], "holds no PEM certificate"),
    ];
    for (keys, expected) in cases {
        let refusal = address(keys, false).err().unwrap();
        assert!(refusal.contains(expected) && !refusal.contains("hush"), "{refusal}");
    }
    assert!(address(&[("url", "http://hush.invalid")], true).is_ok());
}
