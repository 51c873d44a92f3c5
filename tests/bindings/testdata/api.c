// Calls every function of weft.h, against a Go peer and a second worker, on the transport of WEFT_TRANSPORTS.
#include "check.h"

static weft_worker w;
static weft_endpoint e;
static struct peer peer;
static weft_status st;

static void has_text(int code, char **text, const char *part) {
	CHECK(code == WEFT_OK && strstr(*text, part));
	free(*text);
}

static void messages(void) {
	round_trip(e);
	size_t size = 5 << 20;
	char *out = malloc(size), *in = malloc(size), small[3];
	for (size_t i = 0; i < size; i++) out[i] = (char)(i % 253);
	GIVES(WEFT_PENDING, weft_recv_match(w, (weft_match){.ignore = WEFT_ANY_TAG}, weft_bytes(in, size), START, &st));
	weft_request request = st.request;
	GIVES(WEFT_PENDING, weft_wait(request, 0, &st));
	GIVES(WEFT_PENDING, weft_wait(request, WEFT_MILLISECOND, &st));
	OK(weft_send(e, ping, weft_bytes(out, size), WEFT_OPTIONS(.flags = WEFT_SYNC), NULL));
	OK(weft_wait(request, WEFT_FOREVER, &st));
	CHECK(st.len == size && st.tag == pong && st.endpoint.id == e.id && memcmp(in, out, size) == 0);
	GIVES(WEFT_E_CLOSED, weft_wait(request, 0, &st));
	free(in), free(out);

	OK(weft_send(e, ping, TEXT("too long"), NULL, NULL));
	GIVES(WEFT_E_TRUNCATED, weft_recv(e, pong, weft_bytes(small, 3), NULL, &st));
	CHECK(st.len == 8 && st.code == WEFT_E_TRUNCATED);

	OK(weft_send(e, ping, TEXT("abc"), NULL, NULL));
	OK(weft_claim(w, (weft_match){.tag = pong, .from = e}, NULL, &st));
	weft_message m = st.message;
	CHECK(st.len == 3 && !st.is_call);
	OK(weft_message_read(m, weft_bytes(small, 3), NULL, NULL));
	CHECK(memcmp(small, "abc", 3) == 0);
	CHECK(weft_message_read(m, weft_bytes(small, 3), NULL, NULL) < 0);
	OK(weft_message_close(m));
}

static void cancellation(void) {
	GIVES(WEFT_E_TIMEOUT, weft_recv(e, 9, NOTHING, BRIEFLY, NULL));
	GIVES(WEFT_E_TIMEOUT, weft_recv(e, 9, NOTHING, WEFT_OPTIONS(.timeout = -1), NULL));
	GIVES(WEFT_E_TIMEOUT, outcome(weft_recv(e, 9, NOTHING, WEFT_OPTIONS(.flags = WEFT_START, .timeout = 1000), &st), &st));
	GIVES(WEFT_PENDING, weft_call(e, ignore, NULL, 0, NOTHING, NOTHING, WEFT_OPTIONS(.flags = WEFT_START, .poll = 50000), &st));
	OK(weft_cancel(st.request));
	GIVES(WEFT_E_CANCELED, weft_wait(st.request, WEFT_FOREVER, &st));
	GIVES(WEFT_PENDING, weft_endpoint_watch(e, START, &st));
	OK(weft_cancel(st.request));
	GIVES(WEFT_E_CANCELED, weft_wait(st.request, WEFT_FOREVER, &st));
	round_trip(e);
}

// next is an event loop.
static weft_status next(weft_queue q) {
	weft_status got;
	size_t n;
	struct pollfd door = {.events = POLLIN};
	OK(weft_queue_fd(q, &door.fd));
	for (;;) {
		OK(weft_queue_poll(q, &got, 1, &n, 0));
		if (n == 1) return got;
		if (weft_queue_arm(q) == WEFT_OK) CHECK(poll(&door, 1, 20000) != 0);
	}
}

static void calls(void) {
	char got[16];
	OK(weft_call(e, echo, NULL, 0, TEXT("data"), weft_bytes(got, sizeof got), NULL, &st));
	CHECK(st.len == 4 && memcmp(got, "data", 4) == 0);
	GIVES(WEFT_E_CALL, weft_call(e, refuse, NULL, 0, NOTHING, NOTHING, NULL, NULL));
	CHECK(strcmp(weft_error(), "refused in Go") == 0);
	OK(weft_call_message(e, echo, "head", 4, TEXT("body!"), NULL, &st));
	CHECK(st.len == 5 && st.header_len == 4 && memcmp(st.header, "head", 4) == 0);
	OK(weft_message_close(st.message));
	OK(weft_send_active(e, notice, "hi", 2, NOTHING, NULL, NULL));
	OK(weft_recv(e, notice, weft_bytes(got, 2), NULL, NULL));

	weft_queue q;
	OK(weft_queue_create(w, &q));
	OK(weft_handle(w, call_back, q, 77));
	for (int how = 0; how < 3; how++) {
		int64_t timeout = how * 100 * WEFT_SECOND;
		GIVES(WEFT_PENDING, weft_call(e, call_back, "h", 1, TEXT("ask"), weft_bytes(got, sizeof got), WEFT_OPTIONS(.queue = q, .token = 5, .timeout = timeout), NULL));
		weft_status call = next(q);
		CHECK(call.token == 77 && call.is_call && call.tag == call_back && call.len == 3 && call.endpoint.id == e.id && *(char *)call.header == 'h');
		int64_t left;
		OK(weft_message_time_left(call.message, &left));
		CHECK(timeout == 0 ? left == WEFT_FOREVER : left > 0 && left <= timeout);
		if (how == 0) OK(weft_message_reply(call.message, NULL, 0, TEXT("answer"), NULL, NULL));
		if (how == 1) OK(weft_message_fail(call.message, "refused in C"));
		OK(weft_message_close(call.message));
		st = next(q);
		CHECK(st.token == 5 && st.code == (how ? WEFT_E_CALL : WEFT_OK));
		CHECK(how == 0 ? memcmp(got, "answer", 6) == 0 : strstr(st.error, how == 1 ? "refused in C" : "without an answer") != NULL);
	}

	enum { many = 1000 };
	static weft_status all[many];
	size_t n, total = 0, sum = 0;
	GIVES(WEFT_E_TIMEOUT, weft_queue_wait(q, all, many, &n, WEFT_MILLISECOND));
	for (size_t i = 0; i < many; i++) GIVES(WEFT_PENDING, weft_call(e, echo, NULL, 0, NOTHING, NOTHING, WEFT_OPTIONS(.queue = q, .token = i), NULL));
	for (; total < many; total += n) OK(weft_queue_wait(q, all + total, many - total, &n, WEFT_FOREVER));
	for (size_t i = 0; i < many; i++) sum += all[i].token, OK(all[i].code);
	CHECK(sum == many * (many - 1) / 2);

	GIVES(WEFT_PENDING, weft_recv(e, 9, weft_bytes(got, 1), WEFT_OPTIONS(.queue = q), &st));
	OK(weft_handle(w, call_back, (weft_queue){0}, 0));
	OK(weft_queue_close(q));
	GIVES(WEFT_E_CLOSED, weft_cancel(st.request));
}

static void one_sided(void) {
	unsigned char its_key[WEFT_MAX_KEY], got[8];
	OK(weft_call(e, key, NULL, 0, NOTHING, weft_bytes(its_key, sizeof its_key), NULL, &st));
	OK(outcome(weft_open(e, its_key, st.len, START, &st), &st));
	weft_remote r = st.remote;
	CHECK(st.len == 1 << 20);
	OK(weft_get(r, 250, weft_bytes(got, 2), NULL, NULL));
	CHECK(got[0] == 250 && got[1] == 0);
	GIVES(WEFT_E_ACCESS, weft_get(r, SIZE_MAX, weft_bytes(got, 2), NULL, NULL));
	OK(weft_put(r, 0, weft_bytes(&(uint64_t){40}, 8), NULL, NULL));
	OK(weft_fence(e));
	OK(weft_atomic(r, 0, 8, WEFT_ADD, 2, 0, NULL, NULL));
	OK(weft_flush(e, NULL, NULL));
	for (size_t width = 1; width <= 8; width *= 2) {
		OK(outcome(weft_atomic(r, 0, width, WEFT_COMPARE_SWAP, 7, 42, START, &st), &st));
		CHECK(st.value == 42);
		OK(weft_atomic(r, 0, width, WEFT_LOAD, 0, 0, NULL, &st));
		CHECK(st.value == 7);
		OK(weft_atomic(r, 0, width, WEFT_SWAP, 42, 0, NULL, &st));
		CHECK(st.value == 7);
	}

	weft_region mine;
	weft_region_info info;
	weft_memory kept;
	OK(weft_alloc(w, 4096, WEFT_READ, &mine));
	OK(weft_region_describe(mine, &info));
	memcpy(info.data, "0123456789", 10);
	weft_span local[] = {{8, 2}, {0, 2}}, far[] = {{100, 1}, {200, 3}};
	OK(weft_put_spans(r, far, 2, weft_spans(mine, local, 2), &(weft_notice){notice, "done", 4}, NULL, NULL));
	OK(weft_recv(e, notice, weft_bytes(got, 4), NULL, NULL));
	OK(weft_get_spans(r, far, 2, weft_bytes(got + 4, 4), NULL, NULL, NULL));
	CHECK(memcmp(got, "done8901", 8) == 0);
	OK(weft_memory_keep(mine, &kept));
	OK(weft_region_close(mine));
	CHECK(memcmp(info.data, "0123456789", 10) == 0);
	OK(weft_memory_release(kept));
	OK(weft_remote_close(r));
}

// second_worker has this side listen, with a secret, and lease its memory.
static void second_worker(void) {
	weft_config config = weft_default_config();
	config.secret = (weft_secret){"sesame", 6};
	weft_worker server;
	weft_listener l;
	char *address, memory[] = "abcdefgh";
	OK(weft_worker_create(&config, &server));
	OK(weft_listen(server, "127.0.0.1:0", &l));
	has_text(weft_listener_dial_string(l, &address), &address, "127.0.0.1");
	OK(weft_listener_address(l, &address));
	GIVES(WEFT_E_TIMEOUT, weft_accept(l, BRIEFLY, &st));
	GIVES(WEFT_E_AUTH, weft_dial(w, address, NULL, NULL, &st));
	OK(weft_dial(w, address, &config.secret, NULL, &st));
	weft_endpoint near = st.endpoint;
	OK(outcome(weft_accept(l, START, &st), &st));
	weft_endpoint far = st.endpoint;

	weft_region region, lease;
	weft_region_info info;
	OK(weft_register(server, memory, 8, 0, &region));
	OK(weft_lease(region, (weft_span[]){{6, 2}, {0, 1}}, 2, WEFT_WRITE, &lease));
	OK(weft_region_describe(lease, &info));
	CHECK(info.len == 3 && !info.data);
	OK(weft_open(near, info.key, info.key_len, NULL, &st));
	OK(weft_put(st.remote, 0, TEXT("XYZ"), WEFT_OPTIONS(.flags = WEFT_SYNC), NULL));
	OK(weft_region_close(lease));
	GIVES(WEFT_E_ACCESS, weft_put(st.remote, 0, TEXT("no!"), WEFT_OPTIONS(.flags = WEFT_SYNC), NULL));
	CHECK(strcmp(memory, "ZbcdefXY") == 0);
	GIVES(WEFT_E_INVALID, weft_send(near, 0, weft_spans(region, NULL, 0), NULL, NULL));
	SAYS("another worker");

	weft_queue q;
	OK(weft_queue_create(server, &q));
	GIVES(WEFT_PENDING, weft_send(near, 5, TEXT("claimed, and then dropped"), WEFT_OPTIONS(.flags = WEFT_START | WEFT_SYNC), &st));
	OK(weft_send(near, 6, NOTHING, NULL, NULL));
	OK(weft_recv(far, 6, NOTHING, NULL, NULL));
	GIVES(WEFT_PENDING, weft_claim(server, (weft_match){.tag = 5, .from = far}, WEFT_OPTIONS(.queue = q), NULL));
	OK(weft_queue_close(q));
	OK(weft_wait(st.request, 10 * WEFT_SECOND, &st));

	OK(weft_endpoint_close(near));
	GIVES(WEFT_E_EOF, weft_endpoint_watch(far, NULL, NULL));
	GIVES(WEFT_E_EOF, weft_endpoint_check(far));
	OK(weft_listener_close(l));
	CHECK(weft_dial(w, address, NULL, NULL, &st) == WEFT_E_SYSTEM && errno == ECONNREFUSED);
	free(address);
	GIVES(WEFT_PENDING, weft_claim(server, (weft_match){0}, START, &st));
	OK(weft_worker_shutdown(server, WEFT_FOREVER));
	GIVES(WEFT_E_CLOSED, weft_wait(st.request, WEFT_FOREVER, &st));
	GIVES(WEFT_E_CLOSED, weft_region_close(region));
}

static void misuse(void) {
	GIVES(WEFT_E_INVALID, weft_send((weft_endpoint){0}, 0, NOTHING, NULL, NULL));
	GIVES(WEFT_E_INVALID, weft_send((weft_endpoint){w.id}, 0, NOTHING, NULL, NULL));
	SAYS("not the handle of any endpoint");
	GIVES(WEFT_E_CLOSED, weft_send((weft_endpoint){e.id + 12345678}, 0, NOTHING, NULL, NULL));
	GIVES(WEFT_E_INVALID, weft_send(e, 0, weft_bytes(NULL, 1), NULL, NULL));
	GIVES(WEFT_E_INVALID, weft_send(e, 0, weft_bytes(&st, SIZE_MAX), NULL, NULL));
	GIVES(WEFT_E_INVALID, weft_send(e, 0, NOTHING, &(weft_options){0}, NULL));
	GIVES(WEFT_E_INVALID, weft_send(e, 0, NOTHING, WEFT_OPTIONS(.flags = 1024), NULL));
	GIVES(WEFT_E_INVALID, weft_recv(e, 0, NOTHING, START, NULL));
	GIVES(WEFT_E_INVALID, weft_dial(w, NULL, NULL, NULL, &st));
	GIVES(WEFT_E_INVALID, weft_alloc(w, SIZE_MAX, 0, &(weft_region){0}));
	GIVES(WEFT_E_INVALID, weft_worker_create(NULL, NULL));
	struct { weft_options known; int64_t later; } longer = {{.size = sizeof longer}, 0};
	OK(weft_flush(e, &longer.known, NULL));
	longer.later = 1;
	GIVES(WEFT_E_UNSUPPORTED, weft_flush(e, &longer.known, NULL));
	CHECK(weft_worker_create(&(weft_config){.size = sizeof(weft_config), .transports = "pigeon"}, &(weft_worker){0}) < 0);
	SAYS("pigeon");
}

static void *work(void *unused) {
	weft_endpoint own = dial(w, peer.address);
	for (int i = 0, got; i < 200; i++) {
		round_trip(own);
		OK(weft_call(e, echo, NULL, 0, weft_bytes(&i, sizeof i), weft_bytes(&got, sizeof got), NULL, NULL));
		CHECK(got == i);
	}
	OK(weft_endpoint_abort(own));
	GIVES(WEFT_E_CLOSED, weft_endpoint_close(own));
	return unused;
}

static void threads(void) {
	pthread_t all[6];
	for (int i = 0; i < 6; i++) CHECK(pthread_create(&all[i], NULL, work, NULL) == 0);
	for (int i = 0; i < 6; i++) pthread_join(all[i], NULL);
}

int main(int argc, char **argv) {
	CHECK(argc == 2 && strcmp(weft_version(), WEFT_VERSION) == 0);
	GIVES(WEFT_E_INVALID, weft_fence(e));
	peer = start_peer(argv[1]);
	OK(weft_worker_create(NULL, &w));
	OK(weft_peer(w, peer.address, NULL, &st));
	e = st.endpoint;
	OK(outcome(weft_peer(w, peer.address, START, &st), &st));
	CHECK(st.endpoint.id == e.id);
	messages(), cancellation(), calls(), one_sided(), second_worker(), misuse(), threads();
	char *text;
	has_text(weft_endpoint_transport(e, &text), &text, getenv("WEFT_TRANSPORTS"));
	has_text(weft_endpoint_address(e, &text), &text, "127.0.0.1:");
	has_text(weft_endpoint_local_address(e, &text), &text, "127.0.0.1:");
	has_text(weft_endpoint_stats(e, &text), &text, "messages_sent");
	has_text(weft_worker_stats(w, &text), &text, "messages_sent");
	has_text(weft_worker_info(w, &text), &text, "WEFT_SPIN");

	GIVES(WEFT_PENDING, weft_recv(e, 9, NOTHING, START, &st));
	kill(peer.pid, SIGKILL);
	GIVES(WEFT_E_PEER_LOST, weft_wait(st.request, WEFT_FOREVER, &st));
	GIVES(WEFT_E_PEER_LOST, weft_call(e, echo, NULL, 0, NOTHING, NOTHING, NULL, &st));
	CHECK(st.not_run);
	stop_peer(peer);
	OK(weft_worker_close(w));
	GIVES(WEFT_E_CLOSED, weft_worker_close(w));
	return 0;
}
