use super::*;
use crate::nn::Reading;

const SQUARE: Shape = Shape::new(1, 2, 2);
const CLEAN: &str = "2,0,10,200,255\n0,7,0,0,3\n";
const VALUES: [u8; 8] = [0, 10, 200, 255, 7, 0, 0, 3];

fn table(contents: impl AsRef<[u8]>, wanted: Wanted) -> Result<Dataset> {
    let folder = Folder::new();
    folder.put("data.csv", contents);
    folder.data("data.csv", wanted)
}

#[test]
fn every_spelling_gives_the_clean_result() {
    let header = "label,p1,p2,p3,p4\n";
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        format!("{header}{CLEAN}"),
        format!("Digits, 2024 edition\n\n{header}\n{CLEAN}\n,,,,\n"),
        format!("Digits,,,,\n{CLEAN}"),
        format!("# {header}{CLEAN}# the end\n"),
        format!("\u{feff}{CLEAN}"),
        format!("{header}2,0,10,200,255\n{header}0,7,0,0,3\n"),
        format!("label,0,1,2,3\n{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', ", "),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "  "),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        "\"2\",\"0\",\"10\",\"200\",\"255\"\r\n\"0\",\"7\",\"0\",\"0\",\"3\"\r\n".into(),
        "2.0,0.0,1e1,2.000e+02,255.00\n0.0,7.0,-0.0,0.0,+3\n".into(),
        "2,0;0,0;10,0;200,0;255,0\n0,0;7,0;0,0;0,0;3,0\n".into(),
        "a,b,c,d, LABEL \n0,10,200,255,2\n7,0,0,3,0\n".into(),
        "1x1,1x2,2x1,2x2,answer\n0,10,200,255,2\n7,0,0,3,0\n".into(),
        ",label,p1,p2,p3,p4\n0,2,0,10,200,255\n1,0,7,0,0,3\n".into(),
        "#,label,p1,p2,p3,p4\n0,2,0,10,200,255\n1,0,7,0,0,3\n".into(),
        "p4,p10,label,note,p1,p2\n200,255,2,,0,10\n0,3,0,faint,7,0\n".into(),
        "label,p1,p2,p3,p4,note\n2,0,10,200,255,\"faint,\nsee page 2\"\n0,7,0,0,3,\"6 wide\n"
            .into(),
        format!("\"Digits\nfrom 2020 to 2024\"\n# 6\" wide\n{CLEAN}# the \"end, \"at last\n"),
        "emotion,pixels,Usage\n2,0 10 200 255,Training\n0,7 0 0 3,PublicTest\n".into(),
        "Faces\r\npixels;emotion\r\n\"0 10 200 255\";2\r\n\"7 0 0 3\";0".into(),
        "label,pixels,note\n2,0 10 200 255,from 5 to 7\n0,7 0 0 3,\n".into(),
        "2,0 10 200 255\n0,7 0 0 3\n".into(),
        ",label,image\n0,2,\"[0, 10, 200, 255]\"\n1,0,\"[7, 0, 0, 3]\"\n".into(),
        "2,0 0,0 10,0 200,0 255,0\n0,0 7,0 0,0 0,0 3,0\n".into(),
        ",,2,0,10,200,255\n,,0,7,0,0,3\n".into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(CLEAN.as_bytes())]) {
        let (text, found) = (String::from_utf8_lossy(&bytes), table(&bytes, Wanted::default()));
        assert_eq!(found.expect(&text), pixels(SQUARE, &VALUES, &[2, 0]), "{text:?}");
    }
}

#[test]
fn pandas_column_numbers_are_a_header_unless_they_could_be_pixels() {
    let numbered = |pixels: usize| {
        let header: Vec<_> = (0..=pixels).map(|column| column.to_string()).collect();
        table(format!("{}\n1{}\n", header.join(","), ",9".repeat(pixels)), Wanted::default())
    };
    assert_eq!(numbered(784).unwrap(), pixels(Shape::new(1, 28, 28), &[9; 784], &[1]));
    assert_refused(numbered(64), "line 1 counts up, so it may be a header or a sample");
}

#[test]
fn colour_rows_go_channel_after_channel() {
    let data = table("0,1,2,3,4,11,12,13,14,21,22,23,24\n", Wanted::default()).unwrap();
    let interleaved = [1, 11, 21, 2, 12, 22, 3, 13, 23, 4, 14, 24];
    assert_eq!(data, pixels(Shape::new(3, 2, 2), &interleaved, &[0]));
}

#[test]
fn inputs_may_have_labels_or_none() {
    let wanted = Wanted { shape: Some(SQUARE), needs_labels: false, ..Wanted::default() };
    for text in [
        CLEAN,
        "0,10,200,255\n7,0,0,3\n",
        "pixels\n\"0 10 200 255\"\n\"7 0 0 3\"\n",
        "id,p1,p2,p3,p4\n8,0,10,200,255\n9,7,0,0,3\n",
    ] {
        let labels = (text == CLEAN).then(|| vec![2, 0]);
        let expected = Dataset::new(SQUARE, Samples::Pixels(VALUES.into()), labels);
        assert_eq!(table(text, wanted).unwrap(), expected.unwrap(), "{text:?}");
    }
}

#[test]
fn labels_are_matched_to_a_model_by_name() {
    let text = "dog,0,10,200,255\nCat,7,0,0,3\n";
    let own = table(text, Wanted::default()).unwrap();
    assert_eq!((own.labels.unwrap(), own.classes), (vec![1, 0], vec!["Cat".into(), "dog".into()]));
    let labels = |text, names: &[&str]| {
        table(text, Wanted::by(&classifier(SQUARE, names))).map(|data| data.labels.unwrap())
    };
    assert_eq!(labels(text, &["dog", "emu", "cat"]).unwrap(), [0, 2]);
    assert_eq!(labels(CLEAN, &["dog", "emu", "cat"]).unwrap(), [2, 0]);
    assert_eq!(labels(CLEAN, &["0", "2", "7"]).unwrap(), [1, 0]);
    assert_refused(labels(text, &["dog", "emu", "ant"]), "line 2: the class `Cat` is none of");
    assert_refused(labels(text, &[]), "give them in order with --classes");
}

#[test]
fn faults_are_named_with_file_and_line() {
    let model = classifier(SQUARE, &[]);
    for (text, cause) in [
        (
            "title\r\n\r\n1,0,0,0,0\r\n\r\n3,0,0,0,0\r\n",
            "data.csv: line 5: the label 3 is out of range",
        ),
        ("1,0,0,0,0\n-1,0,0,0,0", "line 2: the label -1 is out of range"),
        ("1.5,0,0,0,0\n", "line 1: the label 1.5 is not a whole number"),
        ("1,0,0,0,0\nl,0,0,0,0\n", "line 2: the label is `l`, but on line 1 it is `1`"),
        ("1,0,0,0,0\n,0,0,0,0\n", "line 2: the label is empty"),
        ("1,0,0,0,0\n1,0,0\n", "line 2: it has 3 values, but line 1 has 5"),
        ("1,0,0,0,0\n1,0,0,0,0,0\n", "line 2: it has 6 values"),
        ("1,0,256,0,0\n", "line 1: `256` in column 3 is not a pixel"),
        ("1,0,0,0,0\n1,0,nan,0,0\n", "line 2: `nan` in column 3"),
        ("1,NA,NA,NA,NA\n1,0,0,0,0\n", "line 1: `NA` in column 2"),
        ("1,0,x,y,z\n1,0,0,0,0\n", "line 1: `x` in column 3"),
        ("#N/A,0,0,0,0\n1,0,0,0,0\n", "on line 1 it is `#N/A`"),
        ("file,kind,p1,p2,p3,p4\na,1,0,0,0,0\n", "both `file` and `kind`"),
        ("1,0,,0,0\n", "line 1: column 3 is empty"),
        ("1,0,0.5,1,0\n", "seem to go from 0 to 1"),
        ("0,10,200,255\n", "has no label column"),
        ("1,0,0,0,0,0,0\n", "line 1 has 6 pixels, but the model's input"),
        ("label,p1,p2,p3,p4\n", "has no samples"),
        ("label,p1,p2,p3,class\n1,0,0,0,1\n", "both `label` and `class`"),
        (&"0,5,5,5,2\n0,5,5,5,1\n".repeat(3), "if the labels are the last column"),
        ("", "is empty"),
    ] {
        assert_refused(table(text, Wanted::by(&model)), cause);
    }
}

#[test]
fn an_open_quote_does_not_hide_rows() {
    for (text, line) in [
        (format!("{CLEAN}\n# part two,\"raw\n{CLEAN}"), 4),
        (format!("{CLEAN}# from the \"second\n{CLEAN}").replace(',', " "), 3),
        (format!("{CLEAN}# a,\"begin\n{CLEAN}# end\"\n{CLEAN}"), 3),
        (format!("{CLEAN}# a,\"raw\n\"1\",7,0,0,3\n{CLEAN}"), 3),
        (format!("\"Digits\n{CLEAN}# end\"\n{CLEAN}"), 1),
        ("label,p1,p2,p3,p4,note\n2,0,10,200,255,\"smudged\n0,7,0,0,3,faint".into(), 2),
    ] {
        let cause = format!("line {line}: a `\"` is left open");
        assert_refused(table(&text, Wanted::default()), &cause);
        assert_refused(table(text.replace('\n', "\r\n"), Wanted::default()), &cause);
        assert_refused(table(text.replace('\n', "\r"), Wanted::default()), "is left open");
    }
}

#[test]
fn an_endless_row_is_refused() {
    assert_refused(
        table(vec![b'0'; 9 << 20], Wanted::default()),
        "has a row that is past the limit",
    );
}

#[test]
fn a_first_column_that_is_not_the_labels_is_refused_unless_named() {
    let read = |header: &str, first: fn(usize) -> usize| {
        let rows = (0..200).map(|row| format!("{},5,5,5,{}\n", first(row), row % 3));
        table(header.to_owned() + &String::from_iter(rows), Wanted::default())
    };
    for header in ["", "V1,V2,V3,V4,V5\n", "a,b,c,d,e\n"] {
        assert_refused(read(header, |_| 0), "the last column");
        assert_refused(read(header, |row| if row == 50 { 3 } else { 0 }), "the last column");
        assert_refused(read(header, |_| 255), "the last column");
        assert_refused(read(header, |row| row * 89 % 256), "the last column");
        assert_refused(read(header, |row| row), "counts the rows");
        assert_refused(read(header, |row| row + 1), "counts the rows");
        assert_eq!(read(header, |row| usize::from(row % 10 == 0)).unwrap().class_count(), 2);
    }
    assert_eq!(read("label,a,b,c,d\n", |_| 0).unwrap().class_count(), 1);
    assert_eq!(read("label,a,b,c,d\n", |row| row).unwrap().class_count(), 200);
    let rare = read("diagnosis,p1,p2,p3,p4\n", |row| usize::from(row == 50));
    assert_eq!(rare.unwrap().class_count(), 2);
    let few_photos = String::from_iter((0..60).map(|row| format!("{},5,5,5,1\n", row * 89 % 256)));
    assert_refused(table(few_photos, Wanted::default()), "the last column");
    let each_digit = String::from_iter((0..10).map(|digit| format!("{digit},5,5,5,5\n")));
    assert_eq!(table(each_digit, Wanted::default()).unwrap().class_count(), 10);
}

#[test]
fn a_hash_may_be_a_label() {
    let read = |text: &str| table(text, Wanted::default()).map(|data| data.labels.unwrap());
    let text = "#,0,10,200,255\n+,7,0,0,3\n#\n# 4 more\n#,1,1,1,1\n";
    assert_eq!(read(text).unwrap(), [0, 1, 0]);
    assert_eq!(read(&format!("label,a,b,c,d\n{text}")).unwrap(), [0, 1, 0]);
    assert_refused(read(&format!("{text}#,1,x,1,1\n")), "line 6: `x` in column 3");
    assert_eq!(read("0,10,200,255,#\n7,0,0,3,+\n").unwrap(), [0, 1]);
    assert_eq!(read("cat,0,10,200,255\n#,2\ndog,7,0,0,3\n").unwrap(), [0, 1]);
    assert_refused(read("#,1,2,3,4\ncat,0,10,200,255\n"), "may be a header or a sample");
    let spaced = text.replace(',', " ");
    assert_eq!(read(&format!("# 3 2 2\n+ 0 0 0 0\n{spaced}")).unwrap(), [1, 0, 1, 0]);
    assert_refused(read(&spaced), "line 1 may be a comment or have the label `#`");
}

#[test]
fn titles_have_a_limit() {
    let read = |titles| table("title\n".repeat(titles) + CLEAN, Wanted::default());
    assert_eq!(read(100).unwrap(), pixels(SQUARE, &VALUES, &[2, 0]));
    assert_refused(read(101), "the limit of 100 rows of titles");
}

fn flags(entries: &[(&'static str, &str)]) -> Reading {
    let mut reading = Reading::new();
    reading
        .set_flags(&Vec::from_iter(entries.iter().map(|&(key, text)| (key, text.into()))))
        .unwrap();
    reading
}

#[test]
fn interleaved_colours_are_read_by_their_header_or_a_flag_and_otherwise_refused() {
    let shape = Shape::new(3, 8, 8);
    let values = Vec::from_iter((0..64).flat_map(|pixel| [200 - pixel, 100, pixel]));
    let row = format!("1{}\n", String::from_iter(values.iter().map(|value| format!(",{value}"))));
    let header = |name: fn(usize, &str) -> String| {
        let names = (0..64).flat_map(|pixel| ["r", "g", "b"].map(|colour| name(pixel, colour)));
        format!("label,{}\n{row}", Vec::from_iter(names).join(","))
    };
    let read = |text: &str, reading: &Reading| table(text, Wanted { reading, ..Wanted::default() });
    let (expected, named) =
        (pixels(shape, &values, &[1]), header(|at, colour| format!("{colour}{at}")));
    assert_eq!(read(&named, &flags(&[])).unwrap(), expected);
    assert_eq!(
        read(&header(|at, colour| format!("px_{at}_{colour}")), &flags(&[])).unwrap(),
        expected
    );
    assert_eq!(read(&row, &flags(&[("pixel_order", "interleaved")])).unwrap(), expected);
    assert_refused(read(&row, &flags(&[])), "--pixel-order interleaved");

    let swapped = named
        .replace("r0,g0,b0,r1,", "r1,g0,b0,r0,")
        .replace("\n1,200,100,0,199,", "\n1,199,100,0,200,");
    assert!(swapped != named && read(&swapped, &flags(&[])).unwrap() == expected);

    let scrambled = read(&row, &flags(&[("pixel_order", "planar")])).unwrap();
    assert_ne!(scrambled, expected);
    let (folder, older) = (Folder::new(), Reading::unstated(true));
    for text in [&row, &named] {
        let wanted = Wanted { reading: &older, ..Wanted::default() };
        let loaded = data::read(&folder.put("a.csv", text), Part::Test, wanted).unwrap();
        assert!(loaded.data == scrambled && loaded.notes[0].contains("--pixel-order interleaved"));
    }
}

#[test]
fn a_flag_names_the_label_column() {
    let last = "0,10,200,255,2\n7,0,0,3,0\n";
    let read = |text: &str, column| {
        table(text, Wanted { reading: &flags(&[("label_column", column)]), ..Wanted::default() })
    };
    for (text, column) in [
        (CLEAN, "first"),
        (last, "last"),
        ("0,10,2,200,255\n7,0,0,0,3\n", "3"),
        ("file,kind,p1,p2,p3,p4\na,2,0,10,200,255\nb,0,7,0,0,3\n", "Kind"),
    ] {
        assert_eq!(read(text, column).unwrap(), pixels(SQUARE, &VALUES, &[2, 0]), "{column}");
    }
    assert_refused(read(last, "6"), "has no column `6`");
    assert_refused(read(last, "none"), "has no label column");

    let model = classifier(SQUARE, &[]);
    let as_inputs = Wanted { needs_labels: false, ..Wanted::by(&model) };
    assert_refused(table(last, as_inputs), "--label-column last");
    let mut recorded = Reading::new();
    recorded.set("label_column", "last").unwrap();
    let wanted = Wanted { reading: &recorded, ..as_inputs };
    assert_eq!(table(last, wanted).unwrap(), pixels(SQUARE, &VALUES, &[2, 0]));
    assert_refused(table(CLEAN, wanted), "--label-column first");
    let named = format!("label,a,b,c,d\n{CLEAN}");
    assert_eq!(table(named, wanted).unwrap(), pixels(SQUARE, &VALUES, &[2, 0]));
}
