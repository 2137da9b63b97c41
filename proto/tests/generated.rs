//! Fails when the generated code is out of date. `cargo xtask codegen` renews it.

use expect_test::expect_file;

#[test]
fn generated_code_is_current() {
    let output = tempfile::tempdir().unwrap();
    let generate = |files: &[&str], codec| {
        let descriptors = protox::compile(files, ["kubelet", "runtime", "topo"]).unwrap();
        let generator = tonic_prost_build::configure().emit_rerun_if_changed(false);
        let generator = generator.out_dir(output.path()).codec_path(codec);
        generator.compile_fds(descriptors).unwrap();
    };
    let others = ["device_plugin.proto", "pod_resources.proto", "nri.proto"];
    generate(&others, "tonic_prost::ProstCodec");
    generate(&["telemetry.proto"], "crate::codec::Frugal");

    let fresh = |name| std::fs::read_to_string(output.path().join(name)).unwrap();
    expect_file!["../src/generated/v1beta1.rs"].assert_eq(&fresh("v1beta1.rs"));
    expect_file!["../src/generated/v1.rs"].assert_eq(&fresh("v1.rs"));
    expect_file!["../src/generated/nri.rs"].assert_eq(&fresh("nri.rs"));
    expect_file!["../src/generated/topo.v1.rs"].assert_eq(&fresh("topo.v1.rs"));
}
