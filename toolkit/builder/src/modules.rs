//! Cuts the compiler's output into one module for each kernel, so that the driver compiles only
//! the kernels that a program launches.

use warpsmith_tiers::IF_DEPENDENT;

use crate::shared_arrays;

const ENTRY: &str = ".visible .entry ";

/// The name and the module of each kernel.
pub fn split(ptx: &str) -> Vec<(String, String)> {
    let ptx = shared_arrays::numbered(ptx);
    let mut pieces = ptx.split(ENTRY);
    let mut common = pieces.next().unwrap_or_default().to_owned();
    let mut entries = Vec::new();
    for piece in pieces {
        // Only a function's closing brace stands at the start of a line.
        let (entry, rest) = piece.split_once("\n}").unwrap_or((piece, ""));
        common.push_str(rest);
        entries.push(entry);
    }
    let common = without_comments(&common);
    let items = items(&common);
    let modules = entries.into_iter().map(|entry| {
        let name = entry.split('(').next().unwrap_or_default();
        let declarations = needed_by(entry, &items);
        let module = without_comments(&format!("{declarations}{ENTRY}{}\n}}", finished(entry)));
        (name.to_owned(), shared_arrays::declared(&with_numbered_data(&module)))
    });
    modules.collect()
}

/// Takes out the indents, the spaces that separate nothing, and the kernel's name before each parameter's. They are a
/// seventh of what a program would embed.
pub fn compact((name, module): (String, String)) -> (String, String) {
    let spaces = [("\n\t", "\n"), (" \t", " "), (", ", ","), ("; ", ";"), ("{ ", "{")];
    let module = spaces.iter().fold(module, |module, (from, to)| module.replace(from, to));
    let module = module.replace(&format!("{name}_param_"), "param_");
    (name, module)
}

/// Something outside the kernels: a function or constant data, with its name, or a directive.
struct Item<'a> {
    name: Option<&'a str>,
    text: String,
}

fn items(common: &str) -> Vec<Item<'_>> {
    let (mut items, mut lines) = (Vec::new(), common.split_inclusive('\n'));
    while let Some(mut line) = lines.next() {
        let (mut name, mut text) = (data_name(line), line.to_owned());
        if line.split_whitespace().any(|word| word == ".func") {
            name =
                line.split_whitespace().last().map(|name| name.trim_end_matches(['(', ')', ';']));
            // What lies inside a function is indented, up to its `}` or its prototype's `;`.
            while line.starts_with(char::is_whitespace) || !line.trim_end().ends_with(['}', ';']) {
                let Some(next) = lines.next() else { break };
                line = next;
                text.push_str(line);
            }
        }
        items.push(Item { name, text });
    }
    items
}

/// The directives, and the items that a kernel uses, directly or through other items.
fn needed_by(entry: &str, items: &[Item]) -> String {
    let mut needed = Vec::from_iter(items.iter().map(|item| item.name.is_none()));
    let mut unread = vec![entry];
    while let Some(text) = unread.pop() {
        for (item, needed) in items.iter().zip(&mut needed) {
            if !*needed && item.name.is_some_and(|name| text.contains(name)) {
                *needed = true;
                unread.push(&item.text);
            }
        }
    }
    items.iter().zip(needed).filter(|(_, needed)| *needed).map(|(item, _)| &*item.text).collect()
}

/// The name of the constant data that a line defines, if it does.
fn data_name(line: &str) -> Option<&str> {
    line.strip_prefix(".global ")?.split(['[', '=', ';']).next()?.split_whitespace().last()
}

/// The compiler's names for constant data hold hashes, which change with any other code.
fn with_numbered_data(module: &str) -> String {
    let names = module.lines().filter_map(data_name);
    let names = Vec::from_iter(names.filter(|name| name.contains('$') || name.starts_with('_')));
    let ends_name = |c: char| !c.is_alphanumeric() && c != '_' && c != '$';
    let words = module.split_inclusive(ends_name).map(|piece| {
        let word = piece.trim_end_matches(ends_name);
        match names.iter().position(|&name| name == word) {
            Some(number) => format!("data_${number}{}", &piece[word.len()..]),
            None => piece.into(),
        }
    });
    words.collect()
}

/// Adds what rustc cannot express: launch bounds, and the alignment of parameters that are read in
/// place.
fn finished(entry: &str) -> String {
    let (head, body) = entry.split_once("\n{").unwrap_or((entry, ""));
    let mut head = head.to_owned();
    for line in body.lines().map(str::trim) {
        if let Some(directive) = line.strip_prefix("// directive ") {
            head = format!("{head}\n{directive}");
        } else if let Some((_, map)) =
            line.strip_prefix("cvta.param").and_then(|l| l.split_once(", "))
        {
            head = aligned(&head, map.trim_end_matches(';'), 64);
        } else if let Some((_, array)) =
            line.strip_suffix("; // constant array").and_then(|l| l.split_once(", "))
        {
            head = aligned(&head, array, 16);
        }
    }
    let body = String::from_iter(body.split_inclusive('\n').map(without_sink));
    let body = unnumbered(&unnumbered(&body, "$L__BB", "$L"), "__local_depot", "__local_depot");
    format!("{head}\n{{{body}")
}

/// Labels and stack frames carry the function's number, which would change whenever a kernel is added.
fn unnumbered(body: &str, prefix: &str, new_prefix: &str) -> String {
    let mut pieces = body.split(prefix);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| text + new_prefix + piece.trim_start_matches(char::is_numeric))
}

fn aligned(head: &str, parameter: &str, bytes: u32) -> String {
    let name = format!(" .b8 {parameter}[");
    let Some((start, rest)) = head.split_once(&name) else { return head.into() };
    format!("{}{bytes}{name}{rest}", start.trim_end_matches(char::is_numeric))
}

/// Newer PTX can unpack half of a register into `_`. The older spelling serves every tier, so that
/// modules which differ in nothing else are stored once.
fn without_sink(line: &str) -> String {
    let unpacking = [(64, "\tmov.b64 \t"), (32, "\tmov.b32 \t")]
        .into_iter()
        .find_map(|(bits, start)| Some((bits, line.strip_prefix(start)?)));
    match unpacking {
        Some((bits, operands)) if operands.starts_with("{_, ") || operands.contains(", _}") => {
            let operands = operands.trim_end().replace("{_,", "{tmp,").replace(", _}", ", tmp}");
            format!("\t{{ .reg .b{} tmp; mov.b{bits} {operands} }}\n", bits / 2)
        }
        _ => line.into(),
    }
}

/// Whether two modules differ at most in the order of the terms of integer sums, which the compiler picks
/// differently for different cards.
pub fn are_alike(one: &str, other: &str) -> bool {
    fn sum(line: &str) -> Option<(&str, &str, &str)> {
        let (start, terms) = line.strip_prefix("\tadd.s")?.strip_suffix(';')?.split_once(", ")?;
        let (a, b) = terms.split_once(", ")?;
        Some((start, a.min(b), a.max(b)))
    }
    let lines = |module| str::lines(module).map(|line| sum(line).ok_or(line));
    lines(one).eq(lines(other))
}

fn without_comments(ptx: &str) -> String {
    let code = ptx.lines().map(|line| match line.split_once("//") {
        Some((code, _)) if !line.contains(IF_DEPENDENT) => code.trim_end(),
        _ => line.trim_end(),
    });
    let code = code.filter(|line| !line.is_empty() && !line.trim_start().starts_with("/*"));
    code.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_terms_of_a_sum_may_change_places() {
        let module = "\tadd.s64 \t%rd1, %rd2, %rd3;\n\tsub.s32 \t%r1, %r2, %r3;\n";
        assert!(super::are_alike(module, &module.replace("%rd2, %rd3", "%rd3, %rd2")));
        assert!(!super::are_alike(module, &module.replace("%rd1, %rd2", "%rd2, %rd1")));
        assert!(!super::are_alike(module, &module.replace("%r2, %r3", "%r3, %r2")));
    }

    #[test]
    fn each_kernel_gets_the_header_its_own_data_and_its_directives() {
        let ptx = ".target sm_90a\n.global .align 4 .b8 table[4] = {1};\n\
            .visible .entry first(\n\t.param .align 16 .b8 first_param_0[128]\n)\n{\n\
            \t// directive .maxntid 512\n\tcvta.param.u64 %rd1, first_param_0;\n$L__BB7_1:\n}\n\
            .visible .entry second()\n{\n\tmov.b64 %rd1, table; // why\n}\n";
        let first = ".target sm_90a\n.visible .entry first(\n\
            \t.param .align 64 .b8 first_param_0[128]\n)\n.maxntid 512\n{\n\
            \tcvta.param.u64 %rd1, first_param_0;\n$L_1:\n}\n";
        let second = ".target sm_90a\n.global .align 4 .b8 table[4] = {1};\n\
            .visible .entry second()\n{\n\tmov.b64 %rd1, table;\n}\n";
        assert_eq!(
            super::split(ptx),
            [("first".into(), first.into()), ("second".into(), second.into())]
        );
    }

    #[test]
    fn the_names_of_constant_data_lose_their_hashes() {
        let module =
            ".global .b8 anon_$_f0_$_7[1];\n.global .b8 anon_$_f0_$_71[1];\nld [anon_$_f0_$_71+4];";
        let numbered = ".global .b8 data_$0[1];\n.global .b8 data_$1[1];\nld [data_$1+4];";
        assert_eq!(super::with_numbered_data(module), numbered);
    }

    #[test]
    fn a_function_goes_only_to_the_kernels_that_reach_it() {
        let used = ".func (.param .b32 r) write\n(\n\t.param .b64 p\n)\n;\n\
            .extern .func vprintf\n()\n;\n.global .align 8 .u64 vtable[1] = {write};\n\
            .func (.param .b32 r) write(\n\t.param .b64 p\n)\n{\n\t{\n\tcall vprintf;\n\t}\n}\n";
        let loud = ".visible .entry loud()\n{\n\tmov.b64 %rd1, vtable;\n}\n";
        let quiet = ".visible .entry quiet()\n{\n\tret;\n}\n";
        assert_eq!(
            super::split(&format!("{used}{loud}{quiet}")),
            [("loud".into(), format!("{used}{loud}")), ("quiet".into(), quiet.into())]
        );
    }
}
