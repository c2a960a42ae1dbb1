//! Reads a kernel's options and signature.

use proc_macro2::TokenStream;
use syn::parse::{Parse, Parser};
use syn::{
    AngleBracketedGenericArguments, Error, Expr, FnArg, GenericParam, Ident, ItemFn, PathArguments,
    Result, ReturnType, Token, Type, TypeParamBound, parenthesized, parse_quote,
};

pub struct Kernel {
    pub function: ItemFn,
    pub parameters: Vec<Parameter>,
    pub instances: Instances,
    /// The most threads in a block.
    pub threads: Option<Expr>,
    /// The fewest blocks that must fit on one multiprocessor.
    pub blocks: Option<Expr>,
    pub needs_ampere: bool,
    pub hopper_only: bool,
    /// Whether the kernel itself says when to wait for the launch before it.
    pub starts_early: bool,
}

/// The generic arguments that a kernel is built for.
pub enum Instances {
    /// It is not generic.
    One,
    /// `f32` and `f64`, for this type parameter.
    Floats(Ident),
    /// For a type parameter with the bound `Element`: all four such types, or those listed.
    Elements(Ident, Vec<AngleBracketedGenericArguments>),
    Listed(Vec<AngleBracketedGenericArguments>),
}

/// How the kernel gets what the host passed.
pub enum Passing {
    Value,
    /// As a reference to where it lies, as to a `__grid_constant__`.
    Reference,
    ConstantArray,
}

pub struct Parameter {
    /// The type of the value that the host passes.
    pub passed: Type,
    pub passing: Passing,
}

impl Kernel {
    pub fn new(options: TokenStream, function: TokenStream) -> Result<Self> {
        let function: ItemFn = syn::parse2(function)?;
        let signature = &function.sig;
        if let ReturnType::Type(_, returned) = &signature.output {
            return Err(Error::new_spanned(
                returned,
                "a kernel returns nothing; write to an `Output`",
            ));
        }
        let parameters = signature.inputs.iter().map(Parameter::new).collect::<Result<_>>()?;
        let (mut threads, mut blocks, mut hopper_only, mut starts_early) =
            (None, None, false, false);
        let (mut needs_ampere, mut listed) = (false, Vec::new());
        let read_option = syn::meta::parser(|option| {
            match option.path.require_ident()?.to_string().as_str() {
                "threads" => threads = Some(option.value()?.parse()?),
                "blocks" => blocks = Some(option.value()?.parse()?),
                "instances" => {
                    let list;
                    parenthesized!(list in option.input);
                    listed.extend(
                        list.parse_terminated(AngleBracketedGenericArguments::parse, Token![,])?,
                    );
                }
                "ampere" => needs_ampere = true,
                "hopper" => hopper_only = true,
                "starts_early" => starts_early = true,
                _ => {
                    return Err(option.error(
                        "expected `threads = N`, `blocks = N`, `instances(<…>)`, `ampere`, `hopper` or `starts_early`",
                    ));
                }
            }
            Ok(())
        });
        read_option.parse2(options)?;
        if let (None, Some(blocks)) = (&threads, &blocks) {
            return Err(Error::new_spanned(blocks, "`blocks` needs `threads` too"));
        }
        let generics = Vec::from_iter(&signature.generics.params);
        if let Some(odd) = listed.iter().find(|instance| instance.args.len() != generics.len()) {
            let message = format!("the kernel has {} generic parameters", generics.len());
            return Err(Error::new_spanned(odd, message));
        }
        let instances = match generics[..] {
            [] => Instances::One,
            [GenericParam::Type(element)] if element.bounds.iter().any(is_element) => {
                Instances::Elements(element.ident.clone(), listed)
            }
            _ if !listed.is_empty() => Instances::Listed(listed),
            [GenericParam::Type(float)] => Instances::Floats(float.ident.clone()),
            _ => {
                let message = "list the generic arguments to build, as in `#[kernel(instances(<f32, 64>, <u32, 128>))]`";
                return Err(Error::new_spanned(&signature.generics, message));
            }
        };
        Ok(Self {
            function,
            parameters,
            instances,
            threads,
            blocks,
            needs_ampere,
            hopper_only,
            starts_early,
        })
    }
}

fn is_element(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments[0].ident == "Element")
}

impl Parameter {
    fn new(argument: &FnArg) -> Result<Self> {
        let FnArg::Typed(argument) = argument else {
            return Err(Error::new_spanned(argument, "a kernel has no `self`"));
        };
        match &*argument.ty {
            Type::Reference(to)
                if to.mutability.is_some() || matches!(*to.elem, Type::Slice(_)) =>
            {
                Err(Error::new_spanned(to, "pass memory as `Input<T>` or `Output<T>`"))
            }
            Type::Reference(to) => {
                Ok(Self { passed: (*to.elem).clone(), passing: Passing::Reference })
            }
            declared => Ok(match constant_array(declared) {
                Some(passed) => Self { passed, passing: Passing::ConstantArray },
                None => Self { passed: declared.clone(), passing: Passing::Value },
            }),
        }
    }
}

/// `[T; N]` for `ConstantArray<T, N>`.
fn constant_array(declared: &Type) -> Option<Type> {
    let Type::Path(path) = declared else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "ConstantArray")?;
    let PathArguments::AngleBracketed(generic) = &last.arguments else { return None };
    let [element, len] = Vec::from_iter(&generic.args)[..] else { return None };
    Some(parse_quote!([#element; #len]))
}
