//! `#[derive(FoldState)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Result};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let fields = match &input.data {
        Data::Struct(data) if input.generics.params.is_empty() => &data.fields,
        _ => {
            return Err(Error::new_spanned(
                input,
                "a fold's state is a struct that is not generic",
            ));
        }
    };
    let (name, types) = (&input.ident, fields.iter().map(|field| &field.ty));
    Ok(quote! {
        const _: () = ::core::assert!(
            ::core::mem::size_of::<#name>() == 0 #(+ ::evt::__private::plain_size::<#types>())*,
            "a fold's state may have no padding; use fields of 4 bytes",
        );
        // SAFETY: the assertion shows that the fields are plain data, and that they fill the struct.
        unsafe impl ::evt::__private::Zeroable for #name {}
        // SAFETY: as above. The order of the fields matters to no one, as only they read the bytes.
        unsafe impl ::evt::__private::Pod for #name {}
    })
}
