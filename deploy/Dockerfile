# From the top of the repository: docker build --file deploy/Dockerfile --tag rssentry .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libcurl4 libssl3 tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home rssentry \
    && install --directory --owner rssentry --mode 700 /var/lib/rssentry
COPY --from=build /source/target/release/rssentry /usr/local/bin/
USER 10001
ENV RSSENTRY_LISTEN=0.0.0.0:8470 RSSENTRY_DATA_DIR=/var/lib/rssentry RSSENTRY_MODEL=/models/model
EXPOSE 8470 8471/udp
ENTRYPOINT ["rssentry"]
CMD ["run"]
