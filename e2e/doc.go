// Package e2e tests the real binary against real servers. Its tests need the
// build tag e2e, which `make test` sets; package lab gets the servers.
package e2e
