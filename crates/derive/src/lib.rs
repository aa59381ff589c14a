//! `#[derive(Data)]`, to be used through the `ferry` crate, and an attribute for that crate itself.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, ImplItem, ItemImpl, ReturnType, Type, Visibility, parse_macro_input, parse_quote};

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
    let types = Vec::from_iter(types);
    quote! {
        unsafe impl #parameters ::ferry::Data for #ident #arguments #bounds {
            const SHAPE: ::ferry::Shape = ::ferry::Shape::Struct {
                size: ::core::mem::size_of::<Self>(),
                fields: &[#((::core::mem::offset_of!(Self, #members), <#types as ::ferry::Data>::SHAPE)),*],
            };
            const MAY_BE_ON_GPU: bool = #(<#types as ::ferry::Data>::MAY_BE_ON_GPU ||)* false;
        }
    }
    .into()
}

/// Has each public method of an `impl` block that returns a `Result` show in profiles and in reports of hangs.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn watched(_: TokenStream, input: TokenStream) -> TokenStream {
    let mut block: ItemImpl = parse_macro_input!(input);
    let owner = name_of(&block.self_ty);
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item
            && matches!(method.vis, Visibility::Public(_))
            && matches!(&method.sig.output, ReturnType::Type(_, output) if name_of(output) == "Result")
        {
            let name = format!("{owner}::{}", method.sig.ident);
            method.attrs.push(parse_quote!(#[track_caller]));
            method.block.stmts.insert(0, parse_quote!(let _visit = crate::watch::enter(#name);));
        }
    }
    quote!(#block).into()
}

fn name_of(of: &Type) -> String {
    let Type::Path(of) = of else { return String::new() };
    of.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}
