use super::*;
use crate::files::tensors::TensorWriter;
use crate::nn::Reading;

const WIDE: Shape = Shape::new(1, 1, 3);

#[test]
fn the_digits_are_balanced_and_their_parts_differ() {
    let [training, test] =
        [Part::Training, Part::Test].map(|part| Dataset::load("digits", part, None).unwrap());
    for (data, each) in [(&training, 400), (&test, 100)] {
        assert_eq!(data.shape(), Shape::new(1, 28, 28));
        let count = |digit| data.labels.iter().flatten().filter(|&&label| label == digit).count();
        assert_eq!(Vec::from_iter((0..10).map(count)), [each; 10]);
    }
    assert_eq!(training.labels.unwrap()[..4], [5, 0, 4, 1]);
    assert_eq!(test.labels.unwrap()[..4], [7, 2, 1, 0]);
}

#[test]
fn idx_files_are_found_under_their_usual_names() {
    let (images, labels) = (idx(&[2, 1, 3], &[1, 2, 3, 4, 5, 6]), idx(&[2], &[1, 0]));
    for name in [
        "train-KIND-idxN-ubyte",
        "train-KIND-idxN-ubyte.gz",
        "train-KIND.idxN-ubyte",
        "TRAIN_KIND_IDXN_UBYTE.GZ",
        "emnist-digits-train-KIND-idxN-ubyte.gz",
        "data/MNIST/raw/train-KIND-idxN-ubyte",
        "raw/train-KIND-idxN-ubyte",
        "train-KIND-idxN-ubyte/train-KIND-idxN-ubyte",
    ] {
        let folder = Folder::new();
        let named = |kind, n| {
            name.replace("KIND", kind)
                .replace("xN", &format!("x{n}"))
                .replace("XN", &format!("X{n}"))
        };
        let packed =
            |bytes: &[u8]| if name.ends_with(['z', 'Z']) { gzip(bytes) } else { bytes.into() };
        folder.put(&named("images", 3), packed(&images));
        folder.put(&named("labels", 1), packed(&labels));
        for path in [String::new(), named("images", 3)] {
            let data = folder.data(&path, Wanted::default()).expect(name);
            assert_eq!(data, pixels(WIDE, &[1, 2, 3, 4, 5, 6], &[1, 0]), "{name}");
        }
        assert_refused(
            data::read(&folder.path(""), Part::Test, Wanted::default()),
            "has no test images",
        );
    }
}

#[test]
fn damaged_idx_files_are_refused() {
    let (images, labels) = (idx(&[2, 1, 3], &[0; 6]), idx(&[2], &[1, 0]));
    let mut wrong_checksum = gzip(&images);
    let at = wrong_checksum.len() - 8;
    wrong_checksum[at] ^= 1;
    let bomb = [gzip(&idx(&[300_000_000, 1, 3], &[])), gzip(&[0; 1 << 20]).repeat(900)].concat();
    for (images, labels, cause) in [
        (&images[..20], &labels[..], "images-idx3-ubyte: is cut off: it has 4 of the 6 values"),
        (&images[..9], &labels, "is cut off inside its header"),
        (&gzip(&images)[..20], &labels, "is cut off"),
        (&wrong_checksum, &labels, "cannot be unpacked"),
        (&idx(&[2, 1, 3], &[0; 7]), &labels, "has more than the 6 values"),
        (&idx(&[1 << 20, 1 << 10, 1 << 10], &[]), &labels, "past the limit"),
        (&idx(&[0, 1, 3], &[]), &labels, "has no samples"),
        (&bomb, &labels, "unpacks to more than 150 times its size"),
        (&images, &idx(&[3], &[0; 3]), "labels-idx1-ubyte: has 3 labels for 2 images"),
        (&images, &idx(&[2], &[0, 3]), "sample 2: the label 3 is out of range"),
        (&labels, &labels, "holds labels"),
    ] {
        let folder = Folder::new();
        folder.put("train-images-idx3-ubyte", images);
        folder.put("train-labels-idx1-ubyte", labels);
        assert_refused(folder.data("", Wanted::by(&classifier(WIDE, &[]))), cause);
    }
}

#[test]
fn tensors_are_used_as_they_are_with_their_channels_last() {
    let folder = Folder::new();
    let mut file = TensorWriter::default();
    file.reals("x", &[1, 2, 1, 2], vec![-1.0_f64, 2.0, 300.0, 0.1]).integers(
        "labels",
        &[1],
        vec![2],
    );
    file.write(&folder.path("batch")).unwrap();
    let read =
        |input| folder.data("batch", Wanted::by(&classifier(input, &[]))).map(|data| data.samples);
    assert_eq!(read(Shape::new(2, 1, 2)).unwrap(), Samples::F64(vec![-1.0, 300.0, 2.0, 0.1]));
    assert_eq!(read(Shape::flat(4)).unwrap(), Samples::F64(vec![-1.0, 2.0, 300.0, 0.1]));
    assert_refused(read(Shape::new(1, 2, 2)), "have the shape 2,1,2, but the model takes 1,2,2");
}

#[test]
fn a_sample_that_is_not_finite_is_pointed_out() {
    let folder = Folder::new();
    let mut file = TensorWriter::default();
    file.reals("x", &[3, 2], vec![0.0, 1.0, 2.0, f32::NAN, 4.0, 5.0]);
    file.integers("labels", &[3], vec![0, 1, 0]).write(&folder.path("batch")).unwrap();
    let notes = data::read(&folder.path("batch"), Part::Training, Wanted::default()).unwrap().notes;
    assert!(notes[0].ends_with("batch: sample 1 holds NaN or infinity"), "{notes:?}");
}

#[test]
fn emnist_stands_upright_unless_the_model_does_not_say_so() {
    let (folder, square) = (Folder::new(), Shape::new(1, 2, 2));
    folder.put("emnist-letters-train-images-idx3-ubyte", idx(&[1, 2, 2], &[1, 3, 2, 4]));
    folder.put("emnist-letters-train-labels-idx1-ubyte", idx(&[1], &[1]));
    folder.put("emnist-letters-train.csv", "1,1,3,2,4\n");
    for name in ["", "emnist-letters-train.csv"] {
        assert_eq!(
            folder.data(name, Wanted::default()).unwrap(),
            pixels(square, &[1, 2, 3, 4], &[1])
        );
        let wanted = Wanted { reading: &Reading::unstated(true), ..Wanted::default() };
        let older = data::read(&folder.path(name), Part::Training, wanted).unwrap();
        assert_eq!(older.data, pixels(square, &[1, 3, 2, 4], &[1]));
        assert!(older.notes[0].ends_with("--emnist upright"));
    }
}

#[test]
fn qmnist_s_labels_are_the_first_column_of_a_table() {
    let folder = Folder::new();
    folder.put("qmnist-train-images-idx3-ubyte.gz", gzip(&idx(&[2, 1, 3], &[7; 6])));
    let table = [0xc02, 2, 3, 2, 4, 70_000, 1, 4, 9].map(u32::to_be_bytes).concat();
    folder.put("qmnist-train-labels-idx2-int.gz", gzip(&table));
    assert_eq!(folder.data("", Wanted::default()).unwrap(), pixels(WIDE, &[7; 6], &[2, 1]));
}

#[test]
fn tensors_are_normalised_only_on_request() {
    let (folder, mut file) = (Folder::new(), TensorWriter::default());
    file.reals("x", &[1, 2, 1, 2], vec![0.0_f32, 1.0, 0.5, 0.75]).integers("labels", &[1], vec![0]);
    file.write(&folder.path("x")).unwrap();
    let mut model = classifier(Shape::new(2, 1, 2), &[]);
    model.set_normalization(&[0.5, 0.25], &[0.25]).unwrap();
    for (normalize, expected, notes) in [
        (None, [0.0, 0.5, 1.0, 0.75], 1),
        (Some(false), [0.0, 0.5, 1.0, 0.75], 0),
        (Some(true), [-2.0, 1.0, 2.0, 2.0], 0),
    ] {
        model.reading.normalize = normalize;
        let loaded = data::read(&folder.path("x"), Part::Test, Wanted::by(&model)).unwrap();
        assert_eq!(
            (loaded.data.samples, loaded.notes.len()),
            (Samples::F32(expected.into()), notes)
        );
    }
}
