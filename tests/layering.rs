//! Enforces the import order of `src/`'s top-level modules, which `docs/architecture.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may import only from later rows, so no import cycle can span two modules.
const LAYERS: [&[&str]; 14] = [
    &["cli"],
    &["service"],
    &["ingest", "console"],
    &["locate"],
    &["deliver"],
    &["role"],
    &["http", "kafka"],
    &["runtime"],
    &["config", "telemetry", "eval"],
    &["train", "ap_monitor"],
    &["engine"],
    &["model", "sim"],
    &["site"],
    &["wire", "stats", "sync", "atomic_file", "toml_file"],
];

fn find_layer(module: &str) -> usize {
    let layer = LAYERS.iter().position(|modules| modules.contains(&module));
    layer.unwrap_or_else(|| panic!("add `{module}` to LAYERS, or import it with its own `use`"))
}

fn list_rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_rust_files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|&it| it == "rs").map(|_| path.into())),
    }
}

#[test]
fn modules_import_only_from_lower_layers() {
    let crate_path = Regex::new(r"\bcrate::(\{[^}]*\}|\w+)").unwrap();
    let mut violations = Vec::new();
    let mut import_count = 0;
    for file in list_rust_files("src".as_ref()) {
        let module = file.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let code = source.lines().filter(|line| !line.trim().starts_with("//")).collect::<String>();
        for captures in crate_path.captures_iter(&code) {
            for imported in captures[1].trim_matches(['{', '}']).split_terminator(',') {
                let imported = imported.trim();
                import_count += 1;
                if imported != module && find_layer(imported) <= find_layer(module) {
                    violations.push(format!("{} imports {imported}", file.display()));
                }
            }
        }
        // `super::` must not reach the crate root, where the pattern above would miss it.
        let depth = file.iter().count() - 1 - usize::from(file.ends_with("mod.rs"));
        if source.contains(&format!("\nuse {}", "super::".repeat(depth))) {
            violations.push(format!("{} reaches the crate root with `super`", file.display()));
        }
    }
    assert!(import_count > 100, "found only {import_count} imports");
    assert!(violations.is_empty(), "{violations:#?}");
}
