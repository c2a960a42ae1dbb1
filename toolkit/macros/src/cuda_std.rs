//! `cuda_std`'s attributes as the emulator needs them.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Ident, ItemFn, ItemStatic, Result, StaticMutability, parse_quote};

/// The kernel stays a plain function, so that its panic can be reported.
pub fn kernel(function: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(function)?;
    if function.sig.unsafety.is_none() {
        return Err(Error::new_spanned(function.sig.fn_token, "a kernel is an `unsafe fn`"));
    }
    function.block.stmts.insert(0, parse_quote!(::cuda_std::shared::enter_kernel();));
    Ok(quote!(#function))
}

pub fn address_space(space: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (space, item): (Ident, ItemStatic) = (syn::parse2(space)?, syn::parse2(item)?);
    let name = &item.ident;
    match (&*space.to_string(), &item.mutability) {
        ("shared", StaticMutability::Mut(_)) => Ok(quote! {
            #item
            // SAFETY: a `static mut` is writable, and only kernels can use shared memory.
            ::cuda_std::shared::submit!(unsafe { ::cuda_std::shared::Static::new(&raw const #name) });
        }),
        // Without `mut` it may lie in read-only memory, so it keeps its contents between blocks.
        ("shared" | "global" | "constant", _) => Ok(quote!(#item)),
        _ => Err(Error::new_spanned(space, "expected `shared`, `global` or `constant`")),
    }
}
