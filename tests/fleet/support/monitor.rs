//! Every command that Redis runs, with its arguments, those inside scripts included.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use test_support::{PATIENT, Server};

const END: &str = "end-of-monitoring";

pub struct Monitor(BufReader<TcpStream>);

impl Monitor {
    pub fn start(server: &Server) -> Self {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
        stream.set_read_timeout(Some(PATIENT)).unwrap();
        stream.write_all(b"MONITOR\r\n").unwrap();
        let (mut reader, mut reply) = (BufReader::new(stream), String::new());
        reader.read_line(&mut reply).unwrap();
        assert_eq!(reply, "+OK\r\n");
        Self(reader)
    }

    /// The words of each command so far, with bytes that are not printable escaped.
    pub fn finish(self, server: &Server) -> Vec<Vec<String>> {
        server.command(&format!("ECHO {END}"));
        let lines = self.0.lines().map(Result::unwrap);
        lines
            .take_while(|line| !line.contains(END))
            .map(words)
            .collect()
    }

    /// Blocks until Redis has run a command with such a word.
    pub fn until_a_word(self, is_wanted: fn(&str) -> bool) {
        let mut lines = self.0.lines().map(|line| line.expect("the command comes"));
        assert!(lines.any(|line| words(line).iter().any(|word| is_wanted(word))));
    }
}

fn words(line: String) -> Vec<String> {
    let (_, quoted) = line.split_once("] \"").unwrap();
    let quoted = quoted.strip_suffix('"').unwrap();
    quoted.split("\" \"").map(str::to_owned).collect()
}
