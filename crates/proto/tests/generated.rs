//! The gRPC code is kept in the repository, so that a build does not compile its generators.

use std::error::Error;
use std::fs;
use std::path::Path;

use tonic_prost_build::{Builder, configure};

const REGENERATE: &str = "UPDATE_PROTO=1 cargo test -p haulout-proto --test generated";

#[test]
fn the_generated_code_is_that_of_the_proto_files() -> Result<(), Box<dyn Error>> {
    let counting = configure().btree_map(".").codec_path("crate::codec::Counting");
    check("proto", &["health_event.proto", "hub.proto", "pod_resources.proto"], counting)?;
    check("providers", &["provider.proto"], configure())
}

fn check(package: &str, files: &[&str], generator: Builder) -> Result<(), Box<dyn Error>> {
    let (package, fresh) = (Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(package), tempfile::tempdir()?);
    let descriptors = protox::compile(files, [package.join("proto")])?;
    generator.build_transport(false).out_dir(&fresh).compile_fds(descriptors)?;
    for file in fresh.path().read_dir()? {
        let file = file?;
        let (code, kept) = (fs::read(file.path())?, package.join("generated").join(file.file_name()));
        if std::env::var_os("UPDATE_PROTO").is_some_and(|value| value == "1") {
            fs::write(&kept, &code)?;
        }
        assert!(fs::read(&kept).is_ok_and(|it| it == code), "{} is stale; run `{REGENERATE}`", kept.display());
    }
    Ok(())
}
