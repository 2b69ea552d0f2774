FROM docker.io/library/rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# The cache mounts keep downloaded and compiled dependencies between builds.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    scripts/build-static /taintkeeper

FROM scratch
COPY --from=build /taintkeeper /taintkeeper
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/taintkeeper"]
CMD ["run"]
