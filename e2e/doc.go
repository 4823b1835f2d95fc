// Package e2e tests the real binary against real servers. Its tests need the
// build tag e2e, which `make test` sets; package lab gets the servers. It is a
// module of its own, so that importers of the product inherit none of its tools.
package e2e
