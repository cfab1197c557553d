//! One parameter of an epilogue function, and the field that stands for it.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::ParseStream;
use syn::{Attribute, Error, Expr, FnArg, GenericArgument, Ident, LitStr, Pat, PathArguments};
use syn::{Result, Token, Type};

pub struct Operand {
    pub name: Ident,
    pub ty: Type,
    pub docs: Vec<Attribute>,
    rules: Vec<Attribute>,
}

/// The type that a caller passes for an operand, less any `Option`.
pub struct Field {
    pub ty: TokenStream,
    /// Whether callers may pass anything that converts into it. Where nothing but the type itself
    /// would, asking for the type lets the compiler infer the epilogue's type parameters.
    pub converts: bool,
    pub borrows: bool,
}

const RULES: [(&str, &str); 5] = [
    ("needs", "Needs"),
    ("needs_unless_zero", "NeedsUnlessZero"),
    ("unread_if_zero", "UnreadIfZero"),
    ("columns", "Columns"),
    ("only_if", "OnlyIf"),
];

fn rule_variant(attribute: &Attribute) -> Option<&'static str> {
    RULES.iter().find(|(name, _)| attribute.path().is_ident(name)).map(|rule| rule.1)
}

/// A path type's last name and its first type argument.
fn split(ty: &Type) -> (String, Option<&Type>) {
    let segment = match ty {
        Type::Path(path) => path.path.segments.last(),
        Type::Group(group) => return split(&group.elem),
        _ => None,
    };
    let Some(segment) = segment else { return (String::new(), None) };
    let first = match &segment.arguments {
        PathArguments::AngleBracketed(list) => list.args.first(),
        _ => None,
    };
    let first = if let Some(GenericArgument::Type(ty)) = first { Some(ty) } else { None };
    (segment.ident.to_string(), first)
}

impl Operand {
    /// Takes the doc comments and rules off `input`, where the compiler would refuse them.
    pub fn take_from(input: &mut FnArg) -> Result<Self> {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "an epilogue is a free function"));
        };
        let Pat::Ident(pattern) = &*input.pat else {
            return Err(Error::new_spanned(&input.pat, "each operand needs a name"));
        };
        let docs =
            input.attrs.extract_if(.., |attribute| attribute.path().is_ident("doc")).collect();
        let rules =
            input.attrs.extract_if(.., |attribute| rule_variant(attribute).is_some()).collect();
        Ok(Self { name: pattern.ident.clone(), ty: (*input.ty).clone(), docs, rules })
    }

    pub fn is_accumulator(&self) -> bool {
        split(&self.ty).0 == "AccFetch"
    }

    pub fn is_optional(&self) -> bool {
        split(&self.ty).0 == "Option"
    }

    pub fn field(&self) -> Field {
        let ty = if self.is_optional() { split(&self.ty).1.unwrap_or(&self.ty) } else { &self.ty };
        let (name, first) = split(ty);
        let any_float = quote!(::evt::element::AnyFloat);
        let first_or = |default: &TokenStream| first.map_or(default.clone(), |ty| quote!(#ty));
        let view = |view: TokenStream, element: TokenStream, converts| Field {
            ty: quote!(::evt::view::#view<'a, #element, S>),
            converts,
            borrows: true,
        };
        let value = |ty| Field { ty, converts: false, borrows: false };
        match name.as_str() {
            "Scalar" | "ScalarBroadcast" => view(quote!(Broadcast), first_or(&quote!(f32)), true),
            "Seed" => view(quote!(Broadcast), quote!(u64), true),
            "PerRow" | "PerCol" | "ColBroadcast" | "RowBroadcast" => {
                view(quote!(Broadcast), first_or(&any_float), true)
            }
            "In" | "AuxLoad" | "Table" => {
                let any = first.is_none_or(|ty| matches!(&*split(ty).0, "AnyFloat" | "AnyInt"));
                view(quote!(MatRef), first_or(&any_float), any)
            }
            "Src" | "SrcFetch" => view(quote!(Source), first_or(&any_float), true),
            "Out" | "InOut" | "PerRowListOut" => view(quote!(MatMut), quote!(#first), false),
            "PerBlockOut" => view(quote!(MatMut), quote!(f32), false),
            "ScalarOut" | "PerRowOut" | "PerColOut" => {
                let output = quote!(<#first as ::evt::fold::Fold>::Output);
                view(quote!(Reduced), quote!(<#output as ::evt::element::Number>::Stored), true)
            }
            "Gate" => value(quote!(::evt::operand::GateOrder)),
            "DiagonalBlocks" => value(quote!(usize)),
            _ => value(quote!(#ty)),
        }
    }

    /// The `Rule`s, with other operands' names resolved to their places in `all`.
    pub fn rules(&self, all: &[&Self]) -> Result<Vec<TokenStream>> {
        let expand = |attribute: &Attribute| {
            let variant = rule_variant(attribute).unwrap_or_default();
            if variant != "Columns" && !self.is_optional() {
                return Err(Error::new_spanned(attribute, "this applies to an `Option` only"));
            }
            let arguments = if variant == "OnlyIf" {
                attribute.parse_args_with(|input: ParseStream| {
                    let (holds, _, text): (Expr, Token![,], LitStr) =
                        (input.parse()?, input.parse()?, input.parse()?);
                    Ok(quote!(#holds, #text))
                })?
            } else {
                let other: Ident = attribute.parse_args()?;
                let index = all.iter().position(|operand| operand.name == other);
                let index = index.ok_or_else(|| Error::new_spanned(&other, "no such operand"))?;
                quote!(#index)
            };
            let variant = quote::format_ident!("{variant}");
            Ok(quote!(::evt::__private::Rule::#variant(#arguments)))
        };
        self.rules.iter().map(expand).collect()
    }
}
