//! A connection to a store, the threads that serve it, and its errors.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;
use url::{Position, Url};

use super::patience::Patient;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::workers::{Cancel, POLL, available_threads};

/// A failed request is tried again this many times, after waits that start at a tenth of a second.
const RETRIES: usize = 5;
/// They decrypt what the decoding threads wait for.
const THREADS: usize = 4;

pub(super) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    /// It leaves when the client is dropped.
    runtime: Option<Runtime>,
    process: u32,
}

/// Neither a request's URL nor the body of its answer is passed on, since both can hold credentials.
pub(super) fn failure(error: object_store::Error) -> Error {
    use object_store::Error as Failed;
    let os = |number, message: &str| Error::new(ErrorKind::Os(number), message);
    match error {
        Failed::NotFound { .. } => os(libc::ENOENT, "there is no such object"),
        Failed::PermissionDenied { .. } | Failed::Unauthenticated { .. } => {
            os(libc::EACCES, "the server refused the request; check the credentials and what they may read")
        }
        _ => {
            let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let cause = chain.last().map(ToString::to_string).unwrap_or_default();
            let cause = match cause.split_once("status code: ") {
                Some((_, status)) => status.split(':').next().unwrap_or_default(),
                None if cause.starts_with("Server returned") => "an error response",
                None => &cause,
            };
            if matches!(error, Failed::NotSupported { .. }) || cause.contains("non-partial") {
                Error::format(
                    "the server ignores range requests; use one that answers them, or download the file",
                )
            } else if cause.starts_with("416") {
                Error::format("the file is empty, or was cut short while it was being read")
            } else {
                os(
                    libc::EIO,
                    &format!(
                        "the request failed ({cause}); check the address, the credentials, the network and, for S3, AWS_REGION"
                    ),
                )
            }
        }
    }
}

pub(super) async fn fetch(
    objects: Arc<dyn ObjectStore>,
    key: Key,
    options: GetOptions,
) -> Result<(ObjectMeta, Bytes)> {
    let answer = objects.get_opts(&key, options).await.map_err(failure)?;
    Ok((answer.meta.clone(), answer.bytes().await.map_err(failure)?))
}

fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: Duration::from_secs(120),
        ..RetryConfig::default()
    };
    let bucket = &url[Position::BeforeHost..Position::AfterHost];
    // Plain HTTP is used only where the URL or the configured endpoint says so.
    let plain = ClientConfigKey::AllowHttp;
    let objects: object_store::Result<Arc<dyn ObjectStore>> = match url.scheme() {
        "s3" => AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_http_connector(Patient)
            .with_allow_http(true)
            .build()
            .map(|store| Arc::new(store) as _),
        "gs" => GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_http_connector(Patient)
            .with_config(object_store::gcp::GoogleConfigKey::Client(plain), "true")
            .build()
            .map(|store| Arc::new(store) as _),
        "http" | "https" => HttpBuilder::new()
            .with_url(url.as_str())
            .with_retry(retry)
            .with_http_connector(Patient)
            .with_config(plain, (url.scheme() == "http").to_string())
            .build()
            .map(|store| Arc::new(store) as _),
        other => {
            return Err(Error::format(format_args!(
                "{other}:// cannot be read; use s3://, gs://, https:// or a local path"
            )));
        }
    };
    // The cause may quote a key.
    objects.map_err(|_| Error::invalid("the store cannot be set up; check the AWS_* or GOOGLE_* variables, the key file, and the system's certificates"))
}

impl Client {
    #[expect(
        deprecated,
        reason = "`ring` lacks post-quantum key exchange, but the other provider takes minutes to build"
    )]
    pub fn new(url: &Url) -> Result<Self> {
        // This fails only where it has been done before.
        _ = rustls::crypto::ring::default_provider().install_default();
        let objects = connect(url)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(THREADS.min(available_threads()))
            .thread_name("qdp-network")
            .enable_all()
            .build()?;
        Ok(Self { objects, runtime: Some(runtime), process: std::process::id() })
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("the client has not been dropped")
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn wait<T>(&self, cancel: &Cancel, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime().block_on(async {
            let mut request = pin!(request);
            loop {
                match tokio::time::timeout(POLL, &mut request).await {
                    Ok(answer) => return answer,
                    Err(_) => cancel.check()?,
                }
            }
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget((self.objects.clone(), self.runtime.take()));
        } else if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
