//! Which variables and generic parameters a piece of code refers to.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Arm, Block, Expr, GenericParam, Ident, Item, Lit, Local, Macro, PatIdent};

use super::placeholders;

/// The variables that code takes from its surroundings. Inside a macro call, whose grammar is
/// unknown, every name that could be a variable counts.
#[derive(Default)]
pub struct Variables {
    free: BTreeSet<String>,
    bound: Vec<String>,
}

impl Variables {
    pub fn of<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Self {
        let mut variables = Self::default();
        for expr in expressions {
            variables.scoped(|it| it.visit_expr(expr));
        }
        variables
    }

    pub fn of_block(block: &Block) -> Self {
        let mut variables = Self::default();
        variables.visit_block(block);
        variables
    }

    pub fn contains(&self, variable: &Ident) -> bool {
        self.free.contains(&variable.unraw().to_string())
    }

    fn note(&mut self, name: String) {
        if !self.bound.contains(&name) {
            self.free.insert(name);
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.bound.len();
        visit(self);
        self.bound.truncate(outer);
    }

    fn scan(&mut self, tokens: TokenStream) {
        let mut dots = 0;
        for token in tokens {
            match &token {
                TokenTree::Group(group) => self.scan(group.stream()),
                // After one dot it is a field or a method; after two, the end of a range.
                TokenTree::Ident(name) if dots != 1 => self.note(name.unraw().to_string()),
                TokenTree::Literal(literal) => {
                    if let Lit::Str(text) = Lit::new(literal.clone()) {
                        let text = text.value();
                        for range in placeholders(&text) {
                            self.note(text[range].to_owned());
                        }
                    }
                }
                _ => {}
            }
            let is_dot = matches!(&token, TokenTree::Punct(it) if it.as_char() == '.');
            dots = if is_dot { dots + 1 } else { 0 };
        }
    }
}

impl Visit<'_> for Variables {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Path(path) => {
                if let Some(only) = path.path.segments.first()
                    && path.path.segments.len() == 1
                    && path.qself.is_none()
                {
                    self.note(only.ident.unraw().to_string());
                }
            }
            // What `if let a = b && let c = d` binds lasts to the end of the `if`.
            Expr::Binary(binary) => visit::visit_expr_binary(self, binary),
            Expr::Let(binding) => {
                self.visit_expr(&binding.expr);
                self.visit_pat(&binding.pat);
            }
            Expr::ForLoop(each) => self.scoped(|it| {
                it.visit_expr(&each.expr);
                it.visit_pat(&each.pat);
                it.visit_block(&each.body);
            }),
            _ => self.scoped(|it| visit::visit_expr(it, expr)),
        }
    }

    fn visit_block(&mut self, block: &Block) {
        self.scoped(|it| visit::visit_block(it, block));
    }

    fn visit_arm(&mut self, arm: &Arm) {
        self.scoped(|it| visit::visit_arm(it, arm));
    }

    fn visit_local(&mut self, local: &Local) {
        if let Some(init) = &local.init {
            self.visit_local_init(init);
        }
        self.visit_pat(&local.pat);
    }

    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.bound.push(pattern.ident.unraw().to_string());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.scan(call.tokens.clone());
    }

    /// A nested item sees no variable of the function around it.
    fn visit_item(&mut self, _: &Item) {}
}

/// Every identifier and lifetime in some code. Generic parameters cannot be shadowed, so this is
/// enough to tell which of them it uses.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn of(code: impl IntoIterator<Item: ToTokens>) -> Self {
        let mut names = Self::default();
        names.add(code);
        names
    }

    pub fn add(&mut self, code: impl IntoIterator<Item: ToTokens>) {
        for piece in code {
            self.scan(piece.into_token_stream());
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn uses(&self, parameter: &GenericParam) -> bool {
        self.contains(&match parameter {
            GenericParam::Lifetime(it) => it.lifetime.to_string(),
            GenericParam::Type(it) => it.ident.to_string(),
            GenericParam::Const(it) => it.ident.to_string(),
        })
    }

    fn scan(&mut self, tokens: TokenStream) {
        let mut prefix = "";
        for token in tokens {
            match &token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(name) => {
                    self.0.insert(format!("{prefix}{name}"));
                }
                _ => {}
            }
            let is_tick = matches!(&token, TokenTree::Punct(it) if it.as_char() == '\'');
            prefix = if is_tick { "'" } else { "" };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free(code: &str) -> Vec<String> {
        Variables::of([&syn::parse_str(code).unwrap()])
            .free
            .into_iter()
            .collect()
    }

    #[test]
    fn fields_and_shadowed_names_are_not_variables() {
        assert_eq!(free("|v| v.id == a.b && v.all(|id| id > c)"), ["a", "c"]);
        assert_eq!(
            free("match a { Some(b) if b > c => b, _ => d }"),
            ["a", "c", "d"]
        );
        assert_eq!(
            free("if let Some(a) = b && a > 0 { a } else { c }"),
            ["b", "c"]
        );
    }

    #[test]
    fn a_name_that_is_rebound_from_itself_is_a_variable() {
        assert_eq!(
            free("{ let a = a.len(); for b in b { a + b } }"),
            ["a", "b"]
        );
    }

    #[test]
    fn macros_and_their_format_strings_are_searched() {
        assert_eq!(
            free(r#"format!("{a}{0}", self.b..c)"#),
            ["0", "a", "c", "self"]
        );
    }
}
