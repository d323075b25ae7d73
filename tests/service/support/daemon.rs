//! Third-party servers that a test runs as child processes.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use super::wait_until;

pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A child process. Dropping it sends SIGKILL.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let process = command.stderr(Stdio::null()).spawn();
        Self(process.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn wait_until_listening(mut self, port: u16) -> Self {
        wait_until(&format!("the daemon to listen on port {port}"), || {
            assert_eq!(self.0.try_wait().unwrap(), None);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        self
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
