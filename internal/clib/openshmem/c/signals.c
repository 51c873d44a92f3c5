// Signal handlers and Go. A signal may arrive while a thread is in Go, on a stack that
// is not its own, and the handler may call the library. So these functions take the
// place of the C library's, and run each handler through one of ours.
#include "library.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define exported __attribute__((visibility("default")))

_Thread_local struct thread self __attribute__((tls_model("initial-exec")));

// A handler without SA_SIGINFO ignores the other two arguments.
typedef void handler(int number, siginfo_t *info, void *context);

static handler *handlers[NSIG];

static void relay(int number, siginfo_t *info, void *context) {
	bool was_handling = self.handling, interrupts_go = self.in_go && !self.escape;
	sigjmp_buf escape;
	self.handling = true;
	if (interrupts_go) self.escape = &escape;
	if (!interrupts_go || !sigsetjmp(escape, false)) load_acquire(&handlers[number])(number, info, context);
	if (interrupts_go) self.escape = NULL;
	self.handling = was_handling;
}

int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

exported int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
	if (number <= 0 || number >= NSIG) return __sigaction(number, action, old);
	handler *former = load_acquire(&handlers[number]);
	struct sigaction relayed;
	if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && action->sa_sigaction != relay) {
		store_release(&handlers[number], action->sa_sigaction);
		relayed = *action, action = &relayed;
		relayed.sa_sigaction = relay;
		if (go.join) relayed.sa_flags |= SA_ONSTACK; // Go does this for the handlers that it finds.
	}
	int result = __sigaction(number, action, old);
	if (result == 0 && old && old->sa_sigaction == relay) old->sa_sigaction = former;
	return result;
}

static sighandler_t install(int number, sighandler_t handler, int flags) {
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
	return sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

exported sighandler_t signal(int number, sighandler_t handler) { return install(number, handler, SA_RESTART); }

// This is what signal means to a program compiled as strict ISO C.
exported sighandler_t __sysv_signal(int number, sighandler_t handler) { return install(number, handler, SA_RESETHAND | SA_NODEFER); }

void enter_go_slowly(sigset_t *room) {
	if (self.in_go) {
		dprintf(STDERR_FILENO, "OpenSHMEM: PE %d: a signal handler that interrupts the library may call no routine but shmem_global_exit\n", job.rank);
		fflush(NULL);
		_exit(EXIT_FAILURE);
	}
	// The handler may have been left by a long jump.
	stack_t stack;
	self.handling = sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_ONSTACK;
	if (self.handling) {
		// Go moves to a stack of its own, and another signal would then overwrite the handler's.
		sigset_t all;
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, room);
		self.masked = true, self.mask = room;
	}
	if (!self.prepared) prepare_for_go();
	self.prepared = true;
}

void leave_go_slowly(void) {
	if (self.masked) {
		self.masked = false;
		pthread_sigmask(SIG_SETMASK, self.mask, NULL);
	}
	if (self.exit_due) {
		self.exit_due = false;
		exit_all(self.exit_status);
	}
}
