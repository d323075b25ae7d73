//! Resolves the config file's relative paths against its directory, so that it can be moved.

use std::path::{Path, PathBuf};

use super::Config;
use super::sinks::SecretSource;

impl Config {
    /// Prefixes `directory` to each relative path, except those whose key `is_overridden`.
    pub(super) fn resolve_paths(&mut self, directory: &Path, is_overridden: impl Fn(&str) -> bool) {
        self.for_each_path(|key, path| {
            if let Some(path) = path.filter(|_| !is_overridden(key)) {
                *path = directory.join(&path);
            }
        });
    }

    fn for_each_path(&mut self, mut visit: impl FnMut(&str, Option<&mut PathBuf>)) {
        let Self { model, site, data_dir, http, kafka, feeds, sinks, .. } = self;
        visit("model", model.as_mut());
        visit("site", site.as_mut());
        visit("data_dir", data_dir.as_mut());
        visit("http.certificate_file", http.certificate_file.as_mut());
        visit("http.key_file", http.key_file.as_mut());
        if let Some(tls) = &mut kafka.tls {
            visit("kafka.tls.ca_file", tls.ca_file.as_mut());
            visit("kafka.tls.certificate_file", tls.certificate_file.as_mut());
            visit("kafka.tls.key_file", tls.key_file.as_mut());
        }
        if let Some(sasl) = &mut kafka.sasl {
            visit("kafka.sasl.password_file", sasl.password_file.as_mut());
        }
        for (vendor, file) in [
            ("meraki", feeds.meraki.as_mut().map(|feed| &mut feed.secret_file)),
            ("mist", feeds.mist.as_mut().map(|feed| &mut feed.secret_file)),
            ("aruba", feeds.aruba.as_mut().map(|feed| &mut feed.secret_file)),
            ("find3", feeds.find3.as_mut().map(|feed| &mut feed.secret_file)),
        ] {
            visit(&format!("feeds.{vendor}.secret_file"), file.and_then(Option::as_mut));
        }
        for (name, sink) in &mut sinks.0 {
            visit(&format!("sinks.{name}.ca_file"), sink.ca_file.as_mut());
            for (key, source) in [
                ("secret", &mut sink.secret),
                ("authorization", &mut sink.authorization),
                ("password", &mut sink.password),
            ] {
                if let Some(SecretSource::File(file)) = source {
                    visit(&format!("sinks.{name}.{key}.file"), Some(file));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const EVERY_PATH: &str = "
        model = '@'
        site = '@'
        data_dir = '@'
        http = { certificate_file = '@', key_file = '@' }
        kafka.tls = { ca_file = '@', certificate_file = '@', key_file = '@' }
        kafka.sasl = { mechanism = 'PLAIN', username = 'u', password_file = '@' }
        feeds.meraki.secret_file = '@'
        feeds.mist.secret_file = '@'
        feeds.aruba.secret_file = '@'
        feeds.find3.secret_file = '@'
        [sinks.one]
        type = 'mqtt'
        url = 'mqtts://broker'
        ca_file = '@'
        secret.file = '@'
        authorization.file = '@'
        password.file = '@'
    ";

    #[test]
    fn every_relative_path_resolves_against_the_config_directory() {
        let directory = tempfile::TempDir::new().unwrap();
        let read = |path: &Path| {
            let file = directory.path().join("rssentry.toml");
            fs::write(&file, EVERY_PATH.replace('@', path.to_str().unwrap())).unwrap();
            format!("{:?}", Config::read(Some(&file)).unwrap())
        };
        assert_eq!(read("beside".as_ref()), read(&directory.path().join("beside")));

        let schema = serde_json::to_string(&schemars::schema_for!(Config)).unwrap();
        let files = [(&*schema, "_file\":{"), (EVERY_PATH, "_file =")];
        let [setting_count, tested_count] = files.map(|(text, key)| text.matches(key).count());
        assert_eq!(
            setting_count, tested_count,
            "a new path belongs in `for_each_path`, and in this test"
        );
    }
}
