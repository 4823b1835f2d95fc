package lab

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent leaves no server behind when a test run is killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// awaitStop returns once every thread of a child has stopped, or it has exited.
func awaitStop(pid int) {
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, &unix.Siginfo{}, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
}
