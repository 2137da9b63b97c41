//! Input that cannot be used gives one clear line and exit status 2.

use std::fs;

use tar::{EntryType, Header};
use topo_sim::Description;

use crate::{archive, refusal, rendered, stdout};

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, cause: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let message = refusal(&["show"], file.path());
    assert!(message.contains(cause), "{message}");
    assert!(
        message.contains(&*file.path().to_string_lossy()),
        "{message}"
    );
}

/// An archive of one entry, with no check on its name.
fn entry(kind: EntryType, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_cksum();
    archive(|tar| tar.append(&header, std::io::empty()).unwrap())
}

#[test]
fn empty_and_foreign_input() {
    assert_refused("", "empty");
    assert_refused("\u{feff} \r\n", "empty");
    for foreign in [
        &b"<html><body/></html>"[..],
        b"kind: Pod\n",
        b"\x7fELF\x02\x01\0\xff",
    ] {
        assert_refused(foreign, "not a .tar.gz of sysfs");
    }
    let mut packed_xml = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed_xml, "<topology/>".repeat(100).as_bytes()).unwrap();
    assert_refused(packed_xml.finish().unwrap(), "not a .tar.gz of sysfs");
    assert_refused("<system><other/></system>", "no <cpu>");
    assert_refused(r#"<topology version="4.0"/>"#, "hwloc XML 1 to 3");
    assert_refused(
        "apiVersion: v1\nkind: Pod\nmetadata: {name: NodeTopology}",
        "not a NodeTopology",
    );
    assert_refused(
        entry(EntryType::Regular, "notes.txt", "", 0),
        "no sys/ folder",
    );

    let folder = tempfile::tempdir().unwrap();
    assert!(refusal(&["show"], folder.path()).contains("no sys/ folder"));
    assert!(refusal(&["show"], &folder.path().join("a\nb")).contains("No such file"));
}

#[test]
fn truncated_input() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let root = folder.path().join("machine");
    let packed = archive(|tar| tar.append_dir_all(".", &root).unwrap());
    for length in [2, packed.len() / 2, packed.len() - 1] {
        assert_refused(&packed[..length], "truncated");
    }
    assert_refused(
        "<system>\n<cpu numaid=\"0\">",
        "truncated or malformed at line 2",
    );

    let json = stdout(&["show", "-ojson"], &root);
    assert_refused(&json[..json.len() / 2], "truncated");
    let yaml = stdout(&["show", "-oyaml"], &root);
    for first_lost in ["  nics:\n", "  pairs:\n", "  allocations:"] {
        assert_refused(
            &yaml[..yaml.find(&format!("\n{first_lost}")).unwrap()],
            "truncated",
        );
    }
}

#[test]
fn oversized_input() {
    assert_refused(vec![b' '; 33 << 20], "limit of 32 MiB");
    assert!(refusal(&["show"], "/dev/zero".as_ref()).contains("limit of 32 MiB"));
    assert_refused(
        entry(EntryType::Regular, "sys/huge", "", 1 << 40),
        "limit of 512 MiB",
    );
    let gpus: String = (0..65)
        .map(|bus| format!(r#"<pci busid="{bus:x}:00.0" class="0x030200"/>"#))
        .collect();
    assert_refused(
        format!(r#"<system><cpu numaid="0">{gpus}</cpu></system>"#),
        "limit of 64 GPUs",
    );
}

#[test]
fn a_saved_object_whose_pairs_are_not_its_machines() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let json = stdout(&["show", "-ojson"], &folder.path().join("machine"));
    for other_gpu in ["0000:18:00.0", "0000:ff:00.0"] {
        let gpu = |address| format!(r#""gpu": "{address}""#);
        assert_refused(
            json.replace(&gpu("0000:17:00.0"), &gpu(other_gpu)),
            "do not fit",
        );
    }
}

#[test]
fn deeply_nested_input() {
    assert_refused(format!("<system>{}", "<pci>".repeat(100_000)), "64 levels");
    assert_refused(
        format!("kind: NodeTopology\nstatus: {}", "[".repeat(100_000)),
        "64 levels",
    );
    assert_refused(
        format!("kind: NodeTopology\nstatus:\n{}", "- ".repeat(100_000)),
        "NodeTopology",
    );
    let mut header = Header::new_gnu();
    header.set_size(0);
    let deep = archive(|tar| {
        tar.append_data(&mut header, "sys/".repeat(100), std::io::empty())
            .unwrap()
    });
    assert_refused(deep, "64 levels");
    header.set_entry_type(EntryType::Symlink);
    let winding = archive(|tar| {
        tar.append_link(&mut header, "sys", "a/../".repeat(500))
            .unwrap()
    });
    assert_refused(winding, "64 levels");
}

#[test]
fn an_archive_that_leads_outside_itself() {
    for (kind, name, target) in [
        (EntryType::Regular, "../escaped", ""),
        (EntryType::Regular, "sys/../../escaped", ""),
        (EntryType::Regular, "/escaped", ""),
        (EntryType::Symlink, "sys", "/sys"),
        (EntryType::Symlink, "sys/devices", "../../sys/devices"),
        (EntryType::Link, "sys/file", "../outside"),
    ] {
        assert_refused(entry(kind, name, target, 0), "leads outside the archive");
    }
    assert_refused(entry(EntryType::Symlink, "sys", "sys", 0), "no sys/ folder");
}
