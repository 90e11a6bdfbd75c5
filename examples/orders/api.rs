//! The routes under `/v1`. Only the costly one says anything about limits.

use std::{collections::HashMap, sync::Mutex};

use actix_web::{
    HttpResponse, get,
    middleware::from_fn,
    post,
    web::{Data, Json, JsonConfig, Path, PathConfig, Query, QueryConfig, ReqData, ServiceConfig},
};
use rl_actix::rate_limited;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};

use crate::{REPORTS, auth::Tenant, cache::cached, error::ApiError};

#[derive(OpenApi)]
#[openapi(paths(place_order, show_order, report))]
pub struct Api;

pub fn routes(config: &mut ServiceConfig) {
    config
        .app_data(JsonConfig::default().limit(1024).error_handler(|e, _| ApiError::invalid(e)))
        .app_data(PathConfig::default().error_handler(|e, _| ApiError::invalid(e)))
        .app_data(QueryConfig::default().error_handler(|e, _| ApiError::invalid(e)))
        .service((place_order, show_order, report));
}

/// Each tenant's orders. An order's number is its place in the list.
pub type Orders = Mutex<HashMap<Tenant, Vec<Order>>>;

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Order {
    product: String,
    quantity: u32,
}

#[utoipa::path(responses((status = 201, description = "Placed; `Location` says where")))]
#[post("/orders")]
async fn place_order(
    tenant: ReqData<Tenant>,
    orders: Data<Orders>,
    order: Json<Order>,
) -> HttpResponse {
    let mut orders = orders.lock().unwrap();
    let own = orders.entry(*tenant).or_default();
    let location = format!("/v1/orders/{}", own.len());
    own.push(order.into_inner());
    HttpResponse::Created().insert_header(("location", location)).finish()
}

#[utoipa::path(responses(
    (status = 200, description = "The order", body = Order),
    (status = 404, description = "There is no such order", body = ApiError),
))]
#[get("/orders/{number}")]
async fn show_order(
    tenant: ReqData<Tenant>,
    orders: Data<Orders>,
    number: Path<usize>,
) -> Result<Json<Order>, ApiError> {
    let order = orders.lock().unwrap().get(&tenant).and_then(|own| own.get(*number).cloned());
    order.map(Json).ok_or_else(|| ApiError::not_found("such order"))
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Leaves out orders of a smaller quantity.
    #[serde(default)]
    at_least: u32,
}

#[utoipa::path(
    params(Filter),
    responses((status = 200, description = "The quantity ordered of each product", body = HashMap<String, u64>)),
)]
#[get("/report", wrap = "from_fn(cached)")]
#[rate_limited(reports, cost = 5)]
async fn report(
    tenant: ReqData<Tenant>,
    orders: Data<Orders>,
    filter: Query<Filter>,
) -> Json<HashMap<String, u64>> {
    let orders = orders.lock().unwrap();
    let own = orders.get(&tenant).into_iter().flatten();
    let mut totals = HashMap::new();
    for order in own.filter(|order| order.quantity >= filter.at_least) {
        *totals.entry(order.product.clone()).or_default() += u64::from(order.quantity);
    }
    Json(totals)
}
