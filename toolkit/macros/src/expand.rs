//! Writes a kernel's PTX entry points and, for the host, its descriptor.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{GenericParam, Ident, Type};

use crate::parse::{Instances, Kernel, Passing};

pub fn expand(kernel: &Kernel) -> TokenStream {
    let Kernel { function, parameters, needs_ampere, hopper_only, .. } = kernel;
    let (name, visibility) = (&function.sig.ident, &function.vis);
    let types = parameters.iter().map(|parameter| &parameter.passed);
    let typed = quote!(::warpsmith_device::Kernel<(#(#types,)*)>);
    let describe = |entry: TokenStream| {
        // SAFETY: the entry is made from the same list of parameters, with the same generic
        // arguments.
        quote!(unsafe { ::warpsmith_device::Kernel::new(#entry) }.needing_ampere(#needs_ampere))
    };
    let (instances, descriptor) = match &kernel.instances {
        Instances::One => {
            let described = describe(quote!(&only::ENTRY));
            let descriptor = quote! {
                /// What a launch needs to know of this kernel.
                pub const KERNEL: #typed = #described;
            };
            (instance(kernel, &format_ident!("only"), &[]), descriptor)
        }
        Instances::Floats(float) => {
            let (instances, entry) = by_element(kernel, float, &[quote!(f32), quote!(f64)]);
            let described = describe(quote!(#entry.expect("there are two such types")));
            let descriptor = quote! {
                /// What a launch needs to know of this kernel, for `f32` or `f64`.
                pub fn kernel<#float: ::warpsmith_device::FloatType>() -> #typed {
                    #described
                }
            };
            (instances, descriptor)
        }
        Instances::Elements(element, listed) if listed.is_empty() => {
            let types = [quote!(f32), quote!(f64), quote!(bf16), quote!(f16)];
            let (instances, entry) = by_element(kernel, element, &types);
            let described = describe(quote!(#entry.expect("there are four such types")));
            let descriptor = quote! {
                /// What a launch needs to know of this kernel, for any type of element.
                pub fn kernel<#element: ::warpsmith_device::Element>() -> #typed {
                    #described
                }
            };
            (quote!(use ::warpsmith_device::{bf16, f16}; #instances), descriptor)
        }
        Instances::Elements(element, listed) => {
            let types = Vec::from_iter(listed.iter().map(|one| one.args.to_token_stream()));
            let (instances, entry) = by_element(kernel, element, &types);
            let described = describe(quote!(#entry?));
            let descriptor = quote! {
                /// What a launch needs to know of this kernel, if it is built for this type.
                pub fn kernel<#element: ::warpsmith_device::Element>() -> Option<#typed> {
                    Some(#described)
                }
            };
            (instances, descriptor)
        }
        Instances::Listed(listed) => {
            let generics = &function.sig.generics;
            let (declared, named, bounds) = generics.split_for_impl();
            let predicates = bounds.map(|bounds| &bounds.predicates);
            let types = generics.type_params().map(|parameter| &parameter.ident);
            let modules =
                Vec::from_iter((0..listed.len()).map(|index| format_ident!("instance_{index}")));
            let instances = listed.iter().zip(&modules).map(|(arguments, module)| {
                instance(
                    kernel,
                    module,
                    &Vec::from_iter(arguments.args.iter().map(ToTokens::to_token_stream)),
                )
            });
            let described =
                describe(quote!(<Instance #named as ::warpsmith_device::Instantiated>::ENTRY));
            let descriptor = quote! {
                /// What a launch needs to know of this kernel, for one of its `instances`.
                pub fn kernel #declared() -> #typed
                where
                    Instance #named: ::warpsmith_device::Instantiated,
                    #predicates
                {
                    #described
                }

                #[cfg(not(target_arch = "nvptx64"))]
                #[doc(hidden)]
                pub struct Instance #declared(::core::marker::PhantomData<(#(#types,)*)>) #bounds;

                #(
                    #[cfg(not(target_arch = "nvptx64"))]
                    impl ::warpsmith_device::Instantiated for Instance #listed {
                        const ENTRY: &'static ::warpsmith_device::Entry = &#modules::ENTRY;
                    }
                )*
            };
            (quote!(#(#instances)*), descriptor)
        }
    };
    let feature = if *hopper_only { Some("sm_90a") } else { needs_ampere.then_some("sm_80") };
    let tier = feature.map(
        |feature| quote!(#[cfg(any(not(target_arch = "nvptx64"), target_feature = #feature))]),
    );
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

/// An instance for each of `types`, and an expression that finds the entry of the one that `parameter` is.
fn by_element(
    kernel: &Kernel,
    parameter: &Ident,
    types: &[TokenStream],
) -> (TokenStream, TokenStream) {
    let modules = Vec::from_iter((0..types.len()).map(|index| format_ident!("instance_{index}")));
    let instances = (types.iter().zip(&modules))
        .map(|(element, module)| instance(kernel, module, std::slice::from_ref(element)));
    let element = quote!(::warpsmith_device::Element);
    let entry = quote! {
        (
            #(if <#parameter as #element>::DTYPE == <#types as #element>::DTYPE {
                Some(&#modules::ENTRY)
            } else)* {
                None
            }
        )
    };
    (quote!(#(#instances)*), entry)
}

/// The kernel's name and its generic arguments, as in `sum_f32_64`.
fn entry_name(name: &Ident, arguments: &[TokenStream]) -> Ident {
    let text = quote!(#name #(#arguments)*).to_string().replace("r#", "").replace('-', "minus");
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    format_ident!("{}", Vec::from_iter(words).join("_"))
}

/// A module with one entry point, in which the kernel's generic parameters stand for `arguments`.
fn instance(kernel: &Kernel, module: &Ident, arguments: &[TokenStream]) -> TokenStream {
    let Kernel { function, parameters, threads, blocks, hopper_only, starts_early, .. } = kernel;
    let (name, generics) = (&function.sig.ident, &function.sig.generics);
    let entry = if arguments.is_empty() { name.clone() } else { entry_name(name, arguments) };
    let aliases =
        generics.params.iter().zip(arguments).map(|(parameter, argument)| match parameter {
            GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(type #ident = #argument;),
            GenericParam::Const(syn::ConstParam { ident, ty, .. }) => {
                quote!(const #ident: #ty = #argument;)
            }
            GenericParam::Lifetime(_) => quote!(),
        });
    let callee = quote!(super::super::#name::<#(#arguments),*>);
    let unsafety = function.sig.unsafety;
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
        let (gpu, host) = match parameter.passing {
            Passing::Value => (quote!(#name), quote!(#name)),
            Passing::Reference => {
                (quote!(::warpsmith_device::parameter_in_place!(#name, #symbol)), quote!(&#name))
            }
            Passing::ConstantArray => (
                quote!(::warpsmith_device::constant_in_place!(#name, #symbol)),
                // SAFETY: the array outlives the call.
                quote!(unsafe { ::warpsmith_device::ConstantArray::at(#name.as_ptr() as usize) }),
            ),
        };
        on_gpu.push(gpu);
        on_host.push(host);
    }
    // The contract of an `unsafe fn` is part of that of its launch.
    let [on_gpu, on_host] =
        [on_gpu, on_host].map(|values| quote!(#unsafety { #callee(#(#values),*) }));
    let directives =
        [(".maxntid", threads), (".minnctapersm", blocks)].map(|(directive, value)| {
            value
                .as_ref()
                .map(|value| quote!(::warpsmith_device::entry_directive!(#directive, #value);))
        });
    let max_threads = threads.as_ref().map_or(quote!(1024), |threads| quote!((#threads) as u32));
    let follow = (!starts_early).then(|| quote!(::warpsmith_device::grid_dependency_sync();));
    let start_early = starts_early.then(|| quote!(::warpsmith_device::start_early();));
    let entry_name = entry.to_string();
    quote! {
        #[allow(dead_code, unused_braces, unused_parens, unused_unsafe)]
        mod #module {
            use super::*;

            #(#aliases)*

            #[cfg(target_arch = "nvptx64")]
            #[deny(improper_ctypes_definitions)]
            #[unsafe(no_mangle)]
            unsafe extern "ptx-kernel" fn #entry(#(#declared),*) {
                #(#directives)*
                #follow
                #on_gpu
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
                    #on_host
                },
            };
        }
    }
}
