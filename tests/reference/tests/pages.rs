//! The pages that are made from files. Each service's own tests make that of its metrics.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use topo_reference::{check_page, path, table};

fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

/// Each key that has a comment above it, in order, as a dotted path.
fn commented_keys(yaml: &str) -> Vec<(String, String)> {
    let (mut keys, mut parents, mut comment) = (Vec::new(), Vec::new(), Vec::new());
    for line in yaml.lines() {
        let text = line.trim_start();
        if let Some(example) = text.strip_prefix("#  ") {
            comment.push(format!("`{}`", example.trim()));
        } else if let Some(words) = text.strip_prefix("# ") {
            comment.push(words.replace("* ", r"\* "));
        } else if let Some((key, _)) = text.split_once(':').filter(|_| !text.starts_with('-')) {
            parents.truncate((line.len() - text.len()) / 2);
            parents.push(key);
            if !comment.is_empty() {
                keys.push((parents.join("."), comment.join(" ")));
                comment.clear();
            }
        }
    }
    keys
}

#[test]
fn generated_values_are_current_and_each_is_explained() {
    let yaml = read("charts/topo/values.yaml");
    let keys = commented_keys(&yaml);
    let (mut defaults, mut open) = (BTreeMap::new(), Vec::new());
    open.extend(serde_yaml::from_str::<BTreeMap<String, Value>>(&yaml).unwrap());
    while let Some((key, value)) = open.pop() {
        let prefix = format!("{key}.");
        match value {
            Value::Object(fields) if keys.iter().any(|(other, _)| other.starts_with(&prefix)) => {
                open.extend(
                    fields
                        .into_iter()
                        .map(|(name, value)| (prefix.clone() + &name, value)),
                );
            }
            value => {
                assert!(
                    keys.iter().any(|(other, _)| *other == key),
                    "{key} has no comment"
                );
                defaults.insert(key, value.to_string().replace(',', ", "));
            }
        }
    }
    let row = |(key, comment): (String, String)| {
        let default = defaults.get(&key).map(|value| format!("`{value}`"));
        [format!("`{key}`"), default.unwrap_or_default(), comment]
    };
    let rows = table(["Value", "Default", "Meaning"], keys.into_iter().map(row));
    check_page("values", "Helm values", &rows);
}

fn add_fields(schema: &Value, prefix: &str, rows: &mut Vec<[String; 3]>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (mut inner, mut name) = (field, format!("{prefix}{name}"));
        while let Some(items) = inner.get("items") {
            (inner, name) = (items, name + "[]");
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        rows.push([
            format!("`{name}`"),
            text(&inner["type"]),
            text(&field["description"]),
        ]);
        add_fields(inner, &format!("{name}."), rows);
    }
}

#[test]
fn generated_resources_are_current() {
    let section = |plural| {
        let file = read(&format!("charts/topo/definitions/{plural}.yaml"));
        let spec = &serde_yaml::from_str::<Value>(&file).unwrap()["spec"];
        let version = &spec["versions"][0];
        let schema = &version["schema"]["openAPIV3Schema"];
        let [kind, short, group, version, about] = [
            &spec["names"]["kind"],
            &spec["names"]["shortNames"][0],
            &spec["group"],
            &version["name"],
            &schema["description"],
        ]
        .map(|value| value.as_str().unwrap());
        let mut rows = Vec::new();
        add_fields(&schema["properties"]["status"], "", &mut rows);
        let fields = table(["Field of `status`", "Type", "Meaning"], rows);
        format!("## {kind}\n\n`{group}/{version}`, or `{short}` to kubectl. {about}\n\n{fields}")
    };
    let sections = ["nodetopologies", "podtopologies", "jobtopologies"].map(section);
    check_page("resources", "Custom resources", &sections.join("\n"));
}

#[test]
fn generated_findings_are_current_and_each_is_in_the_manual() {
    let mut pages = BTreeMap::new();
    for entry in fs::read_dir(path("docs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".md") {
            pages.insert(name.clone(), read(&format!("docs/{name}")));
        }
    }
    let source = read("topology/src/finding.rs");
    let (_, variants) = source.split_once("pub enum Code {").unwrap();
    let (variants, _) = variants.split_once("\n}").unwrap();
    let row = |variant: &str| {
        let (comment, code) = variant.trim().rsplit_once('\n').unwrap();
        let code = format!("`{}`", code.trim());
        let naming = pages.iter().filter(|(_, text)| text.contains(&code));
        let links = Vec::from_iter(naming.map(|(name, text)| {
            let title = text.lines().next().unwrap().trim_start_matches("# ");
            format!("[{title}](../{name})")
        }));
        assert!(!links.is_empty(), "no page explains {code}");
        let words = comment.split_whitespace().filter(|word| *word != "///");
        [code, Vec::from_iter(words).join(" "), links.join(", ")]
    };
    let variants = variants.strip_suffix(',').unwrap();
    let mut rows = Vec::from_iter(variants.split(",\n").map(row));
    rows.sort();
    check_page(
        "findings",
        "Finding codes",
        &table(["Code", "Meaning", "More in"], rows),
    );
}
