# Builds the same image as `cargo xtask image`: Topo's programs and the libraries they need.
#   podman build --tag localhost/topo:0.1.0 .

FROM rust:1.95-bookworm AS build
# The operator's page is built with npm.
COPY --from=node:22-bookworm /usr/local /usr/local
WORKDIR /source
COPY . .
RUN cargo build --locked --release \
    --package topo-node-agent --package topo-device-plugin --package topo-operator
# These two run in users' images, whatever libraries they have.
RUN cargo rustc --locked --release --package topo-exec --bin topo-exec -- -Ctarget-feature=+crt-static
RUN cargo rustc --locked --profile plugin --package topo-profiler --lib --crate-type cdylib --features plugin \
    -- -Clink-arg=-Wl,-z,nodelete

# The libraries that the programs link, and those that NVML needs when it is loaded at run time.
RUN set -eu; \
    install -D --strip --target-directory /image/usr/bin \
        target/release/topo-node-agent target/release/topo-device-plugin target/release/topo-operator; \
    linked=$(ldd /image/usr/bin/* | grep '^[[:space:]]' | grep -o '/[^ ]*' | sort -u); \
    system=$(dirname "$(echo "$linked" | grep '/libc\.so\.6$')"); \
    for library in $linked; do install -D "$library" "/image$library"; done; \
    for name in libdl.so.2 libgcc_s.so.1 libm.so.6 libpthread.so.0 librt.so.1; do \
        install "$system/$name" "/image$system/"; \
    done; \
    install --strip target/release/topo-exec target/plugin/libtopo_profiler.so /image/usr/bin/

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin:/usr/bin:/bin
