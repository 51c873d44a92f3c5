// What the peers' programs share. ../shmempe follows the same protocol.
//
// Each process of a job reads orders, "WORK SIZE WINDOW COUNT", from a named pipe
// of its own, DIR/RANK, and so sleeps between runs. For each it warms up, does the
// work COUNT times, and the first prints the mean time of one.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct work {
	const char *name;
	void (*run)(long count);
};

static long size, window; // of the current order

// Each program defines these.
static void barrier_all(void);
static void resize(void);

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static void require(int ok, const char *what) {
	if (ok) return;
	fprintf(stderr, "%s failed\n", what);
	exit(1);
}

// obey returns when the orders end. The list of works ends with a null name.
static void obey(const char *dir, int rank, const struct work *works) {
	char path[4096], name[32];
	snprintf(path, sizeof path, "%s/%d", dir, rank);
	FILE *orders = fopen(path, "r");
	require(orders != NULL, "opening the orders");
	for (long wanted, count; fscanf(orders, "%31s %ld %ld %ld", name, &wanted, &window, &count) == 4;) {
		const struct work *w = works;
		while (w->name != NULL && strcmp(w->name, name) != 0) w++;
		require(w->name != NULL, "finding the work");
		if (wanted != size) {
			size = wanted;
			resize();
		}
		w->run(count / 5 + 1);
		barrier_all();
		double start = now();
		w->run(count);
		barrier_all();
		if (rank == 0) printf("nanos %f\n", (now() - start) / count);
		fflush(stdout);
	}
	fclose(orders);
}
