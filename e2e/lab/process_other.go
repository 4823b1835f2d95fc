//go:build !linux

package lab

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return nil }

// awaitStop does not wait here, for want of waitid.
func awaitStop(int) {}
