# docker build -t doorbell:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin doorbell

# The image holds the binary, the C libraries that it links, and the roots for outbound HTTPS.
RUN install -D target/release/doorbell /image/usr/local/bin/doorbell \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && ldd target/release/doorbell | grep -o '/[^ ]*' | xargs -I {} install -D {} /image{}

FROM scratch
COPY --from=build /image /
USER 65532:65532
EXPOSE 8080 9292
ENTRYPOINT ["/usr/local/bin/doorbell"]
