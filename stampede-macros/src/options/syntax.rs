//! The forms of an option, `name = value`, `name(a, b)` and `name(a in b)`, with no regard to meaning.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, Ident, Result, Token, Type, parenthesized, token};

use super::{Batch, Given};
use crate::errors::Errors;
use crate::precedence::KeepPrecedence;

pub enum Value {
    Missing,
    One(Box<Expr>),
    List(Vec<Expr>),
    Each(Batch),
    Type(Box<Type>),
}

/// The options up to the first error of syntax.
pub fn split(tokens: TokenStream, errors: &mut Errors) -> Vec<(Ident, Value)> {
    let mut options = Vec::new();
    let parser = |input: ParseStream| {
        while !input.is_empty() {
            options.push(option(input)?);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(())
    };
    if let Err(error) = parser.parse2(tokens) {
        errors.push(error);
    }
    options
}

fn option(input: ParseStream) -> Result<(Ident, Value)> {
    if !input.peek(Ident::peek_any) {
        return Err(input.error(r#"expected an option by name, such as `ttl = "5m"`"#));
    }
    let name = Ident::parse_any(input)?;
    let has_value = input.parse::<Option<Token![=]>>()?.is_some();
    let value = if has_value && name == "migrate_from" && !input.peek(syn::Lit) {
        Value::Type(input.parse()?)
    } else if has_value {
        Value::One(Box::new(ungrouped(input.parse()?)))
    } else if input.peek(token::Paren) {
        let list;
        parenthesized!(list in input);
        if list.peek2(Token![in]) {
            return Ok((name, Value::Each(list.parse()?)));
        }
        let items = Punctuated::<Expr, Token![,]>::parse_terminated(&list)?;
        Value::List(items.into_iter().map(ungrouped).collect())
    } else {
        Value::Missing
    };
    Ok((name, value))
}

/// `macro_rules!` hands over each `$value` inside an invisible group.
fn ungrouped(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungrouped(*group.expr),
        mut other => {
            KeepPrecedence.visit_expr_mut(&mut other);
            other
        }
    }
}

/// A known option, as the user wrote it.
pub struct Written {
    pub name: Ident,
    value: Value,
    example: &'static str,
}

type Reader<T> = fn(&Written, &Expr) -> Result<T>;

impl Written {
    pub fn new(name: Ident, value: Value, example: &'static str) -> Self {
        Self {
            name,
            value,
            example,
        }
    }

    /// Reads the form `name = value`.
    pub fn set<T>(&self, slot: &mut Option<Given<T>>, read: Reader<T>) -> Result<()> {
        let Value::One(expr) = &self.value else {
            return Err(self.expected(&self.name, "a value"));
        };
        *slot = Some(Given {
            name: self.name.clone(),
            value: read(self, expr)?,
        });
        Ok(())
    }

    /// Reads the form `name = Type`.
    pub fn set_type(&self, slot: &mut Option<Given<Type>>) -> Result<()> {
        let Value::Type(ty) = &self.value else {
            return Err(self.expected(&self.name, "a type"));
        };
        *slot = Some(Given {
            name: self.name.clone(),
            value: (**ty).clone(),
        });
        Ok(())
    }

    /// Reads the form `name(a, b)`.
    pub fn fill<T>(&self, slot: &mut Vec<T>, read: Reader<T>) -> Result<()> {
        match &self.value {
            Value::List(items) if !items.is_empty() => {
                *slot = items
                    .iter()
                    .map(|item| read(self, item))
                    .collect::<Result<_>>()?;
                Ok(())
            }
            _ => Err(self.expected(&self.name, "a list of one or more items")),
        }
    }

    /// Reads the form `name(a in b)`.
    pub fn each(&self, slot: &mut Option<Given<Batch>>) -> Result<()> {
        let Value::Each(batch) = &self.value else {
            return Err(self.expected(
                &self.name,
                "a name for one item and the argument that holds them",
            ));
        };
        *slot = Some(Given {
            name: self.name.clone(),
            value: batch.clone(),
        });
        Ok(())
    }

    pub fn expected(&self, at: impl ToTokens, what: &str) -> Error {
        let Self { name, example, .. } = self;
        Error::new_spanned(
            at,
            format!("`{name}` takes {what}, as in `{name}{example}`"),
        )
    }
}
