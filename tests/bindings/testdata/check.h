// What the C tests share. Each program takes the path of the Go peer.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s (last error: %s)\n", __FILE__, __LINE__, #condition, weft_error()), _exit(1)))
#define GIVES(code, call) CHECK((call) == (code))
#define OK(call) GIVES(WEFT_OK, call)
#define SAYS(text) CHECK(strstr(weft_error(), text))
#define TEXT(literal) weft_bytes(literal, sizeof(literal) - 1)
#define NOTHING weft_bytes(NULL, 0)
#define START WEFT_OPTIONS(.flags = WEFT_START)
#define BRIEFLY WEFT_OPTIONS(.timeout = 5 * WEFT_MILLISECOND)

// See ../peer.
enum { echo = 1, refuse, key, call_back, ignore, notice };
enum { ping = 1, pong };

struct peer {
	pid_t pid;
	int input;
	char address[64];
};

static inline struct peer start_peer(const char *path) {
	int in[2], out[2];
	CHECK(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0);
	struct peer p = {.pid = fork(), .input = in[1]};
	if (p.pid == 0) {
		dup2(in[0], 0), dup2(out[1], 1);
		execl(path, path, NULL);
		_exit(127);
	}
	close(in[0]), close(out[1]);
	CHECK(read(out[0], p.address, sizeof p.address - 1) > 0);
	close(out[0]);
	return p;
}

static inline void stop_peer(struct peer p) {
	close(p.input);
	waitpid(p.pid, NULL, 0);
}

static inline weft_endpoint dial(weft_worker w, const char *address) {
	weft_status st;
	OK(weft_dial(w, address, NULL, NULL, &st));
	return st.endpoint;
}

static inline void round_trip(weft_endpoint e) {
	char got[8];
	weft_status st;
	OK(weft_send(e, ping, TEXT("hello"), NULL, NULL));
	OK(weft_recv(e, pong, weft_bytes(got, sizeof got), NULL, &st));
	CHECK(st.len == 5 && st.tag == pong && st.endpoint.id == e.id && memcmp(got, "hello", 5) == 0);
}

// outcome ends an operation that was given WEFT_START.
static inline int outcome(int code, weft_status *st) { return code == WEFT_PENDING ? weft_wait(st->request, WEFT_FOREVER, st) : code; }
