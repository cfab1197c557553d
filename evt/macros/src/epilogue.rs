//! `#[epilogue]`.

use crate::operand::Operand;
use crate::remedies;
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, GenericParam, Ident, ItemFn, Meta, Result};
use syn::{TypeParam, TypeParamBound};

/// What the generated items share.
struct Epilogue<'a> {
    name: &'a Ident,
    function: &'a ItemFn,
    /// Those that were written on the function, and belong on the struct.
    attributes: Vec<Attribute>,
    /// Every parameter of the function.
    parameters: &'a [Operand],
    /// Those that take an argument.
    operands: Vec<&'a Operand>,
    /// The function's generic parameters as declared, and as arguments.
    generics: TokenStream,
    arguments: TokenStream,
}

pub fn expand(name: &Ident, mut function: ItemFn) -> Result<TokenStream> {
    let parameters: Vec<_> =
        function.sig.inputs.iter_mut().map(Operand::take_from).collect::<Result<_>>()?;
    for Operand { name, .. } in &parameters {
        if !mentions(function.block.to_token_stream(), name) {
            let message = format!("the operand `{name}` is never used, so it would be ignored");
            return Err(Error::new_spanned(name, message));
        }
    }
    let is_for_struct = |attribute: &mut Attribute| match &attribute.meta {
        Meta::Path(path) => path.is_ident("non_exhaustive"),
        Meta::List(list) => list.path.is_ident("doc"),
        Meta::NameValue(_) => false,
    };
    let attributes = function.attrs.extract_if(.., is_for_struct).collect();
    let declared = &function.sig.generics.params;
    let arguments = declared.iter().map(|generic| match generic {
        GenericParam::Type(ty) if ty.ident != "S" => Ok(&ty.ident),
        GenericParam::Const(constant) => Ok(&constant.ident),
        _ => Err(Error::new_spanned(generic, "lifetimes and the name `S` are kept for the views")),
    });
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let epilogue = Epilogue {
        name,
        function: &function,
        attributes,
        parameters: &parameters,
        operands: parameters.iter().filter(|operand| !operand.is_accumulator()).collect(),
        generics: quote!(#declared),
        arguments: quote!(#(#arguments),*),
    };
    if !epilogue.operands.iter().any(|operand| operand.field().borrows) {
        let message = "this tree stores nothing: it needs an `Out` or a reduction's output";
        return Err(Error::new_spanned(&function.sig, message));
    }
    let (structure, signature) = (epilogue.structure(), epilogue.signature()?);
    remedies::add(&mut function.block);
    Ok(quote! {
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        #[deny(unused_variables, unused_must_use)]
        #function

        #structure
        #signature
    })
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// A generic parameter as an argument that the compiler cannot infer from a family's lines.
fn stated(generic: &GenericParam) -> TokenStream {
    match generic {
        GenericParam::Type(TypeParam { ident, bounds, .. }) => {
            let is_element = bounds.iter().any(|bound| {
                matches!(bound, TypeParamBound::Trait(bound)
                    if bound.path.segments.last().is_some_and(|last| last.ident == "Element"))
            });
            let guard = if is_element { quote!(StatedElement) } else { quote!(Stated) };
            quote!(<#ident as ::evt::__private::#guard>::Same)
        }
        GenericParam::Const(constant) => constant.ident.to_token_stream(),
        GenericParam::Lifetime(lifetime) => lifetime.lifetime.to_token_stream(),
    }
}

fn doc_lines(attributes: &[Attribute]) -> Vec<&Expr> {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => Some(&pair.value),
        _ => None,
    });
    lines.collect()
}

impl Epilogue<'_> {
    /// The struct of arguments, its constructor and its setters.
    fn structure(&self) -> TokenStream {
        let Self { name, attributes, generics, arguments, .. } = self;
        let (visibility, conditions) =
            (&self.function.vis, &self.function.sig.generics.where_clause);
        let docs = doc_lines(&self.function.attrs);

        let (mut fields, mut required, mut values, mut setters) = (vec![], vec![], vec![], vec![]);
        for operand in &self.operands {
            let (field, name, docs) = (operand.field(), &operand.name, &operand.docs);
            let ty = &field.ty;
            let (accepted, value) = if field.converts {
                (quote!(impl ::core::convert::Into<#ty>), quote!(#name.into()))
            } else {
                (quote!(#ty), quote!(#name))
            };
            let fallback = format!("The operand `{name}`.");
            let docs = if docs.is_empty() { quote!(#[doc = #fallback]) } else { quote!(#(#docs)*) };
            if operand.is_optional() {
                fields.push(quote!(#docs pub #name: ::core::option::Option<#ty>));
                values.push(quote!(#name: ::core::option::Option::None));
                setters.push(quote! {
                    #docs
                    #[must_use]
                    pub fn #name(mut self, #name: #accepted) -> Self {
                        self.#name = ::core::option::Option::Some(#value);
                        self
                    }
                });
            } else {
                fields.push(quote!(#docs pub #name: #ty));
                required.push(quote!(#name: #accepted));
                values.push(if field.converts { quote!(#name: #value) } else { value });
            }
        }
        let names = self.operands.iter().map(|operand| &operand.name);
        let stated = self.function.sig.generics.params.iter().map(stated);
        quote! {
            #(#[doc = #docs])*
            #[doc = ""]
            #[doc = " The epilogue's arguments, with views in the memory `S`."]
            #(#attributes)*
            #visibility struct #name<'a, S, #generics> #conditions {
                #(#fields,)*
            }

            #[allow(dead_code, clippy::too_many_arguments)]
            impl<'a, S, #generics> #name<'a, S, #arguments> #conditions {
                /// The required arguments, with every optional one left out.
                pub fn new(#(#required),*) -> Self {
                    Self { #(#values,)* }
                }

                #(#setters)*
            }

            impl<'a, S, #generics> ::evt::__private::Arguments<'a, S> for #name<'a, S, #arguments>
            #conditions
            {
                type Signature = #name<'static, ::evt::view::Host, #(#stated),*>;

                fn into_list(self) -> impl ::core::convert::AsRef<[::evt::__private::Argument<'a>]> {
                    [#(::evt::__private::IntoArgument::into_argument(self.#names)),*]
                }
            }
        }
    }

    /// What the back ends read. The struct over host memory stands for the epilogue as a type.
    fn signature(&self) -> Result<TokenStream> {
        let Self { name, generics, arguments, operands, .. } = self;
        let (function, conditions) =
            (&self.function.sig.ident, &self.function.sig.generics.where_clause);
        let private = quote!(::evt::__private);
        let doc = doc_lines(&self.function.attrs);

        let infos = operands.iter().map(|operand| {
            let (name, ty, doc) = (&operand.name, &operand.ty, doc_lines(&operand.docs));
            let rules = operand.rules(operands)?;
            Ok(quote!(#private::OperandInfo {
                name: stringify!(#name),
                doc: concat!(#(#doc, "\n"),*),
                declared: stringify!(#ty),
                ty: <#ty as #private::Operand>::TYPE,
                parameter: <#ty as #private::Operand>::PARAMETER,
                rules: &[#(#rules),*],
            }))
        });
        let infos = infos.collect::<Result<Vec<_>>>()?;
        let handles = self.parameters.iter().map(|Operand { name, ty, .. }| {
            let index = operands.iter().position(|operand| operand.name == *name).unwrap_or(0);
            quote!(<#ty as #private::Operand>::bind(#index, site))
        });
        let handles: Vec<_> = handles.collect();
        let takes_product = self.parameters.iter().any(Operand::is_accumulator);
        let unbound = self.parameters.iter().map(|_| quote!(#private::never_bound()));
        let declared = self.parameters.iter().map(|parameter| &parameter.ty);
        // Nodes that do not fit together are reported here, at the tree that the function returns.
        let returned = self.function.block.stmts.last().map_or(function.span(), Spanned::span);
        let needs = quote_spanned!(returned=> ::evt::__private::Needs::of(
            &|| #function::<#arguments>(#(#unbound),*),
            &[#(<#declared as #private::Operand>::TYPE),*],
        ));
        let generic_names =
            arguments.clone().into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        let (types, indices) = (operands.iter().map(|operand| &operand.ty), 0..operands.len());
        Ok(quote! {
            // SAFETY: every item is derived from the one list of the function's parameters.
            unsafe impl<#generics> #private::Signature for #name<'static, ::evt::view::Host, #arguments>
            #conditions
            {
                const NAME: &'static str = stringify!(#name);
                const DOC: &'static str = concat!(#(#doc, "\n"),*);
                const GENERICS: &'static [&'static str] = &[#(stringify!(#generic_names)),*];
                const OPERANDS: &'static [#private::OperandInfo] = &[#(#infos),*];
                const NEEDS: #private::Needs = #needs;
                const TAKES_PRODUCT: bool = #takes_product;

                #[inline(always)]
                fn evaluate<const FRAGMENT: usize>(site: &mut impl ::evt::node::Site<FRAGMENT>) {
                    ::evt::node::Node::visit(&#function::<#arguments>(#(#handles),*), site);
                }

                fn with_tree<__R>(site: &impl #private::Bindings, __then: impl FnOnce() -> __R) -> __R {
                    let _tree = #function::<#arguments>(#(#handles),*);
                    __then()
                }

                #[inline(always)]
                fn for_each_operand(visitor: &mut impl #private::OperandVisitor) {
                    #(visitor.visit::<#types, #indices>();)*
                }
            }
        })
    }
}
