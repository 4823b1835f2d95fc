# Servers and tools are fetched on first use; CONTRIBUTING.md says where to.
E2E := go -C e2e test -tags e2e -count=1
VERSION ?= $(shell git describe --tags --always)

# These compile as a release does, and so share what they have compiled.
demo lint bench image dist test-kubernetes: export CGO_ENABLED = 0
demo lint bench image dist test-kubernetes: export GOFLAGS += -trimpath

.PHONY: fetcher compiler demo test test-all test-kubernetes other-seeds other-servers lint soak recipes bench generate image dist

# These two say what is missing before anything is compiled or fetched.
fetcher:
	@command -v go >/dev/null || { echo "Go is missing: install it from https://go.dev/dl"; exit 1; }
	@{ command -v micromamba || command -v mamba || command -v conda; } >/dev/null || \
		{ echo "micromamba is missing: install it, or mamba or conda, to fetch the servers; see https://mamba.readthedocs.io"; exit 1; }

compiler: fetcher
	@command -v $(firstword $(shell go env CC)) >/dev/null || { echo "The race detector needs a C compiler: install gcc or clang"; exit 1; }

demo: fetcher # KAFKA=1 goes through Kafka, and DATABASE=postgres takes that instead of MySQL
	go -C e2e run ./demo $(if $(filter-out 0,$(KAFKA)),-kafka) -database $(or $(DATABASE),mysql)

# The simulation takes five times as long under the race detector, so make test gives that only two of its seeds.
SIMULATION := TestNothingStaysStaleAndNoDeleteIsNeedlessWhateverFails
# These test the simulation itself, so the race detector would only slow them down.
CONTROLS := TestTheSimulationFindsPlantedBugs|TestASeedCanBeReplayed
# These are the tests against servers that make test runs.
MAIN := ^(TestCases|TestTheMainJob|TestEvery(Source|Sink|Queue)KeepsTheContract)$$

test: compiler
	go test -race -skip '$(SIMULATION)|$(CONTROLS)' ./...
	go test -race ./internal/worker -run $(SIMULATION) -faults 40
	CGO_ENABLED=0 go test -trimpath ./internal/worker -run '$(SIMULATION)|$(CONTROLS)'
	$(E2E) -race -parallel 10 -timeout 20m . -run '$(MAIN)'

# The simulation takes the time that the tests against servers leave.
test-all: test
	$(MAKE) -j2 other-seeds other-servers

other-seeds:
	nice go test -race -timeout 40m ./internal/worker -run $(SIMULATION) -seed 2 -faults 360

# Each worker that is a process of its own has the race detector. The tests' own process has none, since it
# would then starve the proxies in it, and its workers run the cases that make test has run. make soak gives it to both.
other-servers:
	CGO_ENABLED=0 $(E2E) -trimpath -parallel 24 -timeout 40m . -skip '$(MAIN)' -race-workers

test-kubernetes: fetcher image # needs root
	go -C e2e test -tags kubernetes -count=1 -timeout 20m ./kubernetes $(ARGS)

lint:
	go vet ./...
	go -C e2e vet -tags e2e,recipes,soak,kubernetes ./...
	go -C e2e run ./lint

soak:
	go test -timeout 2h ./internal/worker -faults 100000
	go -C e2e test -tags e2e,soak -count=1 -v -timeout 2h . -run 'TestTheSoak|TestOneDeadNode|TestNoNumberOfRules' -faults 500 -outage 10m
	$(E2E) -race -parallel 24 -timeout 2h . -sample 1

recipes: # the manual's recipes against their frameworks
	go -C e2e test -tags e2e,recipes -count=1 -timeout 20m . -run TestRecipes

bench:
	go -C e2e run ./bench $(ARGS)

generate: # the schema, the reference of settings, the plain manifests, the screenshot and the recordings of servers
	go -C e2e run ./record
	go test ./internal/config -update
	$(E2E) . -run 'TestThePlainManifests|TestTheStatusPage' -update

image: # an OCI archive, with no container engine. ARCH=arm64 makes it for another machine, and TAG replaces the chart's
	go -C e2e run ./image -o $(CURDIR)/dist/invalidator.oci.tar -arch $(or $(ARCH),$(shell go env GOARCH)) -tag "$(TAG)"

dist:
	rm -rf dist
	set -e; for os in linux darwin; do for arch in amd64 arm64; do \
		name=invalidator-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch go build -buildvcs=true -ldflags=-s -o dist/$$name/ ./cmd/invalidator; \
		cp -R README.md docs dist/$$name; tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done; done
	cd dist && shasum -a 256 *.tar.gz > SHA256SUMS
