#include "textflag.h"

// SUM is a function that adds n bytes of src to dst with an instruction. n is a positive multiple of 128.
#define SUM(ADD) \
	MOVQ dst+0(FP), DI; \
	MOVQ src+8(FP), SI; \
	MOVQ n+16(FP), CX; \
next: \
	PREFETCHT0 1024(SI); \
	PREFETCHT0 1088(SI); \
	VMOVDQU (DI), Y0; \
	VMOVDQU 32(DI), Y1; \
	VMOVDQU 64(DI), Y2; \
	VMOVDQU 96(DI), Y3; \
	ADD (SI), Y0, Y0; \
	ADD 32(SI), Y1, Y1; \
	ADD 64(SI), Y2, Y2; \
	ADD 96(SI), Y3, Y3; \
	VMOVDQU Y0, (DI); \
	VMOVDQU Y1, 32(DI); \
	VMOVDQU Y2, 64(DI); \
	VMOVDQU Y3, 96(DI); \
	SUBQ $-128, SI; \
	SUBQ $-128, DI; \
	ADDQ $-128, CX; \
	JGT next; \
	VZEROUPPER; \
	RET

TEXT ·sumInt32(SB), NOSPLIT, $0-24
	SUM(VPADDD)

TEXT ·sumInt64(SB), NOSPLIT, $0-24
	SUM(VPADDQ)

TEXT ·sumFloat32(SB), NOSPLIT, $0-24
	SUM(VADDPS)

TEXT ·sumFloat64(SB), NOSPLIT, $0-24
	SUM(VADDPD)
