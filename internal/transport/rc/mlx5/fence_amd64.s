#include "textflag.h"

// Stores to ordinary memory stay in order, so the call itself is the only
// barrier that a doorbell record needs. The register is write-combining memory,
// whose stores only SFENCE orders and flushes.

// func ringBlueFlame(record *uint32, value uint32, register *byte, ring []byte, start, n int)
TEXT ·ringBlueFlame(SB), NOSPLIT, $0-64
	MOVQ   record+0(FP), AX
	MOVL   value+8(FP), BX
	MOVQ   register+16(FP), DI
	MOVQ   ring_base+24(FP), SI
	MOVQ   ring_len+32(FP), R8
	MOVQ   start+48(FP), DX
	MOVQ   n+56(FP), CX
	DECQ   R8
	MOVL   BX, (AX)
	SFENCE

block:
	MOVOU 0(SI)(DX*1), X0
	MOVOU 16(SI)(DX*1), X1
	MOVOU 32(SI)(DX*1), X2
	MOVOU 48(SI)(DX*1), X3
	MOVOU X0, 0(DI)
	MOVOU X1, 16(DI)
	MOVOU X2, 32(DI)
	MOVOU X3, 48(DI)
	ADDQ  $64, DI
	ADDQ  $64, DX
	ANDQ  R8, DX
	SUBQ  $64, CX
	JGT   block
	SFENCE
	RET

// func ringDoorbell(record *uint32, value uint32, register *byte, word uint64)
TEXT ·ringDoorbell(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVQ register+16(FP), DI
	MOVQ word+24(FP), CX
	MOVL BX, (AX)
	SFENCE
	MOVQ CX, (DI)
	SFENCE
	RET

// func publish(record *uint32, value uint32)
TEXT ·publish(SB), NOSPLIT, $0-12
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVL BX, (AX)
	RET

// func loadFence()
TEXT ·loadFence(SB), NOSPLIT, $0-0
	LFENCE
	RET
