// What the C library calls in the Go one. It loads them by name.
//
// A function that returns a string returns NULL, or else an error that ends the job.
// Ranks are those of the world, and offsets count from the start of a segment.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A handle stands for a Go object: a team, a context or a segment. None is zero.
typedef uintptr_t handle;

enum atomic_op { op_add, op_and, op_or, op_xor, op_set, op_load, op_compare_swap };

// When the result of an atomic, or the local buffer of a transfer, is due.
enum due { due_now, due_at_quiet, due_never };

enum fold { fold_reduce, fold_inscan, fold_exscan };

typedef void combiner(void *into, const void *from, size_t bytes);
typedef bool condition(void *state);
typedef void listener(char *why);

struct place {
	int rank, size;
	handle world, host;
	bool device_atomics; // those that change 8 bytes must not go through a mapping
	int per_core;        // the most PEs on a core of this machine, if they are evenly spread
	bool spins;          // no setting or quota says to sleep at once
	int alarm;           // writing a reason to this descriptor fails the job
};

// A view is one PE's copy of a segment, as mapped here. After a store to it, that
// PE must be woken unless the bell holds the quiet value.
struct view {
	char *base;
	uint32_t *bell;
	uint32_t quiet;
	bool tried;   // base stays NULL if it cannot be mapped
	bool watched; // a read of it may be part of a loop that waits, and takes the slow way
} __attribute__((aligned(32)));

#define BRIDGE(F) \
	F(char *, join, (char **environment, listener *on_end, struct place *place)) \
	F(void, fail, (char *why, int after_ms)) \
	F(void, limit_exit, (int status)) \
	F(void, leave, (bool together)) \
	F(char *, share, (int file, size_t size, handle *segment)) \
	F(void, view, (handle segment, int rank, struct view *view)) \
	F(void, wake, (handle segment, int rank)) \
	F(char *, await, (handle segment, bool rung, condition *ok, void *state)) \
	F(void, poll, (void)) \
	F(void, move, (void)) \
	F(handle, context, (void)) \
	F(void, fence, (void)) \
	F(char *, quiet, (handle context, int rank)) \
	F(char *, put, (handle context, handle segment, int rank, size_t off, void *source, size_t bytes, enum due due)) \
	F(char *, get, (handle context, handle segment, int rank, size_t off, void *dest, size_t bytes, enum due due)) \
	F(char *, put_signal, (handle context, handle segment, int rank, size_t off, void *source, size_t bytes, \
		handle signal_segment, size_t signal_off, enum atomic_op op, uint64_t value)) \
	F(char *, atomic, (handle context, handle segment, int rank, size_t off, size_t size, enum atomic_op op, \
		uint64_t value, uint64_t want, void *old, enum due due)) \
	F(char *, split, (handle parent, int color, int key, handle *team)) \
	F(char *, form, (int *ranks, int size, uint32_t key, handle *team)) \
	F(int, members, (handle team, int *ranks)) \
	F(char *, close, (handle team)) \
	F(void, discard, (handle team)) \
	F(char *, agree, (handle team, int purpose, size_t amount)) \
	F(char *, sync, (handle team)) \
	F(char *, broadcast, (handle team, int root, void *data, size_t bytes)) \
	F(char *, collect, (handle team, void *dest, void *source, size_t bytes, size_t *starts)) \
	F(char *, fcollect, (handle team, void *dest, void *source, size_t bytes)) \
	F(char *, alltoall, (handle team, void *dest, void *source, size_t bytes)) \
	F(char *, fold, (handle team, enum fold fold, void *data, size_t count, size_t size, combiner *combine))

// Both sides are compiled against these, so a difference is an error.
#define DECLARE(result, name, parameters) result bridge_##name parameters;
BRIDGE(DECLARE)
#undef DECLARE

// Go cannot call a C function pointer itself.
static inline void call_combiner(combiner *f, void *into, void *from, size_t bytes) { f(into, from, bytes); }
static inline bool call_condition(condition *f, void *state) { return f(state); }
static inline void call_listener(listener *f, char *why) { f(why); }
