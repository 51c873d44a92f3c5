// The library's life in a process: initializing again, the heap, variables, forks, signals and profiling.
#include "check.h"

#include <pshmem.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

static int preset = 42, set_early;
static const int constants[] = {5, 6, 7};
static char huge[1 << 30];

static int initialized(void) {
	int yes;
	shmem_query_initialized(&yes);
	return yes;
}

static void variables(void) {
	int local;
	struct rusage usage;
	CHECK(shmem_g(&preset, right) == 42 && shmem_g(&set_early, right) == 43 && shmem_g(&constants[2], right) == 7);
	CHECK(shmem_g(&huge[sizeof huge / 2], right) == 44 && shmem_g(&huge[sizeof huge - 1], right) == 0);
	CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < 256 << 10); // The untouched pages cost nothing.
	CHECK(shmem_addr_accessible(&preset, right) && !shmem_addr_accessible(&local, right) && !shmem_addr_accessible(&preset, pes));
	CHECK(shmem_pe_accessible(right) && !shmem_pe_accessible(pes) && !shmem_ptr(&local, me));
	shmem_barrier_all();
}

static void heap(void) {
	CHECK(!shmem_malloc(0) && !shmem_malloc(1UL << 50) && !shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4));
	int *a = shmem_malloc_with_hints(1000 * sizeof *a, SHMEM_MALLOC_ATOMICS_REMOTE);
	memset(a, 1, 1000 * sizeof *a);
	shmem_free(a);
	int *zeroed = shmem_calloc(2000, sizeof *a);
	for (int i = 0; i < 2000; i++) CHECK(zeroed[i] == 0);
	char *aligned = shmem_align(8 << 20, 100);
	CHECK(aligned && (uintptr_t)aligned % (8 << 20) == 0);

	zeroed[1999] = me;
	CHECK(!shmem_realloc(zeroed, 1UL << 50));
	const size_t many = 1 << 28; // more than the heap has so far
	a = shmem_realloc(zeroed, many * sizeof *a);
	shmem_p(&a[many - 1], me, right);
	shmem_barrier_all();
	CHECK(shmem_g(&a[1999], right) == right && a[many - 1] == left);
	CHECK(shmem_realloc(a, 8) == a && !shmem_realloc(a, 0));
	shmem_free(aligned), shmem_free(NULL);
}

static int child_status(pid_t child) {
	int status;
	CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
	return WEXITSTATUS(status);
}

// A child has the variables as they were at the fork, and its exit does not end the PE.
static void forks(void) {
	int pipes[2];
	CHECK(pipe(pipes) == 0);
	preset = 1;
	pid_t child = fork();
	if (child == 0) {
		CHECK(read(pipes[0], &(char){0}, 1) == 1 && preset == 1 && huge[sizeof huge / 2] == 44 && !initialized());
		set_early = 0;
		exit(0);
	}
	preset = 2;
	CHECK(write(pipes[1], "", 1) == 1 && child_status(child) == 0 && set_early == 43);
	CHECK(WEXITSTATUS(system("exit 3")) == 3);
	shmem_barrier_all();
	CHECK(shmem_g(&preset, right) == 2);
}

static volatile sig_atomic_t ticks;

// This needs more stack than Go would have given it.
static void tick(int number) {
	volatile char room[16 << 10];
	for (size_t i = 0; i < sizeof room; i++) room[i] = number;
	ticks++;
}

static void signals(const sigset_t *awaited) {
	int number;
	CHECK(kill(getpid(), SIGUSR1) == 0 && sigwait(awaited, &number) == 0 && number == SIGUSR1);
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	static int fewest, mine;
	while (fewest < 50) mine = ticks, shmem_min_reduce(SHMEM_TEAM_WORLD, &fewest, &mine, 1);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
}

static int profiled;

void shmem_long_p(long *dest, long value, int pe) { profiled++, pshmem_long_p(dest, value, pe); }

// Only the last shmem_finalize ends the library, which can then start again.
static void again(void) {
	long *kept = shmem_calloc(1, sizeof *kept);
	shmem_team_t team;
	shmem_ctx_t ctx;
	int level;
	CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
	shmem_p(kept, 9, right);
	shmem_finalize();
	CHECK(initialized() && *kept == 9 && profiled == 1);
	for (int round = 0; round < 3; round++) {
		CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &team) == 0 && shmem_team_create_ctx(team, 0, &ctx) == 0);
		shmem_p(ctx, &preset, round, right);
		shmem_finalize();
		CHECK(!initialized() && preset == round);
		CHECK(shmem_init_thread(SHMEM_THREAD_FUNNELED, &level) == 0);
		shmem_query_thread(&level);
		CHECK(initialized() && level == SHMEM_THREAD_FUNNELED && shmem_my_pe() == me);
		long *fresh = shmem_calloc(1, sizeof *fresh);
		CHECK(fresh == kept && *fresh == 0);
		*fresh = 1;
	}
}

int main(void) {
	int major, minor;
	char name[SHMEM_MAX_NAME_LEN];
	shmem_info_get_version(&major, &minor), shmem_info_get_name(name), shmem_pcontrol(1);
	CHECK(major == 1 && minor == 6 && strcmp(name, SHMEM_VENDOR_STRING) == 0 && !initialized());

	pid_t child = fork(); // The child is the PE.
	if (child != 0) return child_status(child);
	sigset_t awaited;
	sigemptyset(&awaited), sigaddset(&awaited, SIGUSR1);
	set_early = 43, huge[sizeof huge / 2] = 44;
	shmem_init();
	sigprocmask(SIG_BLOCK, &awaited, NULL);
	find_neighbours();
	variables(), heap(), forks(), signals(&awaited), again();
	shmem_finalize();
	return passed();
}
