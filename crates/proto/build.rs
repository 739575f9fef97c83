//! Generates the gRPC code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["health_event.proto", "hub.proto", "pod_resources.proto"], ["proto"])?;
    let generator = tonic_prost_build::configure().build_transport(false).btree_map(".");
    generator.codec_path("crate::codec::Counting").compile_fds(descriptors)?;
    Ok(())
}
