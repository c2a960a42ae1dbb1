//! The attributes of `warpsmith-device` and `warpsmith-cuda-std`. Use them through those crates.

mod cuda_std;
mod expand;
mod parse;

use proc_macro::TokenStream;

#[proc_macro_attribute]
pub fn kernel(options: TokenStream, function: TokenStream) -> TokenStream {
    parse::Kernel::new(options.into(), function.into())
        .map_or_else(syn::Error::into_compile_error, |kernel| expand::expand(&kernel))
        .into()
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn cuda_std_kernel(_hints: TokenStream, function: TokenStream) -> TokenStream {
    cuda_std::kernel(function.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn cuda_std_address_space(space: TokenStream, item: TokenStream) -> TokenStream {
    cuda_std::address_space(space.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
