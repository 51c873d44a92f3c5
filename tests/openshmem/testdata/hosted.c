// What real programs do around the library: hosted HOW.
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>

static volatile long counter, stop, word;
static char ballast[4 << 20]; // makes the variables take a while to copy

static void *count(void *blocks_signals) {
	sigset_t all;
	sigfillset(&all);
	if (blocks_signals) pthread_sigmask(SIG_SETMASK, &all, NULL);
	long mine = 0;
	for (; !stop; mine++) counter++;
	return (void *)mine;
}

static void init_beside_a_thread(void *blocks_signals) {
	pthread_t thread;
	void *counted;
	memset(ballast, 1, sizeof ballast);
	CHECK(pthread_create(&thread, NULL, count, blocks_signals) == 0);
	while (counter == 0) usleep(100);
	shmem_init();
	stop = 1;
	CHECK(pthread_join(thread, &counted) == 0 && counter == (long)counted);
}

static volatile sig_atomic_t ticks;

static void use_much_stack(int number) {
	volatile char room[1 << 20];
	for (size_t i = sizeof room; i > 0; i -= 512) room[i - 1] = number;
	ticks++;
}

static void exit_with_7(int number) { (void)number, shmem_global_exit(7); }

static void every_millisecond(void (*handler)(int)) {
	signal(SIGALRM, handler);
	CHECK(signal(SIGALRM, handler) == handler);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

static void *take_signals(void *unused) {
	sigset_t alarm;
	sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
	shmem_long_atomic_fetch((long *)&word, right);
	pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
	for (int before = ticks; ticks < before + 10;) shmem_long_atomic_fetch((long *)&word, right);
	return unused;
}

static void large_handlers(void) {
	every_millisecond(use_much_stack);
	while (ticks < 10) shmem_long_atomic_fetch((long *)&word, right);
	sigset_t alarm;
	pthread_t thread;
	sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &alarm, NULL);
	CHECK(pthread_create(&thread, NULL, take_signals, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// PE 1 leaves from a handler, while it computes, waits or communicates.
static void exit_in_handler(const char *doing) {
	printf("PE %d has buffered this\n", me);
	shmem_barrier_all();
	if (me != 1) shmem_barrier_all();
	signal(SIGALRM, exit_with_7);
	ualarm(20000, 0);
	if (strcmp(doing, "waiting") == 0) shmem_long_wait_until((long *)&word, SHMEM_CMP_EQ, 1);
	for (;;)
		if (strcmp(doing, "communicating") == 0) shmem_long_atomic_fetch((long *)&word, 0);
}

// A child holds every thread of PE 1 for a second, as a debugger does at a breakpoint.
static void rest_at_breakpoint(void) {
	pid_t debuggee = getpid(), debugger = me == 1 ? fork() : 0;
	if (me == 1 && debugger == 0) {
		char command[64];
		snprintf(command, sizeof command, "ls /proc/%d/task", debuggee);
		FILE *tasks = popen(command, "r");
		for (int task; fscanf(tasks, "%d", &task) == 1;) CHECK(ptrace(PTRACE_SEIZE, task, 0, 0) == 0 && ptrace(PTRACE_INTERRUPT, task, 0, 0) == 0);
		usleep(1500000);
		_exit(0);
	}
	int status = 0;
	CHECK(me != 1 || (waitpid(debugger, &status, 0) == debugger && status == 0));
}

// The heap refuses what the address space cannot hold.
static void fill_heap(void) {
	CHECK(shmem_malloc(60 << 20) && !shmem_malloc(2000 << 20));
}

int main(int argc, char **argv) {
	CHECK(argc >= 2);
#define CASE(name, deed) if (strcmp(argv[1], name) == 0) deed
	CASE("thread", init_beside_a_thread(&argc));
	else CASE("thread-after-closing", (closefrom(atoi(getenv("PMI_FD")) + 1), init_beside_a_thread(NULL)));
	else shmem_init();
	find_neighbours();
	CASE("large-handlers", large_handlers());
	CASE("exit-in-handler", exit_in_handler(argv[2]));
	CASE("breakpoint", rest_at_breakpoint());
	CASE("fill-heap", fill_heap());
	long *block = shmem_malloc(sizeof *block);
	CHECK(block);
	shmem_long_p(block, me, right), shmem_long_p((long *)&word, me, right);
	shmem_barrier_all();
	CHECK(*block == left && word == left);
	shmem_finalize();
	return passed();
}
