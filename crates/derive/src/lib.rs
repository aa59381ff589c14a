//! `#[derive(Data)]`. Use it through the `ferry` crate.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input, parse_quote};

/// Lets a struct travel in messages, if each of its fields can.
#[proc_macro_derive(Data)]
pub fn derive_data(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, mut generics, data, .. } = parse_macro_input!(input);
    let Data::Struct(data) = data else {
        let reason = "only a struct can derive Data: a message may hold any bits, and not all make an enum or a union";
        return Error::new(ident.span(), reason).into_compile_error().into();
    };
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::ferry::Data));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let (members, types) = (data.fields.members(), data.fields.iter().map(|field| &field.ty));
    quote! {
        unsafe impl #parameters ::ferry::Data for #ident #arguments #bounds {
            const SHAPE: ::ferry::Shape = ::ferry::Shape::Struct {
                size: ::core::mem::size_of::<Self>(),
                fields: &[#((::core::mem::offset_of!(Self, #members), <#types as ::ferry::Data>::SHAPE)),*],
            };
        }
    }
    .into()
}
