//! Declares the arrays of `shared_array!`.
//!
//! `asm!` could declare one where it stands, but inlining and unrolling copy an `asm!`, and each copy
//! would be another array. So it only names one, as `shared_array(BYTES SYMBOL)`, with a symbol that
//! belongs to its place in the source.

const MARK: &str = "shared_array(";

/// In a symbol, what follows this names the crate into which the declaration was inlined.
const END: &str = "Kmfeedface_";

const DECLARATION: &str = ".shared .align 16 .b8 ";

/// Replaces each mark with what `name` makes of its bytes and its number, counted by first use.
fn rewritten(ptx: &str, mut name: impl FnMut(&str, usize) -> String) -> String {
    let (mut pieces, mut seen) = (ptx.split(MARK), Vec::new());
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (mark, rest) = piece.split_once(')').unwrap_or((piece, ""));
        let mark = mark.split(END).next().unwrap_or(mark);
        let number = seen.iter().position(|&other| other == mark).unwrap_or_else(|| {
            seen.push(mark);
            seen.len() - 1
        });
        text += &name(mark.split(' ').next().unwrap_or_default(), number);
        text += rest;
    }
    text
}

/// With numbers in place of the symbols, which a module would otherwise seem to need.
pub fn numbered(ptx: &str) -> String {
    rewritten(ptx, |bytes, number| format!("{MARK}{bytes} {number})"))
}

/// One kernel's module, with its arrays named and declared.
pub fn declared(module: &str) -> String {
    let mut declarations = Vec::new();
    let module = rewritten(module, |bytes, number| {
        if number == declarations.len() {
            declarations.push(format!("{DECLARATION}shared_array_{number}[{bytes}];\n"));
        }
        format!("shared_array_{number}")
    });
    let header = ".address_size 64\n";
    module.replacen(header, &format!("{header}{}", declarations.concat()), 1)
}

/// The bytes of a module's arrays, as they lie in shared memory.
pub fn total_bytes(module: &str) -> usize {
    let sizes =
        module.lines().filter_map(|line| line.strip_prefix(DECLARATION)?.split(['[', ']']).nth(1));
    sizes
        .filter_map(|bytes| bytes.parse::<usize>().ok())
        .fold(0, |end: usize, bytes| end.next_multiple_of(16) + bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_declaration_are_one_array() {
        let ptx = ".address_size 64\nmov a, shared_array(8 fKmfeedface_Ea);\nmov b, shared_array(8 g);\n\
            mov c, shared_array(8 fKmfeedface_Eb);\n";
        let module = declared(&numbered(ptx));
        assert_eq!(
            module,
            ".address_size 64\n.shared .align 16 .b8 shared_array_0[8];\n\
            .shared .align 16 .b8 shared_array_1[8];\n\
            mov a, shared_array_0;\nmov b, shared_array_1;\nmov c, shared_array_0;\n"
        );
        assert_eq!(total_bytes(&module), 24);
    }
}
