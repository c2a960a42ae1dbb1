//! Markdown cannot include a file. So this checks that the guide's code stands in compiled source,
//! white space apart.

const PORTING: &str = include_str!("../../../porting.md");
const PAGES: [&str; 3] =
    [PORTING, include_str!("../../../ladder.md"), include_str!("../../../pitfalls.md")];

const WARPSMITH: &[&str] = &[
    include_str!("../../src/first.rs"),
    include_str!("../../src/pitfalls.rs"),
    include_str!("../../src/vocabulary.rs"),
    include_str!("first.rs"),
    include_str!("vocabulary.rs"),
    include_str!("../../../../kernels/src/ladder/depthwise.rs"),
    include_str!("../../../../kernels/src/ladder/pipeline.rs"),
    include_str!("../../../../kernels/src/ladder/pointwise.rs"),
    include_str!("../../../../kernels/src/ladder/reductions.rs"),
    include_str!("../../../../kernels/src/ladder/tensor_cores.rs"),
    include_str!("../../../../kernels/src/ladder/tiles.rs"),
    include_str!("../../../../kernels/src/ladder/weight_gradient.rs"),
    include_str!("../../../../kernels/src/specimens/numbers.rs"),
    include_str!("../../../../kernels/src/specimens/parameters.rs"),
    include_str!("../../../../tests/toolkit/copies.rs"),
];

const CUDA_STD: &[&str] = &[
    include_str!("../../../../examples/rust-cuda/build.rs"),
    include_str!("../../../../kernels/cuda-std/src/backprop.rs"),
    include_str!("../../../../tests/rust-cuda/kernels/src/back_end.rs"),
    include_str!("../../../../tests/rust-cuda/kernels/src/vocabulary.rs"),
    include_str!("../../../../tests/rust-cuda/src/vocabulary.rs"),
];

const TWINS: &[&str] =
    &[include_str!("../../../ladder/depthwise.cuh"), include_str!("../../../ladder/pointwise.cuh")];

/// Fails unless there are quotations, and each stands in one of the sources.
#[track_caller]
fn assert_quoted<'a>(quotations: impl Iterator<Item = &'a str>, sources: &[&str]) {
    let squeezed = |text: &str| String::from_iter(text.split_whitespace());
    let sources = Vec::from_iter(sources.iter().map(|source| squeezed(source)));
    let (found, missing): (Vec<_>, Vec<_>) = quotations.partition(|quotation| {
        let quotation = squeezed(quotation).replace("\\|", "|");
        sources.iter().any(|source| source.contains(&quotation))
    });
    assert!(missing.is_empty(), "these are in no source:\n{}", missing.join("\n\n"));
    assert!(!found.is_empty());
}

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = PAGES.into_iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    fenced.filter_map(move |block| block.strip_prefix(language))
}

/// The code in one column of the three-column tables, but for what † marks as newer than 0.2.2.
fn column(index: usize) -> impl Iterator<Item = &'static str> {
    let (_, table) = PORTING.split_once("## The table").unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| "));
    let rows = rows.filter(|row| !row.starts_with("CUDA C |"));
    let rows = rows.map(|row| Vec::from_iter(row.split(" | "))).filter(|cells| cells.len() == 3);
    let cells = rows.map(move |cells| cells[index]).filter(|cell| !cell.contains('†'));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))
}

#[test]
fn each_block_of_code_is_from_the_source() {
    assert_quoted(blocks("rust"), &[WARPSMITH, CUDA_STD].concat());
    assert_quoted(blocks("cuda"), TWINS);
}

#[test]
fn the_tables_cuda_std_column_is_compiled() {
    assert_quoted(column(1), CUDA_STD);
}

#[test]
fn the_tables_warpsmith_column_is_compiled() {
    assert_quoted(column(2), WARPSMITH);
}
