package lab

import "syscall"

// dieWithParent leaves no server behind when a test run is killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
