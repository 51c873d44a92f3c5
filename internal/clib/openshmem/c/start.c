// Initializing and finalizing. A process can join its launcher's job only once, so
// it stays in the job until it exits, and shmem_finalize frees only what the program made.
#include "library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "loader.h"

struct go go;
struct job job;

// setting returns the variable SHMEM_name, or else its deprecated form.
#define setting(name) (getenv("SHMEM_" name) ?: getenv("SMA_" name))

static void *library; // the Go one

void prepare_for_go(void) { prepare_thread(library); }

// load_go runs only now, so that a program may fork before it initializes.
static void load_go(const char *call) {
	char why[512];
	library = load_go_half(why, sizeof why);
	if (!library) fatal(call, "%s", why);
#define LOAD(result, name, parameters) \
	if (!(go.name = dlsym(library, "bridge_" #name))) fatal(call, "%s", dlerror());
	BRIDGE(LOAD)
}

static void print_settings(void) {
	if (setting("VERSION") || setting("INFO")) printf("%s, OpenSHMEM %d.%d\n", SHMEM_VENDOR_STRING, SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION);
	if (setting("INFO"))
		printf("SHMEM_SYMMETRIC_SIZE  the size of each PE's heap, such as 512M; if unset, it grows as needed (now: %s)\n"
		       "SHMEM_VERSION         if set, print the version at the start\n"
		       "SHMEM_INFO            if set, print this text\n"
		       "SHMEM_DEBUG           if set, print where symmetric memory lies\n"
		       "The WEFT_ variables apply too; \"weft info\" lists them.\n",
			setting("SYMMETRIC_SIZE") ?: "unset");
	fflush(stdout);
}

static void join(const char *call) {
	struct place place;
	load_go(call);
	check(GO(join(environ, job_ended, &place)), call);
	job.rank = place.rank, job.size = place.size, job.device_atomics = place.device_atomics, job.debug = setting("DEBUG");
	job.per_core = place.per_core, job.crowded = place.per_core > 1, job.spins = place.spins, job.alarm = place.alarm;
	watch_exit();
	if (job.rank == 0) print_settings();
	const char *heap_size = setting("SYMMETRIC_SIZE");
	if (heap_size) read_heap_size(heap_size, call);
	open_teams(&place, call);
	open_locks();
	share_statics(call);
}

void start(int thread_level, const char *call) {
	if (job.forked) not_running(call);
	if (running()) {
		if (thread_level > job.thread_level) job.thread_level = thread_level;
		job.depth++;
		return;
	}
	if (job.size == 0) join(call);
	job.thread_level = thread_level;
	bind_context(default_context, &world);
	store_release(&job.depth, 1);
	synchronize(&world, call); // No put may arrive before the variables are in place.
}

int start_with_threads(int requested, int *provided, const char *call) {
	if (requested < SHMEM_THREAD_SINGLE || requested > SHMEM_THREAD_MULTIPLE) return 1;
	start(requested, call);
	if (provided) *provided = job.thread_level;
	return 0;
}

void start_until_exit(const char *call) {
	if (!running()) start(SHMEM_THREAD_SERIALIZED, call);
	job.until_exit = true;
}

void finish(const char *call) {
	if (!running() || ending()) return;
	if (job.depth > 1) {
		barrier(&world, call);
		job.depth--;
		return;
	}
	destroy_contexts_of(NULL, call);
	agree(for_finalize, 0, call);
	default_context->size = 0;
	store_release(&job.depth, 0);
	// From here on a PE that leaves is no loss. None leaves before all know that,
	// so this barrier fails only for one that has passed it.
	free(GO(sync(world.go)));
	destroy_teams(call);
	empty_heap(call);
}
