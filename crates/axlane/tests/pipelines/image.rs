use axlane::image::{ImageError, ImageOptions, Labels, Picture, Preprocessor, top_k};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{ExtendedColorType as Color, ImageEncoder};

use crate::{assert_says, model_with};

/// EXIF data that says "turn 90 degrees clockwise".
const TURN_RIGHT: &[u8] = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";

fn pattern(width: usize, height: usize) -> Picture {
    let pixel = |x: usize, y: usize| [x * 37 + y * 11, x * y, (x / 3 + y / 2) % 2 * 255].map(|value| value as u8);
    let rgb = (0..height * width).flat_map(|at| pixel(at % width, at / width)).collect();
    Picture::from_rgb(width, height, rgb).unwrap()
}

fn load(file: (&str, &str), input: [Option<usize>; 3], options: &ImageOptions) -> Result<Preprocessor, ImageError> {
    Preprocessor::load(&model_with(&[file]).1, input, options)
}

fn transformers(config: &str) -> Result<Preprocessor, ImageError> {
    load(("preprocessor_config.json", config), [None; 3], &ImageOptions::default())
}

fn labels(name: &str, content: &str) -> Result<Labels, axlane::classes::ClassError> {
    Labels::open(&model_with(&[(name, content)]).0.path().join(name))
}

#[test]
fn every_kind_of_png_becomes_rgb() {
    let deep: Vec<u8> = [0xFFFFu16, 0x8080, 0].iter().flat_map(|value| value.to_ne_bytes()).collect();
    let cases: [(Color, &[u8], [u8; 3]); 6] = [
        (Color::L8, &[7], [7; 3]),
        (Color::L16, &deep[2..4], [128; 3]),
        (Color::La8, &[7, 0], [255; 3]),
        (Color::Rgba8, &[1, 2, 3, 255], [1, 2, 3]),
        (Color::Rgba8, &[0, 255, 0, 128], [127, 255, 127]),
        (Color::Rgb16, &deep, [255, 128, 0]),
    ];
    for (color, pixel, expected) in cases {
        let mut png = Vec::new();
        PngEncoder::new(&mut png).write_image(pixel, 1, 1, color).unwrap();
        assert_eq!(Picture::decode(&png).unwrap().rgb(), expected, "{color:?}");
        assert_says(Picture::decode(&png[..40]).unwrap_err(), &["damaged"]);
    }
    assert_says(Picture::decode(b"GIF89a").unwrap_err(), &["PNG or JPEG", "gif"]);
}

#[test]
fn a_jpeg_is_turned_upright_and_must_be_whole() {
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    encoder.set_exif_metadata(TURN_RIGHT.to_vec()).unwrap();
    encoder.write_image(&[[0; 8], [255; 8]].concat().repeat(8), 16, 8, Color::L8).unwrap();
    let picture = Picture::decode(&jpeg).unwrap();
    assert_eq!((picture.width(), picture.height()), (8, 16));
    let (top, bottom) = picture.rgb().split_at(8 * 8 * 3);
    assert!(top.iter().all(|&value| value < 4) && bottom.iter().all(|&value| value > 251));
    assert!((0..jpeg.len()).all(|length| Picture::decode(&jpeg[..length]).is_err()));

    let frame = jpeg.windows(2).position(|pair| pair == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].fill(0xF0);
    assert_says(Picture::decode(&jpeg).unwrap_err(), &["limit"]);
}

#[test]
fn resizing_gives_pillows_bytes() {
    // From `Image.resize((2, 2), code)` in Pillow 13.
    let by_code: [[u8; 12]; 4] = [
        [85, 2, 0, 233, 6, 0, 129, 10, 0, 21, 30, 0],
        [98, 3, 124, 140, 8, 124, 132, 9, 127, 129, 29, 127],
        [98, 3, 123, 134, 9, 123, 127, 10, 124, 123, 26, 124],
        [95, 3, 123, 137, 8, 123, 129, 9, 125, 125, 28, 125],
    ];
    for (code, pixels) in by_code.iter().enumerate() {
        let config = format!(r#"{{"size": 2, "resample": {code}, "do_rescale": false, "do_normalize": false}}"#);
        let planes: Vec<f32> = (0..12).map(|at| pixels[at % 4 * 3 + at / 4].into()).collect();
        assert_eq!(transformers(&config).unwrap().apply(&pattern(9, 7)), planes, "{code}");
    }
}

#[test]
fn each_library_splits_an_odd_margin_its_own_way() {
    let row = Picture::from_rgb(4, 1, (0..12).collect()).unwrap();
    let config = r#"{"do_resize": false, "do_center_crop": true, "crop_size": 1, "rescale_factor": 2,
        "image_mean": [1, 2, 3], "image_std": 0.5}"#;
    assert_eq!(transformers(config).unwrap().apply(&row), [10.0, 12.0, 14.0]);
    let config = r#"{"pretrained_cfg": {"input_size": [3, 1, 1], "crop_pct": 1, "mean": 0, "std": 1}}"#;
    let mut options = ImageOptions::default();
    options.rescale = Some(1.0);
    assert_eq!(load(("config.json", config), [None; 3], &options).unwrap().apply(&row), [6.0, 7.0, 8.0]);
}

#[test]
fn sizes_mean_what_the_processors_class_says() {
    let cases = [
        (r#"{"size": 224}"#, "bilinear resize to 224x224, scale 1/255, mean [0.5, 0.5, 0.5]"),
        (r#"{"size": {"height": 10, "width": 20}}"#, "resize to 10x20, scale"),
        (r#"{"size": 224, "feature_extractor_type": "ConvNextFeatureExtractor"}"#, "side to 256, centre crop to 224x"),
        (r#"{"size": {"shortest_edge": 384}, "crop_pct": 0.9}"#, "resize to 384x384, scale"),
        (r#"{"size": 230, "image_processor_type": "CLIPImageProcessor"}"#, "side to 230, centre crop to 224x224"),
        (r#"{"image_processor_type": "MobileViTImageProcessor"}"#, "BGR"),
    ];
    for (config, description) in cases {
        assert_says(transformers(config).unwrap(), &[description, "preprocessor_config.json"]);
    }
    let refusals = [
        (r#"{"size": {"shortest_edge": 8, "longest_edge": 9}}"#, "longest_edge"),
        (r#"{"do_pad": true}"#, "`do_pad` is not supported"),
        (r#"{"image_processor_type": "PerceiverImageProcessor"}"#, "perceiver processor"),
        (r#"{"size": 0}"#, "`size` is 0"),
        (r#"{"size": 1e30}"#, "from 1 to 8192"),
        (r#"{"size": {"shortest_edge": 8}}"#, "fixes a size"),
        (r#"{"image_std": [1, 0, 1]}"#, "not zero"),
        (r#"{"image_mean": [1, 2]}"#, "one number or three"),
    ];
    for (config, message) in refusals {
        assert_says(transformers(config).unwrap_err(), &[message, "preprocessor_config.json"]);
    }
}

#[test]
fn defaults_fit_the_models_input() {
    let mut options = ImageOptions::default();
    let (unrelated, input) = (("config.json", "{}"), [Some(1), Some(28), Some(28)]);
    let grey = load(unrelated, input, &options).unwrap();
    assert_says(&grey, &["side to 32, centre crop to 28x28, grey", "(default; size from the model's input)"]);
    for picture in [pattern(1, 1), pattern(1, 5000), pattern(5000, 1)] {
        assert_eq!(grey.apply(&picture).len(), 28 * 28);
    }
    (options.size, options.crop_fraction) = (Some([8, 8]), Some(0.5));
    assert_says(load(unrelated, input, &options).unwrap_err(), &["takes 28x28, not 8x8"]);
    assert_says(load(unrelated, [None; 3], &options).unwrap(), &["side to 16", "crop as requested"]);
}

#[test]
fn labels_come_in_many_forms() {
    let forms = [
        "\u{feff}[cat]\r\n\r\nred fox\r\n\r\n",
        r#"["[cat]", "", "red fox"]"#,
        r#"{"2": "red fox", "0": "[cat]"}"#,
        r#"{"0": ["n1", "[cat]"], "2": ["n2", "red fox"]}"#,
        r#"{"id2label": {"0": "[cat]", "2": "red fox"}}"#,
    ];
    for form in forms {
        let labels = labels("labels", form).unwrap();
        assert_eq!([0, 1, 2].map(|class| labels.name(class)), ["[cat]", "class 1", "red fox"]);
        assert!(labels.check_count(3).is_ok() && labels.check_count(2).is_err());
    }
    assert_eq!(labels("labels", "red\x1bfox").unwrap().name(0), "red\\u{1b}fox");
    for bad in ["", "[\"cat\",", r#"{"cat": 0}"#] {
        assert_says(labels("names.txt", bad).unwrap_err(), &["names.txt"]);
    }
    let from_model = |config| Labels::from_model(&model_with(&[("config.json", config)]).1).unwrap();
    assert_eq!(from_model(forms[4]).unwrap().name(2), "red fox");
    assert!(from_model("{}").is_none());
}

#[test]
fn top_k_takes_softmax_once() {
    let best = |scores: &[f32], k| -> Vec<_> {
        top_k(scores, k).unwrap().iter().map(|best| (best.class, (best.probability * 1000.0).round())).collect()
    };
    assert_eq!(best(&[1000.0, 1001.0, 1000.0, f32::NEG_INFINITY], 2), [(1, 576.0), (0, 212.0)]);
    assert_eq!(best(&[0.25, 0.75], 9), [(1, 750.0), (0, 250.0)]);
    assert_eq!(best(&[], 5), []);
    assert_says(top_k(&[0.0, f32::NAN], 1).unwrap_err(), &["class 1"]);
}
