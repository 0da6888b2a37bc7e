//! The server's side of RESP2.

/// A command's name and arguments.
pub type Command = Vec<Vec<u8>>;

/// What a server answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// No value.
    Nil,
    /// A number.
    Integer(i64),
    /// A string.
    Bulk(Vec<u8>),
    /// A word such as `OK`.
    Status(String),
    /// A code, and then a message.
    Error(String),
    /// A list.
    Array(Vec<Reply>),
}

impl Reply {
    pub(crate) fn ok() -> Self {
        Self::Status("OK".to_owned())
    }

    pub(crate) fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub(crate) fn bulk_or_nil(bytes: Option<&Vec<u8>>) -> Self {
        bytes.map_or(Self::Nil, Self::bulk)
    }

    /// Appends its bytes on the wire to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut line = |text: String| out.extend([text.as_bytes(), b"\r\n"].concat());
        match self {
            Self::Nil => line("$-1".to_owned()),
            Self::Integer(number) => line(format!(":{number}")),
            Self::Status(word) => line(format!("+{word}")),
            Self::Error(message) => line(format!("-{}", message.replace(['\r', '\n'], " "))),
            Self::Bulk(bytes) => {
                line(format!("${}", bytes.len()));
                out.extend_from_slice(bytes);
                out.extend_from_slice(b"\r\n");
            }
            Self::Array(items) => {
                line(format!("*{}", items.len()));
                items.iter().for_each(|item| item.encode(out));
            }
        }
    }
}

/// Takes a command off the front of `input`, unless only a part of it has arrived.
pub fn take_command(input: &mut &[u8]) -> Option<Command> {
    let mut rest = *input;
    let mut command = Vec::new();
    for _ in 0..take_length(&mut rest)? {
        let length = take_length(&mut rest)?;
        command.push(rest.split_off(..length + 2)?[..length].to_vec());
    }
    *input = rest;
    Some(command)
}

fn take_length(input: &mut &[u8]) -> Option<usize> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    let line = input.split_off(..=end)?;
    Some(number(&line[1..end - 1]).expect("the client speaks RESP") as usize)
}

pub(super) fn number(word: &[u8]) -> Result<i64, String> {
    let number = str::from_utf8(word).ok().and_then(|it| it.parse().ok());
    number.ok_or_else(|| "ERR value is not an integer or out of range".to_owned())
}
