// The ways in which a PE ends: by exiting, by shmem_global_exit, for misuse, or
// because another has been lost.
#include "library.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

// shmem_global_exit travels as the reason why the job has failed, so that every PE
// hears of it before it can take the caller for lost.
#define GLOBAL_EXIT "it called shmem_global_exit("

// A PE that exits without finalizing waits this long for the others to do the same.
enum { unfinalized_ms = 5000 };

static bool claimed;                // some thread is ending the process
static _Thread_local bool exiting;  // this one is
static bool over, global_exit;      // the job has ended, and that was why
static int exit_status;

bool ending(void) { return exiting && over; }

// claim returns in only one thread. The others wait for the process to end.
static void claim(void) {
	if (!exiting && __atomic_exchange_n(&claimed, true, __ATOMIC_ACQ_REL))
		for (;;) pause();
}

// A launcher may kill the job as soon as one PE exits, so all flush their output first.
static void leave_together(void) {
	fcloseall();
	GO(leave(true));
}

// end exits as the program would, with its handlers. It follows claim.
static _Noreturn void end(int status) {
	if (!over) exit_status = status;
	over = true;
	if (exiting) { // A handler has called the library.
		if (global_exit) leave_together();
		fcloseall();
		_exit(exit_status);
	}
	exiting = true;
	if (job.size && !job.forked) GO(limit_exit(status));
	exit(status);
}

static void report(const char *call, const char *cause) {
	if (over) return;
	if (job.size) dprintf(STDERR_FILENO, "%s: PE %d: %s\n", call, job.rank, cause);
	else dprintf(STDERR_FILENO, "%s: %s\n", call, cause);
}

void fatal(const char *call, const char *format, ...) {
	char cause[1024], why[1100];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	claim();
	report(call, cause);
	snprintf(why, sizeof why, "%s: %s", call, cause);
	if (job.size && !job.forked) GO(fail(why, 0));
	end(EXIT_FAILURE);
}

void not_running(const char *call) {
	if (job.forked) fatal(call, "this process is a forked child of the PE, and cannot call the library");
	fatal(call, job.size ? "called after shmem_finalize" : "called before shmem_init");
}

void *need(void *memory, const char *call) {
	if (!memory) fatal(call, "out of memory");
	return memory;
}

void check(const char *error, const char *call) {
	if (likely(!error)) return;
	const char *status = strstr(error, GLOBAL_EXIT);
	if (!status) fatal(call, "%s", error);
	claim();
	global_exit = true;
	end(atoi(status + strlen(GLOBAL_EXIT)));
}

// exit_from_handler is for a signal handler that has interrupted Go, which may hold any of its locks.
// It fails the job by other means, and lets the interrupted call go on. That then ends, in leave_go.
static _Noreturn void exit_from_handler(int status, const char *why) {
	self.exit_status = status, self.exit_due = true;
	if (self.escape && job.alarm && write(job.alarm, why, strlen(why)) > 0) siglongjmp(*self.escape, 1);
	fflush(NULL);
	_exit(status);
}

void exit_all(int status) {
	char why[64];
	snprintf(why, sizeof why, GLOBAL_EXIT "%d)", status);
	if (self.in_go) exit_from_handler(status, why);
	claim();
	if (running()) {
		global_exit = true;
		GO(fail(why, 0));
	}
	end(status);
}

// job_ended runs on a thread of Go's, and ends a PE that is busy outside the library.
void job_ended(char *why) {
	if (running()) check(why, "OpenSHMEM");
}

static void note_status(int status, void *unused) {
	(void)unused;
	if (!over) exit_status = status;
}

void watch_exit(void) { on_exit(note_status, NULL); }

// leave_job runs after the program's own exit handlers, which may still use the library.
// A PE that exits with an error and has not finalized just goes, and the others find it lost.
// So does one that exits in a signal handler which has interrupted Go.
__attribute__((destructor)) static void leave_job(void) {
	if (job.size == 0 || job.forked || self.in_go) return;
	claim();
	exiting = true;
	if (global_exit) {
		leave_together();
		return;
	}
	if (running() && exit_status == 0 && !over) {
		fflush(stdout);
		if (!job.until_exit) GO(fail("it exited without calling shmem_finalize", unfinalized_ms));
		job.depth = 1;
		finish("exit");
	}
	if (!running()) GO(leave(false));
}
