//go:build linux

package openshmem

import (
	"fmt"
	"strings"
)

// Go moves its stacks, and reuses their memory for anything. Memcheck takes what was
// once popped for unaddressable, so it may object to any access or system call of Go's.
const accesses = "Cond Value8 Addr1 Addr2 Addr4 Addr8 Addr16 Addr32"

// parameters has Memcheck's names for the memory that Go passes to each system call.
// A suppression takes no wildcard in their place.
const parameters = `
	clock_gettime tp
	epoll_ctl event
	epoll_pwait events
	fstat buf
	fstatat file_name buf
	futex futex timeout
	getcpu cpu
	getrandom buf cpu
	getrlimit rlim
	memfd_create uname
	mincore vec
	nanosleep req rem
	openat filename
	pipe2 filedes
	ppoll ufds.fd ufds.events ufds.revents tsp
	pread64 buf
	process_vm_readv lvec lvec[...] rvec
	process_vm_writev lvec lvec[...] rvec
	read buf
	readlinkat path buf
	recvmsg msg msg.msg_name msg.msg_iov msg.msg_iov[0] msg.msg_iov[1] msg.msg_control
	rlimit64 new_rlim old_rlim
	rt_sigprocmask set oldset
	sched_getaffinity mask
	sched_setaffinity mask
	sendmsg msg msg.msg_name msg.msg_iov msg.msg_iov[0] msg.msg_iov[1] msg.msg_control
	sigaltstack ss oss
	socketcall.accept addr addrlen_in addrlen_out
	socketcall.bind my_addr.sa_family my_addr.sin_port my_addr.sin_addr my_addr.sun_path my_addr.sin6_port my_addr.sin6_flowinfo my_addr.sin6_addr my_addr.sin6_scope_id
	socketcall.connect serv_addr.sa_family serv_addr.sin_port serv_addr.sin_addr serv_addr.sun_path serv_addr.sin6_port serv_addr.sin6_flowinfo serv_addr.sin6_addr serv_addr.sin6_scope_id
	socketcall.getpeername name namelen_in namelen_out
	socketcall.getsockname name namelen_in namelen_out
	socketcall.getsockopt optval optlen optlen_out
	socketcall.recvfrom buf from fromlen_in fromlen_out
	socketcall.sendto msg
	socketcall.setsockopt optval
	sysinfo info
	uname buf
	write buf`

// suppressions returns a file for valgrind that hides what Memcheck finds in the Go half.
func suppressions() string {
	var text strings.Builder
	text.WriteString("# Memcheck does not understand Go's stacks. Use: valgrind --suppressions=THIS_FILE\n")
	add := func(kind string, lines ...string) {
		fmt.Fprintf(&text, "{\n   weft-go\n   Memcheck:%s\n   %s\n}\n", kind, strings.Join(lines, "\n   "))
	}
	const inGo = "obj:*/libweft-go.so"
	for kind := range strings.FieldsSeq(accesses) {
		add(kind, inGo)
		add(kind, "obj:*/libweftshmem.so", inGo) // Go has C combine the elements of a reduction in Go's memory.
	}
	for line := range strings.Lines(strings.TrimSpace(parameters)) {
		words := strings.Fields(line)
		for _, name := range words[1:] {
			add("Param", words[0]+"("+name+")", inGo)
		}
	}
	return text.String()
}
