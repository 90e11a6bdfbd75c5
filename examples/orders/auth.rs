//! Bearer authentication, which names the tenant for the layers inside it.

use actix_web::{Error, HttpMessage, dev::ServiceRequest, http::StatusCode};
use actix_web_httpauth::extractors::bearer::BearerAuth;
use utoipa::{
    Modify,
    openapi::{
        OpenApi,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::error::ApiError;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tenant(pub &'static str);

pub async fn authenticate(
    req: ServiceRequest,
    bearer: Option<BearerAuth>,
) -> Result<ServiceRequest, (Error, ServiceRequest)> {
    // A real app verifies a signature here, or looks up the token's hash.
    let tenant = match bearer.as_ref().map(BearerAuth::token) {
        Some("acme-token") => Tenant("acme"),
        Some("globex-token") => Tenant("globex"),
        _ => {
            let message = "Send a valid bearer token.";
            let error = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
            return Err((error.into(), req));
        }
    };
    req.extensions_mut().insert(tenant);
    Ok(req)
}

/// Describes the above in the OpenAPI document.
pub struct Scheme;

impl Modify for Scheme {
    fn modify(&self, document: &mut OpenApi) {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    }
}
