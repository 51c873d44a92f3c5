#include "go_asm.h"
#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0-0
	CMPB ·slowPause(SB), $0
	JNE  fences
	PAUSE
	RET

fences:
	LFENCE
	LFENCE
	LFENCE
	LFENCE
	LFENCE
	LFENCE
	RET

TEXT ·PrefetchWrite(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ n+8(FP), CX
next:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	ADDQ $const_CacheLine, AX
	SUBQ $const_CacheLine, CX
	JGT  next
	RET

TEXT ·PrefetchRead(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ n+8(FP), CX
next:
	PREFETCHT0 (AX)
	ADDQ $const_CacheLine, AX
	SUBQ $const_CacheLine, CX
	JGT  next
	RET

TEXT ·streamLines(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
next:
	MOVOU  (SI), X0
	MOVOU  16(SI), X1
	MOVOU  32(SI), X2
	MOVOU  48(SI), X3
	MOVNTO X0, (DI)
	MOVNTO X1, 16(DI)
	MOVNTO X2, 32(DI)
	MOVNTO X3, 48(DI)
	ADDQ   $const_CacheLine, SI
	ADDQ   $const_CacheLine, DI
	SUBQ   $const_CacheLine, CX
	JGT    next
	SFENCE
	RET

// WIDTH is Atomic for one size: DI is p, CX op, AX and BX v, and SI compare.
// It leaves the old value in AX. The last seven arguments are its labels.
#define WIDTH(EXTEND, XADD, XCHG, CMPXCHG, notAdd, notSwap, notCompare, retry, notAnd, notOr, try) \
	CMPB CX, $const_Add; \
	JNE  notAdd; \
	LOCK; XADD AX, (DI); \
	EXTEND AX, AX; \
	JMP  done; \
notAdd: \
	CMPB CX, $const_Swap; \
	JNE  notSwap; \
	XCHG AX, (DI); \
	EXTEND AX, AX; \
	JMP  done; \
notSwap: \
	CMPB CX, $const_CompareSwap; \
	JNE  notCompare; \
	MOVQ SI, AX; \
	LOCK; CMPXCHG BX, (DI); \
	EXTEND AX, AX; \
	JMP  done; \
notCompare: \
	EXTEND (DI), AX; \
	CMPB CX, $const_Load; \
	JEQ  done; \
retry: \
	MOVQ AX, DX; \
	CMPB CX, $const_And; \
	JNE  notAnd; \
	ANDQ BX, DX; \
	JMP  try; \
notAnd: \
	CMPB CX, $const_Or; \
	JNE  notOr; \
	ORQ  BX, DX; \
	JMP  try; \
notOr: \
	XORQ BX, DX; \
try: \
	LOCK; CMPXCHG DX, (DI); \
	JNE  retry; \
	JMP  done

TEXT ·Atomic(SB), NOSPLIT, $0-48
	MOVQ    p+0(FP), DI
	MOVQ    size+8(FP), DX
	MOVBLZX op+16(FP), CX
	MOVQ    v+24(FP), BX
	MOVQ    compare+32(FP), SI
	MOVQ    BX, AX
	CMPQ    DX, $4
	JEQ     four
	JLT     narrow
	WIDTH(MOVQ, XADDQ, XCHGQ, CMPXCHGQ, a8, b8, c8, d8, e8, f8, g8)
four:
	WIDTH(MOVL, XADDL, XCHGL, CMPXCHGL, a4, b4, c4, d4, e4, f4, g4)
narrow:
	CMPQ DX, $1
	JEQ  one
	WIDTH(MOVWLZX, XADDW, XCHGW, CMPXCHGW, a2, b2, c2, d2, e2, f2, g2)
one:
	WIDTH(MOVBLZX, XADDB, XCHGB, CMPXCHGB, a1, b1, c1, d1, e1, f1, g1)
done:
	MOVQ AX, old+40(FP)
	RET
