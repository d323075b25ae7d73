//! Consistency of `schemas/openapi.json` with the served routes.

use std::collections::BTreeSet;

use regex::Regex;

use super::*;

/// Returns each operation of the document, with its method and path.
pub fn list_operations() -> Vec<(String, Value)> {
    let document = load_document();
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| {
            (format!("{} {path}", method.to_uppercase()), operation.clone())
        })
    });
    operations.collect()
}

/// Replaces each path parameter of `route` with `0`.
pub fn fill_path_parameters(route: &str) -> String {
    Regex::new(r"\{\w+\}").unwrap().replace_all(route, "0").into()
}

fn load_document() -> Value {
    serde_json::from_str(&fs::read_to_string("schemas/openapi.json").unwrap()).unwrap()
}

fn read_source_tree(directory: &Path) -> String {
    let read_path = |path: &Path| {
        if path.is_dir() {
            read_source_tree(path)
        } else {
            fs::read_to_string(path).unwrap_or_default()
        }
    };
    fs::read_dir(directory).unwrap().map(|entry| read_path(&entry.unwrap().path())).collect()
}

#[test]
fn committed_document_matches_the_generated_one_and_references_resolve() {
    let file = fs::read_to_string("schemas/openapi.json").unwrap();
    let document = load_document();
    let is_same = run_expecting_success(create_command().args(["schema", "openapi"])) == file;
    assert!(is_same, "openapi.json is out of date; run `make schemas`");
    for captures in Regex::new(r##""\$ref": "#(.*)""##).unwrap().captures_iter(&file) {
        assert!(document.pointer(&captures[1]).is_some(), "{}", &captures[1]);
    }
}

#[test]
fn document_lists_exactly_the_served_routes() {
    let documented_routes: BTreeSet<String> =
        list_operations().into_iter().map(|(route, _)| route).collect();
    let paths: BTreeSet<&str> =
        documented_routes.iter().map(|route| route.split_once(' ').unwrap().1).collect();
    // `deliver` derives its routes and their operations from one list, so this scan finds only the
    // routes that are registered directly. The console's routes are pages, and are not scanned.
    let source: String = ["deliver", "http", "ingest", "locate", "service"]
        .map(|module| read_source_tree(&Path::new("src").join(module)))
        .concat();
    let route_pattern = Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    assert!(route_pattern.find_iter(&source).count() >= 9);
    for captures in route_pattern.captures_iter(&source) {
        assert!(paths.contains(&captures[1]), "{} is not in openapi.json", &captures[1]);
    }

    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    for path in paths.iter().filter(|path| !path.starts_with("/v1/feeds/")) {
        let response =
            service.send_request(&format!("PATCH {}", fill_path_parameters(path)), &[], "");
        assert_eq!(response.status(), 405, "{path}");
        let allowed_methods = response.headers()["allow"].to_str().unwrap().split(',');
        let served_routes = allowed_methods
            .filter(|&method| method != "HEAD")
            .map(|method| format!("{method} {path}"));
        let expected_routes =
            documented_routes.iter().filter(|route| route.split_once(' ').unwrap().1 == *path);
        assert_eq!(served_routes.collect::<BTreeSet<_>>(), expected_routes.cloned().collect());
    }
}
