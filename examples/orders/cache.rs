//! A response cache. It sits inside the middleware, so a hit is metered and states fresh counts,
//! and outside the route's attribute, so a hit does not pay for work that was not done.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use actix_web::{
    Error, HttpResponse,
    body::{self, BoxBody},
    dev::{ServiceRequest, ServiceResponse},
    error::ErrorInternalServerError,
    http::{StatusCode, Uri, header::ContentType},
    middleware::Next,
    web::{Bytes, Data, ReqData},
};

use crate::auth::Tenant;

const LIFETIME: Duration = Duration::from_secs(60);

/// JSON bodies, with when each was made. Only a miss adds one, so the route's limit bounds them.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<(Tenant, Uri), (Instant, Bytes)>>);

impl Cache {
    fn get(&self, key: &(Tenant, Uri)) -> Option<Bytes> {
        let mut entries = self.0.lock().unwrap();
        entries.retain(|_, (made, _)| made.elapsed() < LIFETIME);
        entries.get(key).map(|(_, body)| body.clone())
    }
}

pub async fn cached(
    cache: Data<Cache>,
    tenant: ReqData<Tenant>,
    req: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let key = (*tenant, req.uri().clone());
    if let Some(body) = cache.get(&key) {
        return Ok(
            req.into_response(HttpResponse::Ok().insert_header(ContentType::json()).body(body))
        );
    }
    let response = next.call(req).await?;
    if response.status() != StatusCode::OK {
        return Ok(response);
    }
    let (req, response) = response.into_parts();
    let (head, body) = response.into_parts();
    let body = body::to_bytes(body).await.map_err(ErrorInternalServerError)?;
    cache.0.lock().unwrap().insert(key, (Instant::now(), body.clone()));
    Ok(ServiceResponse::new(req, head.set_body(BoxBody::new(body))))
}
