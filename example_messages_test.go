package weft_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft-hpc/weft"
)

func ExampleEndpoint_Recv() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	check(a.endpoint.Send(ctx, 1, []byte("one")))
	check(a.endpoint.Send(ctx, 2, []byte("two")))

	// Tags let the receiver choose the order.
	buf := make([]byte, 64)
	for _, tag := range []weft.Tag{2, 1} {
		n := must(b.endpoint.Recv(ctx, tag, buf))
		fmt.Printf("%s\n", buf[:n])
	}
	// Output:
	// two
	// one
}

func ExampleEndpoint_Recv_deadline() {
	a, b, closeBoth := connected()
	defer closeBoth()

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	buf := make([]byte, 64)
	_, err := b.endpoint.Recv(ctx, 1, buf)
	fmt.Println("timed out:", errors.Is(err, context.DeadlineExceeded))

	// The endpoint is still good.
	check(a.endpoint.Send(context.Background(), 1, []byte("late")))
	n := must(b.endpoint.Recv(context.Background(), 1, buf))
	fmt.Printf("%s\n", buf[:n])
	// Output:
	// timed out: true
	// late
}

func ExampleMatch() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	// The high half of these tags is a kind, and the low half a number.
	const job, result weft.Tag = 1 << 32, 2 << 32
	check(a.endpoint.Send(ctx, job|7, nil))
	check(a.endpoint.Send(ctx, result|42, []byte("done")))

	anyResult := weft.Match{Tag: result, Ignore: 1<<32 - 1}
	status := must(b.worker.Recv(ctx, anyResult, make([]byte, 64)))
	fmt.Println(uint32(status.Tag), status.Len, status.From == b.endpoint)
	// Output: 42 4 true
}

func ExampleWorker_Recv_truncated() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	check(a.endpoint.Send(ctx, 1, []byte("too long")))
	buf := make([]byte, 3)
	status, err := b.worker.Recv(ctx, weft.Match{Tag: 1}, buf)
	fmt.Printf("%s, of %d bytes: %v\n", buf, status.Len, errors.Is(err, weft.ErrTruncated))
	// Output: too, of 8 bytes: true
}

func ExampleWorker_Claim() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	check(a.endpoint.Send(ctx, 5, []byte("of a length that the receiver does not know")))

	m := must(b.worker.Claim(ctx, weft.Match{Ignore: weft.AnyTag}))
	buf := make([]byte, m.Len)
	must(m.Recv(ctx, buf))
	fmt.Printf("%d: %s\n", m.Tag, buf)
	// Output: 5: of a length that the receiver does not know
}

func ExampleWaitAll() {
	a, b, closeBoth := connected()
	defer closeBoth()

	// A large send may wait for its receive, so a swap starts both before it waits.
	fromA, fromB := make([]float64, 1<<17), make([]float64, 1<<17)
	atA, atB := make([]float64, 1<<17), make([]float64, 1<<17)
	fromA[0], fromB[0] = 1.5, 2.5
	check(weft.WaitAll(context.Background(),
		a.endpoint.StartSend(1, weft.Slice(fromA)),
		b.endpoint.StartSend(1, weft.Slice(fromB)),
		a.worker.StartRecv(weft.Match{Tag: 1}, weft.Slice(atA)),
		b.worker.StartRecv(weft.Match{Tag: 1}, weft.Slice(atB)),
	))
	fmt.Println(atA[0], atB[0])
	// Output: 2.5 1.5
}

func ExampleWaitAny() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	reqs := []weft.Request{
		b.worker.StartRecv(weft.Match{Tag: 10}, weft.Buffer{}),
		b.worker.StartRecv(weft.Match{Tag: 11}, weft.Buffer{}),
	}
	for _, tag := range []weft.Tag{11, 10} {
		check(a.endpoint.Send(ctx, tag, nil))
		i, status, err := weft.WaitAny(ctx, reqs...) // overwrites reqs[i] with the zero Request
		fmt.Println(i, status.Tag, err)
	}
	// Output:
	// 1 11 <nil>
	// 0 10 <nil>
}

func ExampleRequest_Done() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	// With Sync, a send completes only once a receive has matched it.
	send := a.endpoint.StartSend(1, weft.Bytes([]byte("hello")), weft.Sync)
	fmt.Println("before the receive:", send.Ready())
	must(b.endpoint.Recv(ctx, 1, make([]byte, 64)))
	select {
	case <-send.Done():
		_, err := send.Wait(ctx)
		fmt.Println("after it:", err)
	case <-time.After(time.Minute):
	}
	// Output:
	// before the receive: false
	// after it: <nil>
}

func ExampleVector() {
	a, b, closeBoth := connected()
	defer closeBoth()

	// Each side chooses its own layout.
	head, body := make([]byte, 4), make([]byte, 6)
	check(weft.WaitAll(context.Background(),
		a.endpoint.StartSend(1, weft.Vector([]byte("he"), []byte("adbo"), []byte("dy!!"))),
		b.worker.StartRecv(weft.Match{Tag: 1}, weft.Vector(head, body)),
	))
	fmt.Printf("%s %s\n", head, body)
	// Output: head body!!
}

func ExampleStrided() {
	a, b, closeBoth := connected()
	defer closeBoth()

	matrix := []float64{
		1, 2, 3,
		4, 5, 6,
		7, 8, 9,
	}
	column := make([]float64, 3)
	check(weft.WaitAll(context.Background(),
		a.endpoint.StartSend(1, weft.Strided(matrix[1:], 1, 3, 3)), // one element of every three, three times
		b.worker.StartRecv(weft.Match{Tag: 1}, weft.Slice(column)),
	))
	fmt.Println(column)
	// Output: [2 5 8]
}
