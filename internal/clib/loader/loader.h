// Loading the Go half, which libweft.so and libweftshmem.so share, since Go does not
// support two runtimes in a process. A file that includes this defines _GNU_SOURCE.
#pragma once

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gohalf.h"

// load_go_half returns the Go half for dlsym, or else NULL with the reason in why.
// Call it as late as possible: the child of a process that has loaded it cannot use it.
static inline void *load_go_half(char *why, size_t room) {
	static const char name[] = "libweft-go.so";
	void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD); // The other library may lie in another folder.
	if (!library) {
		Dl_info self;
		char path[4096];
		const char *slash = dladdr(name, &self) ? strrchr(self.dli_fname, '/') : NULL;
		snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - self.dli_fname) : 0, slash ? self.dli_fname : "", name);
		// Go's threads inherit the blocked signals, and so never take one that the program waits for.
		sigset_t all, before;
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	const struct go_half *half = library ? dlsym(library, GO_HALF) : NULL;
	if (!half)
		snprintf(why, room, "%s", dlerror());
	else if (half->pid != getpid())
		snprintf(why, room, "%s", FORKED_TEXT);
	else if (!half->fits(WEFT_INTERFACE))
		snprintf(why, room, "this process has loaded %s from another build of weft; take all of weft's libraries from one", name);
	else
		return library;
	return NULL;
}

// prepare_thread comes before a thread's first call into Go. After it, a signal handler
// that interrupts such a call has a stack of the usual size, whenever it was installed.
static inline void prepare_thread(void *library) { ((const struct go_half *)dlsym(library, GO_HALF))->prepare_thread(); }
