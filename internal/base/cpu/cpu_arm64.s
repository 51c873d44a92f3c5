#include "go_asm.h"
#include "textflag.h"

// YIELD takes no time on a core without threads. ISB empties the pipeline, which takes about 20 ns.
TEXT ·Pause(SB), NOSPLIT, $0-0
	ISB $15
	RET

// The barriers cover the outer shareable domain, so devices see the order too.
TEXT ·Fence(SB), NOSPLIT, $0-0
	DMB $0x3 // OSH
	RET

TEXT ·StoreFence(SB), NOSPLIT, $0-0
	DMB $0x2 // OSHST
	RET

TEXT ·LoadFence(SB), NOSPLIT, $0-0
	DMB $0x1 // OSHLD
	RET

TEXT ·PrefetchWrite(SB), NOSPLIT, $0-16
	MOVD p+0(FP), R0
	MOVD n+8(FP), R1
next:
	PRFM (R0), PSTL1KEEP
	ADD  $const_CacheLine, R0
	SUBS $const_CacheLine, R1
	BGT  next
	RET

TEXT ·PrefetchRead(SB), NOSPLIT, $0-16
	MOVD p+0(FP), R0
	MOVD n+8(FP), R1
next:
	PRFM (R0), PLDL1KEEP
	ADD  $const_CacheLine, R0
	SUBS $const_CacheLine, R1
	BGT  next
	RET

// WIDTH is Atomic for one size: R0 is p, R2 op, R3 v and R4 compare. It leaves
// the old value in R5. Each operation but Add and CompareSwap stores
// (old &^ R7) ^ R8, so that one loop serves them. The last four arguments are labels.
#define WIDTH(EXTEND, LOAD, LOADX, STOREX, add, compare, load, bits) \
	EXTEND R4, R4; \
	CMP    $const_CompareSwap, R2; \
	BEQ    compare; \
	BGT    load; \
	CBNZ   R2, bits; \
add: \
	LOADX  (R0), R5; \
	ADD    R3, R5, R6; \
	STOREX R6, (R0), R9; \
	CBNZ   R9, add; \
	B      done; \
bits: \
	LOADX  (R0), R5; \
	BIC    R7, R5, R6; \
	EOR    R8, R6; \
	STOREX R6, (R0), R9; \
	CBNZ   R9, bits; \
	B      done; \
compare: \
	LOADX  (R0), R5; \
	CMP    R4, R5; \
	BNE    done; \
	STOREX R3, (R0), R9; \
	CBNZ   R9, compare; \
	B      done; \
load: \
	LOAD   (R0), R5; \
	B      done

TEXT ·Atomic(SB), NOSPLIT, $0-48
	MOVD  p+0(FP), R0
	MOVD  size+8(FP), R1
	MOVBU op+16(FP), R2
	MOVD  v+24(FP), R3
	MOVD  compare+32(FP), R4

	//      R7   R8
	// And  ^v   0
	// Or   v    v
	// Xor  0    v
	// Swap ^0   v
	CMP   $const_Or, R2
	CSEL  LE, R3, ZR, R7
	CMP   $const_Swap, R2
	CINV  EQ, R7, R7
	CMP   $const_And, R2
	CINV  EQ, R7, R7
	CSEL  EQ, ZR, R3, R8

	CMP $4, R1
	BEQ four
	BLT narrow
	WIDTH(MOVD, LDAR, LDAXR, STLXR, a8, b8, c8, d8)
four:
	WIDTH(MOVWU, LDARW, LDAXRW, STLXRW, a4, b4, c4, d4)
narrow:
	CMP $1, R1
	BEQ one
	WIDTH(MOVHU, LDARH, LDAXRH, STLXRH, a2, b2, c2, d2)
one:
	WIDTH(MOVBU, LDARB, LDAXRB, STLXRB, a1, b1, c1, d1)
done:
	MOVD R5, old+40(FP)
	RET
