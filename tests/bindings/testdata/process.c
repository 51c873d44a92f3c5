// The library beside what a process does on its own: forking, and handling signals.
#include "check.h"

#include <sys/time.h>

static void exits_well(pid_t child) {
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// A process that has not used weft may fork, and so this child's peer must see it die though its own child lives on.
static void orphan_holds_no_sockets(void) {
	int address[2], hold[2];
	CHECK(pipe(address) == 0 && pipe(hold) == 0);
	char text[64] = "";
	weft_worker w;
	weft_status st;
	pid_t child = fork();
	if (child == 0) {
		close(hold[1]);
		CHECK(read(address[0], text, sizeof text) > 0);
		OK(weft_worker_create(NULL, &w));
		weft_endpoint e = dial(w, text);
		OK(weft_recv(e, 0, NOTHING, NULL, NULL));
		if (fork() == 0) CHECK(read(hold[0], text, 1) == 0);
		_exit(0);
	}
	weft_listener l;
	char *mine;
	OK(weft_worker_create(NULL, &w));
	OK(weft_listen(w, "127.0.0.1:0", &l));
	OK(weft_listener_address(l, &mine));
	CHECK(write(address[1], mine, strlen(mine)) > 0);
	free(mine);
	OK(weft_accept(l, NULL, &st));
	OK(weft_send(st.endpoint, 0, NOTHING, NULL, NULL));
	exits_well(child);
	GIVES(WEFT_E_PEER_LOST, weft_endpoint_watch(st.endpoint, WEFT_OPTIONS(.timeout = 10 * WEFT_SECOND), NULL));
	close(hold[1]);
	OK(weft_worker_close(w));
}

static volatile sig_atomic_t handled;

static void needs_a_large_stack(int number) {
	volatile char frame[512 << 10];
	for (size_t i = 0; i < sizeof frame; i += 64) frame[i] = (char)number;
	handled++;
}

static void under_signals(weft_endpoint e, int timer) {
	handled = 0;
	setitimer(timer, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
	while (handled < 30) {
		round_trip(e);
		char *json;
		OK(weft_endpoint_stats(e, &json)); // This makes garbage, and so collections.
		free(json);
	}
	setitimer(timer, &(struct itimerval){0}, NULL);
}

int main(int argc, char **argv) {
	CHECK(argc == 2);
	signal(SIGALRM, needs_a_large_stack);
	orphan_holds_no_sockets();
	struct peer peer = start_peer(argv[1]);
	weft_worker w;
	OK(weft_worker_create(NULL, &w));
	weft_endpoint e = dial(w, peer.address);

	pid_t child = fork();
	if (child == 0) {
		GIVES(WEFT_E_FORKED, weft_send(e, ping, NOTHING, NULL, NULL));
		GIVES(WEFT_E_FORKED, weft_worker_create(NULL, &w));
		SAYS("forked");
		_exit(0);
	}
	exits_well(child);
	round_trip(e);

	under_signals(e, ITIMER_REAL); // Go has moved this handler to the alternate stack.
	signal(SIGALRM, needs_a_large_stack);
	under_signals(e, ITIMER_REAL); // This one runs on whatever stack it interrupts.
	stop_peer(peer);
	return 0; // The worker is left open on purpose.
}
