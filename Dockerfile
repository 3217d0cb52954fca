FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN scripts/package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build,target=/build \
    apt-get update \
    && apt-get install -y --no-install-recommends /build/pgdyno_*.deb ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home pgdyno
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/pgdyno
EXPOSE 6543 9543
ENTRYPOINT ["pgdyno"]
CMD ["--help"]
