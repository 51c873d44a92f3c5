// The Open MPI side of the rows for messages and collectives: mpi DIR.
#include <mpi.h>

#include "orders.h"

enum { MAX_WINDOW = 64, CACHE_LINE = 64 };

static int rank, ranks;
static char *src, *dst; // each has a block of the order's size for every rank
static volatile long sink;

static void barrier_all(void) { MPI_Barrier(MPI_COMM_WORLD); }

// The buffers start on a page, as large ones do in Go.
static void resize(void) {
	free(src);
	free(dst);
	size_t bytes = (size * ranks + 4095) / 4096 * 4096;
	src = aligned_alloc(4096, bytes);
	dst = aligned_alloc(4096, bytes);
	require(src != NULL && dst != NULL, "allocating");
	memset(src, 1, bytes); // Memory that was never written would all be one page of zeros.
	memset(dst, 1, bytes);
}

static void send_one(void) { MPI_Send(src, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD); }
static void recv_one(void) { MPI_Recv(dst, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

// An operation is half a round trip.
static void latency(long n) {
	for (long i = 0; i < n; i++) (i % 2 == rank ? send_one : recv_one)();
}

static void bandwidth(long n) {
	MPI_Request requests[MAX_WINDOW];
	require(window <= MAX_WINDOW, "fitting the window");
	for (long i = 0; i < window; i++) requests[i] = MPI_REQUEST_NULL;
	for (long i = 0, slot = 0; i < n; i++, slot = slot + 1 == window ? 0 : slot + 1) {
		MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
		if (rank == 0)
			MPI_Isend(src, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[slot]);
		else
			MPI_Irecv(dst, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[slot]);
	}
	for (long i = 0; i < window; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

// The sender writes each message anew, and the receiver reads every cache line of it.
static void fresh(long n) {
	for (long i = 0; i < n; i++) {
		if (rank == 0) {
			memset(src, 0, size);
			send_one();
			continue;
		}
		recv_one();
		long sum = 0;
		for (long at = 0; at < size; at += CACHE_LINE) sum += dst[at];
		sink = sum;
	}
}

static void barrier(long n) {
	for (long i = 0; i < n; i++) barrier_all();
}

static void reduce(long n) {
	long *sums = (long *)dst;
	for (long i = 0; i < n; i++) {
		sums[0] = i;
		MPI_Allreduce(MPI_IN_PLACE, sums, size / sizeof(long), MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		require(sums[0] == i * ranks, "the sum");
	}
}

static void broadcast(long n) {
	for (long i = 0; i < n; i++) MPI_Bcast(dst, size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void all_to_all(long n) {
	for (long i = 0; i < n; i++) MPI_Alltoall(src, size, MPI_BYTE, dst, size, MPI_BYTE, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
	static const struct work works[] = {
		{"latency", latency}, {"bandwidth", bandwidth}, {"fresh", fresh},           {"barrier", barrier},
		{"reduce", reduce},   {"broadcast", broadcast}, {"all-to-all", all_to_all}, {NULL, NULL},
	};
	require(argc == 2, "reading DIR");
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	obey(argv[1], rank, works);
	return MPI_Finalize();
}
