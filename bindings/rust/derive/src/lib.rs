//! `#[derive(Data)]`, which `ferrule-mpi` re-exports and documents.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input, parse_quote};

/// Derives the datatype of a struct from those of its fields.
#[proc_macro_derive(Data)]
pub fn derive_data(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, mut generics, data, .. } = parse_macro_input!(input);
    let Data::Struct(data) = data else {
        let message = "only structs can derive Data: received bytes might be no valid value of an enum or a union";
        return Error::new_spanned(ident, message).into_compile_error().into();
    };
    let (members, types): (Vec<_>, Vec<_>) =
        data.fields.members().zip(data.fields.iter().map(|field| &field.ty)).unzip();
    let build = quote! {
        || ::ferrule_mpi::private::record::<Self>(&[
            #((::core::mem::offset_of!(Self, #members), <#types as ::ferrule_mpi::Data>::datatype())),*
        ])
    };
    // A static in a generic function is shared by all its instances.
    let body = if generics.params.is_empty() {
        quote! {
            static DATATYPE: ::std::sync::OnceLock<::ferrule_mpi::private::Datatype> = ::std::sync::OnceLock::new();
            DATATYPE.get_or_init(#build)
        }
    } else {
        for field in &types {
            generics.make_where_clause().predicates.push(parse_quote!(#field: ::ferrule_mpi::Data));
        }
        generics.make_where_clause().predicates.push(parse_quote!(Self: Copy + Send + Sync + 'static));
        quote!(::ferrule_mpi::private::cached::<Self>(#build))
    };
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        // SAFETY: every field is `Data`, and the datatype lists exactly the fields.
        unsafe impl #parameters ::ferrule_mpi::Data for #ident #arguments #bounds {
            const HAS_BOOL: bool = false #(|| <#types as ::ferrule_mpi::Data>::HAS_BOOL)*;

            fn datatype() -> &'static ::ferrule_mpi::private::Datatype {
                #body
            }
        }
    }
    .into()
}
