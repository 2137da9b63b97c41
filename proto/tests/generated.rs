//! Fails when the generated code is out of date. `cargo xtask codegen` renews it.

use expect_test::expect_file;

#[test]
fn generated_code_is_current() {
    let output = tempfile::tempdir().unwrap();
    let files = [
        "device_plugin.proto",
        "dra.proto",
        "dra_health.proto",
        "plugin_registration.proto",
        "pod_resources.proto",
        "nri.proto",
        "telemetry.proto",
    ];
    let descriptors = protox::compile(files, ["kubelet", "runtime", "topo"]).unwrap();
    let generator = tonic_prost_build::configure().emit_rerun_if_changed(false);
    generator
        .out_dir(output.path())
        .compile_fds(descriptors)
        .unwrap();

    for file in std::fs::read_dir(output.path()).unwrap().flatten() {
        let kept = format!("../src/generated/{}", file.file_name().display());
        expect_file![kept].assert_eq(&std::fs::read_to_string(file.path()).unwrap());
    }
}
