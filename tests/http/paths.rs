//! `.include(..)` and `.exclude(..)`

use actix_web::{App, middleware::NormalizePath, web};
use rl_actix::RateLimited;

use crate::site::*;

async fn limits() -> RateLimited {
    by_address(&memory().await, [HOURLY])
}

async fn assert_metered(site: &Site, metered: &[&str], free: &[&str]) {
    for path in metered.iter().chain(free) {
        assert_eq!(site.get(path).await.stated() == ["hourly"], metered.contains(path), "{path}");
    }
}

#[actix_web::test]
async fn a_prefix_covers_its_root_and_not_its_neighbour() {
    let (inside, outside) = (["/api", "/api/", "/api/x", "/api/x/y?z"], ["/apix", "/", "/x/api"]);
    let site = Site::behind(limits().await.exclude(["/api/*"])).await;
    assert_metered(&site, &outside, &inside).await;
    let site = Site::behind(limits().await.include(["/api/*"])).await;
    assert_metered(&site, &inside, &outside).await;
}

#[actix_web::test]
async fn calls_add_up_and_exclude_wins() {
    let limits = limits().await.exclude(["/a/free"]).include(["/a/*"]);
    let site = Site::behind(limits.include(["/b", "/c"]).exclude(["/c"])).await;
    assert_metered(&site, &["/a/x", "/a/free/x", "/b"], &["/a/free", "/b/x", "/c", "/d"]).await;
}

#[actix_web::test]
async fn an_empty_include_is_every_path() {
    let site = Site::behind(limits().await.include(Vec::<String>::new())).await;
    assert_metered(&site, &["/", "/x"], &[]).await;
}

#[actix_web::test]
async fn every_spelling_that_reaches_an_included_handler_is_metered() {
    let limits = limits().await.include(["/login"]);
    let app = || App::new().configure(routes);
    let outside = Site::new(app().wrap(limits.clone()).wrap(NormalizePath::trim())).await;
    let inside = Site::new(app().wrap(NormalizePath::trim()).wrap(limits.clone())).await;
    let plain = Site::behind(limits).await;
    let spellings =
        ["/%6cogin", "/login?x", "http://host/login", "//login", "/login/", "///%6Cogin//"];
    for (site, reaching) in [(plain, 3), (outside, 6), (inside, 6)] {
        for path in &spellings[..reaching] {
            let answer = site.get(path).await;
            assert_eq!((&*answer.body, answer.stated()), ("welcome", vec!["hourly"]), "{path}");
        }
    }
}

#[actix_web::test]
async fn exclusion_goes_by_the_path_that_the_router_matches() {
    let site = Site::behind(limits().await.exclude(["/login", "/café", "/static/*"])).await;
    let metered = ["/LOGIN", "//login", "/login/", "/?/login", "/static%2Fx", "/%256cogin"];
    assert_metered(&site, &metered, &["/%6cogin", "/caf%C3%A9", "/static/%FF"]).await;
}

#[actix_web::test]
async fn on_a_scope_patterns_are_still_whole_paths() {
    let scope = web::scope("/v1").wrap(limits().await.exclude(["/v1/login"])).configure(routes);
    let site = Site::new(App::new().service(scope)).await;
    assert_metered(&site, &["/v1/address"], &["/v1/login", "/elsewhere"]).await;
}

#[actix_web::test]
async fn neither_list_switches_off_a_routes_attribute() {
    for limits in [limits().await.exclude(["/search"]), limits().await.include(["/login"])] {
        let site = Site::behind(limits).await;
        let answer = site.get("/search").await;
        assert_eq!(answer.header("ratelimit"), Some(r#""search";r=2;t=60"#));
        assert_eq!(answer.header("ratelimit-policy"), Some(r#""search";q=3;w=60"#));
        assert_eq!(site.repeat(3, "/search").await, [200, 200, 429]);
    }
}
