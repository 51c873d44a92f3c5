// A signal may arrive while a thread is in Go, on a stack too small for a handler.
// Go moves the handlers that it finds to the alternate stack. These functions take
// the place of the C library's, and do the same for those that come later.
#include "library.h"

#include <signal.h>

#define exported __attribute__((visibility("default")))

int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

exported int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
	if (!action || !go.join) return __sigaction(number, action, old);
	struct sigaction moved = *action;
	moved.sa_flags |= SA_ONSTACK;
	return __sigaction(number, &moved, old);
}

static sighandler_t install(int number, sighandler_t handler, int flags) {
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags | (go.join ? SA_ONSTACK : 0)}, old;
	return __sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

exported sighandler_t signal(int number, sighandler_t handler) { return install(number, handler, SA_RESTART); }

// This is what signal means to a program compiled as strict ISO C.
exported sighandler_t __sysv_signal(int number, sighandler_t handler) { return install(number, handler, SA_RESETHAND | SA_NODEFER); }
