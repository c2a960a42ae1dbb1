//! Writes a kernel's PTX entry points and, for the host, its descriptor.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Ident, Type};

use crate::parse::Kernel;

pub fn expand(kernel: &Kernel) -> TokenStream {
    let Kernel { function, parameters, float, hopper_only, .. } = kernel;
    let (name, visibility) = (&function.sig.ident, &function.vis);
    let types = parameters.iter().map(|parameter| &parameter.passed);
    let typed = quote!(::warpsmith_device::Kernel<(#(#types,)*)>);
    let (instances, descriptor) = match float {
        None => (
            instance(kernel, "only", name, quote!()),
            quote! {
                /// What a launch needs to know of this kernel.
                // SAFETY: `ENTRY` was made from the same list of parameters.
                pub const KERNEL: #typed = unsafe { ::warpsmith_device::Kernel::new(&only::ENTRY) };
            },
        ),
        Some(float) => {
            let single = instance(
                kernel,
                "single",
                &format_ident!("{name}_f32"),
                quote!(type #float = f32;),
            );
            let double = instance(
                kernel,
                "double",
                &format_ident!("{name}_f64"),
                quote!(type #float = f64;),
            );
            let descriptor = quote! {
                /// What a launch needs to know of this kernel, for `f32` or `f64`.
                pub fn kernel<#float: ::warpsmith_device::FloatType>() -> #typed {
                    let entry = match <#float as ::warpsmith_device::Element>::DTYPE {
                        ::warpsmith_device::DType::F32 => &single::ENTRY,
                        ::warpsmith_device::DType::F64 => &double::ENTRY,
                    };
                    // SAFETY: the entry was made from the same list of parameters, for this type.
                    unsafe { ::warpsmith_device::Kernel::new(entry) }
                }
            };
            (quote!(#single #double), descriptor)
        }
    };
    let tier = hopper_only
        .then(|| quote!(#[cfg(any(not(target_arch = "nvptx64"), target_feature = "sm_90a"))]));
    let summary = format!("The descriptor of the kernel [`{name}()`].");
    quote! {
        #[inline(always)]
        #function

        #[doc = #summary]
        #tier
        #visibility mod #name {
            use super::*;

            #instances

            #[cfg(not(target_arch = "nvptx64"))]
            #descriptor
        }
    }
}

/// A module with one entry point. `alias` fixes the kernel's type parameter.
fn instance(kernel: &Kernel, module: &str, entry: &Ident, alias: TokenStream) -> TokenStream {
    let Kernel { function, parameters, float, threads, blocks, hopper_only, starts_early } = kernel;
    let (module, name) = (format_ident!("{module}"), &function.sig.ident);
    let float = float.iter();
    let callee = quote!(super::super::#name #(::<#float>)*);
    let types = Vec::from_iter(parameters.iter().map(|parameter| &parameter.passed));
    let names = Vec::from_iter((0..types.len()).map(|index| format_ident!("parameter_{index}")));
    let (mut declared, mut on_gpu, mut on_host) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (parameter, name)) in parameters.iter().zip(&names).enumerate() {
        let symbol = format!("{entry}_param_{index}");
        let passed = &parameter.passed;
        declared.push(match passed {
            Type::Array(_) => {
                quote!(::warpsmith_device::ByValue(#name): ::warpsmith_device::ByValue<#passed>)
            }
            _ => quote!(#name: #passed),
        });
        if parameter.in_place {
            on_gpu.push(quote!(::warpsmith_device::parameter_in_place!(#name, #symbol)));
            on_host.push(quote!(&#name));
        } else {
            on_gpu.push(quote!(#name));
            on_host.push(quote!(#name));
        }
    }
    let directives =
        [(".maxntid", threads), (".minnctapersm", blocks)].map(|(directive, value)| {
            value
                .as_ref()
                .map(|value| quote!(::warpsmith_device::entry_directive!(#directive, #value);))
        });
    let max_threads = threads.as_ref().map_or(quote!(1024), |threads| quote!(#threads));
    let follow = (!starts_early).then(|| quote!(::warpsmith_device::grid_dependency_sync();));
    let start_early = starts_early.then(|| quote!(::warpsmith_device::start_early();));
    let entry_name = entry.to_string();
    quote! {
        mod #module {
            use super::*;

            #alias

            #[cfg(target_arch = "nvptx64")]
            #[deny(improper_ctypes_definitions)]
            #[unsafe(no_mangle)]
            unsafe extern "ptx-kernel" fn #entry(#(#declared),*) {
                #(#directives)*
                #follow
                #callee(#(#on_gpu),*)
            }

            #[cfg(not(target_arch = "nvptx64"))]
            pub static ENTRY: ::warpsmith_device::Entry = ::warpsmith_device::Entry {
                name: #entry_name,
                max_threads: #max_threads,
                hopper_only: #hopper_only,
                emulate: |parameters| {
                    // SAFETY: `Entry::emulate` is given the kernel's parameters as a tuple.
                    let (#(#names,)*) = unsafe { *parameters.cast::<(#(#types,)*)>() };
                    #start_early
                    #callee(#(#on_host),*)
                },
            };
        }
    }
}
