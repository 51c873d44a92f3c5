// The assembler's prologue does the work, on every architecture.
TEXT ·Grow(SB), 0, $6291456-0
	RET
