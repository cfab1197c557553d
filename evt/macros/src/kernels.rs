//! `kernels!`.
//!
//! The macro runs twice. For the GPU it emits the entry points; for the host it embeds the PTX
//! that the builder made from them.

use crate::ptx::{Line, wanted_entry};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, GenericArgument, Ident, PathArguments, Result, Token, Type};
use syn::{TypePath, Visibility, braced, parenthesized, parse_quote, token};

pub struct Families(Vec<Family>);

struct Family {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    name: Ident,
    instances: Vec<Instance>,
}

struct Instance {
    attributes: Vec<Attribute>,
    epilogue: TypePath,
    inputs: (Type, Type),
    block_scaled: bool,
    tiles: Option<Expr>,
}

impl Parse for Families {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut families = vec![];
        while !input.is_empty() {
            let attributes = input.call(Attribute::parse_outer)?;
            let (visibility, name) = (input.parse()?, input.parse()?);
            if !input.peek(token::Brace) {
                input.parse::<Token![:]>()?;
            }
            let instances = lines(input)?;
            families.push(Family { attributes, visibility, name, instances });
        }
        Ok(Self(families))
    }
}

/// One line, or a group in braces, whose attributes go to each line in it.
fn lines(input: ParseStream) -> Result<Vec<Instance>> {
    let attributes = input.call(Attribute::parse_outer)?;
    let mut instances: Vec<Instance> = vec![];
    if input.peek(token::Brace) {
        let group;
        braced!(group in input);
        while !group.is_empty() {
            instances.extend(lines(&group)?);
        }
    } else {
        instances.push(input.parse()?);
    }
    for instance in &mut instances {
        for attribute in &attributes {
            instance.add(attribute)?;
        }
    }
    Ok(instances)
}

impl Parse for Instance {
    fn parse(input: ParseStream) -> Result<Self> {
        let epilogue: TypePath = input.parse()?;
        let (mut inputs, mut block_scaled, mut tiles) = (None, false, None);
        while input.parse::<Option<Token![,]>>()?.is_some() {
            let option: Ident = input.parse()?;
            if option == "block_scaled" {
                block_scaled = true;
            } else if option == "tiles" {
                input.parse::<Token![=]>()?;
                tiles = Some(input.parse()?);
            } else if option == "inputs" {
                input.parse::<Token![=]>()?;
                let pair;
                parenthesized!(pair in input);
                let (a, _, b): (_, Token![,], _) = (pair.parse()?, pair.parse()?, pair.parse()?);
                inputs = Some((a, b));
            } else {
                return Err(Error::new(
                    option.span(),
                    "expected `inputs`, `block_scaled` or `tiles`",
                ));
            }
        }
        if !input.is_empty() {
            input.parse::<Token![;]>()?;
        }
        let missing = || Error::new_spanned(&epilogue, "add the input types: `, inputs = (A, B)`");
        let inputs = inputs.ok_or_else(missing)?;
        Ok(Self { attributes: vec![], inputs, epilogue, block_scaled, tiles })
    }
}

impl Instance {
    /// `#[feature_or_own("family")]` is for evt's own table, where each fusion is a feature too.
    fn add(&mut self, attribute: &Attribute) -> Result<()> {
        let mut attribute = attribute.clone();
        if attribute.path().is_ident("feature_or_own") {
            let family: syn::LitStr = attribute.parse_args()?;
            let own = self.epilogue.path.segments.last().map(|last| last.ident.to_string());
            attribute = parse_quote!(#[cfg(any(feature = #family, feature = #own))]);
        }
        self.attributes.push(attribute);
        Ok(())
    }

    /// The epilogue's type, with the lifetime and memory that the user may leave out.
    fn signature(&self) -> TypePath {
        let mut path = self.epilogue.clone();
        if let Some(last) = path.path.segments.last_mut() {
            let given = match &last.arguments {
                PathArguments::AngleBracketed(list) => list.args.iter().collect(),
                _ => vec![],
            };
            // The compiler's hint for a missing line spells both out, with `Host` not in scope.
            let spelled_out = matches!(given.first(), Some(GenericArgument::Lifetime(_)));
            let own = given.into_iter().skip(if spelled_out { 2 } else { 0 });
            let list = parse_quote!(<'static, ::evt::view::Host, #(#own),*>);
            last.arguments = PathArguments::AngleBracketed(list);
        }
        path
    }

    /// A name made of the words of the declaration, such as `Scale_bf16_in_e4m3_e4m3`.
    fn name(&self, family: &Ident) -> String {
        let (epilogue, (a, b)) = (&self.epilogue, &self.inputs);
        let scaled = self.block_scaled.then(|| quote!(blocks));
        let text = quote!(#family #epilogue in #a #b #scaled).to_string();
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
    }

    /// The statement that shows this line to `_visitor`.
    fn visit(&self) -> TokenStream {
        let Self { inputs: (a, b), block_scaled, .. } = self;
        let (conditions, signature) = (conditions(&self.attributes), self.signature());
        let provides = quote!(::evt::__private::Provides<#signature, #a, #b, #block_scaled>);
        quote!(#(#conditions)* _visitor.visit::<<Self as #provides>::Instance>();)
    }

    fn expand(&self, family: &Ident, visibility: &Visibility, place: usize) -> TokenStream {
        let Self { attributes, inputs: (a, b), block_scaled, .. } = self;
        let private = quote!(::evt::__private);
        let (signature, name) = (self.signature(), self.name(family));
        let tiles = self.tiles.as_ref().map_or(quote!([]), Expr::to_token_stream);
        let ptx = Line { name: &name, place }.items();
        // Naming the constant in a concrete item makes `cargo check` evaluate its assertions.
        // A compiler that makes one kernel for the GPU need not check every line again.
        let checked = wanted_entry().is_none().then(|| quote_spanned!(self.epilogue.span()=>
            const _: ::evt::__private::Description = ::evt::__private::Description::of::<Instance>();
        ));
        quote! {
            #(#attributes)*
            const _: () = {
                #visibility struct Instance;

                impl #private::Instance for Instance {
                    type Epilogue = #signature;
                    type A = #a;
                    type B = #b;
                    const NAME: &'static str = #name;
                    const BLOCK_SCALED: bool = #block_scaled;
                    const TILES: &'static [(usize, usize)] = &#tiles;

                    #[cfg(not(target_arch = "nvptx64"))]
                    fn code() -> &'static #private::Code {
                        &__evt_origin::CODE
                    }
                }

                impl #private::Provides<#signature, #a, #b, #block_scaled> for #family {
                    type Instance = Instance;
                }

                #checked
                #ptx
            };
        }
    }
}

fn conditions(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"))
}

pub fn expand(Families(families): &Families) -> TokenStream {
    let mut expanded = TokenStream::new();
    let mut place = 0;
    for Family { attributes, visibility, name, instances } in families {
        let (conditions, visits) = (conditions(attributes), instances.iter().map(Instance::visit));
        let instances = instances.iter().map(|instance| {
            place += 1;
            instance.expand(name, visibility, place)
        });
        expanded.extend(quote! {
            #(#attributes)*
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            #[derive(Clone, Copy, Debug)]
            #visibility struct #name;

            #(#conditions)*
            const _: () = {
                impl ::evt::__private::Family for #name {
                    fn for_each_instance(_visitor: &mut impl ::evt::__private::InstanceVisitor) {
                        #(#visits)*
                    }
                }
                #(#instances)*
            };
        });
    }
    expanded
}
