//! The HTTP listener side of the feeds.

mod body;
mod handler;
mod limiter;
mod response;
mod routes;

pub use self::routes::build_routes;
