# Servers and tools are fetched on first use; CONTRIBUTING.md says where to.
E2E := go -C e2e test -tags e2e -count=1
VERSION ?= $(shell git describe --tags --always)

# These compile as a release does, and so share what they have compiled.
demo lint bench image dist: export CGO_ENABLED = 0
demo lint bench image dist: export GOFLAGS += -trimpath

.PHONY: demo test lint soak recipes bench generate image dist

demo: # KAFKA=1 goes through Kafka, and DATABASE=postgres takes that instead of MySQL
	go -C e2e run ./demo $(if $(filter-out 0,$(KAFKA)),-kafka) -database $(or $(DATABASE),mysql)

# These test the simulation itself, so the race detector would only slow them down.
CONTROLS := 'TestTheSimulationFindsPlantedBugs|TestASeedCanBeReplayed'

test:
	go test -race -skip $(CONTROLS) ./...
	CGO_ENABLED=0 go test -trimpath -run $(CONTROLS) ./internal/worker
	$(E2E) -race -parallel 10 -timeout 28m .

lint:
	go vet ./...
	go -C e2e vet -tags e2e,recipes,soak ./...
	go -C e2e run ./lint

soak:
	go test -timeout 2h ./internal/worker -faults 100000
	go -C e2e test -tags e2e,soak -count=1 -v -timeout 2h . -run 'TestTheSoak|TestOneDeadNode' -faults 500 -outage 10m
	$(E2E) -parallel 8 -timeout 20m . -run TestCasesOnOtherServers/mysql-8.0 -sample 1

recipes: # the manual's recipes against their frameworks
	go -C e2e test -tags e2e,recipes -count=1 -timeout 20m . -run TestRecipes

bench:
	go -C e2e run ./bench $(ARGS)

generate: # the schema, the reference of settings, the plain manifests and the screenshot
	go test ./internal/config -update
	$(E2E) . -run 'TestThePlainManifests|TestTheStatusPage' -update

image: # an OCI archive, with no container engine. ARCH=arm64 makes it for another machine
	go -C e2e run ./image -o $(CURDIR)/dist/invalidator.oci.tar -arch $(or $(ARCH),$(shell go env GOARCH)) -tag $(VERSION)

dist:
	rm -rf dist
	set -e; for os in linux darwin; do for arch in amd64 arm64; do \
		name=invalidator-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch go build -buildvcs=true -ldflags=-s -o dist/$$name/ ./cmd/invalidator; \
		cp -R README.md docs dist/$$name; tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done; done
	cd dist && shasum -a 256 *.tar.gz > SHA256SUMS
