//! Makes the compiler give the remedy for the usual mistakes in an epilogue's body.
//!
//! A moved value, a missing operator and a missing method have messages that a library cannot
//! change, and an unmet bound has one that it can. So those places pass through functions of
//! `evt::__private` that do nothing more, but whose bounds fail just where the mistake is.

use proc_macro2::Span;
use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, Ident, Pat, Stmt, UnOp};

/// The methods of `Node`, which take it by value.
const NODE_METHODS: [&str; 9] =
    ["map", "reduce", "apply", "activate", "fma", "add_scaled", "store", "share", "gated"];

pub fn add(body: &mut Block) {
    Remedies::default().visit_block_mut(body);
}

/// What made a value, as far as syntax tells.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// A call or a struct, which may be a user's node.
    Constructor,
    Operator,
    Method,
    Unknown,
}

struct Local {
    name: Ident,
    origin: Origin,
    is_moved: bool,
}

#[derive(Default)]
struct Remedies {
    locals: Vec<Local>,
}

fn operator_name(operator: BinOp) -> Option<&'static str> {
    match operator {
        BinOp::Add(_) => Some("add"),
        BinOp::Sub(_) => Some("sub"),
        BinOp::Mul(_) => Some("mul"),
        BinOp::Div(_) => Some("div"),
        _ => None,
    }
}

fn unwrapped(expr: &Expr) -> &Expr {
    if let Expr::Paren(inner) = expr { unwrapped(&inner.expr) } else { expr }
}

fn call(function: &str, span: Span, arguments: &[&Expr]) -> Expr {
    let (function, arguments) =
        (Ident::new(function, span), arguments.iter().map(|x| unwrapped(x)));
    Expr::Verbatim(quote_spanned!(span=> ::evt::__private::#function(#(#arguments),*)))
}

impl Remedies {
    fn local(&mut self, expr: &Expr) -> Option<&mut Local> {
        let Expr::Path(path) = unwrapped(expr) else { return None };
        self.locals.iter_mut().rfind(|local| path.path.is_ident(&local.name))
    }

    fn origin(&mut self, expr: &Expr) -> Origin {
        match unwrapped(expr) {
            Expr::Call(_) | Expr::Struct(_) => Origin::Constructor,
            Expr::Binary(binary) if operator_name(binary.op).is_some() => Origin::Operator,
            Expr::MethodCall(call) if NODE_METHODS.iter().any(|name| call.method == name) => {
                Origin::Method
            }
            _ => self.local(expr).map_or(Origin::Unknown, |local| local.origin),
        }
    }

    /// Visits an expression whose value is taken.
    fn take(&mut self, expr: &mut Expr) {
        let span = expr.span();
        match self.local(expr) {
            Some(local) if local.origin != Origin::Unknown => {
                if std::mem::replace(&mut local.is_moved, true) {
                    *expr = call("used_again", span, &[expr]);
                }
            }
            _ => self.visit_expr_mut(expr),
        }
    }

    /// Visits code whose names end with it.
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let count = self.locals.len();
        visit(self);
        self.locals.truncate(count);
    }
}

impl VisitMut for Remedies {
    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(syn::Local { pat, init, .. }) => {
                let origin = init.as_ref().map_or(Origin::Unknown, |init| self.origin(&init.expr));
                if let Some(init) = init {
                    self.visit_expr_mut(&mut init.expr);
                }
                self.visit_pat_mut(pat);
                if let (Pat::Ident(pattern), Some(local)) = (pat, self.locals.last_mut())
                    && pattern.mutability.is_none()
                    && pattern.by_ref.is_none()
                {
                    local.origin = origin;
                }
            }
            Stmt::Expr(expr, _) => self.visit_expr_mut(expr),
            Stmt::Item(_) | Stmt::Macro(_) => {}
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        let name = pattern.ident.clone();
        self.locals.push(Local { name, origin: Origin::Unknown, is_moved: false });
    }

    // Constants cannot call these functions.
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let span = expr.span();
        match expr {
            Expr::Binary(binary) if let Some(name) = operator_name(binary.op) => {
                let is_number = matches!(*binary.left, Expr::Lit(_));
                let decides = if is_number { &binary.right } else { &binary.left };
                let may_be_own = self.origin(decides) == Origin::Constructor;
                self.take(&mut binary.left);
                self.take(&mut binary.right);
                if may_be_own {
                    *expr = call(name, span, &[&binary.left, &binary.right]);
                }
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
                let may_be_own = self.origin(&unary.expr) == Origin::Constructor;
                self.take(&mut unary.expr);
                if may_be_own {
                    *expr = call("neg", span, &[&unary.expr]);
                }
            }
            Expr::MethodCall(method) if NODE_METHODS.iter().any(|name| method.method == name) => {
                let is_arithmetic = self.origin(&method.receiver) == Origin::Operator;
                self.take(&mut method.receiver);
                if is_arithmetic {
                    *method.receiver = call("node", method.receiver.span(), &[&method.receiver]);
                }
                for argument in &mut method.args {
                    match argument {
                        Expr::Closure(body) if method.method == "share" => {
                            self.scoped(|this| this.visit_expr_closure_mut(body));
                        }
                        _ => self.take(argument),
                    }
                }
            }
            Expr::Call(syn::ExprCall { args: parts, .. })
            | Expr::Tuple(syn::ExprTuple { elems: parts, .. }) => {
                parts.iter_mut().for_each(|part| self.take(part));
            }
            Expr::Block(block) if block.label.is_none() => self.visit_block_mut(&mut block.block),
            Expr::Paren(_) | Expr::MethodCall(_) | Expr::Struct(_) => {
                visit_mut::visit_expr_mut(self, expr);
            }
            // What is under a condition may not run, and other closures compute with numbers.
            _ => {}
        }
    }
}
