// The rows for libweft.so: weft run -n 2 weft DIR.
#include <unistd.h>
#include <weft.h>

#include "orders.h"

enum { DATA, BARRIER, KEY, PAGES = 256 };

static int rank;
static char *src, *dst;
static weft_worker worker;
static weft_endpoint peer;
static weft_queue queue;
static weft_region region;
static weft_remote remote;
static weft_span pages[PAGES];
static weft_status st;

static void ok(int code) { require(code == WEFT_OK, code == WEFT_OK ? "" : weft_error()); }
static weft_buffer out(void) { return weft_bytes(src, size); }
static weft_buffer in(void) { return weft_bytes(dst, size); }

static void barrier_all(void) {
	ok(weft_send(peer, BARRIER, weft_bytes(NULL, 0), NULL, NULL));
	ok(weft_recv(peer, BARRIER, weft_bytes(NULL, 0), NULL, NULL));
}

static void resize(void) {
	free(src);
	free(dst);
	size_t bytes = (size + 4095) / 4096 * 4096;
	require((src = aligned_alloc(4096, bytes)) && (dst = aligned_alloc(4096, bytes)), "allocating");
	memset(src, 1, bytes);
	memset(dst, 1, bytes);
}

// In the next three, an operation is half a round trip.
static void latency(long n) {
	for (long i = 0; i < n; i++) ok(i % 2 == rank ? weft_send(peer, DATA, out(), NULL, NULL) : weft_recv(peer, DATA, in(), NULL, NULL));
}

static void started(long n) {
	const weft_options *start = WEFT_OPTIONS(.flags = WEFT_START);
	for (long i = 0; i < n; i++) {
		int code = i % 2 == rank ? weft_send(peer, DATA, out(), start, &st) : weft_recv(peer, DATA, in(), start, &st);
		ok(code == WEFT_PENDING ? weft_wait(st.request, WEFT_FOREVER, &st) : code);
	}
}

static void claim(long n) {
	for (long i = 0; i < n; i++) {
		if (i % 2 == rank) {
			ok(weft_send(peer, DATA, out(), NULL, NULL));
			continue;
		}
		ok(weft_claim(worker, (weft_match){.tag = DATA, .from = peer}, NULL, &st));
		ok(weft_message_read(st.message, in(), NULL, NULL));
		ok(weft_message_close(st.message));
	}
}

static void call(long n) {
	for (size_t count; n > 0; n--) {
		if (rank == 0) {
			ok(weft_call(peer, 1, NULL, 0, out(), in(), NULL, NULL));
			continue;
		}
		ok(weft_queue_wait(queue, &st, 1, &count, WEFT_FOREVER));
		ok(weft_message_read(st.message, in(), NULL, NULL));
		ok(weft_message_reply(st.message, NULL, 0, in(), NULL, NULL));
		ok(weft_message_close(st.message));
	}
}

// The first process does these alone.
#define ALONE(name, step) \
	static void name(long n) { \
		for (; rank == 0 && n > 0; n--) ok(step); \
	}

static weft_region leased;

ALONE(crossing, weft_endpoint_check(peer)) // the least that a call into Go costs
ALONE(put, weft_put(remote, 0, out(), NULL, NULL))
ALONE(get, weft_get(remote, 0, in(), NULL, NULL))
ALONE(list, weft_get_spans(remote, pages, PAGES, weft_spans(region, pages, PAGES), NULL, NULL, NULL))
ALONE(lease, weft_lease(region, pages, PAGES, WEFT_WRITE, &leased) ?: weft_region_close(leased))
ALONE(fetch_add, weft_atomic(remote, 0, 8, WEFT_ADD, 1, 0, NULL, &st))
ALONE(compare_swap, weft_atomic(remote, 0, 8, WEFT_COMPARE_SWAP, 1, 0, NULL, &st))
ALONE(flush, weft_put(remote, 0, out(), NULL, NULL) ?: weft_flush(peer, NULL, NULL))

// The second process listens, and leaves its address as the target of a link.
static void connect_through(const char *dir) {
	char path[4096], address[64] = "", *mine;
	snprintf(path, sizeof path, "%s/address", dir);
	if (rank == 0) {
		while (readlink(path, address, sizeof address - 1) < 0) usleep(1000);
		ok(weft_dial(worker, address, NULL, NULL, &st));
	} else {
		weft_listener listener;
		ok(weft_listen(worker, "127.0.0.1:0", &listener));
		ok(weft_listener_address(listener, &mine));
		require(symlink(mine, path) == 0, "leaving the address");
		free(mine);
		ok(weft_accept(listener, NULL, &st));
	}
	peer = st.endpoint;
}

int main(int argc, char **argv) {
	require(argc == 2 && getenv("PMI_RANK"), "reading the arguments");
	rank = atoi(getenv("PMI_RANK"));
	ok(weft_worker_create(NULL, &worker));
	connect_through(argv[1]);
	ok(weft_queue_create(worker, &queue));
	ok(weft_handle(worker, 1, queue, 0));

	weft_region_info info;
	for (size_t i = 0; i < PAGES; i++) pages[i] = (weft_span){i * 101 % PAGES * 8192, 4096};
	ok(weft_alloc(worker, PAGES * 8192, WEFT_READ | WEFT_WRITE | WEFT_ATOMIC, &region));
	ok(weft_region_describe(region, &info));
	memset(info.data, 1, info.len);
	ok(weft_send(peer, KEY, weft_bytes(info.key, info.key_len), NULL, NULL));
	ok(weft_recv(peer, KEY, weft_bytes(info.key, sizeof info.key), NULL, &st));
	ok(weft_open(peer, info.key, st.len, NULL, &st));
	remote = st.remote;

	obey(argv[1], rank, (struct work[]){{"latency", latency}, {"started", started}, {"claim", claim}, {"call", call}, {"crossing", crossing},
		{"put", put}, {"get", get}, {"list", list}, {"lease", lease}, {"fetch-add", fetch_add}, {"compare-swap", compare_swap}, {"flush", flush}, {0}});
	weft_worker_close(worker); // The peer may have gone first.
	return 0;
}
