// What the test programs share.
#define _GNU_SOURCE
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int me, pes, left, right;

#define CHECK(ok) \
	do { \
		if (!(ok)) { \
			fprintf(stderr, "%s:%d: PE %d: in %s: not %s\n", __FILE__, __LINE__, me, __func__, #ok); \
			exit(99); \
		} \
	} while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void find_neighbours(void) {
	me = shmem_my_pe(), pes = shmem_n_pes();
	left = (me + pes - 1) % pes, right = (me + 1) % pes;
}

// The tests look for this line, so a program that ends early cannot pass.
static inline int passed(void) {
	printf("PE %d passed\n", me);
	return 0;
}

// The specification's tables of types, each as F(TYPENAME, TYPE).
#define BITWISE_TYPES(F) \
	F(uint, unsigned) F(ulong, unsigned long) F(ulonglong, unsigned long long) \
	F(int32, int32_t) F(int64, int64_t) F(uint32, uint32_t) F(uint64, uint64_t)
#define AMO_TYPES(F) BITWISE_TYPES(F) F(int, int) F(long, long) F(longlong, long long) F(size, size_t) F(ptrdiff, ptrdiff_t)
#define EXTENDED_TYPES(F) AMO_TYPES(F) F(float, float) F(double, double)
#define NARROW_TYPES(F) F(uchar, unsigned char) F(ushort, unsigned short) F(int8, int8_t) F(int16, int16_t) F(uint8, uint8_t) F(uint16, uint16_t)
#define RMA_TYPES(F) EXTENDED_TYPES(F) NARROW_TYPES(F) F(longdouble, long double) F(char, char) F(schar, signed char) F(short, short)
