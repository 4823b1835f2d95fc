# From the root of the repository: docker build -f deploy/Dockerfile -t invalidator:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /invalidator ./cmd/invalidator && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /invalidator /usr/local/bin/
COPY --from=build --chown=65532:65532 /empty /var/lib/invalidator
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
WORKDIR /etc/invalidator
ENV PATH=/usr/local/bin INVALIDATOR_HTTP_LISTEN=:9480 INVALIDATOR_STATE_DIR=/var/lib/invalidator
EXPOSE 9480
ENTRYPOINT ["invalidator"]
CMD ["run"]
