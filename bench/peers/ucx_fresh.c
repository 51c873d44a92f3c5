// ucx_fresh SIZE CPU streams tagged messages over UCX, one at a time, and
// rewrites the buffer before each send, as "weft perf bandwidth --fresh" does.
// It forks its receiver and pins that to CPU. For each
// count on its input, it sends that many and prints the mean time of one.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { TAG_DATA = 1, TAG_DONE = 2 };

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static void *buffer;
static size_t size;

static void require(int ok, const char *what) {
	if (!ok) {
		fprintf(stderr, "%s failed\n", what);
		exit(1);
	}
}

static void finish(ucs_status_ptr_t request) {
	if (request == NULL)
		return;
	require(!UCS_PTR_IS_ERR(request), "starting a transfer");
	ucs_status_t status;
	while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	require(status == UCS_OK, "a transfer");
	ucp_request_free(request);
}

static const ucp_request_param_t defaults;

static void send_tag(ucp_tag_t tag, size_t n) {
	finish(ucp_tag_send_nbx(endpoint, buffer, n, tag, &defaults));
}

static void recv_tag(ucp_tag_t tag, size_t n) {
	finish(ucp_tag_recv_nbx(worker, buffer, n, tag, (ucp_tag_t)-1, &defaults));
}

// join connects to the other process. UCX allocates the buffer, as in ucx_perftest.
static void join(int control) {
	ucp_context_h context;
	ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
	require(ucp_init(&params, NULL, &context) == UCS_OK, "ucp_init");
	ucp_worker_params_t single = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = UCS_THREAD_MODE_SINGLE,
	};
	require(ucp_worker_create(context, &single, &worker) == UCS_OK, "ucp_worker_create");

	ucp_mem_h memory;
	ucp_mem_map_params_t map = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
		.length = size,
		.flags = UCP_MEM_MAP_ALLOCATE,
	};
	ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
	require(ucp_mem_map(context, &map, &memory) == UCS_OK, "ucp_mem_map");
	require(ucp_mem_query(memory, &mapped) == UCS_OK, "ucp_mem_query");
	buffer = memset(mapped.address, 1, size);

	static char theirs[1 << 16];
	ucp_worker_attr_t ours = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
	require(ucp_worker_query(worker, &ours) == UCS_OK, "ucp_worker_query");
	require(write(control, ours.address, ours.address_length) > 0, "sending the address");
	require(read(control, theirs, sizeof theirs) > 0, "receiving the address");
	ucp_ep_params_t peer = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = (ucp_address_t *)theirs,
	};
	require(ucp_ep_create(worker, &peer, &endpoint) == UCS_OK, "ucp_ep_create");
}

static void receive(long n) {
	for (long i = 0; i < n; i++)
		recv_tag(TAG_DATA, size);
	send_tag(TAG_DONE, 0);
}

// stream returns the mean nanoseconds of n messages, until the receiver has the last.
static double stream(long n) {
	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (long i = 0; i < n; i++) {
		memset(buffer, 0, size);
		send_tag(TAG_DATA, size);
	}
	recv_tag(TAG_DONE, 0);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / n;
}

static long warm_up(long n) { return n / 10 + 1; }

int main(int argc, char **argv) {
	require(argc == 3, "reading SIZE and CPU");
	size = atol(argv[1]);
	int cpu = atoi(argv[2]), control[2];
	require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control) == 0, "socketpair");
	pid_t receiver = fork();
	require(receiver >= 0, "fork");
	long n;
	if (receiver == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(control[0]);
		cpu_set_t set;
		CPU_ZERO(&set);
		CPU_SET(cpu, &set);
		require(sched_setaffinity(0, sizeof set, &set) == 0, "pinning");
		join(control[1]);
		while (read(control[1], &n, sizeof n) == sizeof n) {
			receive(warm_up(n));
			receive(n);
		}
		return 0;
	}
	close(control[1]);
	join(control[0]);
	while (scanf("%ld", &n) == 1) {
		require(write(control[0], &n, sizeof n) == sizeof n, "sending the count");
		stream(warm_up(n));
		printf("nanos %f\n", stream(n));
		fflush(stdout);
	}
	close(control[0]);
	return waitpid(receiver, NULL, 0) != receiver;
}
