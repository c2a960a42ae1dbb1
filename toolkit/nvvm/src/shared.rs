//! Moves `#[address_space(shared)]` statics to shared memory.
//!
//! rustc knows one address space, so LLVM compiles such a static as a global array. The code for a
//! shared array has the same form, with `.shared` for `.global` in each access. So this follows each
//! static's address through the registers, and changes the accesses that it reaches.

use std::collections::{HashMap, HashSet};

use regex_lite::Captures;

use crate::ptx::regex;

/// What `cuda_std` calls the start of dynamic shared memory.
const DYNAMIC: &str = "_Zcuda_std_dyn_shared";

/// `ir` tells which statics are marked.
pub fn place_statics(assembly: &str, ir: &str) -> String {
    let marked = regex(r#"(?m)^@"?([^" ]+)"? = .*, section "shared""#);
    // PTX allows no dots in a name.
    let marked = marked.captures_iter(ir).map(|found| found[1].replace('.', "_$_"));
    let marked = HashSet::<String>::from_iter(marked.chain([DYNAMIC.into()]));

    let declaration = regex(r"(?m)^(?:\.\w+ )?\.global (\.align \d+ \.\w+) ([\w$]+)(\[\d*\])?.*;$");
    let (mut shared, mut global) = (Vec::new(), Vec::new());
    let assembly = declaration.replace_all(assembly, |found: &Captures| {
        let (element, name, len) =
            (&found[1], &found[2], found.get(3).map_or("", |len| len.as_str()));
        if marked.contains(name) { &mut shared } else { &mut global }.push(name.to_owned());
        match name {
            DYNAMIC => format!(".extern .shared .align 16 .b8 {name}[];"),
            _ if marked.contains(name) => format!(".shared {element} {name}{len};"),
            _ => found[0].to_owned(),
        }
    });
    let functions = assembly.split_inclusive("\n}");
    let assembly = String::from_iter(functions.map(|function| placed(function, &shared, &global)));

    // A static's own name holds a hash, which differs between copies of a project.
    let numbers = HashMap::<_, _>::from_iter(shared.iter().map(String::as_str).zip(0..));
    let renamed = regex(r"_[RZ][\w$]+").replace_all(&assembly, |name: &Captures| {
        numbers.get(&name[0]).map_or(name[0].to_owned(), |number| format!("__shared_{number}_"))
    });
    renamed.into()
}

struct Instruction<'a> {
    line: &'a str,
    opcode: &'a str,
    /// The registers and symbols after the opcode, the destination first.
    operands: Vec<&'a str>,
    /// The one in square brackets.
    address: Option<&'a str>,
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_$%".contains(c)).filter(|name| !name.is_empty())
}

impl<'a> Instruction<'a> {
    fn parse(line: &'a str) -> Self {
        let opcode =
            line.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
        let rest = line.split_once(opcode).map_or("", |(_, rest)| rest);
        let address = rest.split_once('[').and_then(|(_, address)| names(address).next());
        Self { line, opcode, operands: names(rest).collect(), address }
    }

    /// Whether an address among its sources makes its result an address in the same space.
    fn is_arithmetic(&self) -> bool {
        let operation = self.opcode.split('.').next().unwrap_or_default();
        ["mov", "add", "sub", "mad", "selp", "and", "or", "xor", "min", "max"].contains(&operation)
    }
}

/// The `origins`, and every register that may hold an address made from one.
fn reach<'a>(code: &[Instruction<'a>], origins: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    let mut reached = HashSet::from_iter(origins);
    loop {
        let before = reached.len();
        for instruction in code.iter().filter(|instruction| instruction.is_arithmetic()) {
            if let [result, sources @ ..] = &instruction.operands[..]
                && sources.iter().any(|source| reached.contains(source))
            {
                reached.insert(*result);
            }
        }
        if reached.len() == before {
            return reached;
        }
    }
}

fn placed(function: &str, shared: &[String], global: &[String]) -> String {
    let code = Vec::from_iter(function.split_inclusive('\n').map(Instruction::parse));
    let in_shared = reach(&code, shared.iter().map(String::as_str));
    let converted = code.iter().filter(|line| line.opcode.starts_with("cvta.to.global"));
    let converted = converted.map(|instruction| instruction.operands[0]);
    let in_global = reach(&code, converted.chain(global.iter().map(String::as_str)));
    // If one register may point to either memory, the function uses generic addresses for its
    // statics. That is slower, but global addresses are generic ones too.
    let is_generic = !in_shared.is_disjoint(&in_global);

    let rewritten = code.iter().map(|&Instruction { line, opcode, ref operands, address }| {
        let Some(&source) = address.as_ref().or(operands.get(1)).filter(|s| in_shared.contains(*s))
        else {
            return line.to_owned();
        };
        let is_register = source.starts_with('%');
        let replacement = match opcode {
            "mov.b64" | "mov.u64" if is_generic && !is_register => "cvta.shared.u64".into(),
            "cvta.global.u64" if is_generic && is_register => "mov.b64".into(),
            _ => {
                let space = if is_generic && is_register { "" } else { ".shared" };
                opcode.replace(".nc", "").replace(".global", space)
            }
        };
        line.replacen(opcode, &replacement, 1)
    });
    rewritten.collect()
}

#[cfg(test)]
mod tests {
    use super::place_statics;

    const IR: &str = "@_Rtile.0 = internal global [8 x i8] undef, section \"shared\", align 4\n";
    const START: &str = "\
        .global .align 4 .b8 _Rtile_$_0[8] = {1};\n\
        .global .align 4 .b8 table[8];\n\
        cvta.to.global.u64 %rd1, %rd0;\n\
        mov.b64 %rd2, _Rtile_$_0;\n";

    /// What follows [`START`] in the result.
    fn placed(code: &[&str]) -> Vec<String> {
        let ptx = place_statics(&format!("{START}{}", code.join("\n")), IR);
        assert!(
            ptx.starts_with(".shared .align 4 .b8 __shared_0_[8];\n.global .align 4 .b8 table")
        );
        ptx.lines().skip(3).map(String::from).collect()
    }

    #[test]
    fn only_the_accesses_that_a_static_reaches_become_shared() {
        let code = [
            // A loop uses its address before the line that advances it.
            "@%p1 ld.global.v2.b32 {%r1, %r2}, [%rd4+8];",
            "add.s64 %rd3, %rd9, %rd2;",
            "mov.b64 %rd4, %rd3;",
            "st.global.b32 [%rd1], %r1;",
            "atom.global.add.u32 %r3, [_Rtile_$_0+4], 1;",
            "cvta.global.u64 %rd5, %rd4;",
            "ld.global.b64 %rd6, [%rd4];",
            "add.s64 %rd7, %rd1, %rd6;",
            "ld.global.nc.b32 %r4, [%rd7];",
        ];
        let expected = [
            "mov.b64 %rd2, __shared_0_;",
            "@%p1 ld.shared.v2.b32 {%r1, %r2}, [%rd4+8];",
            code[1],
            code[2],
            code[3],
            "atom.shared.add.u32 %r3, [__shared_0_+4], 1;",
            "cvta.shared.u64 %rd5, %rd4;",
            "ld.shared.b64 %rd6, [%rd4];",
            code[7],
            code[8],
        ];
        assert_eq!(placed(&code), expected);
    }

    #[test]
    fn a_pointer_to_either_memory_makes_the_addresses_generic() {
        for other in ["%rd1", "table"] {
            let choice = format!("selp.b64 %rd3, %rd2, {other}, %p1;");
            let code = [
                &choice,
                "st.global.b32 [%rd3], %r1;",
                "cvta.global.u64 %rd4, %rd3;",
                "st.global.b32 [_Rtile_$_0], %r1;",
                "st.global.b32 [%rd1], %r1;",
            ];
            let expected = [
                "cvta.shared.u64 %rd2, __shared_0_;",
                &choice,
                "st.b32 [%rd3], %r1;",
                "mov.b64 %rd4, %rd3;",
                "st.shared.b32 [__shared_0_], %r1;",
                code[4],
            ];
            assert_eq!(placed(&code), expected);
        }
    }
}
