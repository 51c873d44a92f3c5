//go:build cgo && linux

// What keeps the Go runtime from disturbing the program that has loaded it.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "gohalf.h"

enum {
	socket_mark = 61, // See package sockets.
	signal_stack_size = 8 << 20,
	guard_size = 64 << 10,
};

static pthread_key_t signal_stack;

static void free_signal_stack(void *base) {
	stack_t now, none = {.ss_flags = SS_DISABLE};
	if (sigaltstack(NULL, &now) == 0 && now.ss_sp == (char *)base + guard_size) sigaltstack(&none, NULL);
	munmap(base, guard_size + signal_stack_size);
}

// Go moves the handlers that it finds to the alternate stack, and would give a thread
// that has none a stack of only 32 KiB.
static void give_signal_stack(void) {
	stack_t now;
	if (sigaltstack(NULL, &now) != 0 || !(now.ss_flags & SS_DISABLE)) return;
	char *base = mmap(NULL, guard_size + signal_stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
	if (base == MAP_FAILED) return;
	mprotect(base, guard_size, PROT_NONE);
	sigaltstack(&(stack_t){.ss_sp = base + guard_size, .ss_size = signal_stack_size}, NULL);
	pthread_setspecific(signal_stack, base);
}

static void prepare_thread(void) {
	give_signal_stack();
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	weft_go_grow_stack();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool fits(char *digest) {
	prepare_thread();
	return weft_go_fits(digest);
}

// close_sockets runs in a forked child, where only calls that are safe in a signal handler may be made.
static void close_sockets(void) {
	int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0) return;
	_Alignas(struct dirent64) char entries[4096];
	for (long n; (n = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
		for (long at = 0; at < n;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
			int fd = 0;
			for (const char *digit = entry->d_name; *digit >= '0' && *digit <= '9'; digit++) fd = fd * 10 + *digit - '0';
			if (fcntl(fd, F_GETSIG) == socket_mark && !(fcntl(fd, F_GETFL) & O_ASYNC)) close(fd);
			at += entry->d_reclen;
		}
	}
	close(folder);
}

__attribute__((visibility("default"))) struct go_half weft_go_half = {.fits = fits, .prepare_thread = prepare_thread};

__attribute__((constructor)) static void loaded(void) {
	weft_go_half.pid = getpid();
	pthread_key_create(&signal_stack, free_signal_stack);
	pthread_atfork(NULL, NULL, close_sockets);
}
