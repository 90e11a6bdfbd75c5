//! What can be told about a handler and its attributes before any type is known.

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{
    Error, Expr, FnArg, Generics, Ident, Lit, Pat, PatIdent, Result, Signature, UnOp,
    ext::IdentExt,
    visit_mut::{self, VisitMut},
};

pub(crate) fn handler(signature: &Signature) -> Result<()> {
    if signature.asyncness.is_none() {
        return Err(Error::new_spanned(
            signature.fn_token,
            "`#[rate_limited]` needs an `async fn`",
        ));
    }
    match signature.inputs.first() {
        Some(FnArg::Receiver(receiver)) => {
            Err(Error::new_spanned(receiver, "a handler cannot take `self`"))
        }
        _ => Ok(()),
    }
}

/// A literal, a constant, or arithmetic on them: a cost that no request can choose.
pub(crate) fn is_constant(expr: &Expr) -> bool {
    is_arithmetic_on(expr, &|leaf| match leaf {
        Expr::Lit(_) => true,
        Expr::Cast(cast) => is_constant(&cast.expr),
        Expr::Path(path) => path.path.segments.last().is_some_and(|last| {
            let name = last.ident.to_string();
            name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
        }),
        _ => false,
    })
}

/// Nothing in it says which integer type it is, so it would be an `i32`.
pub(crate) fn is_untyped_integer(expr: &Expr) -> bool {
    is_arithmetic_on(
        expr,
        &|leaf| matches!(leaf, Expr::Lit(literal) if matches!(&literal.lit, Lit::Int(int) if int.suffix().is_empty())),
    )
}

fn is_arithmetic_on(expr: &Expr, is_leaf: &impl Fn(&Expr) -> bool) -> bool {
    match expr {
        Expr::Binary(binary) => {
            is_arithmetic_on(&binary.left, is_leaf) && is_arithmetic_on(&binary.right, is_leaf)
        }
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            is_arithmetic_on(&unary.expr, is_leaf)
        }
        Expr::Paren(paren) => is_arithmetic_on(&paren.expr, is_leaf),
        leaf => is_leaf(leaf),
    }
}

/// It names `Self` or a generic parameter, which an item inside the handler cannot.
pub(crate) fn is_generic(tokens: &TokenStream, generics: &Generics) -> bool {
    let types = generics.type_params().map(|parameter| &parameter.ident);
    let constants = generics.const_params().map(|parameter| &parameter.ident);
    mentions(tokens.clone(), "Self")
        || types.chain(constants).any(|name| mentions(tokens.clone(), &name.to_string()))
}

/// `expr` uses a variable that the argument's pattern binds.
pub(crate) fn borrows(expr: &Expr, pattern: &Pat) -> bool {
    struct Bindings(Vec<Ident>);

    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0.push(binding.ident.unraw());
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    let mut bindings = Bindings(Vec::new());
    bindings.visit_pat_mut(&mut pattern.clone());
    bindings.0.iter().any(|name| mentions(expr.to_token_stream(), &name.to_string()))
}

/// Looks at tokens, since a macro's input has no syntax tree. A field or method of that name is no
/// mention, and a capture in a format string is one.
fn mentions(tokens: TokenStream, name: &str) -> bool {
    let (mut after_dot, mut in_range) = (false, false);
    tokens.into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(ident) => !after_dot && ident.unraw() == name,
            TokenTree::Group(group) => mentions(group.stream(), name),
            TokenTree::Literal(literal) => {
                let text = literal.to_string();
                text.contains(&format!("{{{name}}}")) || text.contains(&format!("{{{name}:"))
            }
            TokenTree::Punct(_) => false,
        };
        let dot = match &token {
            TokenTree::Punct(punct) if punct.as_char() == '.' => Some(punct.spacing()),
            _ => None,
        };
        (after_dot, in_range) =
            (dot == Some(Spacing::Alone) && !in_range, dot == Some(Spacing::Joint));
        found
    })
}
