#include "textflag.h"

// The NIC is in the outer shareable domain, which Go's atomics do not cover.
#define OSHLD $0x1
#define OSHST $0x2
#define OSH   $0x3
#define ST    $0xe

// func ringBlueFlame(record *uint32, value uint32, register *byte, ring []byte, start, n int)
TEXT ·ringBlueFlame(SB), NOSPLIT, $0-64
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  ring_base+24(FP), R3
	MOVD  ring_len+32(FP), R4
	MOVD  start+48(FP), R5
	MOVD  n+56(FP), R6
	SUB   $1, R4
	DMB   OSHST
	MOVW  R1, (R0)
	DSB   ST

block:
	ADD    R3, R5, R7
	VLD1   (R7), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST1.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R2)
	ADD    $64, R5
	AND    R4, R5
	SUBS   $64, R6
	BGT    block
	DSB    ST
	RET

// func ringDoorbell(record *uint32, value uint32, register *byte, word uint64)
TEXT ·ringDoorbell(SB), NOSPLIT, $0-32
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  word+24(FP), R3
	DMB   OSHST
	MOVW  R1, (R0)
	DSB   ST
	MOVD  R3, (R2)
	DSB   ST
	RET

// func publish(record *uint32, value uint32)
TEXT ·publish(SB), NOSPLIT, $0-12
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	DMB   OSH
	MOVW  R1, (R0)
	RET

// func loadFence()
TEXT ·loadFence(SB), NOSPLIT, $0-0
	DMB OSHLD
	RET
