//! What stands between the store's client and the network: it waits out slow links and throttling.

use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::sync::Mutex;

/// A transfer fails only when nothing has come for so long.
const SILENCE: Duration = Duration::from_secs(30);
/// A throttled request's first wait, which then doubles.
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// How long a server may throttle without answering anything: unasked, and by its `Retry-After`.
const PATIENCE: Duration = Duration::from_secs(30);
const ASKED_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Patient;

impl HttpConnector for Patient {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let is_unset = |key| options.get_config_value(&key) == ClientOptions::new().get_config_value(&key);
        let mut own = options.clone();
        if is_unset(ClientConfigKey::Timeout) {
            own = own.with_timeout_disabled();
        }
        if is_unset(ClientConfigKey::ReadTimeout) {
            own = own.with_read_timeout(SILENCE);
        }
        let inner = ReqwestConnector::default().connect(&own)?;
        Ok(HttpClient::new(Service { inner, turn: Mutex::default() }))
    }
}

#[derive(Debug)]
struct Service {
    inner: HttpClient,
    /// Held by the throttled request that is waiting. All others queue behind it.
    turn: Mutex<()>,
}

fn header<'a>(response: &'a HttpResponse, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_throttled(response: &HttpResponse) -> bool {
    matches!(response.status().as_u16(), 429 | 503)
}

/// `Retry-After` holds seconds or a date.
fn asked_wait(response: &HttpResponse) -> Option<Duration> {
    let text = header(response, "retry-after")?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// One that the store's client does not try again.
fn refusal(message: String) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, std::io::Error::other(message))
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        drop(self.turn.lock().await);
        let mut response = self.inner.execute(request.clone()).await?;
        if is_throttled(&response) {
            let mut answered = Instant::now();
            let _turn = self.turn.lock().await;
            let (start, mut usual) = (Instant::now(), FIRST_WAIT);
            while is_throttled(&response) {
                let asked = asked_wait(&response);
                let wait = asked.unwrap_or_default().max(usual);
                let patience = if asked.is_some_and(|asked| asked >= FIRST_WAIT && usual < PATIENCE) {
                    ASKED_PATIENCE
                } else {
                    PATIENCE
                };
                if start.elapsed().saturating_add(wait) > patience {
                    let status = response.status();
                    return Err(refusal(format!(
                        "the server goes on answering {status}, so try again later"
                    )));
                }
                tokio::time::sleep(wait.saturating_sub(answered.elapsed())).await;
                (response, usual) = (self.inner.execute(request.clone()).await?, 2 * usual);
                answered = Instant::now();
            }
        }
        let is_name = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let is_signed_for = |region: &&str| {
            let signature = request.headers().get("authorization").and_then(|value| value.to_str().ok());
            signature.is_some_and(|signature| signature.contains(&format!("/{region}/")))
        };
        match header(&response, "x-amz-bucket-region").filter(is_name).filter(|region| !is_signed_for(region))
        {
            Some(region) if matches!(response.status().as_u16(), 301 | 307 | 400) => {
                Err(refusal(format!("the bucket is in another region, so set AWS_REGION={region}")))
            }
            _ => Ok(response),
        }
    }
}
