//! The function under the attribute, in one form whether or not `#[async_trait]` rewrote it.

mod argument;
mod async_trait;

use proc_macro2::{Span, TokenStream};
use syn::{Block, Error, Ident, ItemFn, Result, ReturnType, Signature, Stmt, TraitItemFn, Type};

pub use self::argument::{Argument, Binding, Variable};

pub struct Function {
    pub item: ItemFn,
    pub arguments: Vec<Argument>,
    /// What the future gives.
    pub returns: Type,
    /// The code that the future runs.
    pub body: Block,
}

impl Function {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut item: ItemFn = syn::parse2(tokens.clone()).map_err(|_| not_a_function(tokens))?;
        let (returns, body) = if item.sig.asyncness.is_some() {
            (output(&item.sig), (*item.block).clone())
        } else {
            async_trait::undo(&mut item).ok_or_else(|| {
                Error::new_spanned(
                    item.sig.fn_token,
                    "`#[cached]` needs an async function; write `async fn`",
                )
            })?
        };

        // `#[instrument]` records every argument that has a name, so `_` must not be given one
        // ahead of it. `#[async_trait]` has done so already.
        let keep_wildcards = item.sig.asyncness.is_some()
            && item.attrs.iter().any(|attribute| {
                attribute
                    .path()
                    .segments
                    .last()
                    .is_some_and(|it| it.ident == "instrument")
            });
        let arguments = (item.sig.inputs.iter().enumerate())
            .map(|(position, input)| Argument::new(input, position, keep_wildcards))
            .collect();
        Ok(Self {
            item,
            arguments,
            returns,
            body,
        })
    }

    pub fn name(&self) -> &Ident {
        &self.item.sig.ident
    }

    pub fn is_async_trait(&self) -> bool {
        self.item.sig.asyncness.is_none()
    }

    /// Every variable that the signature binds, in order.
    pub fn variables(&self) -> impl Iterator<Item = (&Argument, &Variable)> {
        (self.arguments.iter())
            .flat_map(|argument| argument.variables.iter().map(move |it| (argument, it)))
    }

    /// The item, with `statements` as the code that its future runs.
    pub fn with_body(&self, statements: Vec<Stmt>) -> ItemFn {
        let mut item = self.item.clone();
        match async_trait::future(&mut item.block) {
            Some(future) if self.is_async_trait() => future.stmts = statements,
            _ => item.block.stmts = statements,
        }
        item
    }
}

fn output(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Default => syn::parse_quote_spanned!(signature.ident.span()=> ()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    }
}

fn not_a_function(tokens: TokenStream) -> Error {
    match syn::parse2::<TraitItemFn>(tokens) {
        Ok(declaration) => Error::new_spanned(
            declaration.sig.ident,
            "`#[cached]` needs a body to run; put it on the implementations of this method",
        ),
        Err(_) => Error::new(Span::call_site(), "`#[cached]` goes on an `async fn`"),
    }
}
