//! The same rows, saved in many ways.

use axlane_data::{Data, Format};

const FORMS: axlane_data::Forms<'_> = &[&["text", "label"]];

fn read(name: &str, text: &str, columns: &str) -> Result<Vec<(String, String)>, String> {
    let data = Data::new(name, text).with_columns(columns.parse().unwrap_or_default());
    let rows = data.rows(data.format(FORMS, Format::Json), FORMS).map_err(|error| error.to_string())?;
    let pair = |row: axlane_data::Row| {
        let fields = row.fields.map_err(|problem| format!("line {}: {problem}", row.line))?;
        Ok((fields["text"].as_str().unwrap().to_owned(), fields["label"].as_str().unwrap().to_owned()))
    };
    rows.into_iter().map(pair).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let expected =
        [("Good, \"cheap\"; fast", "yes"), ("Café\nclosed", "no")].map(|(a, b)| (a.to_owned(), b.to_owned()));
    let [first, second] = ["\"Good, \"\"cheap\"\"; fast\"", "\"Café\nclosed\""];
    let objects =
        [r#"{"text": "Good, \"cheap\"; fast", "label": "yes"}"#, r#"{"Label": "no",  "TEXT": "Café\nclosed"}"#];
    for (name, text, columns) in [
        ("a.csv", format!("text,label\n{first},yes\n{second},no"), ""),
        ("a.CSV", format!("\u{feff}Text;LABEL\r\n{first};yes\r\n;\r\n\r\n{};no\r\n", second.replace('\n', "\r\n")), ""),
        ("a.csv", format!("sep=;\nReviews, 2024;;\n;;\n id ; label ;text;;\n1;yes;{first};;\n2;no;{second}\n"), ""),
        ("a.csv", format!("text,label\n{first},yes\n\u{feff}text,label\n{second},no\n"), ""),
        ("a.txt", format!("label\ttext\nyes\t{first}\nno\t{second}\n"), ""),
        ("a", format!("text,Review,Stars\nx,{first},yes\nx,{second},no\n"), "review,label=STARS"),
        ("a.jsonl", format!("{}\r\n\n\u{feff}{}", objects[0], objects[1]), ""),
        ("a.json", format!("[\n  {},\n  {}\n]", objects[0], objects[1]), ""),
        ("-", objects.join("\n").replace("\", \"l", "\",\n \"l"), ""),
    ] {
        assert_eq!(read(name, &text, columns).as_deref(), Ok(&expected[..]), "{text}");
    }
}

#[test]
fn plain_quotes_in_a_tsv_stay() {
    let rows = read("a.tsv", "text\tlabel\n\"Hi\" he said\tyes\n\"open\tno\nend\tno\n", "").unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.0)), ["\"Hi\" he said", "\"open", "end"]);
}

#[test]
fn a_single_column_keeps_its_separators() {
    let texts = Data::new("a.csv", "Text\none, two\n\"three, \"\"four\"\"\"\n\nfive; text\n").texts().unwrap();
    assert_eq!(texts, ["one, two", "three, \"four\"", "five; text"]);
    assert_eq!(Data::new("a.txt", "text, and more\n\nb\n").texts().unwrap(), ["text, and more", "", "b"]);
}

#[test]
fn what_is_ambiguous_names_its_line_and_cause() {
    for (name, text, columns, cause) in [
        ("a.csv", "review,stars\na,b\n", "", "no header with \"text\" and \"label\". It starts with \"review,stars\""),
        ("a.csv", "text,label\n\na, b,c\n", "", "line 3: it has more cells than the header's 2"),
        ("a.csv", "text,label\n\"open,a\nb,c\n", "", "line 2: a cell starts with a quote"),
        ("a.csv", "text,label\n\"Hi\" he said,a\n", "", "line 2: a cell starts with a quote"),
        ("a.csv", "label, text\na, \"b\"\n", "", "line 2: a space comes before"),
        ("a.csv", "text,label,Text\na,b,c\n", "", "two different values for \"text\""),
        ("a.csv", "1,a,b\nid,text,label\n", "", "line 1: this row lies above the header in line 2"),
        ("a.csv", "text,label\na,b\n", "system=rules", "the header has no column \"rules\""),
        ("a.json", "[\n{\"text\": \"a\"},\n]", "", "line 3: not valid JSON"),
        ("a.jsonl", "{\"text\": \"a\", \"label\": \"b\"}\n{\"text\"\n", "", "line 2: not valid JSON"),
        ("a.jsonl", "{\"text\": \"a\"}", "review", "no key \"review\""),
    ] {
        let error = read(name, text, columns).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
