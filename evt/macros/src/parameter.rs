//! `#[derive(Parameter)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Path, Result};

/// As many as `evt_core` gives a parameter.
const MAX_FIELDS: usize = 14;

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let fields = match &input.data {
        Data::Struct(data) if data.fields.len() <= MAX_FIELDS => &data.fields,
        _ => return Err(Error::new_spanned(input, "a parameter is a struct of up to 14 fields")),
    };
    let mut check: Option<Path> = None;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("parameter")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("check") {
                return Err(option.error("expected `check = function`"));
            }
            check = Some(option.value()?.parse()?);
            Ok(())
        })?;
    }
    let check = check.iter();

    let name = &input.ident;
    let (generics, arguments, conditions) = input.generics.split_for_impl();
    let members: Vec<_> = fields.members().collect();
    let types = fields.iter().map(|field| &field.ty);
    let places: Vec<_> = (0..members.len()).collect();
    let padding = (members.len()..MAX_FIELDS).map(|_| quote!(0));
    Ok(quote! {
        impl #generics ::evt::operand::Parameter for #name #arguments #conditions {
            const NAME: &'static str = stringify!(#name);
            const FIELDS: &'static [(&'static str, ::evt::__private::FieldType)] = &[
                #((stringify!(#members), <#types as ::evt::operand::Parameter>::FIELDS[0].1),)*
            ];

            #[inline(always)]
            fn to_words(self) -> [u32; #MAX_FIELDS] {
                [#(::evt::element::Value::to_word(self.#members),)* #(#padding,)*]
            }

            #[inline(always)]
            fn from_words(_words: [u32; #MAX_FIELDS]) -> Self {
                Self { #(#members: ::evt::element::Value::from_word(_words[#places]),)* }
            }

            #(fn check(&self) -> ::core::result::Result<(), &'static str> {
                #check(self)
            })*
        }
    })
}
