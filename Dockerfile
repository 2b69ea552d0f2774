# It needs BuildKit. The build runs on the builder's own architecture and cross-compiles, since a compiler
# under emulation would take hours.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-slim-bookworm AS build
ARG TARGETARCH
RUN [ "$TARGETARCH" = "$(dpkg --print-architecture)" ] || \
    { apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; }
WORKDIR /src
COPY . .
# The cache mounts keep downloaded and compiled dependencies between builds.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    scripts/build-static /taintkeeper "$TARGETARCH"

FROM scratch
COPY --from=build /taintkeeper /taintkeeper
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/taintkeeper"]
CMD ["run"]
