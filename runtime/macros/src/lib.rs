//! The procedural macros behind `tilerun-sdk`, which re-exports them.
#![forbid(unsafe_code)]

use proc_macro::TokenStream;
use quote::quote;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::Path,
};
use syn::{Attribute, Data, DeriveInput, Expr, Lit, Type, ext::IdentExt, parse_macro_input};

/// Declares a struct's members as the fields of a vertex. Doc comments become what `tilerun describe` prints.
///
/// A `PhantomData` member is no field: it lets a vertex be generic over a type that no field mentions.
#[proc_macro_derive(Fields)]
pub fn derive_fields(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let Data::Struct(syn::DataStruct { fields: syn::Fields::Named(fields), .. }) = &input.data else {
        return syn::Error::new_spanned(&input.ident, "a vertex is a struct with named fields")
            .to_compile_error()
            .into();
    };
    let sdk = quote!(::tilerun_sdk::__private);
    let mut descriptions = Vec::new();
    let mut bindings = Vec::new();
    for field in &fields.named {
        let ident = &field.ident;
        let ty = &field.ty;
        let doc = doc(&field.attrs);
        if matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == "PhantomData")) {
            bindings.push(quote!(#ident: ::core::marker::PhantomData));
            continue;
        }
        let name = ident.as_ref().map(|ident| ident.unraw().to_string());
        descriptions.push(quote!(#sdk::FieldInfo::new(#name, #doc, <#ty as #sdk::Field>::TYPE)));
        bindings.push(quote!(#ident: unsafe { <#ty as #sdk::Field>::bind(frame)? }));
    }
    let name = &input.ident;
    let doc = doc(&input.attrs);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    quote! {
        unsafe impl #parameters ::tilerun_sdk::Fields for #name #arguments #bounds {
            const DOC: &'static str = #doc;

            fn fields() -> ::std::vec::Vec<#sdk::FieldInfo> {
                ::std::vec![#(#descriptions),*]
            }

            #[inline]
            unsafe fn bind(frame: &mut #sdk::Frame<'_>) -> ::tilerun_sdk::Result<Self> {
                ::core::result::Result::Ok(Self { #(#bindings),* })
            }
        }
    }
    .into()
}

fn doc(attributes: &[Attribute]) -> String {
    let lines =
        attributes.iter().filter(|attribute| attribute.path().is_ident("doc")).filter_map(|attribute| match &attribute
            .meta
            .require_name_value()
            .ok()?
            .value
        {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        });
    lines.collect::<Vec<_>>().join("\n")
}

/// A `u64` that changes with any Rust file under the calling crate's `src`.
#[doc(hidden)]
#[proc_macro]
pub fn source_digest(_: TokenStream) -> TokenStream {
    let mut hasher = DefaultHasher::new();
    let sources = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("src");
    // Sources kept elsewhere give a constant digest, which only loses the warning about a stale library.
    let _ = digest(&sources, &mut hasher);
    let value = hasher.finish();
    quote!(#value).into()
}

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| digest(entry, hasher))?;
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        std::fs::read(path)?.hash(hasher);
    }
    Ok(())
}
