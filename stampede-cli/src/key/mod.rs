//! Keys as people type them, such as `tenant=acme id=42`, and their addresses.

mod encode;
mod mark;
mod types;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::encode::{Input, MAX_READINGS, Readings, concatenations};
use self::types::Type;
use crate::text::{printable, suggestion};

/// The arguments that make up a function's key, in the order of the address.
#[derive(Debug, Default)]
pub struct Signature(pub Vec<(String, Type)>);

/// A key's arguments by their names. One without a name is refused once the signature can be shown.
#[derive(Debug)]
pub struct TypedKey(Vec<(Option<String>, Given)>);

#[derive(Debug)]
enum Given {
    Text(String),
    Json(Value),
}

impl Signature {
    /// Adds an outline to the signature that has these names. `None` if it is damaged.
    pub fn learn(all: &mut Vec<Self>, names: &[String], outline: &[u8]) -> Option<()> {
        let (mut rest, mut count) = (outline, 0);
        while !rest.is_empty() {
            Type::default().learn(&mut rest, 0)?;
            count += 1;
        }
        // A closure's key has no names.
        let names = match count {
            _ if names.len() == count => names.to_vec(),
            1 => vec!["key".to_owned()],
            _ => (1..=count).map(|n| format!("key{n}")).collect(),
        };
        let known = all.iter().position(|it| it.names().eq(&names));
        let index = known.unwrap_or_else(|| {
            let arguments = names.into_iter().map(|name| (name, Type::default()));
            all.push(Self(arguments.collect()));
            all.len() - 1
        });
        let mut rest = outline;
        (all[index].0.iter_mut()).try_for_each(|(_, it)| it.learn(&mut rest, 0))
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        format!("{error}\nthe key is: {self}")
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// `tenant` will do for `self.tenant`, unless another argument has a claim to it.
    fn position(&self, typed: &str) -> Option<usize> {
        let mut by_field = (self.names().enumerate())
            .filter(|(_, name)| name.split('.').skip(1).any(|field| field == typed));
        let exact = self.names().position(|name| name == typed);
        exact.or_else(|| {
            by_field
                .next()
                .filter(|_| by_field.next().is_none())
                .map(|it| it.0)
        })
    }

    fn addresses(&self, key: &TypedKey) -> Result<Readings> {
        let mut given = vec![None; self.0.len()];
        for (name, value) in &key.0 {
            let name = name.as_ref().with_context(|| {
                format!("`{value}` is not of the form name=value: name it, or quote a value that has spaces")
            })?;
            let position = self.position(name).with_context(|| {
                format!(
                    "there is no argument `{name}`{}",
                    suggestion(name, self.names())
                )
            })?;
            ensure!(
                given[position].replace(value).is_none(),
                "`{name}` is given twice"
            );
        }
        let mut parts = Vec::new();
        for ((name, its_type), value) in self.0.iter().zip(given) {
            let value = value.with_context(|| format!("the argument `{name}` is missing"))?;
            let readings = its_type.readings(match value {
                Given::Text(text) => Input::Text(text),
                Given::Json(json) => Input::Json(json),
            });
            ensure!(
                !readings.is_empty(),
                "`{value}` fits no value that `{name}` has had in this fleet{}",
                suggestion(&value.to_string(), its_type.variants())
            );
            parts.push(readings);
        }
        Ok(concatenations(parts))
    }
}

impl TypedKey {
    /// From words of the form `name=value`.
    pub fn from_words(words: &[String]) -> Self {
        let argument = |word: &String| match word.split_once('=') {
            Some((name, value)) => (Some(name.trim().to_owned()), Given::Text(value.to_owned())),
            None => (None, Given::Text(word.clone())),
        };
        Self(words.iter().map(argument).collect())
    }

    /// From a line that is just the value, as `psql -At` prints it, if every build's key is one argument.
    pub fn from_bare_value(line: &str, signatures: &[Signature]) -> Option<Self> {
        let ([(name, _)], line) = (&signatures.first()?.0[..], line.trim()) else {
            return None;
        };
        let inside = |quote| line.strip_prefix(quote)?.strip_suffix(quote);
        let value = inside('"').or_else(|| inside('\'')).unwrap_or(line);
        // It may be a misspelt name. Base64 has `=` only at its end.
        let is_name = |text: &str| {
            text.chars()
                .all(|c| c.is_alphanumeric() || "_. ".contains(c))
        };
        let is_named = value
            .trim_end_matches('=')
            .split_once('=')
            .is_some_and(|(start, _)| is_name(start))
            || line.split_once('=').is_some_and(|(start, _)| {
                signatures[0]
                    .position(start.trim_matches(['"', '\'']))
                    .is_some()
            });
        let is_bare = !is_named
            && !line.starts_with('{')
            && signatures.iter().all(|it| it.names().eq([name]));
        is_bare.then(|| Self(vec![(Some(name.clone()), Given::Text(value.to_owned()))]))
    }

    /// From such words with a shell's quoting, or from a JSON object.
    pub fn from_line(line: &str) -> Result<Self> {
        if line.trim_start().starts_with('{') {
            let object: serde_json::Map<_, _> =
                serde_json::from_str(line).context("it is not a JSON object")?;
            let arguments = object
                .into_iter()
                .map(|(name, it)| (Some(name), Given::Json(it)));
            return Ok(Self(arguments.collect()));
        }
        ensure!(
            !is_ambiguous(line),
            "a `\\`, a `#`, a curly quote, or a `,` or `;` before a space is ambiguous here: part the arguments by spaces alone, and put such a value in single quotes"
        );
        let words = shlex::split(line).context("a quote is not closed")?;
        Ok(Self::from_words(&words))
    }

    /// Why some build of the function cannot have this key, if one cannot.
    pub fn misfit(&self, signatures: &[Signature]) -> Option<String> {
        let refusal = |it: &Signature| Some(it.explain(&it.addresses(self).err()?));
        signatures.iter().find_map(refusal)
    }

    /// Every address that this can mean, in any build of the function. There is at least one.
    pub fn addresses(&self, signatures: &[Signature]) -> Result<Vec<Vec<u8>>> {
        let (mut addresses, mut errors) = (Vec::new(), Vec::new());
        for signature in signatures {
            match signature.addresses(self) {
                Ok(found) => addresses.extend(found),
                Err(error) => errors.push(signature.explain(&error)),
            }
        }
        addresses.sort();
        addresses.dedup();
        match addresses.len() {
            0 => bail!(errors.join("\nor, in another build: ")),
            1..=MAX_READINGS => Ok(addresses),
            _ => {
                bail!("the key can be read in over {MAX_READINGS} ways: invalidate a tag, or --all")
            }
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("(no arguments)");
        }
        let arguments = self.0.iter().map(|(name, it)| format!("{name}=<{it}>"));
        f.write_str(&printable(&arguments.collect::<Vec<_>>().join(" ")))
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Json(json) => json.fmt(f),
        }
    }
}

/// Whether the line has, outside quotes, what a shell would drop or what is unlikely to be part of a value.
fn is_ambiguous(line: &str) -> bool {
    let (mut quote, mut last, mut characters) = (None, ' ', line.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '\\' | '“' | '”' | '‘') => return true,
            (None, ' ' | '\t') if matches!(last, ',' | ';') => return true,
            (None, '#') if last.is_whitespace() => return true,
            (None, '"' | '\'') => quote = Some(character),
            (Some('"'), '\\') => drop(characters.next()),
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        last = character;
    }
    false
}

#[cfg(test)]
mod tests;
