//go:build !linux

package transporttest

func testDMABuf(p *pair) { p.Skip("only Linux has dma-bufs") }
