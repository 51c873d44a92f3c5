// The snippets of docs/c.md that examples/c lacks.
#include "check.h"

static void check(int code) {
	if (code != WEFT_OK) {
		fprintf(stderr, "%s\n", weft_error());
		exit(1);
	}
}

static void send_and_receive(const char *address) {
	char buffer[64];
	weft_worker worker;
	weft_status st;
	check(weft_worker_create(NULL, &worker));
	check(weft_dial(worker, address, NULL, NULL, &st));

	weft_endpoint peer = st.endpoint;
	check(weft_send(peer, 1, weft_bytes("ping", 4), NULL, NULL));
	check(weft_recv(peer, 2, weft_bytes(buffer, sizeof buffer), WEFT_OPTIONS(.timeout = 5 * WEFT_SECOND), &st));
	printf("%.*s\n", (int)st.len, buffer);
	check(weft_worker_close(worker));
}

static weft_queue queue;

// It closes the queue after the first call, which ends the loop.
static void answer(weft_status *calls, size_t count) {
	CHECK(count == 1);
	OK(weft_message_reply(calls->message, NULL, 0, TEXT("pong"), NULL, NULL));
	OK(weft_message_close(calls->message));
	OK(weft_queue_close(queue));
}

static void event_loop(void) {
	weft_status calls[32];
	size_t count;
	int fd;
	check(weft_queue_fd(queue, &fd));
	while (weft_queue_poll(queue, calls, 32, &count, 0) == WEFT_OK) {
		if (count > 0)
			answer(calls, count);
		else if (weft_queue_arm(queue) == WEFT_OK)
			poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
	}
}

int main(int argc, char **argv) {
	CHECK(argc == 2);
	struct peer go = start_peer(argv[1]);
	send_and_receive(go.address);

	weft_worker w;
	weft_status st;
	char got[8];
	OK(weft_worker_create(NULL, &w));
	OK(weft_queue_create(w, &queue));
	OK(weft_handle(w, call_back, queue, 0));
	GIVES(WEFT_PENDING, weft_call(dial(w, go.address), call_back, NULL, 0, NOTHING, weft_bytes(got, sizeof got), START, &st));
	event_loop();
	OK(weft_wait(st.request, WEFT_FOREVER, &st));
	printf("%.*s\n", (int)st.len, got);
	OK(weft_worker_close(w));
	stop_peer(go);
	return 0;
}
